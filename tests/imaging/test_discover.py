"""Studies are found by content, wherever and however they lie."""

import os
import shutil
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.fileset import FileSet

from qa_node.imaging.discover import find_studies
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support import encodings
from tests.support.phantoms import check, codes, phases, qa_node, read_studies


def pair(name="A"):
    return study_datasets(phases()[:2], name)


def assert_is_the_phantom(study):
    (scan,) = load_study(study).scans
    np.testing.assert_array_equal(scan.subtraction.voxels, phases()[1].voxels - phases()[0].voxels)
    np.testing.assert_allclose(scan.subtraction.affine, phases()[0].affine, atol=1e-3)


def test_many_patients_in_one_folder_among_stray_files(tmp_path):
    folder = encodings.write(pair("A") + pair("B"), tmp_path / "deep/er")
    (folder / "README.txt").write_text("x" * 500)
    (folder / "._IM1").write_bytes(b"\0\5\26\7" + bytes(300))
    (folder / "empty").touch()
    (folder / "loop").symlink_to(tmp_path)
    with zipfile.ZipFile(folder / "table.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "<xml/>")
    first, second = read_studies([tmp_path, folder])
    assert first.id != second.id and first.patient != second.patient
    assert len(first.instances) == len(pair())
    assert_is_the_phantom(first)
    assert_is_the_phantom(second)


def test_dicomdir(tmp_path):
    file_set = FileSet()
    for path in write_files(pair(), tmp_path / "loose").iterdir():
        file_set.add(path)
    file_set.write(tmp_path / "disc")
    for path in (tmp_path / "disc", tmp_path / "disc/DICOMDIR"):
        (study,) = read_studies([path])
        assert_is_the_phantom(study)


def test_one_archive_for_each_series_with_a_licence(tmp_path):
    files = sorted(write_files(pair(), tmp_path / "loose").iterdir())
    (tmp_path / "in").mkdir()
    for name, members in (("pre.zip", files[:18]), ("post", files[18:])):
        with zipfile.ZipFile(tmp_path / "in" / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("LICENSE", "CC BY")
            for number, member in enumerate(members):
                archive.write(member, f"1-{number:03d}.dcm")
    (study,) = read_studies([tmp_path / "in"])
    assert_is_the_phantom(study)


def test_the_same_instance_twice_even_in_another_encoding(tmp_path):
    encodings.write(pair(), tmp_path)
    for path in encodings.write(pair(), tmp_path / "rle", "rle").iterdir():
        path.rename(tmp_path / f"copy of {path.name}")
    (study,) = read_studies([tmp_path])
    assert_is_the_phantom(study)


def write_by_series(folder):
    datasets = study_datasets(phases(), "A")
    for number in {dataset.SeriesNumber for dataset in datasets}:
        write_files([dataset for dataset in datasets if dataset.SeriesNumber == number], folder / f"series{number}")
    return folder


def test_each_whole_copy_of_a_study_has_its_own_source_and_id(tmp_path):
    (alone,) = find_studies([write_by_series(tmp_path / "siteA/p1")])
    shutil.copytree(tmp_path / "siteA/p1", tmp_path / "siteB/new/p1")
    write_files(study_datasets(phases(), "A"), tmp_path / "siteC")
    copies = find_studies([tmp_path])
    assert [each.source for each in copies] == [str(tmp_path / name) for name in ("siteA/p1", "siteB/new/p1", "siteC")]
    assert copies[0].id == alone.id and len({each.id for each in copies}) == 3
    for each in copies:
        assert_is_the_phantom(each.read())


def test_a_stray_series_or_report_does_not_move_the_source(tmp_path):
    folder = write_by_series(tmp_path / "in/site/p1")
    shutil.copytree(folder / "series5", tmp_path / "in/stray")
    assert qa_node("check", folder, "--out", tmp_path / "in/old-results") == 0
    shutil.copytree(tmp_path / "in/old-results/sr", tmp_path / "in/reports")
    write_files(pair("B"), tmp_path / "in/export.1234.partial")
    (study,) = find_studies([tmp_path / "in"])
    assert study.source == str(folder)
    assert not any("old-results" in part.place for part in study.parts)


def test_slices_that_each_have_their_own_study_uid_get_one_message(tmp_path):
    datasets = pair()
    for number, dataset in enumerate(datasets):
        dataset.StudyInstanceUID = f"2.25.{number}"
    (study,) = read_studies([write_files(datasets, tmp_path)])
    assert f"one of {len(datasets)} slices that each have their own study UID" in study.problem().message


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_preamble_or_meta_header(tmp_path, implicit):
    for index, dataset in enumerate(pair()):
        del dataset.file_meta
        pydicom.dcmwrite(tmp_path / str(index), dataset, implicit_vr=implicit, little_endian=True)
    assert_is_the_phantom(*read_studies([tmp_path]))


def test_decimal_commas(tmp_path):
    for path in write_files(pair(), tmp_path).iterdir():
        path.write_bytes(path.read_bytes().replace(b"DS\x04\x004.5", b"DS\x04\x004,5"))
    (study,) = read_studies([tmp_path])
    assert study.series[0].stacks[0].protocol.repetition_ms == 4.5


@pytest.mark.parametrize(
    "names",
    [
        ("Pre.nii.gz", "Post_1.nii.gz"),
        ("PRE.NII", "post1.nii"),
        ("x_0000.nii.gz", "x_0001.nii.gz"),
        ("Pre.nrrd", "Post_1.mha"),
        ("Pre.NRRD", "Post_1.MHA"),
        ("Pre.Nii.gz", "Post_1.nii.GZ"),
        ("Köln_pre.nrrd", "Köln_post.mha"),
        (os.fsdecode(b"K\xf6ln_pre.nrrd"), os.fsdecode(b"K\xf6ln_post.mha")),
    ],
)
def test_volume_files(tmp_path, names):
    for name, phase in zip(names, phases(), strict=False):
        turned = phase.reoriented(np.eye(3)[:, [1, 2, 0]] * [1, -1, -1])
        plain_name = tmp_path / ("new." + name.lower().partition(".")[2])
        sitk.WriteImage(turned.to_image(), plain_name)
        plain_name.rename(tmp_path / name)
    assert_is_the_phantom(*read_studies([tmp_path]))


@pytest.mark.usefixtures("one_process")
def test_each_case_is_a_study_named_without_its_path(tmp_path):
    pre, post, later = phases()
    subtraction = pre.with_voxels(post.voxels - pre.voxels)
    files = {
        "Doe_left/Sub_1.nii.gz": subtraction,
        "Doe_right/Sub.nii.gz": subtraction,
        "Doe_right/T2.nii.gz": pre,
        "flat/A_0000.nii": pre,
        "flat/A_0002.nii": later,
        "flat/B_0000.nii": pre,
        "flat/lone.nii": subtraction,
    }
    for name, volume in files.items():
        write_nifti(volume, tmp_path / "in" / name)
    left, right, late, unpaired, lone = studies = check(tmp_path / "in")
    assert len({study["id"] for study in studies}) == 5 and not any("Doe" in study["id"] for study in studies)
    assert left["id"].endswith("_left") and right["id"].endswith("_right")
    assert [study["verdict"] for study in (left, right, late, lone)] == ["pass"] * 4
    assert codes(late, "notes") == ["late_first_post", "duplicate"] and codes(unpaired) == ["not_a_subtraction"]


def test_a_case_with_a_separate_header_is_not_passed_over(tmp_path):
    for name in ("Pre.mhd", "Pre.raw"):
        (tmp_path / name).write_text("ObjectType = Image")
    (study,) = find_studies([tmp_path])
    assert "Pre.mhd cannot be used: its voxels lie in another file" in study.read().problem().message
