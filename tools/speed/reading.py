"""Planning, subtracting and checking one study, beside dcm2niix's conversion; and the quickest commands."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path

from qa_node.imaging.discover import find_studies
from qa_node.node.ledger import Ledger
from qa_node.pipeline.study import load_study
from tools.speed.peers import dcm2niix
from tools.speed.study import write_study
from tools.speed.timing import QA_NODE, alternate, quietly, seconds, show

LIBRARIES = "import numpy, scipy.ndimage, scipy.fft, SimpleITK, pydicom, highdicom, pydantic_settings, PIL.Image"


def run(scratch: Path, arguments: Namespace) -> None:
    study = write_study(scratch / "study")

    def subtract() -> None:
        (study_ref,) = find_studies([study])
        assert load_study(study_ref.read()).scans

    def check() -> float:
        shutil.rmtree(scratch / "out", ignore_errors=True)
        return seconds(quietly, QA_NODE, "check", study, "--out", scratch / "out", "--strict")

    contestants = {
        "dcm2niix": lambda: dcm2niix(study, scratch / "nifti"),
        "plan and subtraction, warm": lambda: seconds(subtract),
        "qa-node check, whole process": check,
        "floor: importing its libraries": lambda: seconds(quietly, sys.executable, "-c", LIBRARIES),
    }
    show("A study of 840 files", alternate(arguments.runs, contestants))
    Ledger(scratch / "ledger.sqlite").close()
    contestants = {
        "python, doing nothing": lambda: seconds(quietly, sys.executable, "-c", ""),
        "qa-node --help": lambda: seconds(quietly, QA_NODE, "--help"),
        "qa-node status": lambda: seconds(quietly, QA_NODE, "status", "--data", scratch),
    }
    show("Starting", alternate(arguments.runs, contestants))
