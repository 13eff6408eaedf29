"""The pixels find the arrival of the contrast agent where nothing else shows it, and filler is left out."""

import nibabel as nib
import numpy as np
import pytest

from qa_node.imaging.volume_files import LPS_RAS, write_nifti
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import series_datasets, study_attributes, study_datasets, write_files
from tests.support.phantoms import check, codes, phases, read_studies

PRE, POST, LATER = (phase.voxels for phase in phases())


def again(seed):
    return np.abs(PRE + np.random.default_rng(seed).integers(-1, 2, PRE.shape))


def volumes(arrays):
    return [phases()[0].with_voxels(array) for array in arrays]


def channels(folder, arrays, name="case_{:04d}"):
    for number, volume in enumerate(volumes(arrays)):
        write_nifti(volume, folder / f"{name.format(number)}.nii")
    return folder


def one_file(folder, arrays):
    image = nib.Nifti1Image(np.stack(arrays).astype(np.float32).T, LPS_RAS @ phases()[0].affine)
    nib.save(image, folder / "dce.nii")
    return folder


def named(folder, arrays):
    channels(folder, arrays, "Post_{}")
    (folder / "Post_0.nii").rename(folder / "Pre.nii")
    return folder


def one_series(folder, arrays):
    return write_files(series_datasets(volumes(arrays), 5, **study_attributes("A")), folder)


def series_per_phase(folder, arrays):
    return write_files(study_datasets(volumes(arrays), "A"), folder)


def loaded(folder):
    return load_study(*read_studies([folder]))


def notes(study):
    return [note.code for note in study.notes]


@pytest.mark.parametrize("baselines", [2, 5])
@pytest.mark.parametrize("layout", [one_series, series_per_phase, one_file, channels])
def test_the_pair_lies_around_the_arrival_of_the_agent(tmp_path, layout, baselines):
    study = loaded(layout(tmp_path, [*map(again, range(baselines - 1)), PRE, POST, LATER]))
    (scan,) = study.scans
    np.testing.assert_array_equal([scan.pre.voxels, scan.post.voxels], [PRE, POST])
    assert notes(study) == ["repeated_pre"] and (scan.post_number, scan.later_posts[0].number) == (1, 2)


def test_phases_that_the_agent_has_barely_reached_are_skipped(tmp_path):
    (scan,) = loaded(
        one_file(tmp_path, [again(0), PRE, *(PRE + share * (POST - PRE) for share in (0.1, 0.25)), POST])
    ).scans
    np.testing.assert_array_equal([scan.pre.voxels, scan.post.voxels], [PRE, POST])


def test_only_a_run_that_never_enhances_is_blamed_on_the_injection(tmp_path):
    one_series(tmp_path / "in/late", [again(0), PRE, POST])
    channels(tmp_path / "in/never", [again(0), PRE, again(1)])
    late, never = check(tmp_path / "in")
    assert (late["verdict"], late["phases"]["post"]["index"]) == ("pass", 2)
    assert set(codes(never)) == {"no_enhancement"}


def test_names_that_say_post_are_believed(tmp_path):
    (scan,) = loaded(named(tmp_path, [again(0), PRE, POST])).scans
    np.testing.assert_array_equal(scan.post.voxels, PRE)


@pytest.mark.parametrize("layout", [one_file, channels])
@pytest.mark.parametrize("filler", [0 * PRE, 0 * PRE - 7, np.nan * PRE, PRE, POST])
def test_filler_volumes_are_named_and_left_out(tmp_path, layout, filler):
    study = loaded(layout(tmp_path, [PRE, POST, LATER, filler, filler]))
    assert [phase.number for phase in study.scans[0].later_posts] == [2]
    assert notes(study) == ["filler"] and len(study.plan.pairings[0].phases) == 3


def test_a_standardised_pair_with_a_filler_channel_passes(tmp_path):
    standardised = [(phase - PRE.mean()) / PRE.std() for phase in (PRE, POST)]
    (study,) = check(channels(tmp_path / "in", [*standardised, 0 * PRE - PRE.mean()]))
    assert study["verdict"] == "pass" and "case_0002.nii" in study["notes"][0]["message"]


def framed(array, value, width=3):
    array = array.copy()
    array[:, :width], array[:, -width:], array[..., :width] = value, value, value
    return array


@pytest.mark.parametrize("value", [np.nan, -np.inf, -1024, 32767, 200])
def test_filler_around_the_image_becomes_air(tmp_path, value):
    study = loaded(named(tmp_path, [framed(PRE, value), framed(POST, value, 2), framed(LATER, value)]))
    (scan,) = study.scans
    found = [scan.pre.voxels, scan.post.voxels, scan.later_posts[0].load().voxels]
    np.testing.assert_array_equal(found, [framed(each, 0) for each in (PRE, POST, LATER)])
    assert notes(study) == ["filler"]


@pytest.mark.parametrize("value", [np.nan, -32768, 32767])
def test_filler_around_a_subtraction_becomes_its_zero(tmp_path, value):
    (scan,) = loaded(channels(tmp_path, [framed(POST - PRE, value)])).scans
    assert not scan.subtraction.voxels[:, :3].any() and abs(scan.zero_level) < 2


@pytest.mark.parametrize("box", [np.s_[8:10, 30:34, 20:24], np.s_[:, :, :44]])
def test_nan_in_the_place_of_tissue_is_no_filler(tmp_path, box):
    post = framed(POST, np.nan)
    post[box] = np.nan
    assert loaded(named(tmp_path, [framed(PRE, np.nan), post])).problem.code == "unreadable"


@pytest.mark.parametrize(("width", "problem"), [(3, "unreadable"), (12, None)])
def test_only_a_masked_subtraction_may_have_holes(tmp_path, width, problem):
    subtraction = framed(POST - PRE, np.nan, width)
    subtraction[8:10, 50:54, 30:34] = np.nan
    found = loaded(channels(tmp_path, [subtraction])).problem
    assert (found and found.code) == problem
