"""The ODELIA data set, from its Parquet shards or from its folder layout."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qa_node.benchmark.subjects import Material, loader
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.errors import UsageError
from qa_node.imaging.cases import cases_in, split_side
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import LPS_RAS, SUFFIX
from qa_node.runtime.user_tables import key, read_table
from qa_node.taxonomy import Side

REPOSITORY = "ODELIA-AI/ODELIA-Challenge-2025"
_SEQUENCES = ("Pre", "Post_1", "Sub_1", "T2")


class Exam(NamedTuple):
    """`name` has no side. `split` is the release's own: train, val or test."""

    institution: str
    name: str
    side: Side | None
    patient: str
    split: str
    load: Callable[[], Material]


def download(folder: Path) -> None:
    """The bilateral shards, which the crop faults need. The hub client resumes, and takes the token from HF_TOKEN."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError

    try:
        snapshot_download(REPOSITORY, repo_type="dataset", allow_patterns="data/*.parquet", local_dir=folder)
    except (HfHubHTTPError, OSError) as error:
        raise UsageError(
            f"cannot download {REPOSITORY}: accept its terms on Hugging Face, and set HF_TOKEN ({type(error).__name__})"
        ) from None


def exams(root: Path) -> list[Exam]:
    """Bilateral volumes where an examination has them, else its two crops."""
    found = [*_from_parquet(root), *_from_folders(root)]
    whole = {(exam.institution, exam.name) for exam in found if exam.side is None}
    kept = {
        (e.institution, e.name, e.side or ""): e
        for e in found
        if e.side is None or (e.institution, e.name) not in whole
    }
    return [kept[name] for name in sorted(kept)]


def _from_parquet(root: Path) -> Iterator[Exam]:
    for shard in sorted(root.rglob("*.parquet")):
        rows = pq.read_table(shard, columns=["UID", "PatientID", "Institution", "Split"]).to_pylist()
        for index, row in enumerate(rows):
            name, side = split_side(str(row["UID"]))
            load = partial(_read_row, shard, index, side)
            yield Exam(row["Institution"], name, side, str(row["PatientID"]), row["Split"], load)


def _read_row(shard: Path, index: int, side: Side | None) -> Material:
    """Only four sequences of one row group are decoded, a row at a time."""
    file, group = pq.ParquetFile(shard), 0
    while index >= (rows := file.metadata.row_group(group).num_rows):
        index, group = index - rows, group + 1
    columns = [
        f"{kind}_{name}"
        for name in _SEQUENCES
        for kind in ("Image", "Affine")
        if f"Image_{name}" in file.schema_arrow.names
    ]
    row = next(batch for i, batch in enumerate(file.iter_batches(1, [group], columns)) if i == index)
    pre, post, subtraction, t2 = (_volume(row, name) for name in _SEQUENCES)
    if pre and post:
        return Material(scan_of_pair(pre, post, side), t2)
    if subtraction is None:
        raise UsageError(f"a row of {shard} has neither both phases nor Sub_1")
    return Material(scan_of_subtraction(subtraction, side), t2)


def _volume(row: pa.RecordBatch, name: str) -> Volume | None:
    if f"Image_{name}" not in row.schema.names or (values := row[f"Image_{name}"]).null_count:
        return None
    shape = []
    for _ in range(4):  # (1, X, Y, Z), with an affine to RAS
        shape.append(len(values[0]))
        values = values.flatten()
    voxels = values.to_numpy().reshape(shape[1:]).T.astype(np.float32)
    return Volume(voxels, LPS_RAS @ np.array(row[f"Affine_{name}"][0].as_py()))


def _from_folders(root: Path) -> Iterator[Exam]:
    for site in sorted(
        {folder.parent for layout in ("data", "data_unilateral") for folder in root.glob(f"*/{layout}")}
    ):
        splits, patients = _metadata(site)
        for folder in sorted(path for layout in ("data", "data_unilateral") for path in site.glob(f"{layout}/*")):
            files = sorted(path for path in folder.glob("*") if SUFFIX.search(path.name))
            name, side = split_side(folder.name)
            if key(name) in splits and (case := next(cases_in(folder, files), None)):
                patient, institution = patients.get(key(name), name), site.name.split("_")[0]
                yield Exam(institution, name, side, patient, splits[key(name)], loader(case, breast=True))


def _metadata(site: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each examination's split and patient. Locally made splits repeat every case for five folds."""
    splits: dict[str, str] = {}
    patients: dict[str, str] = {}
    for path in site.glob("metadata*/split.csv"):
        rows = read_table(path, {"UID": (), "Split": (), "Fold": ()}, optional=["Fold"])
        splits |= {
            key(split_side(row["UID"])[0]): row["Split"].lower() for row in rows if row["Fold"] in ("", "0", "0.0")
        }
    for path in site.glob("metadata*/annotation.csv"):
        patients |= {
            key(split_side(row["UID"])[0]): row["PatientID"] for row in read_table(path, {"UID": (), "PatientID": ()})
        }
    if not splits:
        raise UsageError(f"{site} has no metadata/split.csv or metadata_unilateral/split.csv")
    return splits, patients
