"""The built-in checks on real pixels. `tests.checks.evaluate` measures far more cases, too slowly for every run."""

import pytest

from qa_node.checks import View, run_checks
from tests.checks import real_cases
from tests.support.phantoms import check, codes


def found(scan):
    return sorted({item.code for item in run_checks(View(scan)) if item.finding})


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
        assert codes(study) == expected.get(folder, []) + ["wrong_anatomy"] * (name == "liver-ct.nii"), name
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
