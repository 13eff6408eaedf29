"""A bundle of the default detector of release 0.2.0 still scores. `make_0_2_0.py` tells how it was fitted."""

import json

import pytest

from tests.support.phantoms import qa_node


def test_a_tiles_bundle_scores_as_it_did(unpack_0_2_0):
    root = unpack_0_2_0("scans", "model")
    before = json.loads((root / "model-results.json").read_text())
    flags = ["--model", root / "model", "--false-alarm-rate", 0.25]
    assert qa_node("check", root / "scans/undecided", "--out", root / "new", *flags) == 0
    after = json.loads((root / "new/results.json").read_text())
    assert after["model"]["name"] == before["model"]["name"]
    for old, new in zip(before["studies"][0]["breasts"], after["studies"][0]["breasts"], strict=True):
        assert new["detectors"]["tiles"] == pytest.approx(old["detectors"]["tiles"], rel=1e-3)
        assert (new["side"], new["p_value"]) == (old["side"], old["p_value"])
