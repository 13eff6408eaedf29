"""`qa-node demo`"""

from argparse import Namespace

from qa_node.cli.common import show, show_table
from qa_node.settings import Settings
from qa_node.workflows.demo import DATA, PHANTOM_STUDY, DemoStudy, run_demo


def run(arguments: Namespace, settings: Settings) -> int:
    """Runs the demo and prints what happened. Returns 1 if that is not what should happen."""
    studies, data = run_demo(arguments.out, show), arguments.out / DATA
    show()
    show_table([("phantom study", "verdict", "findings", "alerts", "at the AI"), *map(_row, studies)])
    for alert in [alert for study in studies if study.is_released for alert in study.alerts]:
        show()
        show("The radiographer got alerts such as this one:")
        for line in alert.splitlines():
            show(f"  {line}")
    show()
    show(f"The Structured Reports are in {data / 'reports'}.")
    show(f"A study that you can send to your own node is in {arguments.out / PHANTOM_STUDY}.")
    show(f"To see the images and findings on a page: qa-node review --data {data}")
    show(f"To see the runs in Prefect: qa-node serve --data {data}")
    return 0 if all(study.is_as_expected for study in studies) else 1


def _row(study: DemoStudy) -> tuple[object, ...]:
    at_ai = f"{study.images_at_ai} images" if study.images_at_ai else "nothing: held"
    if study.is_released:
        at_ai = f"held, then released: {at_ai}"
    status = study.status
    return study.name, status.verdict or status.reason, " ".join(status.findings), len(study.alerts), at_ai
