"""Labels, splits, masks and sheets are about the right patient, site and tissue."""

import gzip
import json
import re
import shutil

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from qa_node.imaging.volume_files import read_volume, write_nifti
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import rows_of


def write_dicom(project, name, seed, *, flagged=False, count=2, **attributes):
    phases = project.phases(seed)[:count]
    datasets = study_datasets(phases[::-1] if flagged else phases, name, **attributes)
    write_files(datasets, project.scans / name)
    return datasets


def table(project, text):
    (path := project.root / "table.csv").write_text(text.replace(" / ", "\n"))
    return path


def by_name(project, path, column):
    names = {study["id"]: name for name, study in project.studies.items()}
    return {names[row["id"]]: row[column] for row in rows_of(path)}


@pytest.fixture
def two_hospitals(empty_project):
    """Each has a patient 1."""
    for seed, site in enumerate(("North", "South")):
        write_dicom(empty_project, f"{site}/scan{seed}", seed, PatientID="1", PatientBirthDate="")
    return empty_project


@pytest.mark.parametrize("site_flags", [["--site-level", 1], []])
def test_a_tables_site_tells_two_patients_with_one_number_apart(two_hospitals, site_flags):
    project = two_hospitals
    project.check(*site_flags, "--split", table(project, "patient_id,site,split / 1,North,train / 1,south,test"))
    assert json.loads((project.results / "results.json").read_text())["leaks"] == []
    labels = table(project, "patient_id;Hospital;Lesion / 1;NORTH;2")
    assert project.export("--labels", labels, layout="manifest") == 0
    assert by_name(project, project.out / "cases.csv", "Lesion") == {"North/scan0": "2", "South/scan1": ""}
    assert by_name(project, project.out / "cases.csv", "split") == {"North/scan0": "train", "South/scan1": "test"}


def test_a_row_that_fits_two_patients_is_refused(two_hospitals):
    project = two_hospitals
    project.check("--site-level", 1)
    project.refuses("fits two patients", "--labels", table(project, "patient_id,Lesion / 1,2"))
    project.refuses("fits two patients", "--split", table(project, "patient_id,site,split / 1,elsewhere,test"))
    assert project.export("--split", table(project, "folder,split / scans,test"), layout="manifest") == 0


@pytest.mark.parametrize("visits", [("visit 1", "visit 2"), ("x", "y")])
def test_the_cases_in_a_patients_folder_lie_in_one_split(empty_project, visits):
    project = empty_project
    for seed, name in enumerate(f"{patient}/{visit}" for patient in ("Panza", "Quixote") for visit in visits):
        project.write(name, seed)
    project.check()
    project.export("--test-percent", 50, layout="manifest")
    splits = by_name(project, project.out / "manifest.csv", "split")
    places = by_name(project, project.out / "manifest.csv", "fold")
    assert len({(name.split("/")[0], splits[name], places[name]) for name in splits}) == 2


def test_another_key_is_named_as_the_cause_of_a_table_that_matches_nobody(empty_project, monkeypatch):
    write_dicom(empty_project, "a", 0, PatientID="4815162")
    empty_project.check()
    monkeypatch.setenv("QA_NODE_ID_KEY", "the key of a colleague")
    empty_project.refuses("another id key", "--labels", table(empty_project, "patient_id,Lesion / 4815162,2"))


def test_a_study_without_a_dynamic_run_is_not_called_gone(empty_project):
    project = empty_project
    write_dicom(project, "a", 0, count=1)
    project.check()
    assert project.export("--repair") == 0 and project.reasons() == {"a": "not_assessed"}
    project.decide("a", "accept")
    assert project.export() == 0 and project.reasons() == {"a": "has no images to write: no_dce"}


def test_the_key_and_the_sheets_need_neither_the_reports_nor_the_page(empty_project):
    project = empty_project
    write_dicom(project, "a", 0, PatientID="4815162", AccessionNumber="ACC7", InstitutionName="Cork")
    project.check()
    shutil.rmtree(project.results / "sr", ignore_errors=True)
    (project.results / "report.html").unlink()
    for _ in range(2):
        assert project.export() == 0
        (row,) = rows_of(project.results / "key.csv")
        assert (row["patient_id"], row["accession"]) == ("4815162", "ACC7")
        assert rows_of(project.out / "cases.csv")[0]["site"] == "Cork"
        shutil.rmtree(project.scans / "a", ignore_errors=True)


def test_a_rejected_study_keeps_its_fault_and_its_advice_on_the_sheets(empty_project):
    project = empty_project
    write_dicom(project, "a", 0, count=1, AccessionNumber="ACC7", InstitutionName='</style>"Cork')
    write_dicom(project, "b", 1, flagged=True, InstitutionName='</style>"Cork')
    project.check()
    for name in "ab":
        project.decide(name, "reject")
    project.export(layout="manifest")
    (sheet,) = (path.read_text() for path in project.results.glob("hospitals/*"))
    assert "To send again: 1." in sheet and "Accession ACC7" in sheet and "Left out: no enhancement." in sheet
    assert "Usable: 0" in (project.out / "datasheet.html").read_text()
    foot = re.search(r'@bottom-left { content: "(.*?)"', sheet)[1]
    assert "".join(chr(int(code, 16)) for code in foot.split("\\")[1:]) == 'For </style>"Cork only'


@pytest.mark.parametrize(
    ("institution", "flags"), [("", ()), ("ANONYMIZED Hospital", ()), ("Cork", ("--site-header", "Manufacturer"))]
)
def test_hospitals_that_share_a_sites_name_do_not_see_each_others_numbers(empty_project, institution, flags):
    project = empty_project
    headers = {"InstitutionName": institution, "Manufacturer": "Acme", "ManufacturerModelName": "Signa  HDxt"}
    for number, name in enumerate(("North/Panza", "South/Sancho")):
        write_dicom(project, name, number, flagged=True, AccessionNumber=f"ACC{number}", **headers)
    (project.scans / "South/Quijote_4711.zip").write_bytes(b"PK\3\4 and no more")
    project.check(*flags)
    project.export(layout="manifest")
    sheets = "".join(path.read_text() for path in project.results.glob("hospitals/*"))
    excluded = rows_of(project.out / "excluded.csv")
    assert len(excluded) == 3 and all(row["id"] in sheets for row in excluded)
    assert not re.search("ACC|Panza|Sancho|Quijote|Patient ", sheets)
    project.check("--site-level", 1)
    project.export(layout="manifest")
    (north,) = project.results.glob("hospitals/North-*")
    assert "Accession ACC0" in north.read_text() and "ACC1" not in north.read_text()


def test_the_hospitals_sheet_says_what_to_do_about_its_protocol(project):
    results = json.loads((project.results / "results.json").read_text())
    results["studies"][0]["notes"].append({"code": "protocol_deviation", "side": None, "message": "TR is 9 ms."})
    (project.results / "results.json").write_text(json.dumps(results))
    project.export(layout="manifest")
    (sheet,) = project.results.glob("hospitals/*")
    assert "<td>TR is 9 ms.</td><td>Go back to the usual value." in sheet.read_text()


def masks(project, name):
    folder = project.out / "data" / project.studies[name]["id"]
    return {path.name.removesuffix(".nii.gz"): read_volume(path).voxels for path in folder.glob("Mask*")}


def segmentation(images, values, kind, *labels):
    segments = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, label in enumerate(labels, 1)
    ]
    return hd.seg.Segmentation(images, values, kind, segments, hd.UID(), 99, hd.UID(), 1, "a", "b", "1", "2")


@pytest.fixture
def two_tissues():
    values = np.zeros((10, 24, 40), np.uint8)
    values[1:3, 2:4, 5:9], values[4:6, 6:9, 20:30] = 1, 2
    return values


def test_each_segment_of_a_label_map_is_a_mask_of_its_own(empty_project, two_tissues):
    project, images = empty_project, write_dicom(empty_project, "a", 0)[:10]
    segmentation(images, two_tissues, "LABELMAP", "Tumor", "Breast").save_as(project.scans / "a/seg.dcm")
    project.check()
    project.export()
    found = masks(project, "a")
    assert (found["Mask_tumour"] == (two_tissues == 1)).all() and (found["Mask_breast"] == (two_tissues == 2)).all()


def test_a_fractional_segmentation_is_named_as_the_cause(empty_project, two_tissues):
    project, images = empty_project, write_dicom(empty_project, "a", 0)[:10]
    segmentation(images, two_tissues / 2, "FRACTIONAL", "Mask").save_as(project.scans / "a/seg.dcm")
    project.check()
    assert project.export() == 0 and "since it is a fractional Segmentation" in project.printed


def write_slicer_mask(path, layers, *segments):
    """Each segment is a name, a layer and a value."""
    has_layers = len(layers) > 1
    lines = [
        *("NRRD0004", "type: uchar", f"dimension: {3 + has_layers}", "space: left-posterior-superior"),
        f"sizes: {f'{len(layers)} ' * has_layers}40 24 10",
        f"space directions: {'none ' * has_layers}(8,0,0) (0,8,0) (0,0,8)",
        *(f"kinds: {'list ' * has_layers}domain domain domain", "encoding: gzip", "space origin: (-160,0,0)"),
    ]
    for number, segment in enumerate(segments):
        keys = ("Name", "Layer", "LabelValue")
        lines += [f"Segment{number}_{key}:={value}" for key, value in zip(keys, segment, strict=True)]
    voxels = np.stack(layers, axis=-1).astype(np.uint8)
    path.write_bytes("\n".join([*lines, "", ""]).encode() + gzip.compress(voxels.tobytes()))


def test_a_named_segment_means_the_same_in_every_case(project, two_tissues):
    tumour, other = two_tissues == 1, two_tissues == 2
    files = {name: project.scans / name / "Segmentation.seg.nrrd" for name in "ab"}
    write_slicer_mask(files["a"], [other + 2 * tumour], ("Quixote", 0, 1), ("Tumor", 0, 2))
    write_slicer_mask(files["b"], [tumour, other], ("tumours", 0, 1), ("quixote", 1, 1))
    for name in "ab":
        (project.scans / name / "mask.nii").unlink()
    project.check()
    project.export()
    first, second = masks(project, "a"), masks(project, "b")
    (unknown,) = first.keys() - {"Mask_tumour"}
    assert re.fullmatch("Mask_k[0-9a-f]{6}", unknown)
    assert all((each["Mask_tumour"] == tumour).all() and (each[unknown] == other).all() for each in (first, second))


def test_the_name_of_the_case_does_not_name_its_mask(empty_project):
    project, case = empty_project, "Breast_MRI_001"
    write_dicom(project, case, 0)
    write_nifti(project.phases(0)[2], project.scans / case / f"Segmentation_{case}.nii")
    project.check()
    project.export()
    assert list(masks(project, case)) == ["Mask"]


def test_only_the_exports_own_sheet_of_a_site_that_is_gone_is_deleted(two_hospitals):
    project = two_hospitals
    project.check("--site-level", 1)
    project.export(layout="manifest")
    (south,) = project.results.glob("hospitals/South-*")
    copy = shutil.copy(south, south.with_name("South-202403.html"))
    project.remove("South")
    project.check("--site-level", 1)
    project.export(layout="manifest")
    assert copy.exists() and not south.exists() and f"Deleted {south}" in project.printed


def test_a_study_that_a_node_gave_up_on_is_not_named_by_its_spool(project):
    results = json.loads((project.results / "results.json").read_text())
    study = results["studies"][0]
    study |= {"source": f"spool/{study['id']}.spool", "study_uid": "1.2.3", "verdict": "not_assessed", "score": None}
    for each in results["studies"]:
        each["site"] = "Cork"
    (project.results / "results.json").write_text(json.dumps(results))
    project.export(layout="manifest")
    (sheet,) = (path.read_text() for path in project.results.glob("hospitals/*"))
    assert "Study UID 1.2.3" in sheet and ".spool" not in sheet


def test_a_row_number_is_not_taken_for_a_patients_number(empty_project):
    project = empty_project
    for seed, name in enumerate("ab"):
        write_dicom(project, name, seed, PatientID=str(seed + 1))
    project.check()
    project.refuses("names one patient", "--labels", table(project, "id,patient_id,Lesion / 1,2,0 / 2,1,2"))
    project.refuses("names one patient", "--split", table(project, "id,patient_id,split / 1,2,test / 2,77,train"))
    labels = table(project, "id,patient_id,Lesion / 1,01,0 / 2,,2")
    assert project.export("--labels", labels, layout="manifest") == 0
    assert by_name(project, project.out / "cases.csv", "Lesion") == {"a": "0", "b": "2"}


def test_each_data_set_has_the_test_set_that_was_asked_of_it(project):
    def tested(out, *flags):
        project.out = project.root / out
        assert project.export(*flags, layout="manifest") == 0
        return [row["split"] for row in rows_of(project.out / "manifest.csv")].count("test")

    assert (tested("first", "--test-percent", 0), tested("second", "--test-percent", 50)) == (0, 1)
    assert tested("first", "--test-percent", 50) == 1
    assert (tested("second", "--test-percent", 0), tested("first")) == (0, 1)


def test_a_patients_name_in_place_of_the_institution_reaches_nothing_that_is_shared(empty_project):
    project = empty_project
    for seed in range(5):
        tags = {"PatientName": "Quixote^Dulcinea", "PatientID": f"481516{seed}", "InstitutionName": "Cork Quixote"}
        write_dicom(project, str(seed), seed, **tags)
    project.check()
    assert project.export(layout=None) == project.run("summary", project.results, "--out", project.root / "sent") == 0
    shared = [project.results / "share/report.html", project.out / "cases.csv", project.out / "datasheet.html"]
    for path in (*shared, *(project.root / "sent").iterdir()):
        assert b"Cork" in path.read_bytes() and b"Quixote" not in path.read_bytes()
