"""`convert`, whole process, beside dcm2niix writing the same five phases and T2 series as .nii.gz.

dcm2niix compresses on all cores if it finds pigz, and otherwise on one. Both are measured if pigz is on the PATH.
"""

import shutil

from tests.speed.study import write_study
from tests.speed.timing import QA_NODE, alternate, quietly, seconds, show


def run(scratch, arguments):
    study, out = write_study(scratch / "study"), scratch / "out"

    def timed(*command):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        return seconds(quietly, *command)

    contestants = {"qa-node convert": lambda: timed(QA_NODE, "convert", study, "--out", out)}
    for flag, title in (("y", "-z y"), ("i", "without pigz"))[: 2 if shutil.which("pigz") else 1]:
        contestants[f"dcm2niix {title}"] = lambda flag=flag: timed("dcm2niix", "-z", flag, "-f", "%s", "-o", out, study)
    show("Converting a study of 840 files", alternate(arguments.runs, contestants, warm_up=0))
