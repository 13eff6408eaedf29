"""Read what travels with a study's phases into a data set: its T2-weighted images and its masks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.dce.coverage import geometry_doubt
from qa_node.dce.fat_suppression import is_fat_suppressed
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.roles import Role, classify_series, classify_stack
from qa_node.imaging import mask_names
from qa_node.imaging.dicom_masks import read_segments
from qa_node.imaging.pixels import load_phase
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.series import Phase, Stack
from qa_node.imaging.study import DicomStudy, FileStudy, Study
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile, stem_of
from qa_node.taxonomy import NotAssessable

_MIN_T2_COVERAGE = 0.3  # of the target grid. A sagittal slab through one breast covers a third of an axial scan.
_COVERAGE_STEPS = 4  # T2 volumes whose coverage lies in the same quarter are equally good


class Mask(NamedTuple):
    """`name` may be shared, and `source` may not. `volume` is None if the mask cannot be read or placed."""

    name: str
    source: str
    volume: Volume | None


def t2_volumes(plan: PhasePlan) -> list[Volume | None]:
    """Returns the study's T2-weighted volumes, with None for each that cannot be read or placed.

    Those without fat suppression come first, as in ODELIA. Of a repeated series the later one comes first.
    """
    readers: dict[Stack, Callable[[], Volume | None]] = {}
    for series in plan.series:
        if not classify_series(series):
            readers |= {stack: partial(_read_stack, stack) for stack in series.stacks}
    readers |= {series.stacks[0]: partial(_read_file, path) for path, series in plan.converted.items()}
    stacks = [stack for stack in readers if classify_stack(stack).role is Role.T2]
    stacks.sort(key=lambda stack: (_hides_fat(stack), -(stack.header.number or 0)))
    companions = plan.study.companions if isinstance(plan.study, FileStudy) else ()
    return [readers[stack]() for stack in stacks] + [_read_file(each.path) for each in companions if each.role == "t2"]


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


def _read_stack(stack: Stack) -> Volume | None:
    with suppress(NotAssessable):
        return load_phase(Phase(stack, 0))
    return None


def _read_file(path: Path) -> Volume | None:
    """A file that does not state where its voxels lie cannot be laid over the phases."""
    file = VolumeFile(path)
    with suppress(NotAssessable):
        if not (file.header.geometry_doubt or geometry_doubt(file.header.grid, None)):
            return file.read()
    return None


def mask_files(study: Study) -> dict[str, Path]:
    """Returns the volume files that are the study's masks, by a name that may be shared."""
    case_names = list(Path(study.source).parts[-3:])
    if isinstance(study, FileStudy):
        paths = sorted(companion.path for companion in study.companions if companion.role == "mask")
        case_names += [stem_of(path) for path in study.files if path not in paths]
    else:
        paths = list(study.masks)
    named: dict[str, Path] = {}
    for path in paths:
        named[mask_names.unique_name(mask_names.words_of_file(path, case_names), named)] = path
    return named


def masks_of(study: Study) -> Iterator[Mask]:
    """Yields the study's masks one by one: its volume files, and then each segment of its DICOM Segmentations."""
    files = mask_files(study)
    for name, path in files.items():
        # In a 4D file each volume is another structure, and nothing says which.
        header = VolumeFile(path).readable_header
        yield Mask(name, str(path), _read_file(path) if header and header.volumes == 1 else None)
    names = list(files)
    for source, label, volume in _segments(study) if isinstance(study, DicomStudy) else ():
        names.append(mask_names.unique_name(mask_names.known_words(label), names))
        yield Mask(names[-1], source, volume)


def _segments(study: DicomStudy) -> Iterator[tuple[str, str, Volume | None]]:
    for series in study.series:
        for instance in series.instances if series.header.modality == "SEG" else ():
            try:
                for label, volume in read_segments(instance):
                    yield f"{series.header.label}: {label}", label, volume
            except DamagedFileError:
                yield series.header.label, "", None


def lies_within(mask: Volume, grids: Sequence[Grid]) -> bool:
    """Returns whether most of what a mask marks lies on one of the grids. An empty mask must overlap one."""
    marked = np.flatnonzero(mask.voxels)
    if not marked.size:
        return any(mask.grid.fraction_inside(grid) for grid in grids)
    some = marked[np.linspace(0, marked.size - 1, min(marked.size, 1000), dtype=int)]
    points_mm = mask.grid.to_patient(np.array(np.unravel_index(some, mask.voxels.shape)[::-1]).T)
    return bool(np.logical_or.reduce([grid.holds(points_mm) for grid in grids]).mean() > 0.5)
