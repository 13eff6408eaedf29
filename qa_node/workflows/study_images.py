"""The images that one study contributes to a data set, whatever its layout: phases, subtraction, T2 and masks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from qa_node.dce import companions
from qa_node.dce.scan import Scan
from qa_node.imaging.mask_names import outlines_anatomy
from qa_node.imaging.volume import Grid, Volume
from qa_node.pipeline.repair import RepairedStudy
from qa_node.taxonomy import NotAssessable, Side

ImageLayout = Literal["odelia", "nnunet"]

PRE, T2, TISSUE_MAP = "Pre", "T2", "Tissue_map"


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
        omitted: The names of the images that could not be read or placed, and are not written.
        masks: The source of each mask, by its name.
        highest_labels: For nnU-Net, each mask's highest label by its name; None if its values are no labels.
    """

    folders: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    masks: dict[str, str] = field(default_factory=dict)
    highest_labels: dict[str, int | None] = field(default_factory=dict)


class Image(NamedTuple):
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


class ScanImages:
    """Reads the images of one of a study's scans, one by one. What cannot be read is noted in `written`."""

    def __init__(self, study: RepairedStudy, index: int, options: ImageOptions, written: Written) -> None:
        self._study, self._index, self._options, self._written = study, index, options, written
        self.scan: Scan = study.scans[index]

    @property
    def name(self) -> str:
        """The name of the whole scan. If each breast has a scan of its own, that has the side too."""
        study_id = self._study.study.id
        return study_id if len(self._study.scans) == 1 else breast_name(study_id, self.scan.sides[0])

    def phases(self, only: Collection[str] | None = None) -> Iterator[Image]:
        """Yields the subtraction and the phases, on the scan's grid. `only` names the later phases to read."""
        scan, subtraction = self.scan, self.scan.subtraction
        if self._options.shift:
            subtraction = subtraction.with_voxels(subtraction.voxels - subtraction.voxels.min())
        yield Image(f"Sub_{scan.post_number}", subtraction, padding=0)
        if scan.pre is None or scan.post is None:
            return
        yield Image(PRE, scan.pre)
        yield Image(f"Post_{scan.post_number}", scan.post)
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
                self._omit(name)
            else:
                yield Image(name, volume, padding=lowest)

    def t2_for(self, grid: Grid) -> Image | None:
        """Returns the T2 volume that covers `grid` best, on its own grid."""
        volume = companions.best_t2(self._t2_volumes, grid)
        return Image(T2, volume) if volume else None

    @cached_property
    def _t2_volumes(self) -> Sequence[Volume]:
        found = companions.t2_volumes(self._study.plan)
        volumes = [self._study.carry(volume, self._index) for volume in found if volume]
        if found and not any(companions.best_t2(volumes, scan.subtraction.grid) for scan in self._study.scans):
            self._omit(T2)
        return volumes

    def masks(self) -> Iterator[Image]:
        """Yields the user's masks, each on its own grid. One that lies outside the images is omitted."""
        grids = [scan.subtraction.grid for scan in self._study.scans]
        for name, source, volume in companions.masks_of(self._study.study):
            self._written.masks[name] = source
            if volume:
                # Lesions show only after contrast, so their masks are drawn on the first post-contrast phase.
                drawn_on = 0 if outlines_anatomy(name) else self.scan.post_number
                volume = self._study.carry(volume, self._index, drawn_on=drawn_on)
            if volume and companions.lies_within(volume, grids):
                yield Image(name, volume, padding=0, is_mask=True)
            else:
                self._omit(name)

    def tissue_map(self) -> Iterator[Image]:
        """Yields the tissue network's labels on their own grid, if the scan has been assessed."""
        for volume in self._study.scoring.tissue_maps[self._index : self._index + 1]:
            as_float32 = volume.with_voxels(volume.voxels)
            yield Image(TISSUE_MAP, as_float32, padding=0, is_mask=True)

    def _omit(self, name: str) -> None:
        if name not in self._written.omitted:
            self._written.omitted.append(name)
