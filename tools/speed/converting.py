"""`convert`, whole process, beside dcm2niix writing the same five phases and T2 series as .nii.gz.

dcm2niix compresses on all cores if it finds pigz, and otherwise on one.
"""

import shutil
from argparse import Namespace
from pathlib import Path

from tools.speed.study import write_study
from tools.speed.timing import QA_NODE, alternate, quietly, seconds, show


def run(scratch: Path, arguments: Namespace) -> None:
    study, out = write_study(scratch / "study"), scratch / "out"

    def timed(*command: str | Path) -> float:
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        return seconds(quietly, *command)

    peer = f"dcm2niix -z y, {'with' if shutil.which('pigz') else 'without'} pigz"
    contestants = {
        "qa-node convert": lambda: timed(QA_NODE, "convert", study, "--out", out),
        peer: lambda: timed("dcm2niix", "-z", "y", "-f", "%s", "-o", out, study),
    }
    show("Converting a study of 840 files", alternate(arguments.runs, contestants, warm_up=0))
