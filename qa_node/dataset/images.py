"""The images that one study contributes to a data set, whatever its layout: phases, subtraction, T2 and masks."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from qa_node.dataset.staging import Stage, StagedFile
from qa_node.dce.scan import Scan
from qa_node.dce.t2 import best_t2, t2_volumes
from qa_node.imaging.mask_names import outlines_anatomy
from qa_node.imaging.masks import lies_within, masks_of
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.repair import RepairedStudy
from qa_node.pipeline.repairable import Repair
from qa_node.taxonomy import NotAssessable, Side

ImageLayout = Literal["odelia", "nnunet"]
WrittenStudy = dict[str, Any]  # of conversion.json: as in results.json, with its repairs and what was `Written`

PRE, T2, TISSUE_MAP = "Pre", "T2", "Tissue_map"
ENDING = ".nii.gz"
_SIDE_IN_A_PATH = re.compile(r"/[ks][0-9a-f]{15}_(left|right)")


@dataclass(frozen=True)
class ImageOptions:
    """How images are written. The attributes are the flags of `convert` and `export` (docs/exporting.md)."""

    layout: ImageLayout = "odelia"
    shift: bool = False
    repair: bool = False
    tissue_map: bool = False
    channels: tuple[str, ...] = ()
    target: str | None = None


@dataclass
class Written:
    """What was written of a study. Its attributes become part of the study's entry in conversion.json.

    Attributes:
        folders: Its folders, relative to the data set's folder.
        images: The names of its images, such as `Post_1` and `T2`.
        why_omitted: The cause for each image that could not be read or placed and is not written, by its name.
        masks: The source of each mask, by its name.
        highest_labels: For nnU-Net, each mask's highest label by its name; None if its values are no labels.
    """

    folders: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    why_omitted: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    highest_labels: dict[str, int | None] = field(default_factory=dict)


class DataSetImage(NamedTuple):
    """`padding` is the value for places that the volume does not reach; None stands for its minimum."""

    name: str
    volume: Volume
    padding: float | None = None
    is_mask: bool = False

    def on(self, grid: Grid) -> Volume:
        """Returns the volume on another grid. The labels of a mask are not mixed."""
        padding = self.volume.voxels.min() if self.padding is None else self.padding
        return self.volume.resampled(grid, padding, nearest=self.is_mask)


def breast_name(study_id: str, side: Side | None) -> str:
    """Returns the name of one breast of a study, such as `k0123456789abcdef_left`."""
    return f"{study_id.removesuffix('_left').removesuffix('_right')}_{side or 'unknown'}"


def sides_in(*paths: str) -> tuple[Side, ...]:
    """Returns the breasts that these files or folders of a data set may show, as their paths tell."""
    named = {found[1] if (found := _SIDE_IN_A_PATH.search(path)) else None for path in paths}
    return tuple(side for side in get_args(Side) if side in named or None in named)


def was_turned(entry: WrittenStudy) -> bool:
    """Returns whether a repair may have exchanged the breasts, which decisions name as they were."""
    return any(each["kind"] == Repair.ORIENTATION for each in entry.get("repairs", ()))


def omissions(entry: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Returns the name of each image of a study that was not written, with the cause. Format 3 has no causes."""
    return [(name, entry.get("why_omitted", {}).get(name, "it cannot be used")) for name in entry.get("omitted", ())]


def staged_volume(volume: Volume, stage: Stage) -> StagedFile:
    """Writes a volume as NIfTI."""
    return stage.add(partial(write_nifti, volume), ENDING)


class ScanImages:
    """Reads the images of one of a study's scans, one by one. What cannot be read is noted in `written`."""

    def __init__(self, study: RepairedStudy, index: int, options: ImageOptions, written: Written) -> None:
        self._study, self._index, self._options, self._written = study, index, options, written
        self._omitted = written.why_omitted
        self.scan: Scan = study.scans[index]

    @property
    def name(self) -> str:
        """The name of the whole scan. If each breast has a scan of its own, that has the side too."""
        study_id = self._study.study.id
        return study_id if len(self._study.scans) == 1 else breast_name(study_id, self.scan.sides[0])

    def phases(self, only: Collection[str] | None = None) -> Iterator[DataSetImage]:
        """Yields the subtraction and the phases, on the scan's grid. `only` names the later phases to read."""
        scan, subtraction = self.scan, self.scan.subtraction
        if self._options.shift:
            subtraction = subtraction.with_voxels(subtraction.voxels - subtraction.voxels.min())
        yield DataSetImage(f"Sub_{scan.post_number}", subtraction, padding=0)
        if scan.pre is None or scan.post is None:
            return
        yield DataSetImage(PRE, scan.pre)
        yield DataSetImage(f"Post_{scan.post_number}", scan.post)
        for phase in scan.later_posts:
            name = f"Post_{phase.number}"
            if only is not None and name not in only:
                continue
            try:
                volume = phase.load()
            except NotAssessable:
                volume = None
            lowest = np.nan if volume is None else volume.voxels.min()  # NaN if the phase lacks voxels
            if volume is None or np.isnan(lowest):
                self._omitted[name] = "it does not cover the first phase" if volume else "it cannot be read"
            else:
                yield DataSetImage(name, volume, padding=lowest)

    def t2_for(self, grid: Grid) -> DataSetImage | None:
        """Returns the T2 volume that covers `grid` best, on its own grid."""
        volume = best_t2(self._t2_volumes, grid)
        return DataSetImage(T2, volume) if volume else None

    @cached_property
    def _t2_volumes(self) -> Sequence[Volume]:
        found = t2_volumes(self._study.plan)
        readable = [volume for volume in found if volume]
        volumes = [placed for volume in readable if (placed := self._study.place(volume, self._index))]
        if found and not readable:
            self._omitted[T2] = "it cannot be read, or does not state where its voxels lie"
        elif readable and not volumes:
            self._omitted[T2] = "nothing shows whether it has to be turned with the phases"
        elif found and not any(best_t2(volumes, scan.subtraction.grid) for scan in self._study.scans):
            self._omitted[T2] = "it lies outside the images"
        return volumes

    def masks(self) -> Iterator[DataSetImage]:
        """Yields the user's masks, each on its own grid."""
        grids = [scan.subtraction.grid for scan in self._study.scans]
        for name, source, volume, problem in masks_of(self._study.study):
            self._written.masks[name] = source
            if volume:
                # Lesions show only after contrast, so their masks are drawn on the first post-contrast phase.
                drawn_on = 0 if outlines_anatomy(name) else self.scan.post_number
                volume = self._study.carry(volume, self._index, drawn_on=drawn_on)
            if volume and lies_within(volume, grids):
                yield DataSetImage(name, volume, padding=0, is_mask=True)
            else:
                self._omitted[name] = problem or "it lies outside the images"

    def tissue_map(self) -> Iterator[DataSetImage]:
        """Yields the tissue network's labels on their own grid, if the scan has been assessed."""
        for volume in self._study.scoring.tissue_maps[self._index : self._index + 1]:
            as_float32 = volume.with_voxels(volume.voxels)
            yield DataSetImage(TISSUE_MAP, as_float32, padding=0, is_mask=True)
