"""Ten times the studies: in `check`, the report, the ledger and `fit`. All on coarse phantoms."""

import shutil
from dataclasses import replace

from playwright.sync_api import sync_playwright

from qa_node.node.ledger import Ledger, Report
from qa_node.node.spool import Label, Record
from qa_node.reports.html import write_page
from qa_node.reports.output import picture_path
from qa_node.settings import Settings
from qa_node.workflows.check import Request, check_cohort
from tests.speed.timing import QA_NODE, seconds, watched
from tests.support import cohort
from tests.support.browser import QUIET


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


def page_of_5000(folder, out):
    audit = check_cohort(Request([folder], out), Settings())
    entries = (audit.entries * 3)[:5000]
    audit.entries = [
        e._replace(assessment=replace(e.assessment, id=f"{e.assessment.id}-{n}")) for n, e in enumerate(entries)
    ]
    write_page(audit, path := out / "5000.html", lambda study: picture_path(out, study.split("-")[0]))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        opening = seconds(page.goto, path.as_uri())
        filtering = seconds(page.select_option, "#filter-site", "Cork")
        page.keyboard.press("Enter")
        deciding = seconds(lambda: [page.keyboard.press("a") for _ in range(50)]) / 50
    times = f"opens in {opening:.2f} s, filters in {filtering:.2f} s, takes a decision in {deciding:.3f} s"
    print(f"The page of 5,000 studies: {path.stat().st_size / 1e6:.0f} MB, {times}", flush=True)


def run(scratch, arguments):
    counts = 200, 2000
    folders = [cohort.write_cohort(scratch / str(count), cohort.plan(count)) for count in counts]
    for title in ("check", "check again: comparing and the report"):
        compare(title, counts, [watched(QA_NODE, "check", each, "--out", f"{each}-out") for each in folders])
    page_of_5000(folders[1], scratch / "2000-out")
    compare("ledger", (1000, 10_000), [(seconds(life_of, scratch / f"{n}.sqlite", n), 0) for n in (1000, 10_000)])
    normal = [folders[1] / name for name, case in cohort.plan(2000).items() if not case["fault"]]
    counts = arguments.breasts // 20, arguments.breasts // 2
    fits = [watched(QA_NODE, "fit", *normal[:n], "--out", scratch / f"model-{n}") for n in counts]
    compare("fit, breasts", [2 * n for n in counts], fits)
