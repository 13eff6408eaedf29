"""Ten times the studies, in the commands that take a cohort: processor seconds and peak memory of each process.

No study is measured, since that takes the same time for each. What is made up:

- Each study is two NIfTI files of noise, 16 x 16 x 6 voxels. There are ten sites.
- Its stored result and its picture are those of one of four phantoms that were really checked. One in ten is flagged.
  Its measurements and site features get 10 % of noise, and its date is random.
- Its textures are small and random, and its embeddings are a phantom's in another order. One in twenty is a copy.
- Each study has a label, a rating that agrees with its verdict nine times in ten, and if it is flagged a decision.
- In `export --layout odelia`, the measurements and the crops are left out. It writes three tiny files for each study.

All other commands run as they are installed.
"""

import os
import shutil
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from unittest import mock
from urllib.request import urlopen

import numpy as np

from qa_node.cli import main
from qa_node.imaging.discover import find_studies
from qa_node.imaging.study_refs import StudyRef
from qa_node.imaging.volume import Volume
from qa_node.pipeline.descriptors import Descriptors
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.result import CheckResult
from qa_node.pipeline.scoring import ScoringResult
from qa_node.pipeline.study import load_study
from qa_node.results import BreastResult
from qa_node.settings import Settings
from qa_node.taxonomy import grade
from qa_node.workflows.check_study import check_study
from tests.support.phantoms import phases, rows_of, write_case
from tools.speed.timing import QA_NODE

SITES, FLAGGED_EVERY, COPY_EVERY = 10, 10, 20
IN_ONE_PROCESS = mock.patch("qa_node.runtime.parallel.process_count", lambda items: 1)

Usage = tuple[float, float]  # processor seconds, and GB of memory


def checked_phantoms(folder: Path) -> list[CheckResult]:
    """The results of four phantoms. The first has its phases in the wrong order."""
    for seed in range(4):
        write_case(folder / str(seed), *phases(seed, 2)[:: 1 if seed else -1])
    return [check_study(each, Settings()) for each in sorted(find_studies([folder]), key=lambda each: each.source)]


def made_up_result(study_ref: StudyRef, phantoms: Sequence[CheckResult]) -> CheckResult:
    """Takes the place of `check_study`."""
    number = int(Path(study_ref.source).name)
    rng, real = np.random.default_rng(number), phantoms[1 + number % 3 if number % FLAGGED_EVERY else 0]

    def noisy(value: float | None) -> float | None:
        return value and round(value * rng.lognormal(0, 0.1), 4)

    breasts = tuple(
        replace(each, measurements={name: noisy(value) for name, value in each.measurements.items()})
        for each in real.assessment.breasts
    )
    details = replace(
        real.details,
        fingerprint=fingerprint(load_study(study_ref.read(), ())),
        patient=study_ref.id,
        places=[study_ref.source],
        date=f"{date(2024, 1, 1) + timedelta(int(rng.integers(730))):%Y%m%d}",
    )
    assert real.descriptors and phantoms[1].descriptors
    of_the_scan = np.random.default_rng(number - (number % COPY_EVERY == 2))
    descriptors = Descriptors(
        of_the_scan.integers(-50, 50, (2, 12, 12, 12), np.int8),
        of_the_scan.permuted(phantoms[1].descriptors.embeddings, axis=1),
        real.descriptors.site_features * rng.lognormal(0, 0.1, real.descriptors.site_features.shape),
    )
    assessment = replace(real.assessment, id=study_ref.id, source=study_ref.source, breasts=breasts)
    return real._replace(assessment=assessment, details=details, descriptors=descriptors, overlays=None)


def make_cohort(folder: Path, count: int, phantoms: Sequence[CheckResult]) -> None:
    """Writes the scans, their results, and the user's tables."""
    rng, scans, results = np.random.default_rng(0), folder / "scans", folder / "results"
    for number in range(count):
        pair = (Volume(each, np.diag([20.0, 20, 20, 1])) for each in rng.random((2, 6, 16, 16), np.float32))
        write_case(scans / f"site {number * SITES // count}" / str(number), *pair)
    with IN_ONE_PROCESS, mock.patch("qa_node.workflows.check_run.check_study") as check, mock.patch("sys.stdout"):
        check.side_effect = lambda study_ref, **_: made_up_result(study_ref, phantoms)
        assert main(["check", str(scans), "--out", str(results), "--site-level", "1"]) == 0
    passes = {row["id"]: row["verdict"] == "pass" for row in rows_of(results / "results.csv")}
    for path, column, cells in (
        (folder / "labels.csv", "pCR", {name: rng.integers(2) for name in passes}),
        (folder / "ratings.csv", "decision", {name: "ny"[ok != (rng.random() < 0.1)] for name, ok in passes.items()}),
        (results / "decisions.csv", "decision", {name: "reject" for name, ok in passes.items() if not ok}),
    ):
        path.write_text(f"id,{column}\n" + "".join(f"{name},{cell}\n" for name, cell in cells.items()))


def used(*command: object, meanwhile: Callable[[str], None] | None = None) -> Usage:
    """The processor seconds and the peak GB of a command. `meanwhile` takes the address that a server prints."""
    # A child starts with the peak memory of its parent, so a small process stands between them.
    between = "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:]); print(child.pid, file=sys.stderr);"
    between += "_, status, use = os.wait4(child.pid, 0); print(status, use[0] + use[1], use[2], file=sys.stderr)"
    output = subprocess.PIPE if meanwhile else subprocess.DEVNULL
    wrapped = [sys.executable, "-c", between, *map(str, command)]
    with subprocess.Popen(wrapped, stdout=output, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        pid = int(process.stderr.readline())
        if meanwhile:
            assert process.stdout
            try:
                meanwhile(process.stdout.readline().split()[1])
            finally:
                os.kill(pid, signal.SIGINT)
        *_, status, seconds, kilobytes = (errors := process.stderr.read()).split()
    assert meanwhile or status == "0", errors
    return float(seconds), int(kilobytes) / 1e6


def send_page(address: str) -> None:
    with urlopen(address) as answer:
        assert b'"standings"' in answer.read()


def in_chromium(results: Path) -> Usage:
    """The processor seconds of the page's own thread, and the GB of its scripts' memory."""
    from tests.support.browser import Page, start_browser

    with start_browser("chromium", shutil.which, results.parent) as driver:
        page = Page(driver, results.parent)
        page.open((results / "report.html").as_uri())
        driver.execute_cdp_cmd("Performance.enable", {})
        page.choose("#filter-sort", "snr")
        page.click(".card")
        page.press(*"ajajajajaj")
        found = {
            each["name"]: each["value"] for each in driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        }
    return found["ThreadTime"], found["JSHeapTotalSize"] / 1e9


def measure(folder: Path, count: int) -> Iterator[tuple[str, Usage]]:
    """Yields a title, with the seconds and the GB."""
    results, labels = folder / "results", ["--labels", folder / "labels.csv", "--label-columns", "pCR"]
    images = [sys.executable, "-m", __name__, "export", results, "--out", folder / "images", "--layout", "odelia"]
    yield "check again", used(QA_NODE, "check", folder / "scans", "--out", results, "--site-level", 1)
    yield "export of the tables", used(QA_NODE, "export", results, "--out", folder / "tables", *labels)
    yield "review: start, and send the page", used(QA_NODE, "review", results, "--port", 0, meanwhile=send_page)
    yield "report.html: open, sort, decide 5", in_chromium(results)
    yield "validate, with all studies rated", used(QA_NODE, "validate", results, "--decisions", folder / "ratings.csv")
    yield "validate --sample 60", used(QA_NODE, "validate", results, "--sample", 60)
    yield "summary", used(QA_NODE, "summary", results, "--out", folder / "summary")
    yield "export of tiny images", used(*images, *labels)
    yield "the same again", used(*images, *labels)
    life = f"import pathlib, sys, tools.speed.ledger as ledger; ledger.life_of(pathlib.Path(sys.argv[1]), {count})"
    yield "the ledger, from receipt to report", used(sys.executable, "-c", life, folder / "ledger.sqlite")


def run(scratch: Path, arguments: Namespace) -> None:
    most, phantoms = arguments.studies or 5000, checked_phantoms(scratch / "phantoms")
    first: dict[str, float] = {}
    for count in (most // 10, most):
        make_cohort(scratch / str(count), count, phantoms)
        print(f"{count} studies")
        for title, (seconds, gigabytes) in measure(scratch / str(count), count):
            ratio = seconds / first.setdefault(title, seconds)
            print(f"  {title:<36} {seconds:5.1f} s {ratio:5.1f}x {gigabytes:6.2f} GB", flush=True)


if __name__ == "__main__":  # qa-node without its measurements and crops
    with (
        IN_ONE_PROCESS,
        mock.patch(
            "qa_node.pipeline.study.score_scans", lambda *_: ScoringResult(breasts=[BreastResult("left", 0, grade([]))])
        ),
        mock.patch("qa_node.dataset.odelia.crop_grids", lambda scan: {}),
    ):
        sys.exit(main(sys.argv[1:]))
