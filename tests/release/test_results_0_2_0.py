"""A results folder of release 0.2.0 opens whole, with its decisions. `make_0_2_0.py` tells what it holds."""

import json
from pathlib import Path

import pytest

import qa_node as api
from tests.support.phantoms import qa_node, rows_of

DECIDED = {
    "accepted": ("accepted", "Ann"),
    "settled": ("rejected", "Ann; Bob; Cem"),
    "disputed": ("reviewers disagree", "Ann; Bob"),
}


def assert_decisions_apply(results, out, *flags):
    assert qa_node("export", results, "--out", out, "--layout", "nnunet", *flags) == 0
    kept, left_out = (
        {Path(row["source"]).name: row for row in rows_of(out / table)} for table in ("manifest.csv", "excluded.csv")
    )
    rows = kept | left_out
    assert {name: (rows[name]["reason"], rows[name]["reviewer"]) for name in DECIDED} == DECIDED
    assert (set(kept), set(left_out)) == ({"accepted", "one-breast", "undecided"}, {"settled", "disputed"})
    assert (kept["one-breast"]["breasts"], kept["undecided"]["reason"]) == ("right", "pass")
    assert "Geprüft: Cem" in left_out["settled"]["note"]


def test_results_load_in_python(unpack_0_2_0):
    folder = unpack_0_2_0("results") / "results"
    stored = json.loads((folder / "results.json").read_text())["studies"]
    results = api.Results.load(folder)
    assert [study.verdict for study in results.studies] == [study["verdict"] for study in stored]
    assert [study.codes for study in results.studies].count(["reversed_subtraction"]) == 1
    assert results.to_dataframe().score.tolist() == [study["score"] for study in stored]
    breast_scores = [breast["score"] for study in stored for breast in study["breasts"]]
    assert results.to_dataframe(by_breast=True).breast_score.tolist() == breast_scores


def test_stored_decisions_apply(unpack_0_2_0):
    root = unpack_0_2_0("scans", "results")
    assert_decisions_apply(root / "results", root / "set")


@pytest.mark.slow
def test_stored_decisions_outlast_a_new_check(unpack_0_2_0):
    root = unpack_0_2_0("scans", "results")
    assert qa_node("check", root / "scans", "--out", root / "results") == 0
    assert_decisions_apply(root / "results", root / "set")


@pytest.mark.slow
def test_a_decisions_file_applies_to_new_results(unpack_0_2_0):
    root = unpack_0_2_0("scans", "results")
    assert qa_node("check", root / "scans", "--out", root / "new") == 0
    assert_decisions_apply(root / "new", root / "set", "--decisions", root / "decisions.csv")
