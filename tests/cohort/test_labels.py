"""A user's table of labels: each label stays with its study and breast, and nothing that names a patient travels."""

import pytest

from qa_node.cohort.label_privacy import looks_like_a_label
from qa_node.cohort.labels import read_labels
from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Assessment
from qa_node.runtime.user_tables import Name

IDENTITIES = {"a": ["Quixote", "4815162"], "b": ["Quixote", "4815162"], "c": ["Panza", "2342108"]}
RECORDS = [
    StudyRecord(Assessment(name, f"/scans/P{number}", None), StudyDetails("", words[1], Name.of(words[1]).keyed()))
    for number, (name, words) in enumerate(IDENTITIES.items(), 1)
]


@pytest.fixture
def read(tmp_path):
    def labels(table, *chosen):
        (tmp_path / "labels.csv").write_text(table.replace(" / ", "\n"))
        return read_labels(tmp_path / "labels.csv", chosen, RECORDS, IDENTITIES)

    return labels


@pytest.mark.parametrize(
    "table",
    [
        "UID,Age,Lesion_Left,Lesion_Right / P1,54,2,0",
        "Our labels;; / case;AGE;right lesion;lesion (L) / ;;; / p1;54;0;2",
        "UID,Age,Lesion / P1_left,54,2 / P1_right,54,0",
        "folder,Side,lesion,age / P1,L,2,54 / P1,Right,0,",
    ],
)
def test_a_label_of_one_side_stays_with_that_side(read, table):
    labels = read(table)
    assert labels.of_study("a") == {"Age": 54, "Lesion_Left": 2, "Lesion_Right": 0}
    assert [labels.of_breast("a", side) for side in ("left", "right", None)] == [
        {"Age": 54, "Lesion": 2},
        {"Age": 54, "Lesion": 0},
        {"Age": 54},
    ]


def test_a_breast_without_a_label_does_not_get_that_of_the_other(read):
    assert read("case,laterality,grade / P1,left,3").of_breast("a", "right") == {}
    assert read("case,grade,grade_left / P1,3,3").of_breast("a", "right") == {}


def test_only_a_table_of_patients_labels_all_their_visits(read):
    assert set(read("case,patient_id,pCR / P1,4815162,1").values) == {"a"}
    assert set(read("name,patient_id,pCR / Quixote,4815162,1").values) == {"a", "b"}


def test_columns_that_may_identify_a_patient_are_withheld(read):
    columns = {
        "Pt": ("Dulcinea Quixote", "Teresa Panza"),
        "Spouse": ("Alonso", "Sancho"),
        "Fall": ("4815162", "2342108"),
        "Insurance": ("99120045", "99120046"),
        "Seen": ("2024-03-01", "2024-03-01"),
        "DOB": ("1961", "1974"),
        "Type": ("/scans/P1/x", "/scans/P1/x"),
        "Series class": ("1.2.840.1.2", "1.2.840.1.2"),
        "Diagnosis": ("benign", "see Panza"),
    }
    labels = {"Histology": ("IDC", "ILC"), "size mm": ("12,5", "-1"), "=Age()": ("20100", "")}
    table = [("case", "P1", "P3"), *((header, *cells) for header, cells in (columns | labels).items())]
    found = read(" / ".join(";".join(line) for line in zip(*table, strict=True)))
    assert found.withheld == list(columns)
    assert found.of_study("a") == {"Histology": "IDC", "size mm": 12.5, "Age": 20100} and found.age_years("a") == 55


def test_a_category_may_equal_one_patients_name(read):
    assert read("case,grade / P1,panza / P3,Panza").names == ["grade"]


def test_chosen_columns(read):
    table = "case,volume,pCR,Pt / P1,123456,1,Quixote"
    assert read(table, "Volume").of_study("a") == {"volume": 123456}
    for column, message in (("Pt", "holds a name"), ("grade", "its labels are volume, pCR, Pt")):
        with pytest.raises(UsageError, match=message):
            read(table, column)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("patient,pCR / 4815162,1 / 4815162,0", "several values for pCR"),
        ("case,side,pCR / P1,0,1", "write left, right"),
        ("case,ER+,ER- / P1,0,1", "rename one"),
        ("case,pCR / P9,1", "no row"),
    ],
)
def test_an_ambiguous_table_is_refused(read, table, message):
    with pytest.raises(UsageError, match=message):
        read(table)


def test_a_column_of_years_is_no_label_under_any_header():
    patients = {"a": "p1", "b": "p2"}
    assert not looks_like_a_label("YOB", [("a", "1961"), ("b", "1978")], patients)
    assert looks_like_a_label("volume", [("a", "1961"), ("b", "310")], patients)
