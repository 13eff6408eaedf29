"""Patients, their pseudonyms, and splits that neither a patient nor a scan crosses."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qa_node.cohort.patients import joined, patients_of, with_earlier_pseudonyms
from qa_node.cohort.store import StudyRecord
from qa_node.dataset.splits import Placement, Unit, carried_split, cross_validation, new_split, with_validation_folds
from qa_node.pipeline.details import StudyDetails, _age_years, _birth
from qa_node.pipeline.privacy import is_running_number
from qa_node.results import Assessment


def units(sizes, prefix=""):
    return [Unit([f"{prefix}{site}-{n}"], [str(site)], False) for site, size in enumerate(sizes) for n in range(size)]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.lists(st.integers(0, 40), max_size=8))
def test_a_new_split_is_balanced_by_site_and_stays_when_the_cohort_grows(first, more):
    before = new_split(units(first), {}, 20)
    after = new_split(units(first) + units(more, "new "), before, 20)
    assert before.items() <= after.items()
    by_site = Counter((name.removeprefix("new ").split("-")[0], each.split) for name, each in after.items())
    for site in {site for site, _ in by_site}:
        size = sum(by_site[site, split] for split in ("train", "val", "test"))
        assert abs(by_site[site, "test"] - 0.2 * size) < 2 and abs(by_site[site, "val"] - 0.16 * size) < 2


def test_sites_of_one_patient_still_fill_every_split():
    placements = new_split(units([1] * 50), {}, 20)
    assert Counter(each.split for each in placements.values()) == pytest.approx(
        {"train": 32, "val": 8, "test": 10}, abs=1
    )
    folds = cross_validation(placements)
    held_out = sorted(name for fold in folds for name in fold["val"])
    assert len(folds) == 5 and held_out == sorted(name for name, each in placements.items() if each.split != "test")
    assert folds[0]["val"] == sorted(name for name, each in placements.items() if each.split == "val")


def test_a_patient_who_was_trained_on_never_joins_the_test_set():
    earlier = {"a": Placement("test"), "b": Placement("train", "3"), "c": Placement("external")}
    placements = new_split([Unit(["a", "b"], ["x"], False), Unit(["c"], ["x"], False)], earlier, 20)
    assert placements == {"a": Placement("train", "3"), "b": Placement("train", "3"), "c": Placement("test")}


def rows(**studies):
    return {name: [{"split": split, "fold": fold} for split, fold in own] for name, own in studies.items()}


def test_a_visit_that_the_table_lacks_goes_with_its_patient():
    table = rows(a=[("Testing", "")], c=[("train", "")], d=[("test", "")])
    placements = carried_split(table, [["a", "b"], ["c", "d", "e"], ["f"]], {"a", "b", "e", "f"})
    assert {name: each.split for name, each in placements.items()} == {"a": "test", "b": "test", "e": "", "f": ""}


@pytest.mark.parametrize(
    ("table", "held_out"),
    [
        (rows(a=[("train", "0"), ("val", "1")], b=[("val", "0"), ("train", "1")], c=[("test", "0")]), ["b", "a"]),
        (rows(a=[("train", "1")], b=[("train", "2.0")], c=[("test", "")]), ["a", "b"]),
        (rows(a=[("train", "0")], b=[("val", "0")], c=[("test", "0")]), ["b"]),
        (rows(a=[("train", "")], b=[("train", "")], c=[("test", "")]), ["a", "b"]),
    ],
)
def test_the_users_folds_are_kept_and_absent_ones_are_drawn(table, held_out):
    carried = carried_split(table, [[name] for name in table], set(table))
    folds = cross_validation(with_validation_folds(carried, [Unit([name], ["x"], False) for name in table], {}))
    assert [fold["val"] for fold in folds] == [[name] for name in held_out]
    assert all(sorted(fold["train"] + fold["val"]) == ["a", "b"] for fold in folds)


def record(name, patient_id, born):
    details = StudyDetails(
        "", patient_id, birth=_birth(patient_id, born), has_running_number=is_running_number(patient_id)
    )
    return StudyRecord(Assessment(name, name, None), details)


@pytest.mark.parametrize(
    ("patient_id", "births", "is_one_patient"),
    [
        ("4815162", ("", ""), True),
        ("4815162", ("19610203", ""), True),
        ("4815162", ("19610203", "19740506"), False),
        ("Anonymized007", ("", ""), False),
        ("7", ("19610101", "19610101"), False),
        ("7", ("19610203", "19610203"), True),
    ],
)
def test_one_patient_id_at_two_sites(patient_id, births, is_one_patient):
    records = [record(name, patient_id, born) for name, born in zip("ab", births, strict=True)]
    patients = patients_of(records, {"a": "north", "b": "south"})
    assert (patients["a"] == patients["b"]) == is_one_patient
    assert len(set(patients_of(records, None).values())) == 1


@given(
    st.dictionaries(st.sampled_from("abcdef"), st.sampled_from("PQR")),
    st.dictionaries(st.sampled_from("abcg"), st.sampled_from("PQS")),
)
def test_earlier_pseudonyms_never_join_or_divide_patients(patients, earlier):
    renamed = with_earlier_pseudonyms(patients, earlier)
    assert all((patients[a] == patients[b]) == (renamed[a] == renamed[b]) for a in patients for b in patients)
    assert with_earlier_pseudonyms(patients, renamed) == renamed


def test_sets_are_joined_through_a_shared_study():
    assert joined("abcde", [["d", "b"], ["a", "e"], ["e", "d"]]) == [["a", "b", "d", "e"], ["c"]]


@pytest.mark.parametrize(
    ("stated", "born", "age"),
    [("054Y", "", 54), ("", "19700602", 55), ("097Y", "", 90), ("000Y", "", None), ("", "19000101", None)],
)
def test_the_age(stated, born, age):
    assert _age_years(stated, born, "20260601") == age
