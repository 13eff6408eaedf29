"""Read what travels with a study's phases into a data set: its T2-weighted images and its masks."""

import re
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
from qa_node.imaging import itk_files, mask_names
from qa_node.imaging.dicom_masks import read_segments
from qa_node.imaging.pixels import load_phase
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.series import Phase, Stack
from qa_node.imaging.study import DicomStudy, FileStudy, Study
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile, stem_of
from qa_node.taxonomy import NotAssessable

_MIN_T2_COVERAGE = 0.3  # of the target grid. A sagittal slab through one breast covers a third of an axial scan.
_COVERAGE_STEPS = 4  # T2 volumes whose coverage lies in the same quarter are equally good


class Mask(NamedTuple):
    """`name` may be shared, and `source` may not. If `volume` is None, `problem` says why."""

    name: str
    source: str
    volume: Volume | None
    problem: str = ""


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
    with suppress(NotAssessable, DamagedFileError):
        return _placed_file(path).read()
    return None


def _placed_file(path: Path) -> VolumeFile:
    """A file that does not state where its voxels lie cannot be laid over the phases."""
    file = VolumeFile(path)
    if file.header.geometry_doubt or geometry_doubt(file.header.grid, None):
        raise DamagedFileError("it does not state where its voxels lie")
    return file


def _mask_paths(study: Study) -> tuple[list[Path], list[str]]:
    """Returns the volume files that are the study's masks, and the names of its case."""
    case_names = list(Path(study.source).parts[-3:])
    if not isinstance(study, FileStudy):
        return list(study.masks), case_names
    paths = sorted(companion.path for companion in study.companions if companion.role == "mask")
    return paths, case_names + [stem_of(path) for path in study.files if path not in paths]


def mask_files(study: Study) -> dict[str, Path]:
    """Returns the volume files that are the study's masks, by a name that may be shared."""
    paths, case_names = _mask_paths(study)
    named: dict[str, Path] = {}
    for path in paths:
        named[mask_names.unique_name(mask_names.words_of_file(path, case_names), named)] = path
    return named


def masks_of(study: Study) -> Iterator[Mask]:
    """Yields the masks of the study's volume files, and then those of its DICOM Segmentations.

    Where a file names its segments, each is a mask of 0 and 1. So a number never means two things in one data set.
    """
    paths, case_names = _mask_paths(study)
    readers = [(str(path), mask_names.words_of_file(path, case_names), partial(_segments, path)) for path in paths]
    for series in study.series if isinstance(study, DicomStudy) else ():
        if series.header.modality == "SEG":
            readers += [(series.header.label, [], partial(read_segments, each)) for each in series.instances]
    names: list[str] = []
    for source, file_words, read in readers:
        segments: list[tuple[str, Volume | None]] = [("", None)]
        try:
            segments, problem = list(read()), ""
        except NotAssessable:
            problem = "it cannot be read"
        except DamagedFileError as error:
            problem = str(error)
        words = mask_names.words_of_segments([label for label, _ in segments], file_words, case_names)
        for (label, volume), own_words in zip(segments, words, strict=True):
            names.append(mask_names.unique_name(own_words, names))
            yield Mask(names[-1], f"{source}: {label}" if label else source, volume, problem)


def _segments(path: Path) -> Iterator[tuple[str, Volume]]:
    """Yields the label and the mask of each segment that 3D Slicer names in an NRRD file; or else the whole file."""
    file = _placed_file(path)
    with blaming_the_file("its header cannot be read"):
        header = itk_files.read_metadata(path) if path.suffix.lower() == ".nrrd" else {}
        labels = {
            found[1]: label for key, label in header.items() if (found := re.fullmatch(r"Segment(\d+)_Name", key))
        }
        layers = file.header.volumes
        # Before version 4.11, each segment had a layer of its own, and the value 1.
        places = {
            number: (
                int(header.get(f"Segment{number}_Layer", number if layers > 1 else 0)),
                int(header.get(f"Segment{number}_LabelValue", 1)),
            )
            for number in labels
        }
    if layers == 1 and all(map(mask_names.says_nothing, labels.values())):
        yield "", file.read()
        return
    if (
        not labels
        or len(set(places.values())) < len(places)
        or any(not 0 <= each < layers for each, _ in places.values())
    ):
        raise DamagedFileError("it holds several layers or segments, and its header does not say which is which")
    for number, (layer, value) in places.items():
        volume = file.read(layer)
        yield labels[number], volume.with_voxels((volume.voxels == value).astype(np.float32))


def lies_within(mask: Volume, grids: Sequence[Grid]) -> bool:
    """Returns whether most of what a mask marks lies on one of the grids. An empty mask must overlap one."""
    marked = np.flatnonzero(mask.voxels)
    if not marked.size:
        return any(mask.grid.fraction_inside(grid) for grid in grids)
    some = marked[np.linspace(0, marked.size - 1, min(marked.size, 1000), dtype=int)]
    points_mm = mask.grid.to_patient(np.array(np.unravel_index(some, mask.voxels.shape)[::-1]).T)
    return bool(np.logical_or.reduce([grid.holds(points_mm) for grid in grids]).mean() > 0.5)
