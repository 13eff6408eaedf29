"""Bad input gets a finding that names the file and the cause. It never passes, and never stops the other studies."""

import gzip
import os
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.encaps import encapsulate
from pydicom.uid import DeflatedExplicitVRLittleEndian, JPEG2000Lossless

from qa_node.imaging.volume_files import write_nifti
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import check, codes, phases, qa_node


def edit(path, **tags):
    dataset = pydicom.dcmread(path)
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    dataset.save_as(path)


def cut(length):
    return lambda path: path.write_bytes(path.read_bytes()[:length])


def undecodable(path):
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless
    dataset.PixelData = encapsulate([b"not an image" * 20])
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(path)


def with_nan(path):
    dataset = pydicom.dcmread(path)
    del dataset.PixelData
    dataset.BitsAllocated = 32
    dataset.FloatPixelData = np.full((dataset.Rows, dataset.Columns), np.nan, "<f4").tobytes()
    dataset.save_as(path)


def altered_copy(path):
    shutil.copy(path, path.with_name("copy"))
    edit(path, PixelData=pydicom.dcmread(path).PixelData[::-1])


def deflate_bomb(path):
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    dataset.PixelData = bytes(300 * 2**20)
    dataset.save_as(path)


DAMAGE = [
    (cut(-2), "unreadable", "00025.dcm cannot be used: its pixel data is cut short"),
    (cut(505), "unreadable", "00025.dcm cannot be used: it is cut short"),
    (cut(0), "missing_slices", "lacks 1 of 18 slices, first next to file 00024.dcm"),
    (os.remove, "missing_slices", "lacks 1 of 18 slices, first next to file 00024.dcm"),
    (lambda path: path.with_name("00035.dcm").unlink(), "missing_slices", "has 17 slices"),
    (lambda path: edit(path, PatientID="OTHER"), "conflicting_identity", "00025.dcm"),
    (altered_copy, "conflicting_identity", "00025.dcm"),
    (undecodable, "unreadable", "00025.dcm cannot be decoded (JPEG 2000"),
    (with_nan, "unreadable", "00025.dcm holds NaN"),
    (lambda path: edit(path, Rows=65535, Columns=65535), "unreadable", "00025.dcm"),
    (lambda path: edit(path, NumberOfFrames=2**30), "unreadable", "the limit is 50,000 frames"),
    (lambda path: edit(path, ImagePositionPatient=[9, 9, -10.5]), "geometry_mismatch", "00025.dcm"),
    (deflate_bomb, "unreadable", "00025.dcm cannot be used: it inflates"),
]


@pytest.fixture(scope="module")
def damaged_studies(tmp_path_factory):
    """The result of a study with each kind of damage, and last that of a good one, from one `check`."""
    folder = tmp_path_factory.mktemp("damaged") / "in"
    for number, (damage, _, _) in enumerate(DAMAGE):
        damage(write_files(study_datasets(phases()[:2], f"bad{number}"), folder / f"{number:02d}") / "00025.dcm")
    write_files(study_datasets(phases()[:2], "good"), folder / "good")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("loky.cpu_count", lambda: 1)
        studies = check(folder)
    assert len(studies) == len(DAMAGE) + 1
    return studies


@pytest.mark.xdist_group("damaged")
@pytest.mark.parametrize("number", range(len(DAMAGE)))
def test_damaged_dicom(damaged_studies, number):
    (_, code, words), bad, good = DAMAGE[number], damaged_studies[number], damaged_studies[-1]
    assert good["verdict"] == "pass"
    assert (bad["verdict"], bad["score"], bad["category"], codes(bad)) == ("not_assessed", None, None, [code])
    assert words in bad["findings"][0]["message"]


def save(voxels, path, spacing=2.0):
    nib.save(nib.Nifti1Image(voxels, np.diag([spacing] * 3 + [1])), path)


def truncated_nifti(path):
    write_nifti(phases()[0], path)
    cut(20_000)(path)


def huge_nifti(path):
    header = nib.Nifti1Header()
    header.set_data_shape((30_000, 30_000, 30_000))
    path.write_bytes(gzip.compress(header.binaryblock + bytes(1000)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (truncated_nifti, "cut short"),
        (lambda path: path.write_text("text"), "malformed"),
        (lambda path: save(np.full((9, 9, 9), np.nan, np.float32), path), "NaN"),
        (lambda path: save(np.zeros((9, 9, 9, 3, 2), np.int16), path), "neither a 3D volume nor a series"),
        (lambda path: save(np.zeros((9, 9, 9), np.int16), path, spacing=5000), "a voxel must measure"),
        (huge_nifti, "the limits are 4096 a side"),
    ],
)
def test_damaged_volume_file(tmp_path, make, words):
    (tmp_path / "in").mkdir()
    make(tmp_path / "in/case.nii.gz")
    (study,) = check(tmp_path / "in")
    assert (study["verdict"], codes(study)) == ("not_assessed", ["unreadable"])
    assert "case.nii.gz" in study["findings"][0]["message"] and words in study["findings"][0]["message"]


@pytest.mark.parametrize("shape", [(1, 1, 1), (40, 40, 1), (1, 40, 40), (2, 2, 2), (5, 5, 5), (60, 60, 30)])
def test_noise_of_any_shape_never_passes(tmp_path, shape):
    (tmp_path / "in").mkdir()
    save(np.random.default_rng(0).normal(size=shape).astype(np.float32), tmp_path / "in/noise.nii")
    (study,) = check(tmp_path / "in")
    assert study["verdict"] != "pass" and study["findings"]


def test_zip_bomb_and_broken_archive(tmp_path):
    write_files(study_datasets(phases()[:2], "good"), tmp_path / "in")
    with zipfile.ZipFile(tmp_path / "in/x-bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive:
        archive.writestr("1.dcm", bytes(300 * 2**20))
    (tmp_path / "in/y-broken.zip").write_bytes((tmp_path / "in/x-bomb.zip").read_bytes()[:5000])
    good, bomb, broken = check(tmp_path / "in")
    assert good["verdict"] == "pass"
    assert "x-bomb.zip cannot be used: the archive unpacks to over 200 times" in bomb["findings"][0]["message"]
    assert "y-broken.zip cannot be used: the archive is damaged" in broken["findings"][0]["message"]


@pytest.mark.parametrize(("name", "words"), [("", "no DICOM, NIfTI, NRRD or MHA study found in"), ("typo", "no such")])
def test_nothing_found_is_a_wrong_call(tmp_path, capsys, name, words):
    (tmp_path / "notes.txt").write_text("no scan")
    assert qa_node("check", tmp_path / name, "--out", tmp_path / "out") == 2
    message = capsys.readouterr().err
    assert words in message and str(tmp_path) in message
