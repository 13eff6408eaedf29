"""Plan the studies of the Imaging Data Commons (IDC) from its offline table of series, before any download.

The table has descriptions, series numbers and image counts. It has no geometry, times or sequence parameters. So this
module invents headers for the planner: it guesses the plane and the side from the description, and the number of
volumes in a series from the image counts of the study's other series.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import idc_index_data
import pandas as pd

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.plan import plan_study
from qa_node.imaging.frames import Frame, Instance, Plane, Scaling, SequenceParameters, SeriesHeader, Timing
from qa_node.imaging.sources import File
from qa_node.imaging.study import DicomStudy

Row = Any  # one series of the table, from `DataFrame.itertuples`

_SOURCE = File(Path(), "catalogue")
_COLUMNS = [
    *("collection_id", "PatientID", "StudyInstanceUID", "StudyDate", "SeriesInstanceUID", "Modality", "Manufacturer"),
    *("BodyPartExamined", "SeriesDescription", "SeriesNumber", "instanceCount", "series_size_MB", "license_short_name"),
]
_USUAL_SLICES = range(20, 257)
_MAX_SLICES = 300  # a series with more images holds several volumes

_ENHANCEMENT_MAP = re.compile(r": (SER|PE\d)$")
_PROCESSED_COPY = re.compile(r"VOLSER|Regis")
_CROPPED_RUN = re.compile(r"VOLSER.*original DCE")
_NUMBERED_PHASE = re.compile(r"Ph\d+/")
_DYNAMIC = re.compile(r"(?i)dyn|pre.*post|3dfgre|ir-spgr")
_THREE_PHASES = re.compile(r"(?i)3dfgre|ir-spgr")  # the sequences of I-SPY1
_ULTRAFAST = re.compile(r"(?i)^dynamic(_smart.*)?$|ufast|twist|disco")
_LEFT, _RIGHT = re.compile(r"\b(left|lt|l)\b"), re.compile(r"\b(right|rt|r)\b")


@cache
def series_table() -> pd.DataFrame:
    """Returns a row for every MR and CT series."""
    path = idc_index_data.IDC_INDEX_PARQUET_FILEPATH
    table = pd.read_parquet(path, columns=_COLUMNS, filters=[("Modality", "in", ["MR", "CT"])])
    return table.fillna({"SeriesDescription": "", "Manufacturer": ""})


def plans(table: pd.DataFrame) -> Iterator[PhasePlan]:
    """Yields the plan of each study in these rows of `series_table`, in the order of their UIDs."""
    for uid, series in table.groupby("StudyInstanceUID"):
        study = list(series.itertuples())
        yield plan_study(DicomStudy(str(uid), "", str(uid), [_instance(row, study) for row in study]))


def _instance(row: Row, study: list[Row]) -> Instance:
    """Returns one multi-frame instance that stands for the series, with a typical geometry."""
    number = None if pd.isna(row.SeriesNumber) else int(row.SeriesNumber)
    header = SeriesHeader(row.SeriesInstanceUID, number, row.SeriesDescription, row.Modality, scanner=row.Manufacturer)
    volumes = _guess_volumes(row, study)
    slices = row.instanceCount // volumes
    offsets = [index / slices - 0.5 for index in range(slices)]
    if _guess_is_sagittal(row, study):
        plane = Plane(256, 256, (0.8, 0.8), (0, 1, 0, 0, 0, -1))
        centre_mm = _guess_centre_mm(row)
        positions_mm = [(centre_mm + 120.0 * offset, -100.0, 100.0) for offset in offsets]
    else:
        plane = Plane(512, 512, (0.7, 0.7), (1, 0, 0, 0, 1, 0))
        positions_mm = [(-180.0, -180.0, 180.0 * offset) for offset in offsets]
    frames = tuple(
        Frame(_SOURCE, 0, plane, position, SequenceParameters(), Timing(instance_number=index), Scaling())
        for index, position in enumerate(positions_mm * volumes)
    )
    return Instance(_SOURCE, row.StudyInstanceUID, "", "", row.SeriesInstanceUID, header, True, frames)


def _guess_volumes(row: Row, study: list[Row]) -> int:
    """Guesses how many volumes a series holds. Another series may show how many slices a volume has."""
    count, description = row.instanceCount, row.SeriesDescription
    divisors = [other for other in study if other.instanceCount in _USUAL_SLICES and count % other.instanceCount == 0]
    map_slices = {other.instanceCount for other in divisors if _ENHANCEMENT_MAP.search(other.SeriesDescription)}
    other_slices = {other.instanceCount for other in divisors} - {count}
    series_of_this_size = sum(
        other.instanceCount == count and not _PROCESSED_COPY.search(other.SeriesDescription) for other in study
    )
    may_be_one_volume = count <= _MAX_SLICES

    if row.collection_id.startswith("duke") or _NUMBERED_PHASE.search(description) or count in map_slices:
        return 1
    if may_be_one_volume and series_of_this_size > 2:  # each phase has its own series
        return 1
    if map_slices:
        return count // max(map_slices)
    if volumes := _volumes_by_cropped_copy(count, study):
        return volumes
    if may_be_one_volume and not _DYNAMIC.search(description):
        return 1
    if other_slices and (not may_be_one_volume or count // max(other_slices) > 2):
        return count // max(other_slices)
    return _guess_volumes_from_name(count, description)


def _volumes_by_cropped_copy(count: int, study: list[Row]) -> int | None:
    """I-SPY2 stores a cropped copy of the dynamic run, and maps of that copy. These two give the number of phases.

    Returns that number if a series of `count` images can be the run, which has at least as many slices as its copy.
    """
    copies = [row.instanceCount for row in study if _CROPPED_RUN.search(row.SeriesDescription)]
    maps = [row.instanceCount for row in study if _ENHANCEMENT_MAP.search(row.SeriesDescription)]
    if not (copies and maps) or copies[0] < maps[0]:
        return None
    phases = copies[0] // maps[0]
    return phases if count % phases == 0 and count >= copies[0] else None


def _guess_volumes_from_name(count: int, description: str) -> int:
    """Returns the most common number of phases for this kind of sequence that divides the number of images."""
    if _ULTRAFAST.search(description):
        candidates = list(range(30, 9, -1))
    elif _THREE_PHASES.search(description):
        return 3 if count % 3 == 0 else 1
    else:
        candidates = [5, 6, 7, 4, 3, 8, 9, 2]
    if count <= _MAX_SLICES and "6667" not in description:  # the trial ACRIN 6667 has small dynamic series
        return 1
    return next((phases for phases in candidates if count % phases == 0), 1)


def _guess_is_sagittal(row: Row, study: list[Row]) -> bool:
    """A series that names a side and no plane is sagittal. One that names neither is like another of its size."""
    same_size = [other for other in study if other.instanceCount == row.instanceCount]
    for words in map(_words, [row, *same_size]):
        if "sag" in words:
            return True
        if "ax" in words or "tra" in words:
            return False
        if _LEFT.search(words) or _RIGHT.search(words):
            return True
    return False


def _guess_centre_mm(row: Row) -> float:
    """Returns the middle of a sagittal stack, on the axis that points to the patient's left."""
    if _LEFT.search(_words(row)):
        return 90
    return -90 if _RIGHT.search(_words(row)) else 0


def _words(row: Row) -> str:
    return re.sub(r"[_\W]", " ", row.SeriesDescription.lower())
