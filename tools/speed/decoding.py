"""Reading one real pair of phases in each transfer syntax and as Enhanced MR, beside dcm2niix. In processor time."""

import resource
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from qa_node.dce.scan import Scan
from qa_node.imaging.discover import find_studies
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_attributes, study_datasets
from tests.support import encodings
from tests.support.layouts import LAYOUTS
from tools.speed.peers import dcm2niix
from tools.speed.study import samples
from tools.speed.timing import QA_NODE, alternate, quietly, show


def processor_seconds(action: Callable[..., object], *arguments: Path) -> float:
    """Of this process and of those that it waits for."""

    def so_far() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    start = so_far()
    action(*arguments)
    return so_far() - start


def subtract(folder: Path) -> Scan:
    (scan,) = load_study(find_studies([folder])[0].read()).scans
    return scan


def check(folder: Path, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    quietly(QA_NODE, "check", folder, "--out", out, "--strict")


def inputs(scratch: Path) -> Iterator[Path]:
    scan = subtract(samples() / "dce/hff-13")
    assert scan.pre and scan.post
    pair = [scan.pre, scan.post]
    for encoding in ("explicit", "deflated", "rle", "jpeg-lossless", "jpeg-ls", "jpeg-2000"):
        yield encodings.write(study_datasets(pair, "A"), scratch / encoding, encoding)
    for name, encoding in (("enhanced", "explicit"), ("enhanced-jpeg-ls", "jpeg-ls")):
        yield encodings.write(LAYOUTS["enhanced_one_file"](pair, study_attributes("A")), scratch / name, encoding)


def run(scratch: Path, arguments: Namespace) -> None:
    for folder in inputs(scratch):
        contestants = {
            "plan and subtraction, warm": partial(processor_seconds, subtract, folder),
            "qa-node check, whole process": partial(processor_seconds, check, folder, scratch / "out"),
        }
        if folder.name in ("explicit", "rle", "jpeg-2000", "enhanced"):  # Debian's dcm2niix refuses the others
            contestants["dcm2niix"] = partial(processor_seconds, dcm2niix, folder, scratch / "nifti")
        show(folder.name, alternate(arguments.runs, contestants, warm_up=0))
