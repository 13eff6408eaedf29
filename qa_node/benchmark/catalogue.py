"""The Imaging Data Commons' offline series table, turned into headers so that the planner can pick series from it.

The table has descriptions, series numbers and image counts, and no geometry, times or sequence parameters. So the
plane and the side come from the description, and the number of volumes in a series from its neighbours' counts.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import idc_index_data
import pandas as pd

from qa_node.dce.plan import PhasePlan, plan_study
from qa_node.imaging.headers import Frame, Instance, Plane, Protocol, Scaling, SeriesHeader, Timing
from qa_node.imaging.sources import File
from qa_node.imaging.study import DicomStudy

_SOURCE = File(Path(), "catalogue")
_COLUMNS = [
    *("collection_id", "PatientID", "StudyInstanceUID", "StudyDate", "SeriesInstanceUID", "Modality", "Manufacturer"),
    *("BodyPartExamined", "SeriesDescription", "SeriesNumber", "instanceCount", "series_size_MB", "license_short_name"),
]


@cache
def series_table() -> pd.DataFrame:
    """Every MR and CT series."""
    path = idc_index_data.IDC_INDEX_PARQUET_FILEPATH
    table = pd.read_parquet(path, columns=_COLUMNS, filters=[("Modality", "in", ["MR", "CT"])])
    return table.fillna({"SeriesDescription": "", "Manufacturer": ""})


def _volumes_in(row: Any, rows: list[Any]) -> int:
    """A guess: a derived map or a single phase beside the series tells how many slices a volume has."""
    count, text = row.instanceCount, row.SeriesDescription
    divisors = [other for other in rows if 20 <= other.instanceCount <= 256 and count % other.instanceCount == 0]
    sizes = {other.instanceCount for other in divisors} - {count}
    maps = {other.instanceCount for other in divisors if re.search(r": (SER|PE\d)$", other.SeriesDescription)}
    twins = [
        other
        for other in rows
        if other.instanceCount == count and not re.search("VOLSER|Regis", other.SeriesDescription)
    ]
    if row.collection_id.startswith("duke") or re.search(r"Ph\d+/", text) or count in maps:
        return 1
    if count <= 300 and len(twins) > 2:
        return 1
    if maps:
        return count // max(maps)
    if count <= 300 and not re.search(r"(?i)dyn|pre.*post|3dfgre|ir-spgr", text):
        return 1
    if sizes and (count > 300 or count // max(sizes) > 2):
        return count // max(sizes)
    fast = re.search(r"(?i)^dynamic(_smart.*)?$|ufast|twist|disco", text)
    usual = range(30, 9, -1) if fast else (3,) if re.search(r"(?i)3dfgre|ir-spgr", text) else (5, 6, 7, 4, 3, 8, 9, 2)
    options = [n for n in usual if count % n == 0]
    return options[0] if options and (count > 300 or len(usual) == 1 or "6667" in text) else 1


def _is_sagittal(row: Any, rows: list[Any]) -> bool:
    """A series that names no plane takes that of one with as many images."""
    for other in [row, *(other for other in rows if other.instanceCount == row.instanceCount)]:
        text = re.sub(r"[_\W]", " ", other.SeriesDescription.lower())
        if re.search(r"sag|ax|tra|\b(left|right|lt|rt|l|r)\b", text):
            return "sag" in text or not re.search("ax|tra", text)
    return False


def _instance(row: Any, rows: list[Any]) -> Instance:
    """One multi-frame instance stands for the series."""
    number = None if pd.isna(row.SeriesNumber) else int(row.SeriesNumber)
    header = SeriesHeader(row.SeriesInstanceUID, number, row.SeriesDescription, row.Modality, scanner=row.Manufacturer)
    volumes = _volumes_in(row, rows)
    slices, text = row.instanceCount // volumes, re.sub(r"[_\W]", " ", row.SeriesDescription.lower())
    if _is_sagittal(row, rows):
        centre = 90 if re.search(r"\b(left|lt|l)\b", text) else -90 if re.search(r"\b(right|rt|r)\b", text) else 0
        plane = Plane(256, 256, (0.8, 0.8), (0, 1, 0, 0, 0, -1))
        positions = [(centre + 120.0 * (i / slices - 0.5), -100, 100) for i in range(slices)]
    else:
        plane = Plane(512, 512, (0.7, 0.7), (1, 0, 0, 0, 1, 0))
        positions = [(-180, -180, 180.0 * (i / slices - 0.5)) for i in range(slices)]
    frames = tuple(
        Frame(_SOURCE, 0, plane, position, Protocol(), Timing(instance_number=volume * slices + i), Scaling())
        for volume in range(volumes)
        for i, position in enumerate(positions)
    )
    return Instance(_SOURCE, row.StudyInstanceUID, "", "", row.SeriesInstanceUID, header, True, frames)


def plans(table: pd.DataFrame) -> Iterator[PhasePlan]:
    """One for each study, in order of UID."""
    for uid, group in table.groupby("StudyInstanceUID"):
        rows = list(group.itertuples())
        yield plan_study(DicomStudy(str(uid), "", str(uid), [_instance(row, rows) for row in rows]))
