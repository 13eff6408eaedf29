"""Every command on files, and the Python API, on inputs that nothing was tuned on."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import qa_node
from qa_node.imaging.discover import find_studies
from qa_node.imaging.volume_files import LPS_RAS, write_nifti
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_attributes, study_datasets
from qa_node.simulate.faults import shifted
from tests.support import encodings
from tests.support.layouts import LAYOUTS
from tools.speed.fitting import fitted, measured_patients
from tools.speed.study import samples
from tools.speed.timing import QA_NODE, seconds, watched


def inputs(scratch: Path) -> Iterator[tuple[str, str | Path]]:
    yield "nact-06, sagittal", samples() / "dce/nact-06"
    yield "hff-13, 650 files", (folder := samples() / "dce/hff-13")
    yield "hff-13, zip", shutil.make_archive(str(scratch / "hff"), "zip", folder)
    (scan,) = load_study(find_studies([folder])[0].read()).scans
    assert scan.pre and scan.post
    pair = [scan.pre, scan.post]
    for name, phase in zip(("Pre", "Post_1"), pair, strict=True):
        write_nifti(phase, scratch / f"nifti/{name}.nii.gz")
    yield "hff-13's pair, .nii.gz", scratch / "nifti"
    for name, phase in (("Pre", scan.pre), ("Post_1", shifted(scan.post, np.array([4.0, 5.0, 2.0])))):
        write_nifti(phase, scratch / f"moved/{name}.nii")
    yield "hff-13's pair, with 7 mm of motion", scratch / "moved"
    enhanced = LAYOUTS["enhanced_one_file"](pair + pair[1:] * 3, study_attributes("A"))
    yield "hff-13, five phases in one file", encodings.write(enhanced, scratch / "enhanced")
    for encoding in ("jpeg-lossless", "jpeg-2000"):
        yield f"hff-13's pair, {encoding}", encodings.write(study_datasets(pair, "A"), scratch / encoding, encoding)
    check = partial(
        qa_node.check_arrays, pre=scan.pre.voxels.T, post=scan.post.voxels.T, affine=LPS_RAS @ scan.pre.affine
    )
    check()
    print(f"check_arrays, warm: {np.median([seconds(check) for _ in range(3)]):.2f} s")


def run(scratch: Path, arguments: Namespace) -> None:
    fitted(measured_patients()).save(scratch / "model")
    for number, (name, path) in enumerate(inputs(scratch)):
        out, script = scratch / f"out-{number}", "import sys, qa_node; qa_node.check(sys.argv[1]).to_dataframe()"
        commands: dict[str, list[str | Path]] = {
            "inspect": [QA_NODE, "inspect", path],
            "check --model": [QA_NODE, "check", path, "--out", out, "--model", scratch / "model"],
            "export --repair": [QA_NODE, "export", out, "--out", out / "set", "--repair", "--layout", "nnunet"],
            "convert --repair": [QA_NODE, "convert", path, "--out", out / "converted", "--repair"],
            "Python": [sys.executable, "-c", script, path],
        }
        cells = []
        for title, command in commands.items():
            taken, gigabytes = watched(*command)
            cells.append(f"{title} {taken:.1f} s {gigabytes:.1f} GB")
        print(f"{name}: {', '.join(cells)}", flush=True)
