"""`qa-node release`, `retry`, `complete` and `discard`"""

import getpass
from argparse import Namespace
from functools import partial

from qa_node.cli.common import show
from qa_node.errors import UsageError
from qa_node.node.worklist import Worklist
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    """Applies the command to each study. One that is refused does not stop the others."""
    refusals = []
    with Worklist(settings.data_folder(), settings) as worklist:
        studies = arguments.studies or [
            study.id for study in worklist.studies() if study.state == "failed" and study.has_images
        ]
        act = getattr(worklist, arguments.command)
        if arguments.command == "release":
            act = partial(act, by=arguments.by or getpass.getuser(), reason=arguments.reason, seen=arguments.seen)
        if not studies:
            worklist.retry_deliveries()
            show("No study has failed. What waits to be sent is due now.")
        for study in studies:
            try:
                show(f"{study}: {act(study)}")
            except UsageError as error:
                refusals.append(str(error))
    if refusals:
        raise UsageError("\n".join(refusals))
    return 0
