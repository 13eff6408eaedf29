"""The profile reaches every command, and stored results are not reused under another one."""

import json

import pytest

import qa_node as api
from tests.support.phantoms import check, codes, export, qa_node

ANY_SLICES = 'extends = "default"\n[requirements]\nmax_slice_thickness_mm = 9'
THIN_SLICES = 'extends = "default"\n[requirements]\nmax_slice_thickness_mm = 1'


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "own.toml").write_text(THIN_SLICES)
    return tmp_path / "own.toml"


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
