"""Ten times the studies: in the commands that take a cohort, and in the ledger. All on coarse phantoms."""

import time

from tests.support import cohort
from tests.support.review import review_command
from tools.speed.ledger import life_of
from tools.speed.timing import QA_NODE, seconds, watched


def compare(title, counts, measured):
    (small, small_gb), (large, large_gb) = measured
    memory = f"; {small_gb:.2f} and {large_gb:.2f} GB" if small_gb else ""
    print(
        f"{title}, {counts[0]} and {counts[1]}: {small:.2f} and {large:.2f} s, {large / small:.1f}x{memory}", flush=True
    )


def until_review_listens(results):
    start = time.perf_counter()
    with review_command(results, "--port", 0):
        return time.perf_counter() - start, 0


def run(scratch, arguments):
    most = arguments.studies or 2000
    counts = most // 10, most
    plans = [cohort.plan(count, duplicates=count // 20) for count in counts]
    folders = [cohort.write_cohort(scratch / str(len(plan)), plan) for plan in plans]
    for title in ("check", "check again: comparing and the report"):
        compare(title, counts, [watched(QA_NODE, "check", each, "--out", f"{each}-out") for each in folders])
    compare("export", counts, [watched(QA_NODE, "export", f"{each}-out", "--out", f"{each}-set") for each in folders])
    compare("review", counts, [until_review_listens(f"{each}-out") for each in folders])
    ledgers = [(seconds(life_of, scratch / f"{count}.sqlite", 5 * count), 0) for count in counts]
    compare("ledger", [5 * count for count in counts], ledgers)

    normal = [folders[1] / name for name, case in plans[1].items() if not case["fault"]]
    counts = arguments.breasts // 20, arguments.breasts // 2
    compare("fit", counts, [watched(QA_NODE, "fit", *normal[:n], "--out", scratch / f"model-{n}") for n in counts])
    adapting = ["--model", scratch / f"model-{counts[1]}", "--out", scratch / "adapted"]
    for title, command in {
        "calibrate, 10": ["calibrate", *normal[-10:], *adapting],
        "check --learn, 30": ["check", *normal[:30], "--learn", "--out", scratch / "learned"],
    }.items():
        taken, gigabytes = watched(QA_NODE, *command)
        print(f"{title}: {taken:.2f} s; {gigabytes:.2f} GB", flush=True)
