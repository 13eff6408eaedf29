"""The fast codecs give the pixels that pydicom's own plugins give."""

from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import pixel_array

from qa_node.imaging import fast_codecs
from qa_node.imaging.decoding import read_frames
from qa_node.imaging.frames import Scaling
from qa_node.imaging.headers import read_instance
from qa_node.imaging.series import phases_of
from qa_node.imaging.sources import File
from qa_node.simulate.dicom import study_attributes, study_datasets, write_files
from qa_node.taxonomy import NotAssessable
from tests.support import encodings
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import phases, read_studies

COMPRESSED = ["rle", "jpeg-lossless", "jpeg-ls", "jpeg-2000"]


def read_back(folder):
    (study,) = read_studies([folder])
    return [phase.load().reoriented().voxels for phase in phases_of(study.series[0].stacks)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        *(f"MR_small_{each}" for each in ("RLE", "jpeg_ls_lossless", "jp2klossless", "bigendian", "padded")),
        *("J2K_pixelrep_mismatch", "693_J2KI"),
    ],
)
def test_files_of_other_encoders(name):
    file = File(Path(pydicom.data.__file__).parent / "test_files", f"{name}.dcm")
    (frame,) = read_instance(file).frames
    stored = read_frames([replace(frame, scaling=Scaling(), raw_pixels=None)])
    np.testing.assert_array_equal(stored, [pixel_array(file.path)])


def test_pixels_in_floating_point(tmp_path):
    datasets = study_datasets(phases()[:1], "A")
    for dataset in datasets:
        dataset.FloatPixelData, dataset.BitsAllocated = (dataset.pixel_array / 4).astype("<f4").tobytes(), 32
        del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
    np.testing.assert_array_equal(read_back(write_files(datasets, tmp_path)), [phases()[0].voxels / 4])


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("encoding", COMPRESSED)
def test_the_whole_range_of_values(tmp_path, encoding, bits, signed):
    dataset = study_datasets(phases()[:1], "A")[0]
    values = np.linspace(0, 2**bits - 1, dataset.Rows * dataset.Columns).astype(int) - signed * 2 ** (bits - 1)
    dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = bits, bits - 1, signed
    dataset.PixelData = values.astype("<i2" if signed else "<u2").tobytes()
    stored = pydicom.dcmread(encodings.write([dataset], tmp_path, encoding) / "IM0")
    np.testing.assert_array_equal(pixel_array(stored, decoding_plugin=fast_codecs.NAME).ravel(), values)


def test_a_data_set_with_signed_values_of_12_bits_can_be_decompressed():
    dataset = study_datasets(phases()[:1], "A")[0]
    values = np.linspace(-2048, 2047, dataset.Rows * dataset.Columns).astype("<i2").reshape(dataset.Rows, -1)
    dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 12, 11, 1
    stream = imagecodecs.jpeg2k_encode(values.view("<u2") & 0xFFF, codecformat="j2k", reversible=True, bitspersample=12)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([stream]), uid.JPEG2000Lossless
    dataset.decompress(decoding_plugin=fast_codecs.NAME)
    assert dataset.PixelData == values.tobytes()


def test_high_throughput_jpeg_2000(tmp_path):
    datasets = study_datasets(phases()[:1], "A")
    for dataset in datasets:
        dataset.PixelData = encapsulate([imagecodecs.htj2k_encode(dataset.pixel_array, reversible=True)])
        dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    np.testing.assert_array_equal(read_back(write_files(datasets, tmp_path)), [phases()[0].voxels])


def test_many_frames_without_a_table_of_offsets(tmp_path):
    (dataset,) = LAYOUTS["enhanced_one_file"](phases(), study_attributes("A"))
    dataset.compress(uid.JPEGLSLossless)
    frames = list(generate_frames(dataset.PixelData))
    dataset.PixelData = encapsulate(frames, fragments_per_frame=2, has_bot=False)
    np.testing.assert_array_equal(read_back(write_files([dataset], tmp_path)), [each.voxels for each in phases()])


@pytest.mark.parametrize("encoding", COMPRESSED)
def test_a_stream_that_is_cut_short_is_unreadable(tmp_path, encoding):
    path = encodings.write(study_datasets(phases()[:1], "A")[8:9], tmp_path, encoding) / "IM0"
    dataset = pydicom.dcmread(path)
    (frame,) = generate_frames(dataset.PixelData)
    dataset.PixelData = encapsulate([frame[: len(frame) // 2]])
    dataset.save_as(path)
    with pytest.raises(NotAssessable, match="cannot be decoded"):
        read_back(tmp_path)
