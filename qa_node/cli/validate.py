"""`qa-node validate`"""

from argparse import Namespace

from qa_node.cli.common import show
from qa_node.cohort.accuracy import FIGURE_TITLES
from qa_node.settings import Settings
from qa_node.workflows.validate import SHEET, draw_sample, validate_results


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the command, and returns its exit status."""
    folder = arguments.results
    if arguments.sample is not None:
        sample, table = draw_sample(folder, arguments.sample)
        show(f"Drew {len(sample.studies)} of {len(sample.strata)} studies. To rate them blind: qa-node review {folder}")
        show(f"To rate them in another viewer, fill in {table}")
        return 0
    validation = validate_results(folder, arguments.decisions)
    for name, title in FIGURE_TITLES.items():
        value, low, high = validation[name].values()
        show(f"{title}: " + ("not known" if value is None else f"{value:.1%} (95 % interval {low:.1%} to {high:.1%})"))
    for warning in validation["warnings"]:
        show(warning)
    if suggestion := validation["suggestion"]:
        show(f"Other limits fit the ratings better: {folder / suggestion['profile']}")
    show(f"{validation['rated']} rated, {len(validation['disagreements'])} disagree. Open {folder / SHEET}")
    return 0
