"""Whose images a study holds."""

import pytest

from qa_node.dce.plan import plan_study
from qa_node.imaging.discover import find_studies
from qa_node.simulate.dicom import write_files
from tests.imaging.test_cases import write
from tests.support.phantoms import check, codes, out_of, read_studies
from tests.support.studies import SLICES, changed, small_study


def with_other_post(folder, **attributes):
    images = small_study(PatientName="Müller^Anna", SpecificCharacterSet="ISO_IR 100")
    return write_files(images[:SLICES] + changed(images[SLICES:], **attributes), folder)


def test_phases_of_two_patients_with_one_id_are_not_assessed(tmp_path):
    folder = with_other_post(tmp_path / "in", PatientName="Weber^Berta", PatientBirthDate="19551103")
    (study,) = check(folder)
    assert (study["verdict"], codes(study)) == ("not_assessed", ["conflicting_identity"])
    assert "Weber" not in (out_of(folder) / "results.json").read_text()


@pytest.mark.parametrize(
    ("attributes", "conflict"),
    [
        ({"PatientName": "Müller^Berta"}, "names"),
        ({"PatientBirthDate": "19551103"}, "birth dates"),
        ({"PatientName": "MULLER^ANNA^^^"}, None),
        ({"PatientName": "Anna Maria Müller"}, None),
        ({"PatientName": "", "PatientBirthDate": ""}, None),
    ],
)
def test_only_another_name_or_birth_date_conflicts(tmp_path, attributes, conflict):
    problem = plan_study(*read_studies([with_other_post(tmp_path, **attributes)])).problem
    assert conflict in problem.message if conflict else problem is None


def patients_in(folder, case_folders):
    """The number of each folder's patient, counted in the order of the folders."""
    write(folder, " ".join(f"{case}/{name}" for case in case_folders for name in ("Pre", "Post_1")))
    patient_of = {case.source: case.patient for case in find_studies([folder])}
    keys = [patient_of[str(folder / case)] for case in case_folders]
    return [list(dict.fromkeys(keys)).index(key) for key in keys]


@pytest.mark.parametrize(
    "visits",
    [
        "{}/visit1 {}/Visit_2",
        "{}/baseline {}/follow-up",
        "{}/T0 {}/T1",
        "{}/2019-03-04 {}/20200117",
        "{}/01-15-2003-NA-MRI-88123 {}/04-02-2003-NA-MRI-10344",
        "{}/ses-01/anat {}/ses-02/anat",
        "{}/pre_treatment {}/week_12",
        "{}/exam1 {}/exam2",
        "{}/2019 {}/2021",
        "{}_v1 {}_v2",
        "visit1/{} visit2/{}",
    ],
)
def test_the_visits_of_a_patient_share_a_key(tmp_path, visits):
    folders = [visit.format(patient) for patient in ("Anna", "Berta") for visit in visits.split()]
    assert patients_in(tmp_path / "in", folders) == [0, 0, 1, 1]


def test_whatever_lies_in_a_patients_folder_is_hers(tmp_path):
    assert patients_in(tmp_path, ["Patient_01/1", "Patient_01/other", "Patient_02/1"]) == [0, 0, 1]


@pytest.mark.parametrize(
    "folders", ["north/1 north/2 south/1", "study1 study2 study3", "site_a/study1 site_a/study2 site_b/study1"]
)
def test_numbered_cases_of_a_site_are_patients_of_their_own(tmp_path, folders):
    assert patients_in(tmp_path / "in", folders.split()) == [0, 1, 2]
