"""Ten times the studies: in `check`, the report, the ledger and `fit`. All on coarse phantoms."""

from tests.speed.ledger import life_of
from tests.speed.timing import QA_NODE, seconds, watched
from tests.support import cohort


def compare(title, counts, measured):
    (small, small_gb), (large, large_gb) = measured
    memory = f"; {small_gb:.2f} and {large_gb:.2f} GB" if small_gb else ""
    print(
        f"{title}, {counts[0]} and {counts[1]}: {small:.2f} and {large:.2f} s, {large / small:.1f}x{memory}", flush=True
    )


def run(scratch, arguments):
    most = arguments.studies or 2000
    counts = most // 10, most
    folders = [
        cohort.write_cohort(scratch / str(count), cohort.plan(count, duplicates=count // 20)) for count in counts
    ]
    for title in ("check", "check again: comparing and the report"):
        compare(title, counts, [watched(QA_NODE, "check", each, "--out", f"{each}-out") for each in folders])
    compare("ledger", (1000, 10_000), [(seconds(life_of, scratch / f"{n}.sqlite", n), 0) for n in (1000, 10_000)])
    normal = [folders[1] / name for name, case in cohort.plan(most, duplicates=most // 20).items() if not case["fault"]]
    counts = arguments.breasts // 20, arguments.breasts // 2
    fits = [watched(QA_NODE, "fit", *normal[:n], "--out", scratch / f"model-{n}") for n in counts]
    compare("fit, breasts", [2 * n for n in counts], fits)
