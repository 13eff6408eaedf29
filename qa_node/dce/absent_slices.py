"""Plan a study as if the slices that its phases lack near their ends were there.

A copy of the nearest slice stands in for each absent one. The copies serve only to find the breasts. The repair that
uses this plan crops them away, or gives up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qa_node.dce.coverage import missing_slices
from qa_node.dce.file_plan import plan_files
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.plan import plan_series
from qa_node.dce.roles import MIN_SLICES
from qa_node.imaging.frames import Frame, SeriesHeader
from qa_node.imaging.ordering import order_in_time
from qa_node.imaging.series import Stack, StoredPhase
from qa_node.imaging.slices import group_by_position
from qa_node.imaging.study import DicomStudy, FileStudy, Study
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile
from qa_node.settings import Rule
from qa_node.taxonomy import Code

_END_SHARE = 0.25  # of the slices, at each end. The breasts always fill the rest.
_MAX_OFFSET = 0.25  # of a slice from its place on the grid, in slices


class CompletedPlan(NamedTuple):
    """`absent_mm` (count, 3) has a position in LPS mm in each slice that one of the plan's phases lacks.

    `depth_share` is how far the innermost of them lies from its end, as a share of all slices.
    """

    plan: PhasePlan
    absent_mm: np.ndarray
    depth_share: float


def plan_with_stand_ins(study: Study, rules: Sequence[Rule] = ()) -> CompletedPlan | None:
    """Returns the plan of the completed study, or None if it still cannot be assessed. It reads only headers."""
    completed = _complete_files(study) if isinstance(study, FileStudy) else _complete_series(study, rules)
    return completed if completed and not completed.plan.problem and len(completed.absent_mm) else None


def depth_share(indices: np.ndarray, count: int) -> float:
    """Returns how far the innermost of these slices lies from the first or the last one, as a share of `count`."""
    return float(np.minimum(indices, count - 1 - indices).max(initial=0) / count)


def _complete_series(study: DicomStudy, rules: Sequence[Rule]) -> CompletedPlan:
    stacks = [stack for series in study.series for stack in series.stacks if stack.slices >= MIN_SLICES]
    grids = {stack: _without_gaps(stack) for stack in stacks}
    absent: dict[StoredPhase, np.ndarray] = {}
    completed = {}
    for stack, own in grids.items():
        if stack.problem and stack.problem.code is not Code.MISSING_SLICES:
            continue
        longer = [each for each in grids.values() if missing_slices(own, each) and _same_axes(own, each)]
        if result := _complete_stack(stack, max([own, *longer], key=lambda grid: grid.size[2])):
            completed[stack], absent_by_volume = result
            absent |= {StoredPhase(result[0], volume): each for volume, each in enumerate(absent_by_volume)}
    all_series = [replace(each, stacks=[completed.get(stack, stack) for stack in each.stacks]) for each in study.series]
    plan = plan_series(study, all_series, rules, study.sender)
    phases = [*plan.used, *(phase for pairing in plan.pairings for phase in pairing.phases)]
    gaps = [(phase.stack.grid, absent[phase]) for phase in phases if phase in absent]
    absent_mm = [grid.to_patient(np.array([0, 0, index])) for grid, indices in gaps for index in indices]
    depth = max((depth_share(indices, grid.size[2]) for grid, indices in gaps), default=0)
    return CompletedPlan(plan, np.array(absent_mm), depth)


def _same_axes(a: Grid, b: Grid) -> bool:
    return bool(np.allclose(a.affine[:3, :3], b.affine[:3, :3], atol=0.01))


def _without_gaps(stack: Stack) -> Grid:
    """A stack's own grid spreads its slices evenly. This one has the usual distance between them."""
    if not stack.problem or stack.problem.code is not Code.MISSING_SLICES:
        return stack.grid
    positions_mm = np.array([frame.position_mm for frame in stack.volumes[0]])
    places = stack.grid.to_index(positions_mm)[:, 2]
    steps = round(places[-1] / np.percentile(np.diff(places), 25))
    if steps > 2 * stack.slices:
        return stack.grid
    return stack.grid.window(np.zeros(3), (*stack.grid.size[:2], steps + 1), np.array([1, 1, places[-1] / steps]))


def _complete_stack(stack: Stack, grid: Grid) -> tuple[Stack, list[np.ndarray]] | None:
    """Returns the stack on `grid`, and each volume's absent indices. A volume that lacks too much stays partial."""
    volumes, tags = stack.volumes, stack.ordered_by
    if stack.problem and len(volumes) > 1:  # its frames are not yet in time order
        volumes, tags = order_in_time(group_by_position([frame for volume in volumes for frame in volume]))
        if not tags:
            return None
    completed, absent_by_volume = [], []
    for frames in volumes:
        places = grid.to_index(np.array([frame.position_mm for frame in frames]))
        present = np.round(places[:, 2])
        if np.abs(places - np.outer(present, [0, 0, 1])).max() > _MAX_OFFSET or len(set(present)) < len(frames):
            return None
        absent = np.setdiff1d(np.arange(grid.size[2]), present)
        if depth_share(absent, grid.size[2]) > _END_SHARE:
            absent = absent[:0]
        positions_mm = grid.to_patient(np.outer(absent, [0, 0, 1]))
        by_index: dict[float, Frame] = dict(zip(present, frames, strict=True))
        for index, position_mm in zip(absent, positions_mm, strict=True):
            by_index[index] = replace(frames[np.abs(present - index).argmin()], position_mm=tuple(position_mm))
        completed.append([by_index[index] for index in sorted(by_index)])
        absent_by_volume.append(absent)
    if not any(map(len, absent_by_volume)):
        return None
    return replace(stack, volumes=completed, grid=grid, ordered_by=tags, problem=None), absent_by_volume


@dataclass(frozen=True)
class _PaddedFile(VolumeFile):
    """A volume file whose outer slices are repeated until it fills `grid`."""

    grid: Grid

    def read(self, index: int = 0, *, finite: bool = True) -> Volume:
        volume = super().read(index, finite=finite).reoriented(self.grid.direction)
        before = np.round(self.grid.to_index(volume.affine[:3, 3])).astype(int)
        after = np.array(self.grid.size) - volume.grid.size - before
        return Volume(np.pad(volume.voxels, np.stack([before, after], axis=1)[::-1], "edge"), self.grid.affine)


def _complete_files(case: FileStudy) -> CompletedPlan | None:
    """A volume file can only lack slices at its ends. The plan is made with the longer file in both roles."""
    if 0 not in case.phases or len(case.phases) < 2:
        return None
    numbers = sorted(case.phases)[:2]
    files = {number: VolumeFile(case.phases[number]) for number in numbers}
    short, whole = sorted(numbers, key=lambda number: np.prod(files[number].header.grid.size))
    part, grid = files[short].header.grid, files[whole].header.grid
    if not missing_slices(part, grid) or any(file.header.volumes > 1 for file in files.values()):
        return None
    axis = int(np.argmax(np.array(grid.size) != part.reoriented(grid.direction).size))
    present = np.round(grid.to_index(part.corners_mm)[:, axis])
    absent = np.setdiff1d(np.arange(grid.size[axis]), np.arange(present.min(), present.max() + 1))
    plan = plan_files(replace(case, phases=case.phases | {short: case.phases[whole]}))
    depth = depth_share(absent, grid.size[axis])
    if not plan.pairings or depth > _END_SHARE:
        return None
    phases = list(plan.pairings[0].phases)
    role = numbers.index(short)
    padded = replace(phases[role].stack, header=SeriesHeader("", file_name=files[short].path.name))
    phases[role] = replace(phases[role], stack=replace(padded, file=_PaddedFile(files[short].path, grid)))
    plan = replace(plan, study=case, pairings=(replace(plan.pairings[0], phases=phases),))
    return CompletedPlan(plan, grid.to_patient(np.outer(absent, np.eye(3)[axis])), depth)
