"""Whatever is done to headers and files, the outcome is a verdict and a report, and never an unforeseen error."""

import io
import tempfile
from functools import cache
from pathlib import Path

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from qa_node.simulate.dicom import study_attributes
from tests.support.layouts import LAYOUTS
from tests.support.phantoms import check, codes, phases, qa_node

KEYWORDS = [
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "Rows",
    "Columns",
    "NumberOfFrames",
    "BitsAllocated",
    "BitsStored",
    "SamplesPerPixel",
    "PixelRepresentation",
    "PhotometricInterpretation",
    "RescaleSlope",
    "RescaleIntercept",
    "SeriesNumber",
    "InstanceNumber",
    "AcquisitionNumber",
    "AcquisitionTime",
    "ContentTime",
    "TriggerTime",
    "TemporalPositionIdentifier",
    "ImageType",
    "Modality",
    "SeriesDescription",
    "RepetitionTime",
    "EchoTime",
    "FlipAngle",
    "PatientName",
    "PatientID",
    "PatientSex",
    "PatientBirthDate",
    "StudyDate",
    "StudyTime",
    "SpecificCharacterSet",
    "StudyInstanceUID",
    "SeriesInstanceUID",
    "SOPInstanceUID",
    "ContrastBolusStartTime",
    "Laterality",
    "ImagesInAcquisition",
    "NumberOfTemporalPositions",
]

values = st.one_of(
    st.sampled_from(
        [
            b"",
            b"0",
            b"-1",
            b"nan",
            b"inf",
            b"1e308",
            b"1e14",
            b"1e-300",
            b"0\\0\\0",
            b"0\\0",
            b"\\",
            b"1,5",
            b"\xff\xff",
            b"\0\0",
        ]
    ),
    st.sampled_from([b"1\\0\\0\\1\\0\\0", b"1e14\\-1e14\\1e14", b"1e-9\\1e9", b"-2\\2", b"246060", b"ISO 2022 IR 87"]),
    st.binary(max_size=12),
)
layouts = st.sampled_from(["abbreviated", "philips", "enhanced_one_file"])


@cache
def encoded(layout):
    small = [phase.with_voxels(phase.voxels[6:12]).coarsened(8) for phase in phases()]
    files = []
    for dataset in LAYOUTS[layout](small, study_attributes("F")):
        dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
        files.append(buffer.getvalue())
    return files


def outcome(files):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "in")
        folder.mkdir()
        for index, content in enumerate(files):
            (folder / str(index)).write_bytes(content)
        if qa_node("inspect", folder) == 2:
            return []
        studies = check(folder)
    for study in studies:
        assert (study["verdict"] == "pass") == (not study["findings"])
        assert not {"no_report", "processing_failed"} & set(codes(study, "notes"))
    return studies


def with_value(content, keyword, value):
    """Replaces bytes in the encoded file, so that pydicom's own checks do not soften the value."""
    dataset, marker = pydicom.dcmread(io.BytesIO(content)), b"~" * 14
    tag = Tag(keyword)
    if keyword in ("SpecificCharacterSet", "SOPInstanceUID", "PixelRepresentation"):
        dataset.add_new(tag, "LO", marker.decode())
    else:
        dataset[tag] = RawDataElement(tag, "LO", len(marker), marker, 0, False, True)
    dataset.save_as(buffer := io.BytesIO())
    value += b" " * (len(value) % 2)
    new = dictionary_VR(tag).encode() + len(value).to_bytes(2, "little") + value
    return buffer.getvalue().replace(b"LO\x0e\0" + marker, new)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200)
@given(layouts, st.sampled_from(KEYWORDS), values, st.sampled_from([1, 2, 99]))
def test_header_values(layout, keyword, value, every):
    outcome([with_value(file, keyword, value) if i % every == 0 else file for i, file in enumerate(encoded(layout))])


@pytest.mark.slow
@settings(max_examples=80)
@given(layouts, st.integers(0, 99), st.one_of(st.integers(132, 1400), st.integers(-4000, -1)))
def test_a_truncated_file_never_passes(layout, which, length):
    files = list(encoded(layout))
    files[which % len(files)] = files[which % len(files)][:length]
    assert all(study["verdict"] == "not_assessed" for study in outcome(files))


@pytest.mark.slow
@settings(max_examples=80)
@given(
    layouts,
    st.integers(0, 99),
    st.lists(st.tuples(st.integers(128, 2000), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_flipped_bytes(layout, which, changes):
    files = [bytearray(file) for file in encoded(layout)]
    for place, byte in changes:
        files[which % len(files)][place] = byte
    outcome(files)
