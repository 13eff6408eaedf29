import pydicom
import pytest

from qa_node.reports import codes as concepts
from qa_node.simulate.dicom import study_attributes, study_datasets, write_files
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import check, phases, qa_node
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


def test_a_name_with_two_values(tmp_path, program):
    report, _ = report_of(study_datasets(phases()[:2], "A", PatientName=["DOE^J", "ROE^J"]), tmp_path, program)
    assert report.PatientName == "DOE^J"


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


def test_code_values_are_short_and_distinct():
    tables = (concepts.GRADES, concepts.VERDICTS, concepts.CATEGORIES, concepts.FINDINGS)
    values = [concept.value for table in tables for concept in table.values()]
    assert len(set(values)) == len(values) and max(map(len, values)) <= 16
