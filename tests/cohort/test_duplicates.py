from itertools import starmap

import numpy as np
import pytest

from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.phantom import Build, make_phantom
from tests.support.cohort import resampled_copy
from tests.support.phantoms import COARSE, audit, codes, phases, read_studies, write_case


def groups(results, key="duplicates"):
    names = {study["id"]: study["source"].rpartition("/")[2] for study in results["studies"]}
    return [sorted(map(names.get, each if key == "duplicates" else each["studies"])) for each in results[key]]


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
    build = Build.random(np.random.default_rng(0))
    for seed in range(8):
        phantom = make_phantom(seed, COARSE, build=build)
        write_case(tmp_path / f"in/{seed}", phantom.phase(0), phantom.phase(1))
    for name in ("a", "b"):
        write_nifti(phases()[0].with_voxels(0 * phases()[0].voxels), tmp_path / f"in/{name}.nii")
    assert audit(tmp_path / "in")["duplicates"] == []


@pytest.fixture
def folder(tmp_path):
    for name, seed, patient in (("a", 0, "1"), ("b", 0, "2"), ("c", 1, "3"), ("d", 2, "3"), ("e", 3, "4")):
        write_files(study_datasets(phases(seed, 2), name, PatientID=patient), tmp_path / "in" / name)
    return tmp_path / "in"


def leaks(folder, table):
    (folder.parent / "split.csv").write_text(table)
    results = audit(folder, "--split", folder.parent / "split.csv")
    assert sum("leak" in codes(study, "notes") for study in results["studies"]) == sum(
        map(len, groups(results, "leaks"))
    )
    return sorted(zip(groups(results, "leaks"), (leak["cause"] for leak in results["leaks"]), strict=True))


def test_leaks(folder):
    def table(*splits):
        return "case,split\n" + "".join(starmap("{},{}\n".format, zip("abcde", splits, strict=True)))

    assert leaks(folder, table("train", "Train", "test", "TEST", "val")) == []
    found = leaks(folder, table("train", "test", "train", "val", "test"))
    assert found == [(["a", "b"], "duplicate"), (["c", "d"], "same_patient")]
    assert leaks(folder, "UID,Fold,Split\na,0,train\nb,0,train\na,1,test\nb,1,test\n") == []


def test_a_study_stored_in_two_splits_under_its_own_uids(folder):
    write_files(study_datasets(phases(3, 2), "e", PatientID="4"), folder / "f")
    assert leaks(folder, "folder,split\ne,train\nf,test") == [(["in"], "same_patient")]
