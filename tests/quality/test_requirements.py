"""Protocol requirements, from a profile's table to the finding."""

import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.dataset import Dataset

from qa_node.errors import UsageError
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.protocol import requirements_of
from qa_node.pipeline.study import load_study
from qa_node.quality.acquisition import Acquisition, Range, with_timing
from qa_node.quality.profile import load_profile
from qa_node.quality.requirements import KINDS, NEED_WHOLE_STUDY, compare, in_words
from qa_node.simulate.dicom import series_datasets, study_attributes, study_datasets, write_files
from tests.support import layouts
from tests.support.phantoms import check, codes, out_of, phases, read_studies, rows_of, write_case
from tests.support.reports import assert_valid

EVERYTHING = """
[requirements]
t2_series = true
diffusion_series = true
subtraction_series = true
min_field_tesla = 1.5
max_field_tesla = 1.5
planes = "Axial"
max_slice_thickness_mm = 3
max_slice_gap_mm = 0
max_pixel_mm = 5
min_post_contrast_phases = 2
max_early_phase_seconds = 80
max_phase_interval_seconds = 90
min_last_phase_seconds = 300
same_technique = true
fat_suppression = true
fat_suppression_or_subtraction = true
both_breasts = true
"""


def profile_of(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return load_profile(tmp_path / "mine.toml")


def results(folder, profile):
    (study,) = read_studies([folder])
    check = load_study(study)
    return {each.name: (each.measured, each.met) for each in requirements_of(check.plan, check.scans, profile)}


@pytest.fixture
def judge(tmp_path):
    """Compares a DICOM phantom with EVERYTHING. Its voxels are 4 x 4 x 7 mm, and its three phases 90 s apart."""

    def with_attributes(extra_series=(), **attributes):
        datasets = study_datasets(phases(), "A")
        for dataset in datasets:
            dataset.update(attributes)
        return results(write_files([*datasets, *extra_series], tmp_path / "in"), profile_of(tmp_path, EVERYTHING))

    return with_attributes


def test_every_requirement_on_a_plain_study(judge):
    found = judge()
    assert found == {
        "t2_series": (False, False),
        "diffusion_series": (False, False),
        "subtraction_series": (False, False),
        "min_field_tesla": (1.5, True),
        "max_field_tesla": (1.5, True),
        "planes": ("axial", True),
        "max_slice_thickness_mm": (7, False),
        "max_slice_gap_mm": (0, True),
        "max_pixel_mm": ("at least 4", None),
        "min_post_contrast_phases": (2, True),
        "max_early_phase_seconds": ("at most 90", None),
        "max_phase_interval_seconds": (90, True),
        "min_last_phase_seconds": (90, False),
        "same_technique": (True, True),
        "fat_suppression": (True, True),
        "fat_suppression_or_subtraction": (True, True),
        "both_breasts": (True, True),
    }
    assert set(found) == set(KINDS) > NEED_WHOLE_STUDY


@pytest.mark.parametrize(
    ("attributes", "name", "expected"),
    [
        ({"MagneticFieldStrength": "15000"}, "max_field_tesla", (1.5, True)),
        ({"MagneticFieldStrength": "1.494"}, "min_field_tesla", (1.5, True)),
        ({"MagneticFieldStrength": "1.16"}, "min_field_tesla", (1.16, False)),
        ({"MagneticFieldStrength": ""}, "min_field_tesla", (None, None)),
        ({"SliceThickness": "3.0000001"}, "max_slice_thickness_mm", (3, True)),
        ({"SliceThickness": "3"}, "max_slice_gap_mm", (4, False)),
        ({"SliceThickness": "14"}, "max_slice_gap_mm", (0, True)),
        ({"SliceThickness": ""}, "max_slice_thickness_mm", ("at least 7", False)),
        ({"SliceThickness": ""}, "max_slice_gap_mm", (None, None)),
        # The image is 352 mm wide and 336 mm high.
        ({"AcquisitionMatrix": [88, 0, 0, 70]}, "max_pixel_mm", (4.8, True)),
        ({"AcquisitionMatrix": [0, 84, 64, 0]}, "max_pixel_mm", (5.5, False)),
        ({"AcquisitionMatrix": [88, 0, 0, 56], "PercentPhaseFieldOfView": 70}, "max_pixel_mm", ("4.4 to 6", None)),
        ({"AcquisitionMatrix": [0, 0, 0, 0]}, "max_pixel_mm", ("at least 4", None)),
        # The phases start at 09:10:00, 09:11:30 and 09:13:00.
        ({"ContrastBolusStopTime": "091125", "AcquisitionDuration": 70.0}, "max_early_phase_seconds", (75, True)),
        ({"ContrastBolusStopTime": "091115", "AcquisitionDuration": 70.0}, "max_early_phase_seconds", (85, False)),
        ({"ContrastBolusStopTime": "091125"}, "max_early_phase_seconds", ("5 to 90", None)),
        ({"ContrastBolusStartTime": "080000"}, "max_early_phase_seconds", ("at most 90", None)),
        ({"AcquisitionTime": ""}, "max_phase_interval_seconds", (None, None)),
        ({"FlipAngle": ""}, "same_technique", (None, None)),
        ({"SeriesDescription": "t1 dyn non fs"}, "fat_suppression_or_subtraction", (False, False)),
        ({"SeriesDescription": "t1 dyn"}, "fat_suppression_or_subtraction", (None, None)),
    ],
)
def test_what_the_headers_tell(judge, attributes, name, expected):
    assert judge(**attributes)[name] == expected


def test_other_series_count(judge):
    common = study_attributes("A")
    t2 = series_datasets(phases()[:1], 2, **common, SeriesDescription="stir", EchoTime=60)
    subtraction = series_datasets(phases()[:1], 20, **common, SeriesDescription="t1 dyn SUB")
    found = judge([*t2, *subtraction], SeriesDescription="t1 dyn non fs")
    assert [found[name][1] for name in ("t2_series", "subtraction_series", "fat_suppression_or_subtraction")] == [1] * 3


def test_enhanced_mr_with_pixel_measures_for_each_frame(tmp_path):
    (whole,) = layouts.enhanced_one_file(phases(), study_attributes("A"))
    (shared,) = whole.SharedFunctionalGroupsSequence
    shared.PixelMeasuresSequence[0].SliceThickness = 5
    for frame in whole.PerFrameFunctionalGroupsSequence:
        frame.PixelMeasuresSequence = shared.PixelMeasuresSequence
    del shared.PixelMeasuresSequence, whole.SliceThickness
    shared.MRFOVGeometrySequence = [steps := Dataset()]
    steps.InPlanePhaseEncodingDirection = "ROW"
    steps.MRAcquisitionFrequencyEncodingSteps, steps.MRAcquisitionPhaseEncodingStepsInPlane = 84, 64
    found = results(write_files([whole], tmp_path / "in"), load_profile("acr"))
    names = ("max_slice_thickness_mm", "max_slice_gap_mm", "max_pixel_mm")
    assert [found[name] for name in names] == [(5, False), (2, False), (5.5, False)]


def test_a_run_for_each_breast_does_not_show_both_at_once(tmp_path):
    folder = write_files(layouts.breast_by_breast(phases(), study_attributes("A")), tmp_path / "in")
    assert results(folder, load_profile("acr"))["both_breasts"] == (False, False)


def test_volume_files_meet_nothing_that_only_headers_can_tell(tmp_path):
    found = results(write_case(tmp_path / "in", *phases()[:2]), profile_of(tmp_path, EVERYTHING))
    assert {name: result for name, result in found.items() if result[1] is not None} == {
        "max_slice_thickness_mm": ("at least 7", False),
        "min_post_contrast_phases": (1, False),
        "both_breasts": (True, True),
    }


def test_a_t2_file_counts_and_erased_geometry_tells_nothing(tmp_path):
    pre, post = (Volume(phase.voxels, np.eye(4)) for phase in phases()[:2])
    write_nifti(pre, write_case(tmp_path / "in", pre, post) / "T2.nii")
    found = results(tmp_path / "in", load_profile("acr"))
    assert found["t2_series"] == (True, True)
    assert found["max_slice_thickness_mm"] == found["both_breasts"] == (None, None)


def test_a_study_that_cannot_be_assessed_meets_and_breaks_nothing(tmp_path):
    found = results(write_files(study_datasets(phases()[:1], "A"), tmp_path / "in"), load_profile("acr"))
    assert len(found) == 9 and set(found.values()) == {(None, None)}


def test_the_acr_profile_on_real_studies(samples):
    hff, duke, nact = (
        results(samples / "dce" / name, load_profile("acr")) for name in ("hff-13", "duke-001", "nact-06")
    )
    assert hff["max_pixel_mm"] == (1.1, False)  # 360 mm over 327 phase-encoding steps
    assert (duke["max_pixel_mm"], duke["max_slice_thickness_mm"]) == ((0.8, True), (1.1, True))
    assert duke["max_early_phase_seconds"] == ("at most 583.6", None)
    assert (nact["max_pixel_mm"], nact["both_breasts"]) == ((0.94, True), (False, False))
    assert [study["min_post_contrast_phases"] for study in (hff, duke, nact)] == [(1, False), (1, False), (2, True)]


def test_an_unmet_requirement_flags_a_study_that_passes_by_default(tmp_path, program):
    folder = write_files(study_datasets(phases(), "A"), tmp_path / "in")
    (plain,) = check(shutil.copytree(folder, tmp_path / "plain"))
    assert (plain["verdict"], plain["requirements"]) == ("pass", [])

    (study,) = check(folder, "--profile", "acr")
    assert (study["verdict"], study["category"], set(codes(study))) == ("flag", "near_ood", {"protocol_violation"})
    assert {"name": "max_slice_thickness_mm", "required": 3, "measured": 7, "met": False} in study["requirements"]
    assert "Slice thickness: 7 mm (required: at most 3 mm)" in study["findings"][1]["message"]
    row, _ = rows_of(out_of(folder) / "results.csv")
    assert row["unmet_requirements"] == "t2_series max_slice_thickness_mm max_pixel_mm"
    assert row["values_and_limits"] == "protocol_violation: max_slice_thickness_mm = 7, limit 3"
    (report,) = out_of(folder).glob("sr/*.dcm")
    assert "Slice thickness: 7 mm" in assert_valid(report, program)


def test_of_two_runs_the_worse_one_counts():
    runs = [Acquisition(slice_thickness_mm=known) for known in (Range(2, 2), Range(), Range(4, 4))]
    outcomes = [compare({"max_slice_thickness_mm": 3.0}, runs[:count])[0] for count in (1, 2, 3)]
    assert [outcome.met for outcome in outcomes] == [True, None, False]
    assert in_words(outcomes[2]) == ("Slice thickness", "at most 3 mm", "4 mm")


@given(st.integers(10, 400), st.integers(0, 600), st.integers(0, 300), st.booleans(), st.booleans())
def test_the_true_time_of_the_early_phase_lies_within_its_bounds(duration, pause, delay, has_duration, has_injection):
    """The injection ends `delay` seconds before the first post-contrast phase starts."""
    first_post = duration + pause + delay
    injection_end = Range.exactly(duration + pause if has_injection else None)
    starts = [0, first_post, first_post + duration]
    bounds = with_timing(Acquisition(), starts, injection_end, duration if has_duration else None).early_phase_seconds
    assert bounds.low <= delay + duration <= bounds.high < math.inf


def test_a_profile_drops_a_requirement_with_false(tmp_path):
    profile = profile_of(tmp_path, 'extends = "acr"\n[requirements]\nt2_series = false\nmax_pixel_mm = false')
    assert set(load_profile("acr").requirements) - set(profile.requirements) == {"t2_series", "max_pixel_mm"}
    assert profile.digest != load_profile("acr").digest and not load_profile().requirements


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("max_slice_mm = 3", "'max_slice_mm' is no requirement"),
        ('max_pixel_mm = "1 mm"', "valid number"),
        ("max_pixel_mm = true", "valid number"),
        ("max_pixel_mm = nan", "finite"),
        ('both_breasts = "yes"', "valid boolean"),
        ('planes = ["oblique"]', "'axial', 'sagittal' or 'coronal'"),
        ("min_field_tesla = 3\nmax_field_tesla = 1.5", "is above"),
    ],
)
def test_a_wrong_requirement_is_explained(tmp_path, line, words):
    with pytest.raises(UsageError, match=words):
        profile_of(tmp_path, f"[requirements]\n{line}")
