"""The measurements on real pixels. `tools.evaluation` measures far more cases, too slowly for every run."""

import pytest

from qa_node.imaging.volume_files import read_volume
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import load_profile
from tests.support import real_cases
from tests.support.label_maps import breast_dice
from tests.support.phantoms import check, codes, qa_node
from tests.support.real_cases import found


def test_the_samples_get_their_expected_findings(samples, tmp_path):
    for name in ("dce", "scanner-subtraction", "single-phase", "other-anatomy"):
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / "in" / name).symlink_to(samples / name)
    studies = check(tmp_path / "in")
    assert len(studies) == 18
    for study in studies:
        folder, name = study["source"].split("/in/")[1].split("/")[:2]
        expected = {
            "single-phase": ["not_a_subtraction"],
            "other-anatomy": [real_cases.OTHER.get(name, "wrong_modality")],
        }
        assert codes(study) == expected.get(folder, []), name
        assert (tmp_path / f"in-out/pictures/{study['id']}.jpg").exists() == (name != "pet")


@pytest.mark.parametrize("patient", ["nact-06", "hff-16"])
def test_harmless_changes_pass(samples, patient):
    assert {
        (case.group, case.form): codes for case in real_cases.harmless(samples, patient) if (codes := found(case.scan))
    } == {}


def test_each_fault_in_a_whole_study_gets_its_code(samples):
    cases = real_cases.faulty(samples, "hff-13", forms=("pair",))
    outcomes = [(case.group, found(case.scan), [case.expected]) for case in cases]
    assert len(outcomes) >= 12 and [each for each in outcomes if each[1] != each[2]] == []


def test_each_fault_in_a_lone_subtraction_gets_its_code(samples):
    outcomes = [
        (case.group, found(case.scan), [case.expected])
        for case in real_cases.faulty(samples, "hff-16", forms=("lone",))
    ]
    assert len(outcomes) >= 9 and [each for each in outcomes if each[1] != each[2]] == []


def test_one_breast_images_are_no_subtractions(samples, tmp_path):
    (tmp_path / "in").symlink_to(samples / "one-breast")
    assert [codes(study) for study in check(tmp_path / "in")] == [["not_a_subtraction"]] * 11


@pytest.mark.parametrize("patient", ["hff-13", "duke-001"])
def test_a_normal_study_passes_in_every_form(samples, patient):
    outcomes = {name: found(scan) for name, scan in real_cases.normal_forms(real_cases.patient_scan(samples, patient))}
    assert len(outcomes) == 12
    assert {name: codes for name, codes in outcomes.items() if codes} == {}


def test_what_convert_writes_passes(samples, tmp_path):
    assert qa_node("convert", samples / "dce/nact-06", samples / "dce/hff-13", "--out", tmp_path / "set") == 0
    assert [codes(study) for study in check(tmp_path / "set")] == [[]] * 5


def test_later_phases_pass_as_the_post_phase_and_not_as_the_pre_phase(samples):
    scan = real_cases.load(samples / "dce/hff-13")
    second, fifth = (read_volume(samples / f"later-phases/hff-13/Post_{number}.nii") for number in (2, 5))
    assert found(real_cases.scan_of([scan.pre, fifth])) == []
    assert found(real_cases.scan_of([scan.post, second])) == ["contrast_in_pre"]


def test_the_breast_mask_agrees_with_the_published_one(samples):
    quality = assess_quality(real_cases.load(samples / "dce/duke-001"), load_profile())
    assert breast_dice(quality, read_volume(samples / "masks/duke-001/breast.nii.gz")) >= 0.9
