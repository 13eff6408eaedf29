"""Ten times the studies: in `check`, the report, the ledger and `fit`. All on coarse phantoms."""

from qa_node.node.ledger import Ledger, Report
from qa_node.node.spool import Label, Record
from tests.speed.timing import QA_NODE, seconds, watched
from tests.support import cohort


def compare(title, counts, measured):
    (small, small_gb), (large, large_gb) = measured
    memory = f"; {small_gb:.2f} and {large_gb:.2f} GB" if small_gb else ""
    print(
        f"{title}, {counts[0]} and {counts[1]}: {small:.2f} and {large:.2f} s, {large / small:.1f}x{memory}", flush=True
    )


def life_of(path, studies):
    """Each is received, queued, claimed and reported; then all are listed."""
    ledger = Ledger(path)
    for number in map(str, range(studies)):
        for instance in range(20):
            label = Label(number, f"{number}.{instance}", "MR", "0")
            ledger.note_resend(number, label)
            ledger.add(number, Record(label, 1 + instance, 1))
        ledger.purgeable(86400)
        ledger.queue_quiet(0, 0, [])
        report = Report(number, 1, {"verdict": "pass", "findings": []})
        ledger.add_report(ledger.claim(), "done", report, (number, None), forward=False)
        ledger.claim_delivery(1)
    assert len(ledger.overview()) == studies


def run(scratch, arguments):
    counts = 200, 2000
    folders = [cohort.write_cohort(scratch / str(count), cohort.plan(count)) for count in counts]
    for title in ("check", "check again: comparing and the report"):
        compare(title, counts, [watched(QA_NODE, "check", each, "--out", f"{each}-out") for each in folders])
    compare("ledger", (1000, 10_000), [(seconds(life_of, scratch / f"{n}.sqlite", n), 0) for n in (1000, 10_000)])
    normal = [folders[1] / name for name, case in cohort.plan(2000).items() if not case["fault"]]
    counts = arguments.breasts // 20, arguments.breasts // 2
    fits = [watched(QA_NODE, "fit", *normal[:n], "--out", scratch / f"model-{n}") for n in counts]
    compare("fit, breasts", [2 * n for n in counts], fits)
