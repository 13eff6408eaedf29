"""`qa-node retry`, `complete` and `discard`"""

from argparse import Namespace

from qa_node.cli.common import show
from qa_node.errors import UsageError
from qa_node.node.worklist import Worklist
from qa_node.settings import Settings

_OUTCOMES = {"retry": "queued", "complete": "queued", "discard": "discarding"}


def run(arguments: Namespace, settings: Settings) -> int:
    """Applies the command to each study. One that is refused does not stop the others."""
    refusals = []
    with Worklist(settings.data_folder(), settings) as worklist:
        studies = arguments.studies or [study.id for study in worklist.studies() if study.state == "failed"]
        if arguments.command == "retry":
            worklist.retry_deliveries()
        for study in studies:
            try:
                getattr(worklist, arguments.command)(study)
            except UsageError as error:
                refusals.append(str(error))
    show(f"{len(studies) - len(refusals)} {_OUTCOMES[arguments.command]}.")
    if refusals:
        raise UsageError("\n".join(refusals))
    return 0
