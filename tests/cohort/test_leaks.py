"""Leaks between splits, from tables in the forms that people keep them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qa_node.cohort.leaks import find_leaks
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import audit, codes, phases, write_case

pytestmark = pytest.mark.xdist_group("leaks")
BOTH = [("ab", "duplicate"), ("cd", "same_patient")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`a` and `b` show one scan, and `c` and `d` one patient."""
    root = tmp_path_factory.mktemp("leaks") / "in"
    for name, seed, patient in (("a", 0, "1"), ("b", 0, "2"), ("c", 1, "3"), ("d", 2, "3"), ("e", 3, "4")):
        write_files(study_datasets(phases(seed, 2), name, PatientID=patient), root / name)
    return root


def leaks(folder, table):
    (folder.parent / "split.csv").write_text(table.replace(" / ", "\n"))
    results = audit(folder, "--split", folder.parent / "split.csv")
    names = {study["id"]: Path(study["source"]).name for study in results["studies"]}
    noted = {study["id"] for study in results["studies"] if "leak" in codes(study, "notes")}
    assert noted == {study for leak in results["leaks"] for study in leak["studies"]}
    return sorted(("".join(sorted(map(names.get, leak["studies"]))), leak["cause"]) for leak in results["leaks"])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("case,split / a,train / b,Training / c,test / d,TEST / e,val", []),
        ("case,split / a,train / b,test / c,train / d,val / e,test", BOTH),
        ("case,split,fold / a,train,0 / b,test, / c,train,1.0 / d,test, / e,train,2", BOTH),
        ("case,split,fold / a,train,0 / b,test,-1 / c,train,1 / d,test,NA / e,train,2", BOTH),
        ("case,split,fold / a,train,0 / b,train,1 / c,train,1 / d,train,1.0", BOTH[:1]),
        ("case,split,fold / a,train,0 / b,train.,NaN / c,\uff54rain,\uff11 / d,train,1", []),
        ("UID,Fold,Split / a,0,train / b,0,train / a,1,test / b,1,test", []),
        ("UID,Fold,Split / a,0,train / a,1,val / c,0,val / c,1,train / b,,test / d,,test", BOTH),
        ("train_split,test_split / a,b / c,d / e,", BOTH),
        ("Train;Validation;Test / a;c;e / b;d;", []),
    ],
)
def test_leaks(folder, table, expected):
    assert leaks(folder, table) == expected


def test_a_folder_that_was_copied_into_a_second_site(tmp_path):
    for site in ("north", "south"):
        write_files(study_datasets(phases(0, 2), "e", PatientID="4"), tmp_path / "in" / site / "x")
    results = audit(tmp_path / "in", "--site-level", 1)
    assert [(study["site"], Path(study["source"]).name) for study in results["studies"]] == [
        ("north", "x"),
        ("south", "x"),
    ]
    assert results["duplicates"] == [[study["id"] for study in results["studies"]]]
    assert leaks(tmp_path / "in", "folder,split / north,train / south,test") == [("xx", "duplicate")]


def test_a_table_tells_which_volume_files_are_one_patient(tmp_path):
    for seed, name in enumerate("abc"):
        write_case(tmp_path / "in" / name, *phases(seed, 2))
    assert leaks(tmp_path / "in", "case,patient,split / a,7,train / b,7,test / c,8,test") == [("ab", "same_patient")]


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["train", "test"]), st.sampled_from(["", "0", "1"]))))
def test_no_fold_hides_a_patient_who_is_in_two_splits(studies):
    rows = {str(number): [{"split": split, "fold": fold}] for number, (_, split, fold) in enumerate(studies)}
    patients = {str(number): str(patient) for number, (patient, *_) in enumerate(studies)}
    found = {patients[leak.studies[0]] for leak in find_leaks(rows, [], patients) if leak.splits == ["test", "train"]}
    train, test = ({str(patient) for patient, own, _ in studies if own == split} for split in ("train", "test"))
    assert found == train & test
