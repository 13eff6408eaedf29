"""Read the ODELIA data set from its Parquet shards or from its folder layout."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from qa_node.benchmark.subjects import SubjectImages, loader
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.errors import UsageError
from qa_node.imaging.discover import cases_in_folder
from qa_node.imaging.file_names import split_side
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import LPS_RAS
from qa_node.runtime.user_tables import key, read_table
from qa_node.taxonomy import Side

_IMAGE_FOLDERS = ("data", "data_unilateral")
_READ_BUFFER_BYTES = 2**22


class Exam(NamedTuple):
    """One examination, or one breast of it if `side` is set. `split` is ODELIA's own: train, val or test."""

    institution: str
    name: str
    side: Side | None
    patient: str
    split: str
    load: Callable[[], SubjectImages]


def exams(root: Path) -> list[Exam]:
    """Lists the exams under `root`. The crops of an examination are used only if its whole volumes are absent."""
    found = [*_exams_in_parquet(root), *_exams_in_folders(root)]
    bilateral = {(exam.institution, exam.name) for exam in found if exam.side is None}
    by_name = {
        (exam.institution, exam.name, exam.side or ""): exam
        for exam in found
        if exam.side is None or (exam.institution, exam.name) not in bilateral
    }
    return [by_name[name] for name in sorted(by_name)]


def _exams_in_parquet(root: Path) -> Iterator[Exam]:
    for shard in sorted(root.rglob("*.parquet")):
        rows = pq.read_table(shard, columns=["UID", "PatientID", "Institution", "Split"]).to_pylist()
        for index, row in enumerate(rows):
            name, side = split_side(str(row["UID"]))
            load = partial(_load_row, shard, index, side)
            yield Exam(row["Institution"], name, side, str(row["PatientID"]), row["Split"], load)


def _load_row(shard: Path, index: int, side: Side | None) -> SubjectImages:
    pre, post, t2 = (_read_volume(shard, index, name) for name in ("Pre", "Post_1", "T2"))
    if pre and post:
        return SubjectImages(scan_of_pair(pre, post, side), t2)
    subtraction = _read_volume(shard, index, "Sub_1")
    if subtraction is None:
        raise UsageError(f"a row of {shard} has neither both phases nor Sub_1")
    return SubjectImages(scan_of_subtraction(subtraction, side), t2)


def _read_volume(shard: Path, index: int, name: str) -> Volume | None:
    """Reads one sequence of one row. Decoding takes many times the image's size, so only one is decoded at a time.

    An image is stored as nested lists of the shape (1, X, Y, Z), with an affine to RAS millimetres.
    """
    with pq.ParquetFile(shard, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
        if f"Image_{name}" not in file.schema_arrow.names:
            return None
        row_group = 0
        while index >= file.metadata.row_group(row_group).num_rows:
            index -= file.metadata.row_group(row_group).num_rows
            row_group += 1
        rows = file.iter_batches(1, [row_group], [f"Image_{name}", f"Affine_{name}"], use_threads=False)
        row = next(islice(rows, index, None))
    values, shape = row[f"Image_{name}"], []
    if values.null_count:
        return None
    for _ in range(4):
        shape.append(len(values[0]))
        values = values.flatten()
    voxels = values.to_numpy().reshape(shape[1:]).T.astype(np.float32)
    return Volume(voxels, LPS_RAS @ np.array(row[f"Affine_{name}"][0].as_py()))


def _exams_in_folders(root: Path) -> Iterator[Exam]:
    sites = {folder.parent for images in _IMAGE_FOLDERS for folder in root.glob(f"*/{images}")}
    for site in sorted(sites):
        institution = site.name.split("_")[0]
        splits, patients = _read_metadata(site)
        for folder in sorted(path for images in _IMAGE_FOLDERS for path in site.glob(f"{images}/*")):
            name, side = split_side(folder.name)
            if key(name) in splits and folder.is_dir() and (case := next(iter(cases_in_folder(folder)), None)):
                patient = patients.get(key(name), name)
                yield Exam(institution, name, side, patient, splits[key(name)], loader(case, breast=True))


def _read_metadata(site: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the split of each examination, and its patient. If the table has several folds, fold 0 is used."""

    def exam_key(row: dict[str, str]) -> str:
        name, _ = split_side(row["UID"])
        return key(name)

    splits: dict[str, str] = {}
    patients: dict[str, str] = {}
    for path in site.glob("metadata*/split.csv"):
        rows = read_table(path, {"UID": (), "Split": (), "Fold": ()}, optional=["Fold"])
        splits |= {exam_key(row): row["Split"].lower() for row in rows if row["Fold"] in ("", "0", "0.0")}
    for path in site.glob("metadata*/annotation.csv"):
        patients |= {exam_key(row): row["PatientID"] for row in read_table(path, {"UID": (), "PatientID": ()})}
    if not splits:
        raise UsageError(f"{site} has no metadata/split.csv or metadata_unilateral/split.csv")
    return splits, patients
