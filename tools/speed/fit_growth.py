"""Ten times the studies in `fit`, and the commands that learn from a few. All on coarse phantoms."""

from argparse import Namespace
from pathlib import Path

from tests.support import cohort
from tools.speed.timing import QA_NODE, watched


def run(scratch: Path, arguments: Namespace) -> None:
    few, many = arguments.breasts // 20, arguments.breasts // 2
    plan = cohort.plan(int(1.1 * many) + 30, duplicates=0)
    folder = cohort.write_cohort(scratch / "scans", plan)
    normal = [folder / name for name, case in plan.items() if not case["fault"]]
    for title, command in {
        f"fit, {few}": ["fit", *normal[:few], "--out", scratch / "small"],
        f"fit, {many}": ["fit", *normal[:many], "--out", scratch / "model"],
        "calibrate, 10": ["calibrate", *normal[-10:], "--model", scratch / "model", "--out", scratch / "adapted"],
        "check --learn, 30": ["check", *normal[:30], "--learn", "--out", scratch / "learned"],
    }.items():
        taken, gigabytes = watched(QA_NODE, *command)
        print(f"{title}: {taken:.2f} s; {gigabytes:.2f} GB", flush=True)
