"""`export` makes a set that is ready for training, and that names nobody."""

import gzip
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import qa_node as api
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume, write_nifti
from qa_node.simulate.dicom import series_datasets, study_attributes, study_datasets, write_files
from qa_node.simulate.phantom import make_phantom
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import COARSE, phases, rows_of, write_case
from tests.support.repairs import TURNS, each_changed

pytestmark = pytest.mark.xdist_group("training set")
PRIVATE = ("manifest.csv", "excluded.csv", "conversion.json")
QUIXOTE = {"PatientName": "Quixote^Dulcinea", "PatientID": "4815162", "PatientBirthDate": "19610203"}
LABELS = """case;Surname;Lesion_Left;Lesion_Right;pCR
visit 1;Quixote;2;0;1
visit 2;Quixote;1;0;1
Panza;Panza;0;2;0
implant;Carrasco;0;1;0"""


@pytest.fixture(autouse=True)
def small_crops(monkeypatch):
    """Compressing crops of the true size would take most of these tests' time."""
    monkeypatch.setattr("qa_node.dataset.odelia.crop_grids", lambda scan: halves(scan.subtraction.grid))


def halves(grid):
    columns, rows, slices = grid.size
    starts = {"left": columns // 2, "right": 0}
    return {side: grid.window(np.array([x, 0.3, 0]), (columns // 2, rows, slices)) for side, x in starts.items()}


def tumour(volume):
    """Labels 1 and 3, in the left breast."""
    voxels = np.zeros_like(volume.voxels)
    voxels[7:10, 20:24, 60:64], voxels[7:10, 24:26, 60:64] = 1, 3
    return volume.with_voxels(voxels)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """North has two visits of one patient, and a study without DCE. South has volume files, and her third visit."""
    root = tmp_path_factory.mktemp("training")
    north, south = root / "in/North", root / "in/South"
    for seed, folder in enumerate((north / "visit 1", north / "visit 2", south / "visit 3")):
        attributes = QUIXOTE | {"AccessionNumber": f"ACC700{seed}"}
        t2 = {"SeriesDescription": "t2 tse", "RepetitionTime": "4000", "EchoTime": "80"}
        t2 = series_datasets([phases(seed, 2)[0].coarsened(8)], 2, **study_attributes(folder.name) | attributes | t2)
        write_files(study_datasets(phases(seed, 2), folder.name, **attributes) + t2, folder)
    write_nifti(tumour(phases(0, 2)[0]), north / "visit 1/Quixote_tumour_mask.nii")
    write_files(study_datasets(phases(3, 2)[:1], "B", AccessionNumber="<b>ACC8", PatientID="2342108"), north / "half")

    pre, post = phases(4, 2)
    write_case(south / "Panza", post, pre)
    write_nifti(pre.coarsened(8), south / "Panza/T2.nii")
    write_nifti(tumour(pre), south / "Panza/tumour_mask.nii")
    mask = nib.load(south / "Panza/tumour_mask.nii", mmap=False)
    mask.header["descrip"] = b"Panza"
    nib.save(nib.Nifti1Image(np.asarray(mask.dataobj), mask.affine, mask.header), south / "Panza/tumour_mask.nii")
    write_case(south / "copy", *phases(1, 2)[::-1])
    implant = make_phantom(5, COARSE, implants=("left",))
    write_case(south / "implant", implant.phase(0), implant.phase(1))
    write_nifti(tumour(implant.phase(0)), south / "implant/tumour_mask.nii")
    write_nifti(Volume(pre.voxels, pre.affine + np.eye(4, k=3) * 900), south / "implant/breast_mask.nii")
    (root / "labels.csv").write_text(LABELS)
    api.check(root / "in", root / "checked", site_level=1)
    return root


@pytest.fixture
def results(root, tmp_path):
    return Path(shutil.copytree(root / "checked", tmp_path / "results"))


def by_folder(rows):
    return {Path(row["source"]).name: row for row in rows}


def assert_names_nobody(out, root):
    secrets = ("quixote", "dulcinea", "panza", "carrasco", "4815162", "19610203", "acc700", root.name, "1.2.826.")
    for path in out.rglob("*"):
        content = path.read_bytes() if path.is_file() and path.name not in PRIVATE else b""
        text = str(path.relative_to(out)).encode() + (
            gzip.decompress(content)[:352] if path.suffix == ".gz" else content
        )
        assert [secret for secret in secrets if secret.encode() in text.lower()] == [], path


@pytest.mark.slow
def test_odelias_layout(root, results, tmp_path):
    out = tmp_path / "set"
    export = api.export(results, out, repair=True, tissue_map=True, labels=root / "labels.csv", label_columns="pCR")
    kept, excluded = by_folder(export.kept), by_folder(export.excluded)
    assert {name: row["reason"] for name, row in (kept | excluded).items()} == {
        **dict.fromkeys(("visit 1", "visit 2", "visit 3"), "pass"),
        "Panza": "repaired",
        "implant": "right breast only",
        "copy": f"duplicate of {kept['visit 2']['id']}",
        "half": "not_assessed",
    }
    assert len({(kept[f"visit {n}"]["patient"], kept[f"visit {n}"]["split"]) for n in (1, 2, 3)}) == 1
    assert len({row["patient"] for row in kept.values()}) == 3

    for name in ("visit 1", "Panza"):
        whole, left, right = (out / folder for folder in kept[name]["folders"].split())
        for folder, labels in ((whole, [0, 1, 3]), (left, [0, 1, 3]), (right, [0])):
            files = sorted(path.name.removesuffix(".nii.gz") for path in folder.iterdir())
            assert files == ["Mask_tumour", "Post_1", "Pre", "Sub_1", "T2", "Tissue_map"]
            mask = read_volume(folder / "Mask_tumour.nii.gz")
            assert np.unique(mask.voxels).tolist() == labels and mask.grid.matches(
                read_volume(folder / "Pre.nii.gz").grid
            )
        assert read_volume(left / "T2.nii.gz").grid.matches(read_volume(left / "Pre.nii.gz").grid)
    assert (read_volume(whole / "Pre.nii.gz").voxels == phases(4, 2)[0].voxels).all()
    assert kept["implant"]["folders"] == f"data_unilateral/{kept['implant']['id']}_right"
    entries = by_folder(json.loads((out / "conversion.json").read_text())["studies"])
    assert [each["kind"] for each in entries["Panza"]["repairs"]] == ["phase_order"]
    assert entries["implant"]["omitted"] == ["Mask_breast"] and any("Mask_breast" in each for each in export.remarks)

    for data, metadata in (("data", "metadata"), ("data_unilateral", "metadata_unilateral")):
        for table in ("annotation.csv", "split.csv"):
            assert sorted(row["UID"] for row in rows_of(out / metadata / table)) == sorted(
                p.name for p in (out / data).iterdir()
            )
    breasts = {row["UID"]: row for row in rows_of(out / "metadata_unilateral/annotation.csv")}
    left, right = (breasts[f"{kept['visit 1']['id']}_{side}"] for side in ("left", "right"))
    assert (left["Lesion"], right["Lesion"], left["pCR"], right["pCR"], left["Age"]) == ("2", "0", "1", "1", "23376")
    cases = {row["case"]: row for row in rows_of(out / "cases.csv")}
    assert set(cases) == set(breasts) and cases[left["UID"]]["site"] == "North"
    assert "Institution" not in left  # ODELIA's loader adds this column itself
    repaired = cases[f"{kept['Panza']['id']}_right"]
    assert (repaired["repairs"], repaired["Lesion"], repaired["findings"]) == ("phase_order", "2", "")
    assert float(repaired["reversed_probability"]) < 0.5 and repaired["plane"] == "axial"
    assert_names_nobody(out, root)

    key = by_folder(rows_of(results / "key.csv"))
    assert (key["visit 1"]["patient_id"], key["visit 1"]["patient"]) == ("4815162", kept["visit 1"]["patient"])
    sheets = sorted((results / "hospitals").iterdir())
    assert not any(path.stat().st_mode & 0o077 for path in (results / "key.csv", *sheets))
    north, south = (path.read_text() for path in sheets)
    assert "&lt;b&gt;ACC8" in north and "Panza" not in north and "South" not in north
    assert "Panza" in south and "ACC700" not in south and "North" not in south
    sheet = (out / "datasheet.html").read_text()
    assert "Studies kept: 5 of 7. Patients: 3. Breasts: 9." in sheet and excluded["copy"]["id"] in sheet

    # A rejection wins over a repair, and what was repaired earlier leaves the set.
    (table := tmp_path / "decisions.csv").write_text(f"id,decision\n{kept['Panza']['id']},reject")
    again = api.export(results, out, repair=True, decisions=table)
    assert by_folder(again.excluded)["Panza"]["reason"] == "rejected" and not whole.exists()


@pytest.mark.slow
def test_nnunets_layout(root, results, tmp_path):
    out = tmp_path / "Dataset001_Breast"
    (split := tmp_path / "split.csv").write_text("case,split\nvisit 1,train\nPanza,val\nimplant,test")
    kept = by_folder(api.export(results, out, layout="nnunet", repair=True, split=split).kept)
    ids = {name: row["id"] for name, row in kept.items()}
    description = json.loads((out / "dataset.json").read_text())
    assert list(description["channel_names"].values()) == ["Pre", "Post_1", "Sub_1"]
    assert (description["numTraining"], list(description["labels"].values())) == (2, [0, 1, 2, 3])
    assert json.loads((out / "splits_final.json").read_text()) == [{"train": [ids["visit 1"]], "val": [ids["Panza"]]}]
    cases = {folder.name: {path.name[:-12] for path in folder.iterdir()} for folder in out.glob("images*")}
    assert cases == {
        "imagesTr": {ids["visit 1"], ids["Panza"]},
        "imagesTs": {f"{ids['implant']}_right"},
        "imagesOther": {ids["visit 2"], ids["visit 3"]},
    }
    assert read_volume(next(out.glob("imagesTs/*"))).grid.corners_mm[:, 0].max() < 0  # only the right half
    assert_names_nobody(out, root)

    export = api.export(results, out, layout="nnunet", channels=["sub_1", "T2"], target="Tissue_map", test_percent=0)
    assert by_folder(export.excluded)["implant"]["reason"] == "lacks T2"
    listed = sorted(path for row in export.kept for path in row["folders"].split())
    assert listed == sorted(path.relative_to(out).as_posix() for path in out.glob("*/*"))
    assert len(list(out.glob("imagesTr/*"))) == 2 * len(list(out.glob("labelsTr/*"))) == 6
    with pytest.raises(api.UsageError, match="has the layout nnunet"):
        api.export(results, out, layout="odelia")


@pytest.mark.slow
def test_a_repaired_copy_is_a_leak_too(root, results, tmp_path):
    (split := tmp_path / "split.csv").write_text("case,split\nvisit 1,train\ncopy,test\nPanza,test")
    export = api.export(results, tmp_path / "set", repair=True, split=split)
    leaked = {
        name for name, row in by_folder(export.excluded).items() if row["reason"] == "leak between test and train"
    }
    assert leaked == {"visit 1", "copy"}
    splits = {name: row["split"] for name, row in by_folder(export.kept).items()}
    assert splits == {"Panza": "test", "visit 2": "", "visit 3": "", "implant": ""}


@pytest.mark.slow
def test_pseudonyms_and_splits_outlast_growth_and_another_key(tmp_path):
    def exported(out, **settings):
        api.check(tmp_path / "in", tmp_path / "results", site_level=1, **settings)
        rows = by_folder(api.export(tmp_path / "results", tmp_path / out, **settings).kept)
        return {name: (row["patient"], row["split"], row["fold"]) for name, row in rows.items()}

    for seed in (0, 1):
        write_files(study_datasets(phases(seed, 2), str(seed), PatientID=f"P{seed}"), tmp_path / f"in/North/{seed}")
    before = exported("first")
    write_files(study_datasets(phases(2, 2), "2", PatientID="P1"), tmp_path / "in/North/later visit")
    write_files(study_datasets(phases(3, 2), "3", PatientID="P1"), tmp_path / "in/South/same number")
    after = exported("second", id_key="the key of a colleague")
    assert before.items() <= after.items() and after["later visit"] == before["1"]
    assert after["same number"][0] != before["1"][0] and after["same number"][1:] == before["1"][1:]


def test_the_split_of_the_check_is_carried_along(folder, tmp_path):
    (split := tmp_path / "split.csv").write_text("case,set\na,Testing\nb,test")
    api.check(folder, tmp_path / "results", split=split)
    assert "Testing" not in (tmp_path / "results/share/report.html").read_text()
    assert [row["split"] for row in api.export(tmp_path / "results", tmp_path / "set").kept] == ["test", "test"]
    with pytest.raises(api.UsageError, match="your own"):
        api.export(tmp_path / "results", tmp_path / "set", test_percent=10)


@pytest.mark.slow
def test_a_study_that_lacked_a_slice_stays_repaired_when_its_source_has_gone(tmp_path):
    phantom = make_phantom(0, replace(COARSE, field_mm=(352.0, 336.0, 224.0)))  # it ends well above the breasts
    write_files(study_datasets([phantom.phase(0), phantom.phase(1)], "A")[:-1], tmp_path / "in/short")
    assert api.check(tmp_path / "in", tmp_path / "results").studies[0].codes == ["missing_slices"]
    for _ in range(2):
        (row,) = api.export(tmp_path / "results", tmp_path / "set", repair=True).kept
        assert (row["reason"], row["repairs"], row["breasts"]) == ("repaired", "missing_slices", "left right")
        assert [case["plane"] for case in rows_of(tmp_path / "set/cases.csv")] == ["axial"] * 2
        shutil.rmtree(tmp_path / "in/short", ignore_errors=True)
    assert api.export(tmp_path / "results", tmp_path / "set", layout="odelia").kept == []
    assert len(list(tmp_path.glob("set/data*/*"))) == 3  # they are the only copies


def test_each_of_two_runs_is_a_case_with_its_part_of_the_mask(tmp_path):
    write_files(LAYOUTS["breast_by_breast"](phases(0, 2), study_attributes("A")), tmp_path / "in")
    write_nifti(tumour(phases(0, 2)[0]), tmp_path / "in/mask.nii")
    results = api.check(tmp_path / "in", tmp_path / "results")
    assert api.filter_dataset([tmp_path / "in/mask.nii"], results) == [tmp_path / "in/mask.nii"]
    api.export(tmp_path / "results", tmp_path / "set", layout="nnunet")
    left, right = (read_volume(path).voxels for path in sorted(tmp_path.glob("set/labelsTr/*")))
    assert (left.sum(), right.sum()) == (tumour(phases(0, 2)[0]).voxels.sum(), 0)


@pytest.mark.slow
def test_a_study_is_not_mirrored_once_a_reviewer_has_decided_about_its_sides(tmp_path):
    write_case(tmp_path / "in/mirrored", *each_changed(TURNS["mirrored"], phases(0, 2)))
    (profile := tmp_path / "profile.toml").write_text('name = "mild"\n[limits.heart_offset_mm]\nmajor = false')
    (study,) = api.check(tmp_path / "in", tmp_path / "results", profile=str(profile)).studies
    (row,) = api.export(tmp_path / "results", tmp_path / "set", repair=True).kept
    assert (row["reason"], row["repairs"]) == ("pass", "orientation")
    (table := tmp_path / "decisions.csv").write_text(f"id,decision,side\n{study.id},reject,left")
    (row,) = api.export(tmp_path / "results", tmp_path / "set", repair=True, decisions=table).kept
    assert (row["reason"], row["repairs"]) == ("right breast only", "")


def test_the_sheets_take_a_site_whose_folder_name_is_not_unicode(tmp_path):
    site = tmp_path / "in" / os.fsdecode(b"K\xf6ln")
    for seed in (0, 1):
        write_files(study_datasets(phases(seed, 2), str(seed), PatientID=f"P{seed}"), site / str(seed))
    api.check(tmp_path / "in", tmp_path / "results", site_level=1)
    api.export(tmp_path / "results", tmp_path / "set")
    assert "K\\udcf6ln" in (tmp_path / "set/datasheet.html").read_text()


@pytest.mark.slow
def test_convert_records_its_repairs(root, tmp_path):
    (entry,) = api.convert(root / "in/South/Panza", tmp_path / "set", repair=True)
    assert (entry["verdict"], [each["kind"] for each in entry["repairs"]]) == ("pass", ["phase_order"])
    assert sorted(entry["images"]) == ["Mask_tumour", "Post_1", "Pre", "Sub_1", "T2"]


def test_a_repair_that_a_reviewer_wants_is_made_without_being_asked_for(tmp_path):
    write_case(tmp_path / "in/swapped", *phases(2, 2)[::-1])
    (study,) = api.check(tmp_path / "in", tmp_path / "results").studies
    (table := tmp_path / "decisions.csv").write_text(f"id,decision\n{study.id},repair")
    (row,) = api.export(tmp_path / "results", tmp_path / "set", decisions=table, reviewed_only=True).kept
    assert (row["reason"], row["repairs"]) == ("repaired", "phase_order")
    assert (read_volume(tmp_path / f"set/data/{study.id}/Pre.nii.gz").voxels == phases(2, 2)[0].voxels).all()
    (row,) = api.export(tmp_path / "results", tmp_path / "list", layout="manifest").excluded
    assert row["reason"].startswith("needs its repair")


@pytest.mark.parametrize("t2_is_flipped", [False, True])
def test_t2_is_turned_only_if_it_has_the_fault_too(tmp_path, t2_is_flipped):
    write_case(tmp_path / "in", *each_changed(TURNS["flipped"], phases(3, 2)))
    pre = phases(3, 2)[0]
    t2 = pre.with_voxels(np.sqrt(pre.voxels))
    write_nifti(*each_changed(TURNS["flipped"] if t2_is_flipped else np.copy, [t2]), tmp_path / "in/T2.nii")
    (entry,) = api.convert(tmp_path / "in", tmp_path / "set", repair=True)
    written = read_volume(tmp_path / "set" / entry["folders"][0] / "T2.nii.gz")
    assert [each["kind"] for each in entry["repairs"]] == ["orientation"]
    np.testing.assert_allclose(written.resampled(t2.grid).voxels, t2.voxels, atol=0.01)
