"""The rules for decisions, their table, and what `export` and `fit` make of them."""

import os

import pytest

from qa_node.detectors.base import Need
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.review.decision_log import by_study, load_decisions
from qa_node.review.decisions import Decision, read_decisions
from qa_node.review.fates import export_decisions
from qa_node.review.standing import standing_of
from qa_node.settings import Settings
from qa_node.workflows.training_set import prepare_training_set
from tests.support.phantoms import check, phases, qa_node, write_case
from tests.support.review import exported, ids_by_folder, made_up, study_id, write_results

A, B, C = IDS = [study_id(number) for number in range(3)]
STUDY = {"id": A, "fingerprint": "f0", "breasts": [{"side": "left"}, {"side": "right"}]}


def steps(*texts):
    """Decisions from texts such as "Anna reject", "Bob accept left" or "Bob accept settles"; "-" is no name."""
    decisions = []
    for second, text in enumerate(texts):
        reviewer, decision, *more = text.split()
        study = next((word for word in more if word in IDS), A)
        applies_to = next((word for word in more if word in ("left", "right", "duplicate")), "")
        fingerprint = "old" if "old" in more else f"f{IDS.index(study)}"
        time = f"2025-01-01T00:00:{second:02d}.000Z"
        decisions.append(
            Decision(study, decision, "", time, fingerprint, reviewer.strip("-"), applies_to, "settles" in more)
        )
    return decisions


@pytest.mark.parametrize(
    ("texts", "left", "right"),
    [
        (["Anna reject", "Anna accept"], "accept", "accept"),
        (["Anna reject", "Anna undo"], "none", "none"),
        (["Anna reject", "Bob undo"], "reject", "reject"),
        (["- reject", "- undo"], "reject", "reject"),
        (["- reject", "- accept"], "accept", "accept"),
        (["Anna reject left", "Bob accept"], "disputed", "accept"),
        (["Anna accept", "Anna reject left"], "reject", "accept"),
        (["Anna reject left", "Anna accept"], "accept", "accept"),
        (["Anna reject", "Bob accept", "Bob accept settles"], "accept", "accept"),
        (["Anna reject", "Bob accept settles", "Bob undo"], "reject", "reject"),
        (["Anna reject", "Bob accept settles", "Anna reject"], "disputed", "disputed"),
        (["Anna accept old"], "lapsed", "lapsed"),
        (["Anna reject old", "Bob accept left"], "accept", "lapsed"),
        (["Anna reject", "ANNA accept"], "accept", "accept"),
        (["Anna repair", "Anna reject left"], "reject", "accept"),
        (["Anna repair", "Bob accept"], "disputed", "disputed"),
        (["Anna reject duplicate"], "none", "none"),
    ],
)
def test_the_standing_of_each_breast(texts, left, right):
    assert standing_of(STUDY, steps(*texts)).breasts == {"left": left, "right": right}


def reasons(texts, duplicates=(), leaks=(), fingerprints=("f0", "f1", "f2")):
    """Why each of three passing DICOM studies is kept or left out."""
    studies = [made_up(n, code=None)[1].assessment.to_json() | {"fingerprint": fingerprints[n]} for n in range(3)]
    leaks = [{"studies": each, "splits": ["test", "train"]} for each in leaks]
    found = export_decisions(studies, duplicates, leaks, by_study(steps(*texts)))
    assert [each.kept for each in found.values()] == [
        each.reason in ("pass", "accepted", "right breast only") for each in found.values()
    ]
    return [each.reason for each in found.values()]


def test_a_copy_of_a_rejected_study_is_left_out_unless_it_is_wanted():
    copy = f"copy of the rejected study {A}"
    assert reasons(["Anna reject"], fingerprints=("f0", "f0", "f2")) == ["rejected", copy, "pass"]
    assert reasons(["Anna reject"], [[A, B]]) == ["rejected", copy, "pass"]
    assert reasons(["Anna reject left"], [[A, B]]) == ["right breast only", copy, "pass"]
    assert reasons(["Anna reject", f"Anna accept {B}"], [[A, B]]) == ["rejected", "accepted", "pass"]
    assert reasons(["Anna reject", f"Anna accept duplicate {B}"], [[A, B]]) == ["rejected", "pass", "pass"]


def test_the_chosen_copy_is_kept_and_a_disputed_choice_keeps_none():
    choice = ["Anna reject duplicate", f"Anna accept duplicate {B}"]
    assert reasons([], [[A, B]]) == ["pass", f"duplicate of {A}", "pass"]
    assert reasons(choice, [[A, B]]) == [f"duplicate of {B}", "pass", "pass"]
    other = ["Bob accept duplicate", f"Bob reject duplicate {B}"]
    assert reasons(choice + other, [[A, B]]) == ["reviewers disagree", "reviewers disagree", "pass"]


def test_a_leak_is_left_out_unless_only_one_of_its_studies_is_wanted():
    leak = "leak between test and train"
    assert reasons([], leaks=[[A, B], [C]]) == [leak, leak, leak]
    assert reasons(["Anna accept", f"Anna accept {B}", f"Anna accept {C}"], leaks=[[A, B], [C]]) == [leak, leak, leak]
    assert reasons(["Anna accept"], leaks=[[A, B]]) == ["accepted", leak, "pass"]


def test_files_of_release_0_1_0_from_two_reviewers_keep_the_rejection(tmp_path):
    folder = write_results(tmp_path / "audit", [made_up(0, code=None), made_up(1, code=None)])
    for day, cells in enumerate(["reject,", ",looks fine"], 1):
        rows = [f"1,{A},{cells},2025-01-0{day}T00:00:00.000Z,f0", f"1,{B},{'reject' * (day == 1)},,2025-01-0{day},f1"]
        (table := tmp_path / "decisions.csv").write_text(
            "\n".join(["format,id,decision,note,decided_at,fingerprint", *rows])
        )
        assert exported(folder, "--decisions", table) == [{}, {A: "rejected", B: "rejected"}]


def test_a_typed_table_names_breasts_and_adds_nothing_when_it_is_saved_again(tmp_path):
    (table := tmp_path / "typed.csv").write_text(
        f"ID;Decision;Side;Reviewer\n{A};No;L;Anna\n{A};yes;Right;Anna\n{B};;;"
    )
    first = read_decisions(table)
    assert [(each.decision, each.applies_to) for each in first] == [("reject", "left"), ("accept", "right")]
    os.utime(table, (2e9, 2e9))
    assert read_decisions(table, first) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,decision,side\nk1,reject,top", "write left, right or nothing"),
        ("format,id,decision\n4,k1,reject", "format 4"),
    ],
)
def test_a_table_that_cannot_be_understood_is_refused(tmp_path, text, message):
    (tmp_path / "typed.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_decisions(tmp_path / "typed.csv")


def test_a_log_that_was_cut_off_is_refused_and_not_taken_for_no_decisions(tmp_path, capsys):
    folder = write_results(tmp_path / "audit", [made_up(0, code=None)])
    (folder / "decisions.sqlite").write_bytes(b"")
    assert qa_node("export", folder, "--out", tmp_path / "set") == 2
    assert "decisions.sqlite is damaged" in capsys.readouterr().err


def test_fit_learns_only_from_the_breasts_that_a_reviewed_folder_keeps(tmp_path):
    for name, seed in (("half", 0), ("disputed", 1), ("chosen", 2), ("set aside", 2)):
        write_case(tmp_path / "in" / name, *phases(seed, 2))
    check(tmp_path / "in")
    ids = ids_by_folder(tmp_path / "in-out")
    rows = ["half,reject,left,A", "disputed,accept,,A", "disputed,reject,,B", "set aside,reject,duplicate,A"]
    table = "\n".join(f"{ids[name]},{cells}" for name, cells in (row.split(",", 1) for row in rows))
    (tmp_path / "in-out/decisions.csv").write_text(f"id,decision,applies_to,reviewer\n{table}")
    exported(tmp_path / "in-out")
    decisions = by_study(load_decisions(tmp_path / "in-out"))
    with prepare_training_set(
        find_studies([tmp_path / "in"]), Settings(), Need.CROP, decisions=decisions
    ) as training_set:
        used = {(crop.study.assessment.id, crop.side) for crops in training_set.kept.values() for crop in crops}
    assert used == {(ids["half"], "right"), (ids["chosen"], "left"), (ids["chosen"], "right")}
