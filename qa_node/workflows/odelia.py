"""Write the images of one study in ODELIA's layout: whole volumes in `data/`, and breasts in `data_unilateral/`."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.study import LoadedStudy
from qa_node.runtime.threads import map_ahead
from qa_node.taxonomy import NotAssessable

WHOLE, BREASTS = "data", "data_unilateral"
_SUBTRACTION = "Sub"


class Written(NamedTuple):
    """The folders of a study, relative to the data set's folder, and the phases that are not in them."""

    folders: list[str]
    omitted: list[str]


class _Image(NamedTuple):
    name: str
    volume: Volume


def write_study(loaded: LoadedStudy, out: Path, *, shift: bool, sides: Collection[str] | None = None) -> Written:
    """Writes the phases and the subtraction as NIfTI. With `shift`, the subtraction is shifted to start at 0.

    With `sides`, only those breasts are written, and no volume that shows another one.
    """
    written = Written([], [])
    without_side = loaded.study.id.removesuffix("_left").removesuffix("_right")
    for scan in loaded.scans:
        names = {side: f"{without_side}_{side or 'unknown'}" for side in scan.sides}
        grids = {side: grid for side, grid in crop_grids(scan).items() if sides is None or side in sides}
        targets: dict[str, Grid | None] = {}
        if sides is None or len(grids) == len(scan.sides):
            # If each breast has a scan of its own, the name of the whole volume has the side too.
            targets[f"{WHOLE}/{loaded.study.id if len(loaded.scans) == 1 else names[scan.sides[0]]}"] = None
        targets |= {f"{BREASTS}/{names[side]}": grid for side, grid in grids.items()}
        if targets:
            write = partial(_write_image, scan=scan, targets={out / folder: grid for folder, grid in targets.items()})
            list(map_ahead(write, _images(scan, written.omitted, shift=shift), threads=2))
            written.folders.extend(targets)
    return written


def _images(scan: Scan, omitted: list[str], *, shift: bool) -> Iterator[_Image]:
    """Yields the images to write. A later phase that cannot be read, or lacks voxels, is added to `omitted` instead."""
    voxels, name = scan.subtraction.voxels, f"{_SUBTRACTION}_{scan.post_number}"
    yield _Image(name, scan.subtraction.with_voxels(voxels - voxels.min()) if shift else scan.subtraction)
    if scan.pre is None or scan.post is None:
        return
    yield _Image("Pre", scan.pre)
    yield _Image(f"Post_{scan.post_number}", scan.post)
    for phase in scan.later_posts:
        name = f"Post_{phase.number}"
        try:
            volume = phase.load()
        except NotAssessable:
            volume = None
        if volume is None or np.isnan(volume.voxels).any():
            omitted.append(name)
        else:
            yield _Image(name, volume)


def _write_image(image: _Image, scan: Scan, targets: dict[Path, Grid | None]) -> None:
    """`targets` has the grid of a breast's crop for each folder, or None for the whole volume."""
    padding = 0 if image.name.startswith(_SUBTRACTION) else image.volume.voxels.min()
    for folder, grid in targets.items():
        volume = image.volume.resampled(grid, padding) if grid else image.volume.reoriented(scan.native_direction)
        write_nifti(volume, folder / f"{image.name}.nii.gz")
