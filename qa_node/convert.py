"""Write a study in ODELIA's layout."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from qa_node.assess import Examination
from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan, on_grid_of
from qa_node.dce.subtract import load_phases
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume, write_nifti

FORMAT = 1
RECORD = "conversion.json"


def _later_posts(examination: Examination, part: int) -> Iterator[Volume]:
    study = examination.study
    if isinstance(study, FileStudy):
        return (read_volume(study.phases[number]) for number in sorted(study.phases)[2:])
    assert examination.plan
    return load_phases(examination.plan.pairings[part].phases, skip=2)


def _images(examination: Examination, part: int, *, shift: bool) -> Iterator[tuple[str, Volume]]:
    scan = examination.scans[part]
    voxels = scan.subtraction.voxels
    yield "Sub_1", scan.subtraction.with_voxels(voxels - voxels.min()) if shift else scan.subtraction
    if scan.pre and scan.post:
        yield "Pre", scan.pre
        yield "Post_1", scan.post
        for number, volume in enumerate(_later_posts(examination, part), 2):
            yield f"Post_{number}", on_grid_of(scan.pre, volume)


def _folders(study_id: str, scan: Scan, *, whole_study: bool) -> tuple[str, list[str]]:
    name = study_id.removesuffix("_left").removesuffix("_right")
    sided = [f"{name}_{side or 'unknown'}" for side in scan.sides]
    return f"data/{study_id if whole_study else sided[0]}", [f"data_unilateral/{each}" for each in sided]


def convert_study(examination: Examination, out: Path, *, shift: bool) -> list[str]:
    """Returns the folders written under `out`: all of the study's, or none and a problem in `examination`."""
    written: list[str] = []
    with examination.guarded():
        for part, scan in enumerate(examination.scans):
            native, unilateral = _folders(examination.study.id, scan, whole_study=len(examination.scans) == 1)
            written += [native, *unilateral]
            grids = crop_grids(scan).values()
            for name, volume in _images(examination, part, shift=shift):
                write_nifti(volume.reoriented(scan.native_direction), out / native / f"{name}.nii.gz")
                padding = 0 if name == "Sub_1" else volume.voxels.min()
                for folder, grid in zip(unilateral, grids, strict=True):
                    write_nifti(volume.resampled(grid, padding), out / folder / f"{name}.nii.gz")
    if examination.problem:
        for folder in written:
            shutil.rmtree(out / folder, ignore_errors=True)
        return []
    return written


def read_record(out: Path) -> dict | None:
    return json.loads((out / RECORD).read_text()) if (out / RECORD).exists() else None


def write_record(out: Path, studies: list[dict], *, shift: bool) -> None:
    """Studies converted into the same folder earlier stay listed."""
    earlier = (read_record(out) or {}).get("studies", [])
    merged = {study["id"]: study for study in earlier + studies}
    record = {"format": FORMAT, "subtraction": "shifted" if shift else "signed", "studies": list(merged.values())}
    (out / RECORD).write_text(json.dumps(record, indent=1))
