"""Read the T2-weighted images that travel with a study's phases into a data set."""

from collections.abc import Sequence
from contextlib import suppress

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, classify_series, classify_stack, is_fat_suppressed
from qa_node.imaging.dcm2niix import series_of
from qa_node.imaging.masks import placed_file
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.series import Stack, StoredPhase
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile
from qa_node.taxonomy import NotAssessable

_MIN_T2_COVERAGE = 0.3  # of the target grid. A sagittal slab through one breast covers a third of an axial scan.
_COVERAGE_STEPS = 4  # T2 volumes whose coverage lies in the same quarter are equally good


def t2_volumes(plan: PhasePlan) -> list[Volume | None]:
    """Returns the study's T2-weighted volumes, with None for each that cannot be read or placed.

    Those without fat suppression come first, as in ODELIA. Of a repeated series the later one comes first.
    """
    all_series = [*plan.series, *plan.converted.values()]
    stacks = [stack for series in all_series if not classify_series(series) for stack in series.stacks]
    stacks = [stack for stack in stacks if classify_stack(stack).role is Role.T2]
    stacks.sort(key=lambda stack: (_hides_fat(stack), -(stack.header.number or 0)))
    companions = plan.study.companions if isinstance(plan.study, FileStudy) else ()
    stacks += [series_of(VolumeFile(each.path)).stacks[0] for each in companions if each.role == "t2"]
    return list(map(_read, stacks))


def _read(stack: Stack) -> Volume | None:
    with suppress(NotAssessable, DamagedFileError):
        return placed_file(stack.file.path).read() if stack.file else StoredPhase(stack, 0).load()
    return None


def best_t2(volumes: Sequence[Volume], grid: Grid) -> Volume | None:
    """Returns the first of the volumes that cover `grid` best, or None if none covers enough of it."""
    coverages = {volume: grid.fraction_inside(volume.grid) for volume in volumes}
    enough = [volume for volume, coverage in coverages.items() if coverage >= _MIN_T2_COVERAGE]
    return max(enough, key=lambda volume: round(coverages[volume] * _COVERAGE_STEPS), default=None)


def _hides_fat(stack: Stack) -> bool:
    description = stack.header.description.lower()
    return (
        bool(is_fat_suppressed(stack))
        or "IR" in stack.protocol.sequence
        or "stir" in description
        or "tirm" in description
    )
