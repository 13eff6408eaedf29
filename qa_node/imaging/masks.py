"""Read a study's masks: the volume files that belong to it, and its own DICOM Segmentations."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.imaging import itk_files, limits, mask_names
from qa_node.imaging.frames import Instance
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.study import DicomStudy, FileStudy, Study
from qa_node.imaging.volume import Grid, Volume
from qa_node.imaging.volume_files import VolumeFile, stem_of
from qa_node.taxonomy import NotAssessable


class Mask(NamedTuple):
    """`name` may be shared, and `source` may not. If `volume` is None, `problem` says why."""

    name: str
    source: str
    volume: Volume | None
    problem: str = ""


def placed_file(path: Path) -> VolumeFile:
    """Opens a file that is to be laid over the phases. Raises DamagedFileError if its geometry is not known."""
    file = VolumeFile(path)
    if file.header.geometry_doubt or file.header.grid.default_geometry:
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
    readers = [(str(path), mask_names.words_of_file(path, case_names), partial(_file_segments, path)) for path in paths]
    for series in study.series if isinstance(study, DicomStudy) else ():
        if series.header.modality == "SEG":
            readers += [(series.header.label, [], partial(_dicom_segments, each)) for each in series.instances]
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


def _file_segments(path: Path) -> Iterator[tuple[str, Volume]]:
    """Yields the label and the mask of each segment that 3D Slicer names in an NRRD file; or else the whole file."""
    file = placed_file(path)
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


def _dicom_segments(instance: Instance) -> Iterator[tuple[str, Volume]]:
    """Yields the label and the mask of each segment in a DICOM Segmentation. Raises DamagedFileError.

    A mask is 1 inside and 0 outside, and covers only the slices that the object stores.
    """
    import highdicom as hd

    with blaming_the_file("it is no segmentation on a regular grid"):
        segmentation = hd.seg.segread(io.BytesIO(instance.source.read()))
        if segmentation.segmentation_type is hd.seg.SegmentationTypeValues.FRACTIONAL:
            raise DamagedFileError("it is a fractional Segmentation, whose values may be probabilities or coded bits")
        geometry = segmentation.get_volume_geometry()
        if geometry is None or limits.grid_problem(geometry.spatial_shape[::-1], geometry.spacing[::-1]):
            raise DamagedFileError("its slices lie on no usable grid")
        for number in segmentation.segment_numbers:
            volume = segmentation.get_volume(segment_numbers=[number])  # with one channel
            # The axes of highdicom's affine are (slice, row, column).
            mask = Volume((volume.array[..., 0] > 0).astype(np.float32), volume.affine[:, [2, 1, 0, 3]])
            yield segmentation.get_segment_description(number).segment_label, mask


def lies_within(mask: Volume, grids: Sequence[Grid]) -> bool:
    """Returns whether most of what a mask marks lies on one of the grids. An empty mask must overlap one."""
    marked = np.flatnonzero(mask.voxels)
    if not marked.size:
        return any(mask.grid.fraction_inside(grid) for grid in grids)
    some = marked[np.linspace(0, marked.size - 1, min(marked.size, 1000), dtype=int)]
    points_mm = mask.grid.to_patient(np.array(np.unravel_index(some, mask.voxels.shape)[::-1]).T)
    return bool(np.logical_or.reduce([grid.holds(points_mm) for grid in grids]).mean() > 0.5)
