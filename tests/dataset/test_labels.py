"""A user's table of labels: each label stays with its study and breast, and nothing that names a patient travels."""

import pytest

from qa_node.cohort.store import StudyRecord
from qa_node.dataset.labels import read_labels
from qa_node.errors import UsageError
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Assessment
from qa_node.runtime.user_tables import Name

IDENTITIES = {"a": ["Quixote", "4815162"], "b": ["Quixote", "4815162"], "c": ["Panza", "2342108"]}
PATIENTS = {name: words[0] for name, words in IDENTITIES.items()}
RECORDS = [
    StudyRecord(Assessment(name, f"/scans/P{number}", None), StudyDetails("", words[1], Name.of(words[1]).keyed()))
    for number, (name, words) in enumerate(IDENTITIES.items(), 1)
]


@pytest.fixture
def read(tmp_path):
    def labels(table, *chosen):
        (tmp_path / "labels.csv").write_text(table.replace(" / ", "\n"))
        return read_labels(
            tmp_path / "labels.csv", chosen, RECORDS, dict.fromkeys(IDENTITIES, "A"), PATIENTS, IDENTITIES
        )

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
    assert read("case,laterality,grade / P1,left,3", "grade").of_breast("a", "right") == {}
    assert read("case,grade,grade_left / P1,3,3", "grade", "grade_left").of_breast("a", "right") == {}


def test_only_a_table_of_patients_labels_all_their_visits(read):
    assert set(read("case,patient_id,pCR / P1,4815162,1").values) == {"a"}
    assert set(read("name,patient_id,pCR / Quixote,4815162,1").values) == {"a", "b"}


def test_only_named_columns_and_odelias_own_leave_the_site(read):
    columns = {
        "Pt": ("Dulcinea Quixote", "Teresa Panza"),
        "Status": ("13-Mar-24", "13-Mar-24"),
        "Histology type": ("B24-313", "B24-977"),
        "Class": ("4815", "2342"),
        "Lesion": ("mass, seen on 13-Mar-24", "0"),
    }
    labels = {"Tumor Location": ("L", "R"), "size mm": ("12,5", "-1"), "=Age()": ("20100", "")}
    table = [("case", "P1", "P3"), *((header, *cells) for header, cells in (columns | labels).items())]
    text = " / ".join(";".join(line) for line in zip(*table, strict=True))
    assert read(text).names == ["Age"]
    found = read(text, "tumor location", "size mm")
    assert found.withheld == list(columns)
    assert found.of_study("a") == {"Tumor Location": "L", "size mm": 12.5, "Age": 20100} and found.age_years("a") == 55


@pytest.mark.parametrize("cell", ["Dulcinea Quixote", "4815162", "/scans/P1/x", "1.2.840.1.2", "see Quixote"])
def test_a_named_column_that_identifies_a_patient_is_refused(read, cell):
    with pytest.raises(UsageError, match="holds a name"):
        read(f"case;Type / P1;{cell} / P3;benign", "Type")


def test_a_legend_under_the_header_is_no_label(read):
    table = "Patient Information,Tumor, / Patient ID,ER,Tumor Location / ,0 = neg 1 = pos,L = left / 2342108,1,L"
    assert read(table, "ER", "Tumor Location").of_study("c") == {"ER": 1, "Tumor Location": "L"}


def test_only_a_whole_word_names_a_side(read):
    labels = read("case,R status,L status,right grade / P1,R0,L1,3", "R status", "L status", "right grade")
    assert labels.of_breast("a", "left") == {"R status": "R0", "L status": "L1"}
    assert labels.of_breast("a", "right") == {"R status": "R0", "L status": "L1", "grade": 3}


def test_a_category_may_equal_one_patients_name(read):
    assert read("case,grade / P1,panza / P3,Panza", "grade").names == ["grade"]


def test_chosen_columns(read):
    table = "case,volume,pCR,Pt / P1,123456,1,Quixote"
    assert read(table, "Volume").of_study("a") == {"volume": 123456}
    for column, message in (("Pt", "holds a name"), ("grade", "its labels are volume, pCR, Pt")):
        with pytest.raises(UsageError, match=message):
            read(table, column)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("patient,Lesion / 4815162,1 / 4815162,0", "several values for Lesion"),
        ("case,side,pCR / P1,0,1", "write left, right"),
        ("case,ER+,ER- / P1,0,1", "rename one"),
        ("case,pCR / P9,1", "no row"),
    ],
)
def test_an_ambiguous_table_is_refused(read, table, message):
    with pytest.raises(UsageError, match=message):
        read(table)
