"""Read the phases that a plan names, and subtract them."""

from collections.abc import Iterator
from functools import partial

from qa_node.dce.coverage import side_of
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.scan import Scan, scan_of_pair, scan_of_subtraction
from qa_node.imaging.pixels import has_philips_scale, load_phase
from qa_node.imaging.series import Phase
from qa_node.imaging.study import FilePhase, FileStudy
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Side

_SIDE_OF_LATERALITY: dict[str, Side] = {"L": "left", "R": "right"}


def load_scans(plan: PhasePlan) -> tuple[Scan, ...]:
    """Returns a scan for each of the plan's runs, or one for its stored subtraction. Raises NotAssessable."""
    if plan.subtraction:
        return (scan_of_subtraction(_read(plan.subtraction), _stated_side(plan, plan.subtraction)),)
    return tuple(load_pair(plan, pairing) for pairing in plan.pairings)


def load_pair(plan: PhasePlan, pairing: Pairing) -> Scan:
    """Reads a run's pre-contrast and first post-contrast phase, and subtracts them. Raises NotAssessable."""
    pre, post = map_in_two_threads(partial(_read, philips_scale=_use_philips_scale(pairing)), pairing.phases[:2])
    return scan_of_pair(pre, post, _stated_side(plan, pairing.pre))


def load_later_posts(pairing: Pairing) -> Iterator[Volume]:
    """Reads the phases after the first post-contrast one, each on its own grid. Raises NotAssessable."""
    return (_read(phase, philips_scale=_use_philips_scale(pairing)) for phase in pairing.phases[2:])


def _read(phase: Phase | FilePhase, *, philips_scale: bool = False) -> Volume:
    if isinstance(phase, FilePhase):
        return read_volume(phase.path)
    return load_phase(phase, philips_scale=philips_scale)


def _use_philips_scale(pairing: Pairing) -> bool:
    """All phases need one intensity scale, so the Philips scale slope applies only if both of the pair have it."""
    return all(isinstance(phase, Phase) and has_philips_scale(phase) for phase in (pairing.pre, pairing.post))


def _stated_side(plan: PhasePlan, phase: Phase | FilePhase) -> Side | None:
    """Returns the side that a case's name or a series' header gives.

    The Laterality attribute is often left over from another study, so it counts only where the position does not tell.
    """
    if isinstance(phase, Phase):
        return side_of(phase.stack.grid) or _SIDE_OF_LATERALITY.get(phase.stack.header.laterality)
    return plan.study.side if isinstance(plan.study, FileStudy) else None
