"""Whose images a study holds."""

import pytest

from qa_node.dce.plan import plan_study
from qa_node.simulate.dicom import write_files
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
