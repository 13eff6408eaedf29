"""The rules for decisions, their table, and what `export` and `fit` make of them."""

import os
from contextlib import closing

import pytest

from qa_node.detectors.base import Need
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.review.decision_log import DecisionLog, by_study, load_decisions
from qa_node.review.decisions import Decision, read_decisions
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


def test_a_revert_cancels_only_its_reviewers_rows_of_that_time():
    history = steps("Anna reject", "Anna accept", "Bob reject left")

    def revert(reviewer, target):
        return Decision(A, "revert", "", "2025-02-01T00:00:00.000Z", "f0", reviewer, target.decided_at)

    assert standing_of(STUDY, [*history, revert("anna", history[1])]).breasts == {"left": "reject", "right": "reject"}
    assert standing_of(STUDY, [*history, revert("Bob", history[1])]) == standing_of(STUDY, history)


def test_a_table_from_the_shared_page_stores_no_withheld_note(tmp_path):
    rows = [f"{A},reject,[withheld],2025-01-01T00:00:00Z,Anna", f"{A},,[withheld],2025-01-02T00:00:00Z,Anna"]
    (table := tmp_path / "shared.csv").write_text("\n".join(["id,decision,note,decided_at,reviewer", *rows]))
    (rejection,) = read_decisions(table)
    assert (rejection.decision, rejection.note) == ("reject", "")
    assert read_decisions(table, [rejection]) == read_decisions(table, [rejection._replace(note="Blurred")]) == []


def test_a_log_of_format_1_is_read_unchanged_and_gets_format_2_with_its_next_decision(tmp_path):
    with closing(DecisionLog(tmp_path)) as log:
        log.add(steps("Anna reject"))
        log.run("PRAGMA user_version = 1")
    stored = log.path.read_bytes()
    assert load_decisions(tmp_path) == steps("Anna reject")
    assert log.path.read_bytes() == stored
    with closing(DecisionLog(tmp_path)) as log:
        log.add(steps("Anna repair"))
        assert log.run("PRAGMA user_version")[0][0] == 2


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


@pytest.mark.slow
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
