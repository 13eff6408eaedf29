"""The profile reaches every command, and stored results are not reused under another one."""

import json

import pytest

import qa_node as api
from tests.support.phantoms import check, codes, export, out_of, qa_node

ANY_SLICES = 'extends = "default"\n[requirements]\nmax_slice_thickness_mm = 9'
THIN_SLICES = 'extends = "default"\n[requirements]\nmax_slice_thickness_mm = 1'


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "own.toml").write_text(THIN_SLICES)
    return tmp_path / "own.toml"


@pytest.mark.parametrize("with_model", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_edited_profile_changes_the_verdict_of_a_rerun(folder, profile, with_model):
    model = (
        api.fit(folder, folder.with_name("model"), detector="histogram", keep_odd=True).folder if with_model else None
    )
    assert api.check(folder / "a", out_of(folder), profile=profile, model=model).studies[0].codes == [
        "protocol_violation"
    ]
    profile.write_text(ANY_SLICES)
    assert api.check(folder / "a", out_of(folder), profile=profile, model=model).studies[0].codes == []


def test_convert_and_fit_use_the_profile(folder, profile, capsys):
    (entry,) = api.convert(folder / "a", folder.with_name("set"), profile=profile)
    assert codes(entry) == ["protocol_violation"]
    flags = ["--detector", "histogram", "--profile", profile]
    assert qa_node("fit", folder / "a", "--out", folder.with_name("model"), *flags) == 2
    assert "protocol_violation" in capsys.readouterr().err


def test_export_uses_the_profile_of_its_results_from_any_folder(folder, profile, monkeypatch):
    profile.write_text(ANY_SLICES)
    monkeypatch.chdir(profile.parent)
    check(folder / "a", "--profile", "own.toml")
    monkeypatch.chdir(folder)
    assert export(folder / "a", "--layout", "odelia")[0] == {"a": "pass"}
    (entry,) = json.loads((folder / "set/conversion.json").read_text())["studies"]
    assert [(each["name"], each["met"]) for each in entry["requirements"]] == [("max_slice_thickness_mm", True)]


def test_data_frames_hold_the_measurements(folder):
    results = api.check(folder / "b")
    left, right = results.studies[0].breasts
    name = next(name for name, value in left.measurements.items() if value not in (None, right.measurements[name]))
    expected = [left.measurements[name], right.measurements[name]]
    assert results.to_dataframe()[[f"left_{name}", f"right_{name}"]].iloc[0].tolist() == expected
    assert results.to_dataframe(by_breast=True)[name].tolist() == expected
