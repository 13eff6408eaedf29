"""Write a study in ODELIA's layout."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan, on_grid_of
from qa_node.dce.subtract import load_later_posts
from qa_node.errors import UsageError
from qa_node.imaging.study import FileStudy
from qa_node.imaging.study_refs import StudyRef
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import read_volume, write_nifti
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import LoadedStudy, assess, assessment_of_lost_study, load_study, problem_from
from qa_node.runtime.folders import make_folder
from qa_node.runtime.parallel import map_on_processes
from qa_node.runtime.threads import map_ahead
from qa_node.settings import Rule

FORMAT = 1
RECORD = "conversion.json"


def _later_posts(examination: LoadedStudy, part: int) -> Iterator[Volume]:
    study = examination.study
    if isinstance(study, FileStudy):
        return (read_volume(study.phases[number]) for number in sorted(study.phases)[2:])
    assert examination.plan
    return load_later_posts(examination.plan.pairings[part].phases)


def _images(examination: LoadedStudy, part: int, *, shift: bool) -> Iterator[tuple[str, Volume]]:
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


def convert_all(
    study_refs: Sequence[StudyRef],
    out: Path,
    rules: Sequence[Rule],
    *,
    shift: bool,
    expected: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """Each study's entry in the record. One whose fingerprint is not the `expected` one is not written."""
    if (earlier := read_record(out)) and (earlier["subtraction"] == "shifted") != shift:
        raise UsageError(f"{out} holds {earlier['subtraction']} subtractions; one data set must not mix both kinds")
    _write_record(make_folder(out), [], shift=shift)
    entries: list[dict[str, Any]] = []

    def keep(job: tuple[StudyRef, str | None], entry: dict[str, Any] | None) -> None:
        entries.append(entry or assessment_of_lost_study(job[0]).to_json() | {"folders": []})

    jobs = [(study_ref, (expected or {}).get(study_ref.id)) for study_ref in study_refs]
    try:
        map_on_processes("Converting", partial(_convert, out=out, rules=rules, shift=shift), jobs, keep)
    finally:
        _write_record(out, entries, shift=shift)
    return entries


def _convert(job: tuple[StudyRef, str | None], out: Path, rules: Sequence[Rule], *, shift: bool) -> dict[str, Any]:
    loaded, folders = load_study(job[0].read(), rules), []
    if not job[1] or job[1] == fingerprint(loaded):
        try:
            folders = _write_study(loaded, out, shift=shift)
        except Exception as error:
            loaded = replace(loaded, problem=problem_from(error, loaded.study.id))
    return assess(loaded, Model()).assessment.to_json() | {"folders": folders}


def _write_image(
    scan: Scan, native: Path, unilateral: Sequence[Path], grids: Mapping[Any, Grid], image: tuple[str, Volume]
) -> None:
    name, volume = image
    write_nifti(volume.reoriented(scan.native_direction), native / f"{name}.nii.gz")
    padding = 0 if name == "Sub_1" else volume.voxels.min()
    for folder, grid in zip(unilateral, grids.values(), strict=True):
        write_nifti(volume.resampled(grid, padding), folder / f"{name}.nii.gz")


def _write_study(examination: LoadedStudy, out: Path, *, shift: bool) -> list[str]:
    """Returns the folders written under `out`: all of the study's, or none and a problem in `examination`."""
    written: list[str] = []
    try:
        for part, scan in enumerate(examination.scans):
            native, unilateral = _folders(examination.study.id, scan, whole_study=len(examination.scans) == 1)
            written += [native, *unilateral]
            write = partial(_write_image, scan, out / native, [out / each for each in unilateral], crop_grids(scan))
            list(map_ahead(write, _images(examination, part, shift=shift), threads=2))
    except Exception:
        for folder in written:
            shutil.rmtree(out / folder, ignore_errors=True)
        raise
    return written


def read_record(out: Path) -> dict | None:
    return json.loads((out / RECORD).read_text()) if (out / RECORD).exists() else None


def _write_record(out: Path, studies: list[dict], *, shift: bool) -> None:
    """Studies converted into the same folder earlier stay listed."""
    earlier = (read_record(out) or {}).get("studies", [])
    merged = {study["id"]: study for study in earlier + studies}
    record = {"format": FORMAT, "subtraction": "shifted" if shift else "signed", "studies": list(merged.values())}
    (out / RECORD).write_text(json.dumps(record, indent=1))
