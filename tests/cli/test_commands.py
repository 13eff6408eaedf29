"""check, inspect and convert, as a user calls them."""

import csv
import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest

from qa_node.imaging.volume_files import read_volume
from qa_node.reports.tables import as_text
from qa_node.simulate.dicom import study_attributes, study_datasets, write_files
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import check, codes, phases, qa_node


@pytest.fixture
def study(tmp_path):
    return write_files(LAYOUTS["siemens"](phases(), study_attributes("A")), tmp_path / "in")


def test_check_writes_the_documented_results(study):
    (result,) = check(study)
    assert list(result) == [
        *("id", "source", "study_uid", "verdict", "score"),
        *("category", "phases", "findings", "notes", "breasts", "requirements", "repairable"),
        *("site", "protocol", "fingerprint", "patient", "splits", "date", "scanner", "coil"),
    ]
    assert (result["verdict"], result["category"], result["source"]) == ("pass", "id", str(study))
    assert [(breast["side"], breast["p_value"]) for breast in result["breasts"]] == [("left", None), ("right", None)]
    with (study.parent / "in-out/results.csv").open() as file:
        assert [(row["side"], row["verdict"], row["extent"]) for row in csv.DictReader(file)] == [
            ("left", "pass", "0"),
            ("right", "pass", "0"),
        ]


def test_strict_and_an_output_folder_inside_the_input(study):
    for _ in range(2):
        assert qa_node("check", study, "--out", study / "qa", "--strict") == 0
    write_files(study_datasets(phases()[:1], "B"), study / "more")
    assert qa_node("check", study, "--out", study / "qa", "--strict") == 1


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"])
def test_a_formula_stays_text(cell):
    assert as_text(cell) == "'" + cell and as_text(-1.5) == -1.5


def test_pixels_that_contradict_the_headers_are_reported_and_not_swapped(tmp_path):
    pre, post, later = phases()
    (result,) = check(write_files(study_datasets([post, pre, later], "A"), tmp_path / "in"))
    assert codes(result) == ["reversed_subtraction"] and result["phases"]["pre"]["series_number"] == 5


def test_a_pre_stored_twice_is_flagged_even_before_an_enhanced_phase(tmp_path):
    pre, post, _ = phases()
    (result,) = check(write_files(study_datasets([pre, pre, post], "A"), tmp_path / "in"))
    assert codes(result) == ["no_enhancement"]


def test_only_a_scanners_subtraction(tmp_path):
    datasets = [each for each in LAYOUTS["siemens"](phases(), study_attributes("A")) if each.SeriesNumber in (10, 11)]
    (result,) = check(write_files(datasets, tmp_path / "in"))
    assert (result["verdict"], codes(result, "notes")) == ("pass", ["scanner_subtraction"])


def test_a_rule_in_the_settings_file(study, tmp_path):
    (tmp_path / "s.toml").write_text("[[rules]]\npre = {series_number = 8}\npost = {series_number = 12}")
    assert check(study, "--config", tmp_path / "s.toml")[0]["phases"]["post"]["series_number"] == 12


def test_inspect(study, capsys):
    assert qa_node("inspect", study, "--json") == 0
    (result,) = json.loads(capsys.readouterr().out)["studies"]
    rows = [(series["number"], series["role"], series["volumes"], series["slices"]) for series in result["series"]]
    assert rows == [
        (8, "pre", 1, 18),
        (9, "post", 1, 18),
        (10, "subtraction", 1, 18),
        (11, "projection", 1, 1),
        (12, "later_post", 1, 18),
    ]
    assert result["phases"] == check(study)[0]["phases"]


@pytest.mark.parametrize("shift", [False, True])
def test_convert_writes_odelias_layout(study, tmp_path, shift):
    write_files(study_datasets(phases()[:1], "B"), study / "unpaired")
    out = tmp_path / "set"
    assert qa_node("convert", study, "--out", out, *["--shift"] * shift) == 0
    record = json.loads((out / "conversion.json").read_text())
    done, failed = record["studies"]
    assert record["subtraction"] == ("shifted" if shift else "signed")
    assert (codes(failed), failed["folders"]) == (["no_dce"], [])
    assert done["folders"] == [
        f"data/{done['id']}",
        *(f"data_unilateral/{done['id']}_{side}" for side in ("left", "right")),
    ]
    signed = phases()[1].voxels - phases()[0].voxels
    expected = dict(zip(("Pre", "Post_1", "Post_2"), (phase.voxels for phase in phases()), strict=True))
    for name, voxels in (expected | {"Sub_1": signed - shift * signed.min()}).items():
        native = read_volume(out / done["folders"][0] / f"{name}.nii.gz")
        np.testing.assert_array_equal(native.voxels, voxels)
        assert native.grid.matches(phases()[0].grid)
        left = nib.load(out / done["folders"][1] / f"{name}.nii.gz")
        assert (left.shape, nib.aff2axcodes(left.affine)) == ((256, 256, 32), tuple("RAS"))
        assert left.header.get_zooms() == pytest.approx((0.7, 0.7, 3)) and left.affine[0, 3] < -170
    assert [result["verdict"] for result in check(out)] == ["pass"] * 3
    assert qa_node("convert", study, "--out", out, *["--shift"] * (not shift)) == 2


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("qa_node.cli.serve", {"torch", "prefect"}),
        ("qa_node.cli.check", {"torch", "prefect", "pynetdicom", "faiss", "sklearn", "scipy.spatial"}),
        ("qa_node.cli.status", {"numpy"}),
    ],
)
def test_commands_import_only_what_they_need(module, unwanted):
    script = f"import sys, {module}; print(*sys.modules)"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
