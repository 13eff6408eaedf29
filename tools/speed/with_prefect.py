"""What Prefect adds to the time from a study to its report, with the built-in model."""

import socket
from argparse import Namespace
from pathlib import Path

from tools.speed.study import write_study
from tools.speed.timing import show
from tools.speed.verdict import AFTER_WAIT, NO_WAIT, timed_node


def run(scratch: Path, arguments: Namespace) -> None:
    study, idle_seconds = write_study(scratch / "study"), arguments.idle_seconds
    with socket.socket() as closed:  # it does not listen, so the second node finds no Prefect
        closed.bind(("127.0.0.1", 0))
        nowhere = {"PREFECT_API_URL": f"http://127.0.0.1:{closed.getsockname()[1]}/api"}
        with (
            timed_node(scratch / "with", study, idle_seconds) as with_prefect,
            timed_node(scratch / "without", study, idle_seconds, environment=nowhere) as without,
        ):
            with_prefect.warm_up()
            without.warm_up(prefect_answers=False)
            nodes = {"without Prefect": without, "with Prefect": with_prefect}
            for kind in [AFTER_WAIT, NO_WAIT] * arguments.runs:
                for node in nodes.values():
                    node.measure(kind)
    for kind in (AFTER_WAIT, NO_WAIT):
        show(f"A study of 840 files to its report, {kind}", {title: node.times[kind] for title, node in nodes.items()})
    for title, node in nodes.items():
        node.show_processor_time(title)
