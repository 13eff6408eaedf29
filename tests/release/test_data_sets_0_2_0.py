"""The data sets that release 0.2.0 exported and converted stay usable. `make_0_2_0.py` tells what they hold."""

import json
import shutil

import pytest

from tests.support.phantoms import phases, qa_node, rows_of, write_case


def images_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.nii.gz")}


def columns(table, *names):
    return sorted(tuple(row[name] for name in names) for row in rows_of(table))


def test_an_nnunet_set_is_exported_again_with_its_names_and_split(unpack_0_2_0):
    root = unpack_0_2_0("scans", "results", "nnunet")
    folder, key = root / "nnunet", root / "results/key.csv"
    key_columns = ("id", "patient", "patient_id", "accession", "study_date", "split", "fold")
    names, key_before = set(images_in(folder)), columns(key, *key_columns)
    folds = json.loads((folder / "splits_final.json").read_text())
    assert qa_node("export", root / "results", "--out", folder, "--layout", "nnunet") == 0
    assert len(names) == 12 and set(images_in(folder)) == names
    assert len(key_before) == 3 and columns(key, *key_columns) == key_before
    assert json.loads((folder / "splits_final.json").read_text()) == folds


@pytest.mark.slow
def test_a_key_gives_its_pseudonyms_and_split_to_a_new_results_folder(unpack_0_2_0):
    root = unpack_0_2_0("scans", "results")
    before = columns(root / "results/key.csv", "id", "patient", "split", "fold")
    assert qa_node("check", root / "scans", "--out", root / "new") == 0
    shutil.copy(root / "results/key.csv", root / "new")
    assert qa_node("export", root / "new", "--out", root / "set") == 0
    assert set(before) <= set(columns(root / "new/key.csv", "id", "patient", "split", "fold"))


def test_an_odelia_set_keeps_an_only_copy_and_loses_a_rejected_study(unpack_0_2_0):
    root = unpack_0_2_0("blocks", "odelia")
    folder = root / "odelia"
    first, second = (row["id"] for row in sorted(rows_of(folder / "manifest.csv"), key=lambda row: row["source"]))
    images = {path: content for path, content in images_in(folder).items() if first in str(path)}
    label_columns = ("UID", "PatientID", "Lesion_Left", "Lesion_Right")
    (labels,) = (row for row in columns(folder / "metadata/annotation.csv", *label_columns) if row[0] == first)
    shutil.rmtree(root / "blocks/first")
    (root / "reject.csv").write_text(f"id,decision,reviewer,decided_at\n{second},reject,Ann,2026-03-04T12:00:00Z\n")
    flags = ["--layout", "odelia", "--labels", root / "labels.csv", "--decisions", root / "reject.csv"]
    assert qa_node("export", root / "odelia-results", "--out", folder, *flags) == 0
    assert len(images) == 9 and images_in(folder) == images
    assert columns(folder / "metadata/annotation.csv", *label_columns) == [labels]


def test_a_converted_folder_takes_more_studies(unpack_0_2_0):
    root = unpack_0_2_0("odelia")
    folder = root / "converted"
    images = images_in(folder)
    (stored,) = json.loads((folder / "conversion.json").read_text())["studies"]
    assert qa_node("convert", write_case(root / "another", *phases()[:2]), "--out", folder) == 0
    first, _ = json.loads((folder / "conversion.json").read_text())["studies"]
    for key in ("id", "source", "study_uid", "verdict", "score", "phases", "fingerprint", "folders", "images"):
        assert first[key] == stored[key]
    assert len(images) == 9 and images.items() <= images_in(folder).items()
