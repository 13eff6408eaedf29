import numpy as np

from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.study import load_study
from qa_node.simulate.breasts import Build
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.phantom import make_phantom
from tests.support.cohort import resampled_copy
from tests.support.phantoms import COARSE, audit, phases, read_studies, write_case


def groups(results):
    names = {study["id"]: study["source"].rpartition("/")[2] for study in results["studies"]}
    return [sorted(map(names.get, each)) for each in results["duplicates"]]


def test_a_real_study_rescaled_and_resampled_under_another_id(samples, tmp_path):
    (scan,) = load_study(*read_studies([samples / "dce/duke-001"])).scans
    copies = [resampled_copy(phase.coarsened(1.6)) for phase in (scan.pre, scan.post)]
    write_files(study_datasets(copies, "OTHER"), tmp_path / "in/copy")
    for name in ("dce/duke-001", "dce/hff-13", "scanner-subtraction"):
        (tmp_path / "in" / name.rpartition("/")[2]).symlink_to(samples / name)
    assert groups(audit(tmp_path / "in")) == [["copy", "duke-001"]]


def test_other_formats_and_phases_scaled_one_by_one(tmp_path):
    pre, post = phases(0, 2)
    write_files(study_datasets([pre, post], "A"), tmp_path / "in/dicom")
    write_case(tmp_path / "in/scaled", *(each.with_voxels(each.voxels / each.voxels.std()) for each in (pre, post)))
    write_nifti(pre.with_voxels(post.voxels - pre.voxels + 500), tmp_path / "in/lone.nii")
    assert groups(audit(tmp_path / "in")) == [["dicom", "lone.nii", "scaled"]]


def test_patients_of_one_build_and_blank_scans_are_no_duplicates(tmp_path):
    build = Build.random(COARSE.space(np.random.default_rng(0)))
    for seed in range(8):
        phantom = make_phantom(seed, COARSE, build=build)
        write_case(tmp_path / f"in/{seed}", phantom.phase(0), phantom.phase(1))
    for name in ("a", "b"):
        write_nifti(phases()[0].with_voxels(0 * phases()[0].voxels), tmp_path / f"in/{name}.nii")
    assert audit(tmp_path / "in")["duplicates"] == []


def test_a_scan_too_small_for_a_fingerprint_is_known_by_its_number_of_files(tmp_path):
    write_nifti(phases()[0].cropped((slice(0, 6), slice(0, 7), slice(0, 7))), tmp_path / "in/tiny.nii")
    assert audit(tmp_path / "in")["studies"][0]["fingerprint"] == "s6b86b273ff34fce"  # as release 0.1.0 gives
