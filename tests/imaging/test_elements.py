"""The header walker and the direct pixel reader agree with pydicom."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.multival import MultiValue

from qa_node.imaging.part10 import read_header
from qa_node.imaging.series import StoredPhase
from qa_node.imaging.sources import File
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import phases, read_studies


def assert_same(elements, dataset):
    for element in dataset:
        if element.tag.group == 1:  # the standard forbids this group
            continue
        assert int(element.tag) in elements
        if element.tag.is_private:
            continue
        if element.VR == "SQ":
            for own, theirs in zip(elements.items(int(element.tag)), element.value, strict=True):
                assert_same(own, theirs)
        elif element.VR in ("CS", "LO", "SH", "PN", "UI", "US", "FD", "TM", "DS", "IS") and not element.is_empty:
            values = element.value if isinstance(element.value, MultiValue | list) else [element.value]
            assert list(elements.strings(int(element.tag))) == [str(value).strip(" \0") for value in values]


def test_every_vendors_headers(samples):
    folders = [*samples.glob("vendor/*/dicom"), *samples.glob("dce/*")]
    files = [path for folder in folders for path in sorted(filter(lambda p: p.is_file(), folder.rglob("*")))[:20]]
    assert len(files) > 150
    for path in files:
        dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        assert_same(read_header(File(path.parent, path.name)).elements, dataset)


PYDICOM_DATA = Path(pydicom.data.__file__).parent
# One is cut short inside its header, and the other begins with a stray byte.
NOT_READ = {"rtplan_truncated.dcm", "no_meta.dcm"}


@pytest.mark.filterwarnings("ignore")
def test_pydicoms_own_test_files():
    files = [*PYDICOM_DATA.glob("charset_files/*.dcm"), *PYDICOM_DATA.glob("test_files/*.dcm")]
    assert len(files) > 80
    for path in files:
        if path.name not in NOT_READ:
            dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            assert_same(read_header(File(path.parent, path.name)).elements, dataset)


def test_text_in_a_sequence_has_the_character_set_of_its_parent(tmp_path):
    dataset = study_datasets(phases()[:1], "A", SpecificCharacterSet="ISO_IR 144")[0]
    dataset.ProcedureCodeSequence = [pydicom.Dataset()]
    dataset.ProcedureCodeSequence[0].CodeMeaning = "Молочная железа"
    write_files([dataset], tmp_path)
    (item,) = read_header(File(tmp_path, "00000.dcm")).elements.items(0x00081032)
    assert item.strings(0x00080104) == ("Молочная железа",)


@pytest.mark.parametrize("signed", [0, 1])
def test_bits_that_are_not_stored_are_dropped(tmp_path, signed):
    datasets = study_datasets(phases()[:1], "A")
    for number, dataset in enumerate(datasets):
        dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 12, 11, signed
        dataset.PixelData = np.random.default_rng(number).bytes(len(dataset.PixelData))
        dataset.ImageComments = "x" * 10_000
        dataset.add_new(0x00291010, "OB", bytes(40_000 * (number % 2)))  # past the first read
    (study,) = read_studies([write_files(datasets, tmp_path)])
    phase = StoredPhase(study.series[0].stacks[0], 0)
    assert all(frame.raw_pixels for frame in phase.frames)
    np.testing.assert_array_equal(phase.load().voxels, [dataset.pixel_array for dataset in datasets])
