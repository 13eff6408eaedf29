"""The verdict covers every file of a case, and says why where a value is missing."""

import numpy as np
import pytest

from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.simulate.faults import failed_injection, shifted
from tests.support.phantoms import check, codes, phases


def checked(folder, **files):
    """The one study that `check` finds in these files. An array lies on the grid of the phantom."""
    for name, image in files.items():
        write_nifti(
            image if isinstance(image, Volume) else phases()[0].with_voxels(image), folder / "case" / f"{name}.nii"
        )
    (study,) = check(folder / "case")
    return study


def with_pair(folder, **files):
    return checked(folder, **{"Pre": phases()[0], "Post_1": phases()[1]} | files)


def difference(number=1):
    return phases()[number].voxels - phases()[0].voxels


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (lambda true: true, []),
        (lambda true: true - true.min(), []),
        (lambda true: np.maximum(true, 0), []),
        (lambda true: np.maximum(true + 20, 0), []),
        (lambda true: -true, ["subtraction_mismatch"]),
        (lambda true: 0 * true, ["subtraction_mismatch"]),
        (lambda true: true[..., ::-1], ["subtraction_mismatch"]),
        (lambda true: phases()[1].voxels, ["subtraction_mismatch"]),
    ],
)
def test_a_stored_subtraction_must_be_post_minus_pre(tmp_path, stored, expected):
    assert codes(with_pair(tmp_path, Sub_1=stored(difference()))) == expected


def test_each_stored_subtraction_is_compared_with_its_own_phase(tmp_path):
    study = with_pair(tmp_path, Post_2=phases()[2], Sub_1=difference(), Sub_2=-difference(2))
    assert [(each["code"], each["phase"]) for each in study["findings"]] == [("subtraction_mismatch", "Sub_2")]


def test_a_further_subtraction_without_phases_is_measured_too(tmp_path):
    study = checked(tmp_path, Sub_1=difference(), Sub_2=-difference(2))
    assert [(each["code"], each["phase"]) for each in study["findings"]] == [("reversed_subtraction", "Sub_2")]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda: 0 * phases()[2].voxels, "blank_slices"),
        (lambda: shifted(phases()[2], np.array([0, 8.0, 0])), "misregistration"),
        (lambda: phases(1)[2], "mismatched_phases"),
        (lambda: failed_injection(phases()[0], np.random.default_rng(1)), "no_enhancement"),
        (lambda: 2 * phases()[2].voxels, "scale_mismatch"),
    ],
)
def test_a_fault_in_a_later_phase_names_that_phase(tmp_path, later, expected):
    findings = with_pair(tmp_path, Post_2=later())["findings"]
    assert expected in [each["code"] for each in findings]
    assert all(each["phase"] == "Post_2" and "Post_2" in each["message"] for each in findings)


def test_blank_slices_in_the_pre_contrast_phase(tmp_path):
    pre = phases()[0].voxels.copy()
    pre[8:10] = 0
    (finding,) = with_pair(tmp_path, Pre=pre)["findings"]
    assert (finding["code"], finding["value"], finding["phase"]) == ("blank_slices", 2, "the pre-contrast phase")


def test_a_few_thin_slices_are_too_few(tmp_path, samples):
    from tests.support.real_cases import images_of, patient_scan

    pre, post = (each.cropped(np.s_[38:42, 0:, 0:]) for each in images_of(patient_scan(samples, "hff-13")))
    assert codes(checked(tmp_path, Pre=pre, Post_1=post)) == ["wrong_crop"] * 2


@pytest.mark.parametrize("box", [np.s_[9:10, 0:, 0:], np.s_[0:, 0:, 22:23]])
def test_a_single_slice_does_not_pass(tmp_path, box):
    pre, post = (each.cropped(box) for each in phases(20, 2))
    assert "wrong_crop" in codes(checked(tmp_path, Pre=pre, Post_1=post))


def test_phases_that_were_scaled_one_by_one(tmp_path):
    pre, post = (np.round(255 * phase.voxels / phase.voxels.max()) for phase in phases()[:2])
    assert set(codes(checked(tmp_path, Pre=pre, Post_1=post))) == {"scale_mismatch"}


def test_a_subtraction_in_unsigned_integers(tmp_path):
    assert codes(checked(tmp_path / "wrapped", Sub_1=difference() % 2**16)) == ["subtraction_mismatch"]
    clipped = checked(tmp_path / "clipped", Sub_1=np.maximum(difference(), 0))
    assert clipped["verdict"] == "pass"
    assert "clipped_percent" in [note["measurement"] for note in clipped["notes"]]


def test_erased_geometry_is_not_assessed(tmp_path):
    pre, post = (Volume(phase.voxels, np.eye(4)) for phase in phases()[:2])
    study = checked(tmp_path, Pre=pre, Post_1=post)
    assert (study["verdict"], codes(study)) == ("not_assessed", ["unknown_geometry"])


def test_each_measurement_has_a_value_or_a_reason(tmp_path):
    for study in (
        with_pair(tmp_path / "pair"),
        checked(tmp_path / "lone", Sub_1=difference()),
        checked(tmp_path / "blank", Sub_1=0 * difference()),
    ):
        for breast in study["breasts"]:
            assert list(breast["measurements"]) == list(MEASUREMENTS)
            absent = {name for name, value in breast["measurements"].items() if value is None}
            assert absent == set(breast["not_measured"]) and all(breast["not_measured"].values())
