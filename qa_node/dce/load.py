"""Read the phases that a plan names, and subtract them."""

from dataclasses import replace
from functools import partial

import numpy as np

from qa_node.dce.coverage import side_of
from qa_node.dce.fat_suppression import is_fat_suppressed
from qa_node.dce.filler import Filler, without_filler
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.scan import DeferredPhase, Scan, scan_of_pair, scan_of_subtraction
from qa_node.imaging.pixels import has_philips_scale, load_phase
from qa_node.imaging.series import Phase
from qa_node.imaging.study import FilePhase, FileStudy
from qa_node.imaging.volume import Grid, Volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Side

_SIDE_OF_LATERALITY: dict[str, Side] = {"L": "left", "R": "right"}


def load_scans(plan: PhasePlan) -> tuple[Scan, ...]:
    """Returns a scan for each of the plan's runs, or one for its stored subtraction. Raises NotAssessable."""
    if plan.subtraction:
        phase = plan.subtraction
        volume, filler = _read_subtraction(phase)
        scan = scan_of_subtraction(volume, _stated_side(plan, phase), _header_doubt(phase))
        scan = replace(scan, filler_fraction=filler)
        if isinstance(phase, FilePhase) and not plan.converted:  # its name gives its number, as in Sub_2
            scan = replace(scan, post_number=max(phase.index, 1))
        return (_with_header_values(scan, plan, phase),)
    return tuple(load_pair(plan, pairing) for pairing in plan.pairings)


def load_pair(plan: PhasePlan, pairing: Pairing) -> Scan:
    """Reads a run's pre-contrast and first post-contrast phase, and subtracts them. Raises NotAssessable."""
    pair = pairing.phases[:2]
    # All phases need one intensity scale, so the Philips scale slope applies only if both of the pair have it.
    philips_scale = all(isinstance(phase, Phase) and has_philips_scale(phase) for phase in pair)
    read = partial(_read, philips_scale=philips_scale)
    in_one_file = isinstance(pairing.pre, FilePhase) and pairing.pre.file is pairing.post.file
    pre, post = map(read, pair) if in_one_file else map_in_two_threads(read, pair)
    filler = Filler.of_pair(pre, post) if isinstance(pairing.pre, FilePhase) else Filler()
    pre, post = (_checked(phase, filler.replaced_in(each)) for phase, each in zip(pair, (pre, post), strict=True))
    doubt = _header_doubt(pairing.pre) or _header_doubt(pairing.post)
    scan = scan_of_pair(pre, post, _stated_side(plan, pairing.pre), doubt)
    read_later = partial(_read_later, scan.subtraction.grid, filler, philips_scale=philips_scale)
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


def _read(phase: Phase | FilePhase, *, philips_scale: bool = False) -> Volume:
    """A volume file may hold NaN as filler, so its values are checked only after that has been replaced."""
    if isinstance(phase, FilePhase):
        return phase.file.read(phase.volume, finite=False)
    return load_phase(phase, philips_scale=philips_scale)


def _checked(phase: Phase | FilePhase, volume: Volume) -> Volume:
    return phase.file.finite(volume) if isinstance(phase, FilePhase) else volume


def _read_later(grid: Grid, filler: Filler, phase: Phase | FilePhase, *, philips_scale: bool) -> Volume:
    """A phase that is all NaN reaches no part of the grid."""
    volume = _read(phase, philips_scale=philips_scale)
    if isinstance(phase, FilePhase) and not np.isnan(volume.voxels).all():
        volume = phase.file.finite(filler.replaced_in(volume, and_its_own=True))
    return volume.resampled(grid, outside=np.nan)


def _read_subtraction(phase: Phase | FilePhase) -> tuple[Volume, float]:
    """Returns a stored subtraction without filler, and the fraction of its voxels that were filler."""
    volume, fraction = without_filler(_read(phase)) if isinstance(phase, FilePhase) else (_read(phase), 0.0)
    return _checked(phase, volume), fraction


def _read_stored(grid: Grid, phase: FilePhase) -> Volume:
    return _read_subtraction(phase)[0].resampled(grid, outside=np.nan)


def _with_header_values(scan: Scan, plan: PhasePlan, phase: Phase | FilePhase) -> Scan:
    """Adds to the scan what the header of its post-contrast phase says, and the case's other subtraction files."""
    stack = plan.stack_of(phase)
    stored_subtractions = tuple(
        DeferredPhase(number, f"Sub_{number}", partial(_read_stored, scan.subtraction.grid, stored))
        for number, stored in plan.stored_subtractions.items()
    )
    return replace(
        scan,
        stored_subtractions=stored_subtractions,
        fat_suppressed=is_fat_suppressed(stack) if stack else None,
        grouping_doubt=plan.study.grouping_doubt if isinstance(plan.study, FileStudy) else None,
    )


def _header_doubt(phase: Phase | FilePhase) -> str | None:
    return phase.file.header.geometry_doubt if isinstance(phase, FilePhase) else None


def _stated_side(plan: PhasePlan, phase: Phase | FilePhase) -> Side | None:
    """Returns the side that a case's name or a series' header gives.

    The Laterality attribute is often left over from another study, so it counts only where the position does not tell.
    """
    if isinstance(phase, Phase):
        return side_of(phase.stack.grid) or _SIDE_OF_LATERALITY.get(phase.stack.header.laterality)
    return plan.study.side if isinstance(plan.study, FileStudy) else None
