"""What is read from volume files: their values, their geometry, and no voxel that they do not hold."""

import gzip
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from qa_node.dce.load import load_scans
from qa_node.dce.plan import plan_study
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import LPS_RAS, read_volume, write_nifti
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.taxonomy import NotAssessable
from tests.support.layouts import part
from tests.support.phantoms import phases, read_studies, write_case


def plan_of(folder):
    return plan_study(*read_studies([folder]))


def scan_of(folder):
    (scan,) = load_scans(plan_of(folder))
    return scan


def as_nifti(volume):
    return nib.Nifti1Image(volume.voxels.T, LPS_RAS @ volume.affine)


def left_breast():
    return [part(phase, slice(44, 88)) for phase in phases()[:2]]


def nifti_4d(volumes, path):
    nib.save(nib.Nifti1Image(np.stack([each.voxels.T for each in volumes], -1), LPS_RAS @ volumes[0].affine), path)


def itk_4d(volumes, path):
    sitk.WriteImage(sitk.JoinSeries([each.to_image() for each in volumes]), path)


def itk_components(volumes, path):
    sitk.WriteImage(sitk.Compose([each.to_image() for each in volumes]), path, useCompression=True)


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (nifti_4d, "dce.nii"),
        (nifti_4d, "case_0000.nii.gz"),
        (itk_4d, "dce.nrrd"),
        (itk_4d, "dce.mha"),
        (itk_components, "t1_dyn.seq.nrrd"),
        (itk_components, "dce.nii.gz"),
    ],
)
def test_a_4d_file_is_a_whole_run(tmp_path, write, name):
    write(phases(), tmp_path / name)
    scan = scan_of(tmp_path)
    (later,) = scan.later_posts
    np.testing.assert_array_equal(
        [scan.pre.voxels, scan.post.voxels, later.load().voxels], [p.voxels for p in phases()]
    )
    np.testing.assert_allclose(scan.pre.affine, phases()[0].affine, atol=1e-3)
    assert (later.number, later.name, scan.geometry_doubt) == (2, "Post_2", None)
    assert [each["index"] for each in plan_of(tmp_path).phases_json().values()] == [0, 1]


def test_post_contrast_phases_in_a_4d_file_beside_their_pre(tmp_path):
    write_nifti(phases()[0], tmp_path / "Pre.nii")
    nifti_4d(phases()[1:], tmp_path / "Post.nii")
    np.testing.assert_array_equal(scan_of(tmp_path).later_posts[0].load().voxels, phases()[2].voxels)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("stored_type", [">i2", "<u1", "<f8"])
def test_values_equal_nibabels(tmp_path, kind, stored_type):
    image = kind(np.random.default_rng(0).normal(500, 90, (5, 6, 7)), np.diag([2, 2, 3, 1]))
    image = kind(image.dataobj, image.affine, image.header.as_byteswapped(stored_type[0]), dtype=stored_type)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"x" * 999))
    nib.save(image, tmp_path / "a.nii.gz")
    expected = nib.load(tmp_path / "a.nii.gz").get_fdata().T
    np.testing.assert_allclose(read_volume(tmp_path / "a.nii.gz").voxels, expected, rtol=1e-6)


def mirrored_sform(image):
    image.set_qform(image.affine, "scanner")
    image.set_sform(np.diag([-1.0, 1, 1, 1]) @ image.affine, "aligned")


def without_forms(image):
    image.set_qform(None)
    image.set_sform(None)


def default_axes(image):
    image.set_sform(np.diag([*image.header.get_zooms(), 1]))


def other_pixdim(image):
    image.header["pixdim"][1:4] = 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (mirrored_sform, "qform and sform"),
        (without_forms, "no orientation"),
        (default_axes, "a library's default"),
        (other_pixdim, "pixdim and sform"),
    ],
)
def test_geometry_that_is_absent_or_contradictory_gives_no_side(tmp_path, change, words):
    for name, phase in zip(("Pre", "Post_1"), left_breast(), strict=True):
        change(image := as_nifti(phase))
        nib.save(nib.Nifti1Image(image.dataobj, None, image.header), tmp_path / f"{name}.nii")
    scan = scan_of(tmp_path)
    assert words in scan.geometry_doubt and scan.sides == (None,)


def test_a_registered_sform_is_no_contradiction(tmp_path):
    image, shift = as_nifti(left_breast()[0]), np.eye(4)
    shift[:3] = np.column_stack([Rotation.from_euler("z", 3, degrees=True).as_matrix(), [4, 0, 2]])
    image.set_qform(image.affine, "scanner")
    image.set_sform(shift @ image.affine, "aligned")
    nib.save(image, tmp_path / "Sub_1.nii")
    assert (scan_of(tmp_path).geometry_doubt, scan_of(tmp_path).sides) == (None, ("left",))


@pytest.mark.parametrize("ending", ["nii", "nrrd", "mha"])
def test_an_array_that_was_saved_without_geometry(tmp_path, ending):
    sitk.WriteImage(sitk.GetImageFromArray(phases()[0].voxels), tmp_path / f"Sub_1.{ending}")
    assert "voxels of 1 mm" in scan_of(tmp_path).geometry_doubt


def test_an_nrrd_file_without_an_anatomical_space(tmp_path):
    sitk.WriteImage(phases()[0].to_image(), path := tmp_path / "Sub_1.nrrd")
    path.write_bytes(path.read_bytes().replace(b"space: left-posterior-superior", b"space dimension: 3"))
    assert "left and right" in scan_of(tmp_path).geometry_doubt


@pytest.mark.parametrize(("folder", "sides", "is_doubted"), [("P_left", ("left",), False), ("P_right", (None,), True)])
def test_a_name_that_contradicts_the_coordinates(tmp_path, folder, sides, is_doubted):
    scan = scan_of(write_case(tmp_path / folder, *left_breast()))
    assert (scan.sides, bool(scan.geometry_doubt)) == (sides, is_doubted)


@pytest.mark.parametrize("short", [0, 1])
@pytest.mark.parametrize("axes", [[0, 1, 2], [2, 0, 1]])
def test_a_file_that_lacks_slices_is_refused_as_dicom_is(tmp_path, short, axes):
    pair = list(phases()[:2])
    pair[short] = pair[short].cropped((slice(0, 15), slice(0, None), slice(0, None)))
    plan = plan_of(write_case(tmp_path, *(each.reoriented(np.eye(3)[:, axes]) for each in pair)))
    assert plan.problem.code == "missing_slices" and "has 15 slices" in plan.problem.message


@settings(max_examples=25)
@given(st.tuples(*[st.floats(-4, 4)] * 3), st.tuples(*[st.floats(-2, 2)] * 3))
def test_a_pair_on_two_grids_is_cropped_and_never_filled_in(shift_mm, degrees):
    affine = np.array([[4, 0, 0, -100], [0, 4, 0, -80], [0, 0, 4, -60], [0, 0, 0, 1.0]])
    move = np.eye(4)
    move[:3] = np.column_stack([Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm])
    pre = Volume(np.full((30, 40, 50), 100, np.float32), affine)
    scan = scan_of_pair(pre, Volume(pre.voxels + 50, move @ affine))
    np.testing.assert_allclose(scan.post.voxels, 150)
    assert scan.pre.grid.matches(scan.post.grid) and scan.pre.voxels.size > 0.7 * pre.voxels.size


def test_a_pair_that_is_cropped_gets_a_note(tmp_path):
    pre, post, _ = phases()
    moved = Volume(post.voxels, post.grid.window(np.array([0, 0, 2]), post.grid.size).affine)
    assert [note.code for note in plan_of(write_case(tmp_path, pre, moved)).notes] == ["partial_overlap"]
    np.testing.assert_array_equal(scan_of(tmp_path).pre.voxels, pre.voxels[2:])


def test_later_phases_and_stored_subtractions_are_read_as_they_are(tmp_path):
    pre, post, later = phases()
    write_case(tmp_path, pre, post)
    write_nifti(later.cropped((slice(0, 15), slice(0, None), slice(0, None))), tmp_path / "Post_3.nii")
    write_nifti(pre.with_voxels(pre.voxels - post.voxels + 9), tmp_path / "Sub_1.nii")
    (tmp_path / "Post_4.nii").write_text("damaged")
    scan = scan_of(tmp_path)
    (short, damaged), (stored,) = scan.later_posts, scan.stored_subtractions
    assert [each.name for each in (short, damaged, stored)] == ["Post_3", "Post_4", "Sub_1"]
    np.testing.assert_allclose(short.load().voxels[:15], later.voxels[:15], atol=0.01)
    assert np.isnan(short.load().voxels[15:]).all()
    np.testing.assert_array_equal(stored.load().voxels, 9 - scan.subtraction.voxels)
    with pytest.raises(NotAssessable, match=r"Post_4\.nii"):
        damaged.load()
    assert [note.code for note in plan_of(tmp_path).notes] == ["missing_phase"]


@pytest.mark.parametrize(("bits", "scale"), [(16, 1), (12, 0.5), (8, 0.03)])
def test_a_subtraction_in_unsigned_integers_is_recognised(bits, scale):
    pre, post, _ = phases()
    signed = np.round((post.voxels - pre.voxels) * scale)
    scan = scan_of_subtraction(pre.with_voxels(signed % 2**bits))
    assert scan.wrapped_fraction == pytest.approx((signed < 0).mean())
    np.testing.assert_array_equal(
        scan.subtraction.voxels, scan_of_subtraction(pre.with_voxels(signed)).subtraction.voxels
    )


@pytest.mark.parametrize("highest", [255, 65535])
def test_images_that_fill_their_range_have_not_wrapped(highest):
    pre, post, _ = phases()
    signed = post.voxels - pre.voxels
    for voxels in (signed, -signed, np.maximum(signed, 0), np.minimum(post.voxels, np.percentile(post.voxels, 95))):
        stretched = np.round((voxels - voxels.min()) / np.ptp(voxels) * highest)
        assert scan_of_subtraction(pre.with_voxels(np.pad(stretched, 3))).wrapped_fraction == 0


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_the_limit_of_inflation(tmp_path, name):
    if name.endswith(".gz"):
        header = nib.Nifti1Header()
        header.set_data_shape((800, 800, 800))
        (tmp_path / name).write_bytes(gzip.compress(header.binaryblock + bytes(10**6)))
    else:
        sitk.WriteImage(sitk.Image([8, 8, 8], sitk.sitkFloat32), tmp_path / name, useCompression=True)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"8 8 8", b"800 800 800"))
    assert "the limit of 200 times its size" in plan_of(tmp_path).problem.message


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 347), st.sampled_from([0, 1, 4, 127, 128, 255])), min_size=1, max_size=3))
def test_a_damaged_nifti_header_is_read_or_refused(changes):
    image = as_nifti(phases()[0].coarsened(30))
    image.set_qform(image.affine, "scanner")
    content = bytearray(image.to_bytes())
    for place, byte in changes:
        content[place] = byte
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.nii").write_bytes(content)
        loaded = load_study(*read_studies([Path(folder)]))
    assert (
        loaded.problem.code == "unreadable" if loaded.problem else np.isfinite(loaded.scans[0].subtraction.voxels).all()
    )


@pytest.mark.parametrize("invert", [True, False])
def test_monochrome1(tmp_path, invert):
    pair = [phase.with_voxels(phase.voxels - phase.voxels.min()) for phase in phases()[:2]]
    datasets = study_datasets([each.with_voxels(4095 - each.voxels) for each in pair] if invert else pair, "A")
    for dataset in datasets:
        dataset.PhotometricInterpretation = "MONOCHROME1"
    scan = scan_of(write_files(datasets, tmp_path))
    np.testing.assert_array_equal([scan.pre.voxels, scan.post.voxels], [each.voxels for each in pair])


@pytest.mark.parametrize("axes", [[0, 1, 2], [1, 2, 0]])
def test_what_dicom_headers_add_to_a_scan(tmp_path, axes):
    pair = [phase.reoriented(np.eye(3)[:, axes]) for phase in phases()[:2]]
    datasets = study_datasets(pair, "A", PatientPosition="HFS")
    scan = scan_of(write_files(datasets, tmp_path))
    assert (scan.fat_suppressed, scan.geometry_doubt) == (True, None)
    np.testing.assert_array_equal(scan.pre.voxels, phases()[0].voxels)
