"""Read the planned phases, or a case's files, and subtract them."""

from collections.abc import Iterator, Sequence
from functools import partial

from qa_node.dce.coverage import side_of
from qa_node.dce.scan import Scan, scan_of_pair, scan_of_subtraction
from qa_node.imaging.pixels import has_philips_scale, load_phase
from qa_node.imaging.series import Phase
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Code, NotAssessable, Note, Side

_LATERALITY: dict[str, Side] = {"L": "left", "R": "right"}


def _philips_scale(phases: Sequence[Phase]) -> bool:
    """All phases need one intensity scale, so the Philips factor applies only if the pre and first post have it."""
    return all(map(has_philips_scale, phases[:2]))


def load_later_posts(phases: Sequence[Phase]) -> Iterator[Volume]:
    return (load_phase(phase, philips_scale=_philips_scale(phases)) for phase in phases[2:])


def scale_notes(phases: Sequence[Phase]) -> list[Note]:
    return []


def _stated_side(phase: Phase) -> Side | None:
    """The Laterality tag is often stale, so it counts only where the geometry does not tell."""
    return side_of(phase.stack.grid) or _LATERALITY.get(phase.stack.header.laterality)


def subtract_phases(phases: Sequence[Phase]) -> Scan:
    pre, post = map_in_two_threads(partial(load_phase, philips_scale=_philips_scale(phases)), phases[:2])
    return scan_of_pair(pre, post, _stated_side(phases[0]))


def load_subtraction(phase: Phase) -> Scan:
    return scan_of_subtraction(load_phase(phase), _stated_side(phase))


def plan_case(case: FileStudy) -> tuple[int, int] | None:
    """The numbers of the two phases to subtract, or None to take the case's own subtraction."""
    if case.clash:
        names = " and ".join(path.name for path in case.clash)
        raise NotAssessable(Code.AMBIGUOUS_PHASES, f"Files {names} claim the same phase. Keep one.")
    posts = sorted(number for number in case.phases if number)
    if 0 in case.phases and posts and (posts[0] == 1 or not case.subtraction):
        return 0, posts[0]
    if case.subtraction:
        return None
    names = ", ".join(path.name for path in case.phases.values())
    absent = "post" if 0 in case.phases else "pre"
    raise NotAssessable(
        Code.NO_DCE, f"The case has {names}, but no {absent}-contrast phase and no subtraction. Add one."
    )


def subtract_case(case: FileStudy) -> Scan:
    if numbers := plan_case(case):
        pre, post = map_in_two_threads(read_volume, [case.phases[number] for number in numbers])
        return scan_of_pair(pre, post, case.side)
    assert case.subtraction
    return scan_of_subtraction(read_volume(case.subtraction), case.side)
