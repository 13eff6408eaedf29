"""Write the images of one study in ODELIA's layout: whole volumes in `data/`, and breasts in `data_unilateral/`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qa_node.dce.breasts import crop_grids
from qa_node.dce.load import load_later_posts
from qa_node.dce.scan import Scan, on_grid_of
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.study import LoadedStudy
from qa_node.runtime.threads import map_ahead

_SUBTRACTION = "Sub_1"


class _Image(NamedTuple):
    name: str
    volume: Volume


def folders_of(loaded: LoadedStudy) -> list[str]:
    """Returns the folders that `write_study` writes, relative to the data set's folder."""
    return [folder for scan in loaded.scans for folder in (_whole_folder(loaded, scan), *_breast_folders(loaded, scan))]


def write_study(loaded: LoadedStudy, out: Path, *, shift: bool) -> None:
    """Writes every phase and the subtraction as NIfTI. With `shift`, the subtraction is shifted to start at 0."""
    for number, scan in enumerate(loaded.scans):
        breast_folders = [out / folder for folder in _breast_folders(loaded, scan)]
        crops = dict(zip(breast_folders, crop_grids(scan).values(), strict=True))
        write = partial(_write_image, scan=scan, whole_folder=out / _whole_folder(loaded, scan), crops=crops)
        list(map_ahead(write, _images(loaded, number, shift=shift), threads=2))


def _whole_folder(loaded: LoadedStudy, scan: Scan) -> str:
    """If each breast has a scan of its own, the folder's name has the side."""
    return f"data/{loaded.study.id if len(loaded.scans) == 1 else _breast_names(loaded, scan)[0]}"


def _breast_folders(loaded: LoadedStudy, scan: Scan) -> list[str]:
    return [f"data_unilateral/{name}" for name in _breast_names(loaded, scan)]


def _breast_names(loaded: LoadedStudy, scan: Scan) -> list[str]:
    without_side = loaded.study.id.removesuffix("_left").removesuffix("_right")
    return [f"{without_side}_{side or 'unknown'}" for side in scan.sides]


def _images(loaded: LoadedStudy, scan_number: int, *, shift: bool) -> Iterator[_Image]:
    scan = loaded.scans[scan_number]
    voxels = scan.subtraction.voxels
    yield _Image(_SUBTRACTION, scan.subtraction.with_voxels(voxels - voxels.min()) if shift else scan.subtraction)
    if loaded.plan and scan.pre and scan.post:
        yield _Image("Pre", scan.pre)
        yield _Image("Post_1", scan.post)
        for number, volume in enumerate(load_later_posts(loaded.plan.pairings[scan_number]), 2):
            yield _Image(f"Post_{number}", on_grid_of(scan.pre, volume))


def _write_image(image: _Image, scan: Scan, whole_folder: Path, crops: dict[Path, Grid]) -> None:
    file_name = f"{image.name}.nii.gz"
    write_nifti(image.volume.reoriented(scan.native_direction), whole_folder / file_name)
    padding = 0 if image.name == _SUBTRACTION else image.volume.voxels.min()
    for folder, grid in crops.items():
        write_nifti(image.volume.resampled(grid, padding), folder / file_name)
