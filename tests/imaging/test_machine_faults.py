"""A lack of memory or a failing disk is raised as it is, and never reported as a damaged file."""

import errno
import json

import pytest
import SimpleITK as sitk

from qa_node.imaging import decoding, nifti, sources
from qa_node.imaging.discover import find_studies
from qa_node.pipeline.study import load_study
from qa_node.simulate.dicom import study_datasets
from tests.support import encodings
from tests.support.phantoms import codes, phases, qa_node, read_studies, write_case

FAULTS = [MemoryError(), OSError(errno.EIO, "Input/output error"), PermissionError(errno.EACCES, "Permission denied")]


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("error", FAULTS)
@pytest.mark.parametrize(
    ("encoding", "owner", "name"),
    [("explicit", sources.File, "start"), ("explicit", sources.File, "read"), ("rle", decoding, "generate_frames")],
)
def test_while_dicom_is_read(tmp_path, monkeypatch, error, encoding, owner, name):
    (study_ref,) = find_studies([encodings.write(study_datasets(phases()[:2], "A"), tmp_path, encoding)])
    monkeypatch.setattr(owner, name, failing(error))
    with pytest.raises(type(error)):
        load_study(study_ref.read())


@pytest.mark.parametrize("error", FAULTS)
@pytest.mark.parametrize("name", ["read_header", "read_voxels"])
def test_while_a_volume_file_is_read(tmp_path, monkeypatch, error, name):
    (study,) = read_studies([write_case(tmp_path, *phases()[:2])])
    monkeypatch.setattr(nifti, name, failing(error))
    with pytest.raises(type(error)):
        load_study(study)


def test_inspect_goes_on_and_tells_in_its_exit_status(tmp_path, monkeypatch, capsys):
    encodings.write(study_datasets(phases()[:2], "A"), tmp_path / "a")
    write_case(tmp_path / "b", *phases()[:2])
    monkeypatch.setattr(nifti, "read_header", failing(FAULTS[1]))
    assert qa_node("inspect", tmp_path, "--json") == 3
    sound, failed = json.loads(capsys.readouterr().out)["studies"]
    assert sound["phases"] and (codes(failed), codes(failed, "notes")) == ([], ["processing_failed"])


def test_itk_runs_out_of_memory(tmp_path, monkeypatch):
    sitk.WriteImage(phases()[0].to_image(), tmp_path / "a.nrrd")
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", failing(RuntimeError("Failed to allocate memory for image.")))
    with pytest.raises(MemoryError):
        load_study(*read_studies([tmp_path]))


def test_a_disk_that_fails_during_the_search_and_then_recovers(tmp_path, monkeypatch):
    encodings.write(study_datasets(phases()[:2], "A"), tmp_path)
    start = sources.File.start
    with monkeypatch.context() as patch:
        patch.setattr(
            sources.File,
            "start",
            lambda file, count: (failing(FAULTS[1]) if file.name == "IM7" else start)(file, count),
        )
        (study_ref,) = find_studies([tmp_path])
    assert load_study(study_ref.read()).problem is None


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.dcm"])
def test_a_broken_link_is_a_fault_of_the_input(tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / "gone")
    assert "a link to a file that does not exist" in load_study(*read_studies([tmp_path])).problem.message
