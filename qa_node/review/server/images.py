"""One study's images, as the viewer gets them: a list of series, and single slices of their volumes.

Here a series is a set of volumes on one grid: a scan's phases with their subtraction, a DICOM series, or one file.
Each volume is in LPS order. The viewer numbers the axes 0 (to the patient's left), 1 (to the back), 2 (to the head).
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from qa_node.dce.scan import Scan
from qa_node.imaging.series import Stack, StoredPhase, phases_of
from qa_node.imaging.study import DicomStudy, Study
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile
from qa_node.pipeline.overlays import Overlay
from qa_node.pipeline.pictures import is_sagittal
from qa_node.pipeline.study import StudyCheck
from qa_node.quality.prepared import SUBTRACTION
from qa_node.quality.tissues import Tissue
from qa_node.results import Assessment
from qa_node.review.server.views import ViewerImage, image_for, point_in_a_breast, view_of
from qa_node.taxonomy import Code, Finding, Note, Side

_PLANES = ("sagittal", "coronal", "axial")  # by the axis that runs through their slices
_VOLUMES_KEPT = 3  # of each study, beside its scans: enough to flicker between two


@dataclass(frozen=True)
class ViewerSeries:
    """Images on one grid. `scan` and `overlays` are given for a series that was assessed.

    `items` are the study's findings and notes. A repaired series has `sound_sides` instead: the breasts that now pass.
    It `is_turned` if the repair has changed its orientation.
    """

    name: str
    images: Sequence[ViewerImage]
    remark: str | None = None
    has_directions: bool = True  # False if its orientation cannot be trusted
    scan: Scan | None = None
    overlays: Sequence[Overlay] = ()
    items: Sequence[Finding | Note] = ()
    sound_sides: Sequence[Side | None] | None = None
    is_turned: bool = False


class StudyImages:
    """The series of one study. Those that were assessed come first. The others are read when they are asked for.

    With `repair`, the repaired study follows as the last series. That function is called when it is first asked for.
    """

    def __init__(
        self,
        loaded: StudyCheck,
        assessment: Assessment,
        overlays: Sequence[Overlay],
        repair: Callable[[], Sequence[ViewerSeries]] | None = None,
    ) -> None:
        self._id = assessment.id
        items: list[Finding | Note] = [*assessment.findings, *assessment.notes]
        assessed = [
            _assessed_series(scan, [each for each in overlays if each.scan == number], items)
            for number, scan in enumerate(loaded.scans)
        ]
        sides = [finding.side for finding in assessment.findings]
        # Where each breast has its own scan, the viewer opens the one with the first finding.
        self._first = next((n for side in sides for n, scan in enumerate(loaded.scans) if side in scan.sides), 0)
        self.series = [*assessed, *_stored_series(loaded.study)]
        self._lock, self._repair_lock = threading.Lock(), threading.Lock()
        self._repair = cache(repair) if repair else None
        self._repaired_count = max(len(loaded.scans), 1) if repair else 0
        self._read = lru_cache(_VOLUMES_KEPT)(lambda read: read().reoriented())

    def names(self) -> dict[str, Any]:
        """The name of each series, the number of the one to open, and the numbers of the repaired ones."""
        repaired = [f"Repaired, scan {n}" for n in (1, 2)] if self._repaired_count == 2 else ["Repaired"]
        names = [each.name for each in self.series] + repaired[: self._repaired_count]
        return {"names": names, "first": self._first, "repaired": list(range(len(self.series), len(names)))}

    def _series(self, number: int) -> ViewerSeries:
        if number < len(self.series) or not self._repair:
            return self.series[number]
        with self._repair_lock:
            return self._repair()[number - len(self.series)]

    def _volume(self, image: ViewerImage) -> Volume:
        if isinstance(image.volume, Volume):
            return image.volume
        with self._lock:  # the viewer asks for three planes at once
            return self._read(image.volume)

    def describe(self, number: int) -> dict[str, Any]:
        """What page/served/viewer.js needs to show one series. Each volume's `path` is its address on the server."""
        series, path = self._series(number), f"studies/{self._id}/series/{number}"
        scan, grid = series.scan, self._volume(series.images[0]).grid
        images = [
            image._asdict() | {"volume": None, "path": f"{path}/images/{index}", "size": grid.size}
            for index, image in enumerate(series.images)
        ]
        overlays = [
            _describe_overlay(each, f"{path}/overlays/{index}", series) for index, each in enumerate(series.overlays)
        ]
        heat_maps = [each for each in series.overlays if each.code]
        views = [
            view_of(item, series.images, heat_maps, grid) if scan and item.side in (None, *scan.sides) else None
            for item in series.items
        ]
        return {
            "size": grid.size,
            "spacing_mm": grid.spacing_mm.tolist(),
            "plane": _first_plane(scan, grid),
            "views": views,
            "start": self._start(series, views),
            "has_directions": series.has_directions,
            "remark": series.remark,
            "sides": scan.sides if scan else [],
            "sound_sides": series.sound_sides,
            "is_turned": series.is_turned,
            "images": images,
            "tissues": next((each for each in overlays if "names" in each), None),
            "heat_maps": [each for each in overlays if "is_major" in each],
        }

    def _start(self, series: ViewerSeries, views: Sequence[Any]) -> dict[str, Any]:
        """The view of the first finding that has a place, or else one of a breast."""
        findings = [each for each in series.items if isinstance(each, Finding)]
        if view := next(filter(None, views[: len(findings)]), None):
            return view
        first = findings[0] if findings else None
        is_one_breast = series.scan and len(series.scan.sides) == 1
        side = None if is_one_breast else (first and first.side) or "right"
        tissues = next((each for each in series.overlays if not each.code), None)
        point = point_in_a_breast(self._volume(series.images[0]).voxels, tissues, side)
        return {"image": image_for(first, series.images), "point": point}

    def window(self, number: int, index: int) -> dict[str, list[float]]:
        """The values to show as black and as white, in a slice of an image and in its maximum intensity projection."""
        voxels = self._volume(self._series(number).images[index]).voxels
        sample = np.nan_to_num(voxels[:: 1 + len(voxels) // 32, ::3, ::3])
        low, middle, high, highest = np.percentile(sample, [0.5, 50, 99.8, 99.99]).tolist()
        ranges = {"slice": (low, high), "mip": (middle, highest)}
        return {kind: [black, white if white > black else black + 1] for kind, (black, white) in ranges.items()}

    def slice(self, number: int, kind: str, index: int, axis: int, position: int | None = None) -> bytes:
        """A slice of one of the "images" or "overlays" of a series, or with no `position` their maximum along `axis`.

        It holds float32 values, row by row. Of the two other axes, the lower one runs along the rows.
        """
        series = self._series(number)
        voxels = series.overlays[index].voxels if kind == "overlays" else self._volume(series.images[index]).voxels
        slices = np.moveaxis(voxels, (2, 1, 0)[axis], 0)
        pixels = np.fmax.reduce(slices) if position is None else slices[position]
        return pixels.astype("<f4").tobytes()


def _first_plane(scan: Scan | None, grid: Grid) -> str:
    """The plane in which the series opens: that of its stored picture, or else the one with the fewest slices."""
    if scan:
        return "sagittal" if is_sagittal(scan) else "axial"
    return _PLANES[int(np.argmin(grid.size))]


def _describe_overlay(overlay: Overlay, path: str, series: ViewerSeries) -> dict[str, Any]:
    about = {"path": path, "size": overlay.voxels.shape[::-1]}
    if overlay.code:
        majors = [(each.code, each.side) for each in series.items if isinstance(each, Finding)]
        return about | {"is_major": (overlay.code, overlay.side) in majors}
    labels = np.flatnonzero(np.bincount(overlay.voxels.ravel())).tolist()
    return about | {"names": {label: Tissue(label).name.lower() for label in labels if label != Tissue.AIR}}


def _assessed_series(scan: Scan, overlays: Sequence[Overlay], items: Sequence[Finding | Note]) -> ViewerSeries:
    images = []
    if scan.pre and scan.post:
        # All phases have the grey scale of the first post-contrast one, so that a flicker shows only what changed.
        images.append(ViewerImage("Pre", scan.pre, "pre", 1, "the pre-contrast phase"))
        images.append(ViewerImage("Post", scan.post, "post", 1, "the first post-contrast phase"))
    images.append(ViewerImage("Subtraction", scan.subtraction, "subtraction", phase=SUBTRACTION))
    images += [ViewerImage(f"Post {each.number}", each.load, "later_post", 1, each.name) for each in scan.later_posts]
    further = partial(ViewerImage, role="further_subtraction")
    for each in scan.later_posts:
        images.append(further(f"Sub {each.number}", partial(subtraction_of, each.load, scan), phase=each.name))
    images += [further(f"Stored {each.name}", each.load, phase=each.name) for each in scan.stored_subtractions]
    name = f"Assessed, {scan.sides[0]} breast" if len(scan.sides) == 1 and scan.sides[0] else "Assessed"
    return ViewerSeries(name, images, scan.geometry_doubt, not scan.geometry_doubt, scan, overlays, items)


def subtraction_of(load_post: Callable[[], Volume], scan: Scan) -> Volume:
    """A post-contrast phase of the scan, minus its pre-contrast phase."""
    assert scan.pre
    return scan.pre.with_voxels(load_post().voxels - scan.pre.voxels)


def _stored_series(study: Study) -> list[ViewerSeries]:
    """All that the study holds, whether it was used or not. The largest DICOM series comes first."""
    if not isinstance(study, DicomStudy):
        return [_series_of_file(file) for file in map(VolumeFile, study.files) if file.readable_header]
    stacks = sorted((stack for series in study.series for stack in series.stacks), key=lambda stack: -stack.slices)
    return [each for stack in stacks for each in _series_of_stack(stack)]


def _numbered(readers: Sequence[Callable[[], Volume]]) -> list[ViewerImage]:
    return [ViewerImage(f"Volume {number}", read, window_of=0) for number, read in enumerate(readers)]


def _series_of_file(file: VolumeFile) -> ViewerSeries:
    images = _numbered([partial(file.read, index) for index in range(file.header.volumes)])
    return ViewerSeries(file.path.name, images, file.header.geometry_doubt, not file.header.geometry_doubt)


def _series_of_stack(stack: Stack) -> Iterator[ViewerSeries]:
    """One series with the whole volumes, and one for each volume that has a problem, such as missing slices."""
    name = stack.label[0].upper() + stack.label[1:]
    phases = phases_of([stack])
    if whole := [phase for phase in phases if not phase.problem]:
        yield ViewerSeries(name, _numbered([phase.load for phase in whole]))
    for phase in phases:
        # An unreadable stack has a size or a spacing that no scan can have.
        if phase.problem and phase.problem.code != Code.UNREADABLE and phase.frames:
            own_name = f"{name}, volume {phase.volume}" if len(phases) > 1 else name
            yield ViewerSeries(own_name, _numbered([partial(_load_spread_evenly, phase)]), phase.problem.message)


def _load_spread_evenly(phase: StoredPhase) -> Volume:
    """The slices that the phase has, spread evenly over its field of view. That is good enough only to look at."""
    grid, slices = phase.stack.grid, len(phase.frames)
    grid = grid.window(np.zeros(3), (*grid.size[:2], slices), np.array([1, 1, grid.size[2] / slices]))
    return StoredPhase(replace(phase.stack, volumes=[phase.frames], grid=grid, problem=None), 0).load()
