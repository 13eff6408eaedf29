import io
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.sr.coding import Code as Concept
from pydicom.uid import EnhancedSRStorage

from qa_node.pipeline.pictures import PANEL_PIXELS, PANELS
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.reports import codes as concepts
from qa_node.reports.capture import build_capture
from qa_node.reports.document import ReportReference, encoded
from qa_node.reports.sr import build_report
from qa_node.results import Assessment, BreastResult, ModelIdentity, Requirement
from qa_node.simulate.dicom import study_attributes, study_datasets, write_files
from qa_node.taxonomy import CURATOR_ADVICE, GRADES, NORMAL, RADIOGRAPHER_ADVICE, Code, Finding, Note
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import check, phases, qa_node, read_studies
from tests.support.reports import assert_valid, groups

VERDICT = "Verdict (technical QA, not diagnostic)"
pytestmark = pytest.mark.filterwarnings("ignore")


def report_of(datasets, tmp_path, program):
    (study,) = check(write_files(datasets, tmp_path / "in"))
    path = tmp_path / "in-out/sr" / f"{study['id']}.dcm"
    assert_valid(path, program)
    return pydicom.dcmread(path), study


def test_a_flagged_study(tmp_path, program):
    datasets = study_datasets(phases()[1::-1], "A")
    report, study = report_of(datasets, tmp_path, program)
    assert (report.PatientID, report.StudyInstanceUID) == ("PHANTOM-A", datasets[0].StudyInstanceUID)
    assert report.SeriesDescription == "qa-node flag: technical QA, not diagnostic"
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    whole, left, right = (groups(report)[name] for name in ("Study", "Left breast", "Right breast"))
    assert (whole[VERDICT], whole["Technical QA finding"]) == (["flag"], ["reversed_subtraction"])
    assert whole["Technical anomaly score"] == [study["score"]]
    assert any(value.startswith("digest=") for value in whole["Algorithm Parameters"])
    assert (left["Laterality"], right["Laterality"]) == (["Left"], ["Right"])
    assert [left[concept.meaning] for concept in concepts.GRADES.values()] == [[1], [0], [0], [2]]
    assert left["Out-of-distribution category"] == ["medium_far_ood"]
    evidence = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert sum(len(series.ReferencedSOPSequence) for series in evidence) == len(datasets)


def test_a_study_that_was_not_assessed_has_a_coded_reason_and_no_score(tmp_path, program):
    report, _ = report_of(study_datasets(phases()[:1], "A"), tmp_path, program)
    (whole,) = groups(report).values()
    assert (whole[VERDICT], whole["Technical QA finding"]) == (["not_assessed"], ["no_dce"])
    assert whole["Out-of-distribution category"] == ["Undetermined"] and "Technical anomaly score" not in whole


def test_type_2_attributes_that_an_anonymiser_deleted(tmp_path, program):
    datasets = study_datasets(phases()[:2], "A")
    gone = (
        "PatientID",
        "PatientName",
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "StudyDate",
        "StudyTime",
    )
    for dataset in datasets:
        for keyword in gone:
            del dataset[keyword]
    report, _ = report_of(datasets, tmp_path, program)
    assert all(report[keyword].is_empty for keyword in gone)


def test_spoiled_attributes_are_mended_or_blanked(tmp_path, program):
    tags = {"PatientSex": "0000", "PatientBirthDate": "00000000", "StudyDate": "2020-01-31", "StudyTime": "08:15:00"}
    report, _ = report_of(study_datasets(phases()[:2], "A", StudyID="x" * 20, **tags), tmp_path, program)
    assert [report.get(keyword) for keyword in tags] == ["", "", "20200131", "081500"]


def test_a_name_and_an_issuer_with_two_values(tmp_path, program):
    tags = {"PatientName": ["DOE^J", "ROE^J"], "IssuerOfPatientID": ["NORTH", "SOUTH"]}
    report, _ = report_of(study_datasets(phases()[:2], "A", **tags), tmp_path, program)
    assert (report.PatientName, report.IssuerOfPatientID) == ("DOE^J", "NORTH")


def test_a_study_of_one_private_object(tmp_path, program):
    datasets = study_datasets(phases()[:1], "A", SOPClassUID="1.3.12.2.1107.5.9.1")[:1]
    report, _ = report_of(datasets, tmp_path, program)
    (cited,) = report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert (report.PatientID, cited.ReferencedSOPClassUID) == ("PHANTOM-A", "1.3.12.2.1107.5.9.1")


def test_enhanced_mr_as_the_source(tmp_path, program):
    report, _ = report_of(LAYOUTS["enhanced_one_file"](phases(), study_attributes("A")), tmp_path, program)
    assert groups(report)["Study"][VERDICT] == ["pass"]


def test_a_description_in_a_message_keeps_its_letters(tmp_path, program):
    tags = {"SpecificCharacterSet": "ISO_IR 144", "SeriesDescription": "до контраста"}
    report, _ = report_of(study_datasets(phases()[:1], "A", **tags), tmp_path, program)
    assert "до контраста" in groups(report)["Study"]["Explanation of finding"][0]


def test_every_character_set_reaches_a_valid_report(samples, tmp_path, program):
    files = sorted((samples / "vendor/charsets-pydicom/dicom").iterdir())
    assert len(files) > 10
    for path in files:
        assert qa_node("check", path, "--out", tmp_path / path.name) == 0
        (report,) = (tmp_path / path.name / "sr").iterdir()
        assert_valid(report, program)
        assert str(pydicom.dcmread(report).PatientName) == str(pydicom.dcmread(path).PatientName)


def test_length_limits_count_characters(tmp_path, program):
    description = "МРТ молочных желёз с динамическим контрастированием"  # noqa: RUF001
    datasets = study_datasets(phases()[:1], "A", SpecificCharacterSet="ISO_IR 144", StudyDescription=description)
    report, _ = report_of(datasets, tmp_path, program)
    assert len(description) == 51 and report.StudyDescription == description


def test_a_thai_name_that_is_too_long_in_utf_8(tmp_path, program):
    name = "ศรีสวัสดิ์วัฒนากุล^กาญจนาพร"
    datasets = study_datasets(phases()[:1], "A", SpecificCharacterSet="ISO_IR 166", PatientName=name)
    report, _ = report_of(datasets, tmp_path, program)
    assert len(name.encode()) > 64 and report.PatientName == name


MODEL = ModelIdentity("built-in", "0")
MOVED = f"It moved. {CURATOR_ADVICE[Code.MISREGISTRATION]}"
MOTION = Finding(Code.MISREGISTRATION, MOVED, "left", measurement="motion_mm", value=7.5, limit=5)
THICK = Finding(Code.PROTOCOL_VIOLATION, "Too thick.", measurement="max_slice_thickness_mm", value=7, limit=3)
MEASURED = Assessment(
    "id",
    "source",
    "1.2",
    score=0.8,
    findings=(MOTION, THICK),
    notes=(Note("low_snr", "It is noisy.", "right", measurement="snr", value=5.5, limit=6),),
    breasts=(
        BreastResult("left", 0.8, GRADES[MOTION.code], measurements=dict.fromkeys(MEASUREMENTS, 7.5)),
        BreastResult("right", 0.1, NORMAL, None, {}, {"snr": 5.5, "motion_mm": None}, {"motion_mm": "No gland."}),
    ),
    requirements=(Requirement("max_slice_thickness_mm", 3.0, 7.0, False), Requirement("t2_series", True, None, None)),
)


@pytest.fixture
def study(tmp_path):
    (dicom,) = read_studies([write_files(study_datasets(phases()[:1], "A")[:1], tmp_path / "in")])
    return dicom


def saved(document, tmp_path):
    path = tmp_path / "document.dcm"
    path.write_bytes(encoded(document))
    return path


def test_measurements_have_units_and_findings_their_value_and_limit(study, tmp_path, program):
    path = saved(build_report(study, [], MEASURED, MODEL, for_radiographer=True), tmp_path)
    dump = assert_valid(path, program)
    assert '"Motion")="7.5" (mm,UCUM,"mm")' in dump and '"Breast volume")="7.5" (mL,UCUM,"mL")' in dump
    whole, left, right = groups(pydicom.dcmread(path)).values()
    assert all(left[measurement.title] == [7.5] for measurement in MEASUREMENTS.values())
    assert "Motion" not in right and right["Not measured"] == ["Motion: No gland."]
    assert (whole["Measured value"], whole["Limit"]) == ([7.5, 7, 5.5], [5, 3, 6])
    assert whole["What to do at the scanner"] == [RADIOGRAPHER_ADVICE[each.code] for each in MEASURED.findings]
    assert whole["Protocol requirement"][0] == "Slice thickness: 7 mm (required: at most 3 mm)"
    assert whole["Requirement is met"] == ["No", "Undetermined"]
    assert whole["Explanation of finding"][0] == "misregistration (left): It moved."

    for_curator = groups(build_report(study, [], MEASURED, MODEL))["Study"]
    assert "What to do at the scanner" not in for_curator and for_curator["Explanation of finding"][0].endswith(MOVED)


def test_a_viewer_shows_each_value_with_its_name(study, tmp_path, program):
    path = saved(build_report(study, [], MEASURED, MODEL), tmp_path)
    page = subprocess.run([program("dsr2html"), path], capture_output=True, text=True, check=True).stdout
    assert all(f"<b>{name}:</b>" in page for name in (VERDICT, "Motion", "Technical anomaly score"))


def test_the_content_is_valid_as_an_enhanced_sr(study, tmp_path, program):
    report = build_report(study, [], MEASURED, MODEL, for_radiographer=True)
    report.SOPClassUID = EnhancedSRStorage
    path = saved(report, tmp_path)
    assert_valid(path, program, "EnhancedSR")
    subprocess.run([program("dsrdump"), path], capture_output=True, check=True)


def test_a_later_report_says_that_it_replaces_the_first(study, tmp_path, program):
    first = build_report(study, [], MEASURED, MODEL)
    earlier = ReportReference(first.SeriesInstanceUID, first.SOPClassUID, first.SOPInstanceUID, 1234)
    second = build_report(study, [], replace(MEASURED, score=None), MODEL, earlier)
    assert_valid(saved(second, tmp_path), program)
    assert second.SeriesDescription == "qa-node not_assessed: replaces report 1234; QA, not diagnostic"
    cited = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert (second.InstanceNumber, cited.ReferencedSOPInstanceUID) == (1235, first.SOPInstanceUID)


@pytest.mark.parametrize(("findings", "panels"), [((MOTION,), 5), ((Finding(Code.UNEXPLAINED, "Odd."),), 4), ((), 4)])
def test_the_capture_shows_a_heat_map_only_for_a_known_fault(study, tmp_path, program, findings, panels):
    Image.new("RGB", (PANEL_PIXELS * len(PANELS), PANEL_PIXELS), "blue").save(picture := io.BytesIO(), "PNG")
    assessment = replace(MEASURED, findings=findings)
    path = saved(build_capture(build_report(study, [], assessment, MODEL), assessment, picture.getvalue()), tmp_path)
    assert_valid(path, program, "SCImage")
    assert (pydicom.dcmread(path).pixel_array == (0, 0, 255)).all(axis=-1).sum() == panels * PANEL_PIXELS**2


def test_the_capture_shows_measurements_and_no_quoted_file_name(study):
    report = build_report(study, [], MEASURED, MODEL)

    def pixels(**changes):
        return build_capture(report, replace(MEASURED, **changes)).pixel_array

    left, right = MEASURED.breasts
    assert not np.array_equal(pixels(), pixels(breasts=(left, replace(right, measurements={"snr": 20}))))
    named = [pixels(score=None, breasts=(), findings=(Finding(Code.UNREADABLE, name),)) for name in ("Doe", "Roe")]
    assert np.array_equal(*named)


def test_code_values_are_short_and_distinct():
    tables = (concepts.GRADES, concepts.VERDICTS, concepts.CATEGORIES, concepts.FINDINGS)
    values = [concept.value for table in tables for concept in table.values()]
    values += [concept.value for concept in vars(concepts).values() if isinstance(concept, Concept)]
    values += [concepts.measurement(name).value for name in MEASUREMENTS]
    assert len(set(values)) == len(values) and max(map(len, values)) <= 16
