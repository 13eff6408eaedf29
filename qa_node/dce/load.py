"""Read the phases that a plan names, and subtract them."""

from dataclasses import replace
from functools import partial

import numpy as np

from qa_node.dce.coverage import side_of
from qa_node.dce.filler import Filler, without_filler
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.roles import is_fat_suppressed
from qa_node.dce.scan import DeferredPhase, Scan, scan_of_pair, scan_of_subtraction
from qa_node.imaging.series import StoredPhase
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Grid, Volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Side

_SIDE_OF_LATERALITY: dict[str, Side] = {"L": "left", "R": "right"}


def load_scans(plan: PhasePlan) -> tuple[Scan, ...]:
    """Returns a scan for each of the plan's runs, or one for its stored subtraction. Raises NotAssessable."""
    if phase := plan.subtraction:
        volume, filler = _read_subtraction(phase)
        scan = scan_of_subtraction(volume, _stated_side(plan, phase), _header_doubt(phase))
        return (_with_header_values(replace(scan, filler_fraction=filler, post_number=phase.index or 1), plan, phase),)
    return tuple(load_pair(plan, pairing) for pairing in plan.pairings)


def load_pair(plan: PhasePlan, pairing: Pairing) -> Scan:
    """Reads a run's pre-contrast and first post-contrast phase, and subtracts them. Raises NotAssessable."""
    pair, file = pairing.phases[:2], pairing.pre.stack.file
    # All phases need one intensity scale, so the Philips scale slope applies only if both of the pair have it.
    read = partial(StoredPhase.load, philips_scale=all(phase.has_philips_scale for phase in pair))
    pre, post = map(read, pair) if file and file is pairing.post.stack.file else map_in_two_threads(read, pair)
    filler = Filler.of_pair(pre, post) if file else Filler()
    pre, post = (_checked(phase, filler.replaced_in(each)) for phase, each in zip(pair, (pre, post), strict=True))
    scan = scan_of_pair(pre, post, _stated_side(plan, pairing.pre), _header_doubt(*pair))
    grid = scan.subtraction.grid

    def read_later(phase: StoredPhase) -> Volume:
        volume = read(phase)
        if file and not np.isnan(volume.voxels).all():  # a phase that is all NaN reaches no part of the grid
            volume = _checked(phase, filler.replaced_in(volume, and_its_own=True))
        return volume.resampled(grid, outside=np.nan)

    post_number, *later_numbers = _post_numbers(plan, pairing)
    later_posts = tuple(
        DeferredPhase(number, f"Post_{number}", partial(read_later, phase))
        for number, phase in zip(later_numbers, pairing.phases[2:], strict=True)
    )
    scan = replace(scan, post_number=post_number, later_posts=later_posts, filler_fraction=filler.fraction)
    return _with_header_values(scan, plan, pairing.post)


def _post_numbers(plan: PhasePlan, pairing: Pairing) -> list[int]:
    """Returns the number of each post-contrast phase. If they start late and nothing says how late, the first is 2."""
    of_other_runs = [note for other in plan.pairings if other is not pairing for note in other.notes]
    notes = [*pairing.notes, *(note for note in plan.notes if note not in of_other_runs)]
    numbers = pairing.numbers[1:]
    starts_late = numbers[0] == 1 and any(note.code == "late_first_post" for note in notes)
    return [number + 1 if starts_late else number for number in numbers]


def _checked(phase: StoredPhase, volume: Volume) -> Volume:
    """A volume file may hold NaN as filler, so its values are checked only after that has been replaced."""
    return phase.stack.file.finite(volume) if phase.stack.file else volume


def _read_subtraction(phase: StoredPhase) -> tuple[Volume, float]:
    """Returns a stored subtraction without filler, and the fraction of its voxels that were filler."""
    volume, fraction = without_filler(phase.load()) if phase.stack.file else (phase.load(), 0.0)
    return _checked(phase, volume), fraction


def _read_stored(grid: Grid, phase: StoredPhase) -> Volume:
    return _read_subtraction(phase)[0].resampled(grid, outside=np.nan)


def _with_header_values(scan: Scan, plan: PhasePlan, phase: StoredPhase) -> Scan:
    """Adds to the scan what the header of its post-contrast phase says, and the case's other subtraction files."""
    stored_subtractions = tuple(
        DeferredPhase(number, f"Sub_{number}", partial(_read_stored, scan.subtraction.grid, stored))
        for number, stored in plan.stored_subtractions.items()
    )
    return replace(
        scan,
        stored_subtractions=stored_subtractions,
        fat_suppressed=is_fat_suppressed(phase.stack),
        grouping_doubt=plan.study.grouping_doubt if isinstance(plan.study, FileStudy) else None,
    )


def _header_doubt(*phases: StoredPhase) -> str | None:
    return next(filter(None, (each.stack.file.header.geometry_doubt for each in phases if each.stack.file)), None)


def _stated_side(plan: PhasePlan, phase: StoredPhase) -> Side | None:
    """Returns the side that a case's name or a series' header gives.

    The Laterality attribute is often left over from another study, so it counts only where the position does not tell.
    """
    if isinstance(plan.study, FileStudy):
        return plan.study.side
    return side_of(phase.stack.grid) or _SIDE_OF_LATERALITY.get(phase.stack.header.laterality)
