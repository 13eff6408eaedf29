"""`qa-node review`"""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

from qa_node.cli.common import show
from qa_node.errors import UsageError
from qa_node.review.ratings import RatingSample
from qa_node.review.server.app import make_app
from qa_node.review.server.blind import make_blind_app
from qa_node.review.server.run import serve
from qa_node.review.server.sources import NodeSource, ResultsSource
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    """Serves the page of a results folder or of a node, until Ctrl+C."""
    if (arguments.results and arguments.data) or not (arguments.results or settings.data):
        raise UsageError("name either a results folder, or a node's folder with --data")

    sample = _sample_to_rate(arguments.results, arguments.blind)

    def announce(address: str) -> None:
        show(f"Open {address}")
        if sample:
            show(f"This is the blind mode, with a sample of {len(sample.studies)}. For the usual page, add --no-blind.")
        show("Each decision is saved at once. Press Ctrl+C to stop.")

    with closing(ResultsSource(arguments.results) if arguments.results else NodeSource(settings)) as source:
        serve(make_blind_app(source, sample) if sample else make_app(source), arguments.port, announce)
    return 0


def _sample_to_rate(results: Path | None, blind: bool | None) -> RatingSample | None:
    """Without a flag, the review is blind from the drawing of a sample until `validate` has found it all rated."""
    sample = RatingSample.of(results) if results and blind is not False else None
    if blind and not sample:
        raise UsageError("--blind needs a results folder with a sample; run `qa-node validate RESULTS --sample 60`")
    return sample if sample and (blind or not sample.is_rated) else None
