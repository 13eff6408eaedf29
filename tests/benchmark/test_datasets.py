"""The list of series, against the real offline index; loaders and downloads on fixtures with invented identifiers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qa_node.benchmark import idc, odelia, suites
from qa_node.errors import UsageError
from qa_node.imaging.volume_files import LPS_RAS, write_nifti
from qa_node.simulate.anatomies import make_chest_ct
from qa_node.simulate.dicom import series_datasets, study_attributes, write_files
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import COARSE, phases
from tools.evaluation.idc_catalogue import series_table
from tools.idc_series import IMPLANT_PATIENTS


def listed(dataset):
    """The index's rows of the series that the package lists."""
    rows = idc.series_of(dataset)[["PatientID", "SeriesInstanceUID", "instanceCount"]]
    found = rows.merge(series_table())
    assert len(found) == len(rows)
    return found


def test_duke_needs_two_series_of_each_of_ten_patients():
    chosen = listed("duke")
    assert chosen.groupby("PatientID").size().to_dict() == {f"Breast_MRI_{n:03d}": 2 for n in range(1, 11)}
    assert chosen.SeriesDescription.str.contains("1st|Ph1/").sum() == 10


def test_all_29_implant_patients_are_found_and_none_is_a_normal():
    implants, normals = listed("ispy2-implants"), listed("ispy2")
    assert set(implants.PatientID) == set(IMPLANT_PATIENTS) and implants.StudyInstanceUID.nunique() == 29
    assert normals.PatientID.nunique() == 200 and not set(normals.PatientID) & set(implants.PatientID)
    assert set(normals.collection_id) == set(implants.collection_id) == {"ispy2", "acrin_6698"}
    descriptions = pd.concat([implants, normals]).SeriesDescription
    assert not descriptions.str.contains("cropped|COR ").any()


@pytest.mark.parametrize(
    ("name", "modality"), [("qin-breast", "CT"), ("tcga-kirp", "MR"), ("tcga-lihc", "MR"), ("prostate-fused", "MR")]
)
def test_other_anatomy_has_one_series_a_patient(name, modality):
    chosen = listed(name)
    assert len(chosen) >= 15 and chosen.PatientID.is_unique and set(chosen.Modality) == {modality}


def test_a_download_resumes_with_what_is_missing(tmp_path, monkeypatch):
    asked, broken = [], {"2.25.2"}

    def fetch(self, downloadDir, seriesInstanceUID, dirTemplate, show_progress_bar):
        (uid,) = seriesInstanceUID
        asked.append(uid)
        folder = Path(downloadDir, dirTemplate.replace("%PatientID", "P").replace("%SeriesInstanceUID", uid))
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(1 if uid in broken else 3):
            (folder / f"{number}.dcm").touch()

    monkeypatch.setattr("idc_index.IDCClient.__init__", lambda self: None)
    monkeypatch.setattr("idc_index.IDCClient.download_from_selection", fetch)
    selection = pd.DataFrame({"PatientID": "P", "SeriesInstanceUID": ["2.25.1", "2.25.2"], "instanceCount": 3})
    (tmp_path / "set").mkdir()
    with pytest.raises(UsageError, match="no space left"):
        idc.download(selection.assign(series_size_MB=1e12), tmp_path / "set")
    selection["series_size_MB"] = 1.0
    with pytest.raises(UsageError, match="did not arrive whole"):
        idc.download(selection, tmp_path / "set")
    assert len(list((tmp_path / "set").rglob("*.dcm"))) == 3
    broken.clear()
    idc.download(selection, tmp_path / "set")
    assert asked == ["2.25.1", "2.25.2", "2.25.2"] and len(list((tmp_path / "set").rglob("*.dcm"))) == 6


EXAMS = [
    ("CAM", "ODELIA_BRAID1_0001_1", "train"),
    ("MHA", "12345E10", "train"),
    ("RUMC", "RUMC_001", "val"),
    ("UKA", "UKA_7", "test"),
    ("UMCU", "0000000042", "test"),
    ("RSH", "Anonymized3", "train"),
]


def small():
    return [phase.with_voxels(phase.voxels[8:11]) for phase in phases()[:2]]


def as_parquet(root):
    images = {"Pre": small()[0], "Post_1": small()[1], "Post_2": None, "Sub_1": None, "T2": None}
    columns = {f"Image_{name}": each and each.voxels.T[None].astype(int).tolist() for name, each in images.items()}
    columns |= {f"Affine_{name}": each and (LPS_RAS @ each.affine).tolist() for name, each in images.items()}
    rows = [
        {"UID": uid, "PatientID": uid, "Institution": site, "Split": split, **columns} for site, uid, split in EXAMS
    ]
    (root / "data").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), root / "data/train-00000-of-00001.parquet", row_group_size=4)


def as_folders(root):
    for site, uid, split in EXAMS:
        for name, volume in zip(("Pre", "Post_1"), small(), strict=True):
            write_nifti(volume, root / site / "data" / uid / f"{name}.nii.gz")
        write_nifti(small()[0], root / site / "data_unilateral" / f"{uid}_left/Sub.nii.gz")
        (metadata := root / site / "metadata_unilateral").mkdir()
        (metadata / "split.csv").write_text(f",Fold,Split,UID\n0,0,{split},{uid}_left\n1,1,val,{uid}_left\n")
        (metadata / "annotation.csv").write_text(f"UID,PatientID,Age,Lesion\n{uid}_left,{uid},20000,0\n")


@pytest.mark.parametrize("write", [as_parquet, as_folders])
def test_odelia_in_both_forms(tmp_path, write):
    write(tmp_path / "odelia")
    exams = odelia.exams(tmp_path / "odelia")
    assert sorted((exam.institution, exam.patient, exam.split) for exam in exams) == sorted(EXAMS)
    scan = exams[-2].load().scan
    np.testing.assert_array_equal(scan.subtraction.voxels, small()[1].voxels - small()[0].voxels)
    assert scan.subtraction.grid.matches(small()[0].grid)

    (tmp_path / "cases.csv").write_text("Our list;\nUID;Finding\n42_Right;Implant\n")
    subjects = {
        each.source.split()[1]: each
        for each in suites.paper_suite(tmp_path, tmp_path / "cases.csv", quick=True).subjects
    }
    assert (subjects["UMCU"].group, subjects["UMCU"].sides) == ("implant", ("right",))
    assert (subjects["RSH"].group, subjects["RUMC"].part, subjects["UKA"].part) == (
        "external_normal",
        "validation",
        "test",
    )
    (tmp_path / "cases.csv").write_text("id,finding\n43,implant\n")
    with pytest.raises(UsageError, match="no examination 43"):
        suites.paper_suite(tmp_path, tmp_path / "cases.csv", quick=True)


def test_a_split_that_lacks_shards_is_refused(tmp_path):
    as_parquet(tmp_path / "odelia")
    (shard,) = tmp_path.rglob("*.parquet")
    shard.rename(shard.with_stem("train-00001-of-00003"))
    with pytest.raises(UsageError, match="only 1 of the 3 shards of the split train"):
        suites.paper_suite(tmp_path, None, quick=True)


def test_the_open_suite_reads_downloaded_dicom(tmp_path):
    for number in range(3):
        write_files(LAYOUTS["philips"](phases(), study_attributes(f"I{number}")), tmp_path / f"ispy2/P{number}/S")
    write_files(LAYOUTS["ge"](phases(), study_attributes("D")), tmp_path / "duke/P/S")
    ct = make_chest_ct(0, COARSE)
    tags = study_attributes("Q") | {"Modality": "CT", "RescaleIntercept": -1124, "RescaleSlope": 1}
    write_files(series_datasets([ct.with_voxels(ct.voxels + 1124)], 2, **tags), tmp_path / "qin-breast/P/S")
    subjects = suites.open_suite(tmp_path, quick=True).subjects
    assert [subject.group for subject in subjects] == ["normal"] * 3 + ["external_normal", "breast_ct"]
    assert [subject.load().scan.pre is not None for subject in subjects] == [True] * 4 + [False]
    assert subjects[-1].load().scan.zero_level == pytest.approx(-1000, abs=20)
