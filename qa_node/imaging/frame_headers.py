"""Read the attributes of one frame of a classic or an enhanced DICOM object."""

import math
from functools import lru_cache
from typing import NamedTuple, TypeVar

from qa_node.imaging.attributes import Attributes
from qa_node.imaging.elements import Elements
from qa_node.imaging.frames import Frame, Plane, Protocol, RawPixels, Scaling, StatedCounts, Timing
from qa_node.imaging.sources import Source

Value = TypeVar("Value")

_PHILIPS_LABEL_TYPE = 0x20051429
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_MEANS_NO_AGENT = {"", "NONE", "NO", "N", "N/A", "NA", "0"}
_ORIENTATION_TOLERANCE = 0.02


class ImageFile(NamedTuple):
    """What all frames of one file share."""

    source: Source
    top_level: Elements
    syntax: str
    raw_pixels: RawPixels | None


@lru_cache(maxsize=1024, typed=True)
def interned(value: Value) -> Value:
    """Returns one object for equal values. This saves memory: a study has thousands of slices, and few series."""
    return value


def read_frame(file: ImageFile, index: int, attributes: Attributes, philips_private: Elements) -> Frame | None:
    """Returns frame `index` of a file, or None if it has no valid position, orientation or pixel spacing.

    `philips_private` is the data set in which Philips keeps this frame's private elements.
    """
    position, plane = attributes.numbers("ImagePositionPatient", 3), _plane(attributes)
    if not (position and plane):
        return None
    return Frame(
        file.source,
        index,
        interned(plane),
        position,
        interned(_protocol(attributes, file.top_level, philips_private)),
        _timing(attributes, index),
        interned(_scaling(attributes, philips_private)),
        has_agent=_has_agent(attributes),
        injection_time=attributes.seconds_of_day("ContrastBolusStartTime") or None,
        counts=interned(_stated_counts(attributes, file.top_level)),
        syntax=file.syntax,
        raw_pixels=file.raw_pixels,
    )


def _plane(attributes: Attributes) -> Plane | None:
    orientation, spacing = attributes.numbers("ImageOrientationPatient", 6), attributes.numbers("PixelSpacing", 2)
    if not (orientation and spacing and _is_orthonormal(orientation)):
        return None
    return Plane(int(attributes.number("Rows") or 0), int(attributes.number("Columns") or 0), spacing, orientation)


@lru_cache(maxsize=256)
def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    along_row, down_column = orientation[:3], orientation[3:]
    dot_product = sum(a * b for a, b in zip(along_row, down_column, strict=True))
    errors = (math.hypot(*along_row) - 1, math.hypot(*down_column) - 1, dot_product)
    return max(map(abs, errors)) <= _ORIENTATION_TOLERANCE


def _protocol(attributes: Attributes, top_level: Elements, philips_private: Elements) -> Protocol:
    """Adds to Image Type the kinds of image that GE and Philips state only in private elements."""
    image_type = attributes.strings("FrameType") or attributes.strings("ImageType")
    image_type += attributes.strings("ComplexImageComponent")
    if component := _GE_COMPONENTS.get(int(top_level.private_number(0x0043, "GEMS_PARM_01", 0x2F, "<h") or 0)):
        image_type += (component,)
    if label_type := philips_private.raw(_PHILIPS_LABEL_TYPE):  # spin labelling has two images at each time
        image_type += tuple(kind for kind in ("CONTROL", "LABEL") if kind.encode() in label_type)
    return Protocol(
        image_type=tuple(map(str.upper, image_type)),
        sequence=attributes.strings("ScanningSequence") or attributes.strings("EchoPulseSequence"),
        options=attributes.strings("ScanOptions"),
        repetition_ms=attributes.number("RepetitionTime") or None,
        echo_ms=attributes.number("EffectiveEchoTime", "EchoTime") or None,
        flip_degrees=attributes.number("FlipAngle") or None,
        spectral_suppression=attributes.text("SpectrallySelectedSuppression"),
    )


def _timing(attributes: Attributes, index: int) -> Timing:
    number, seconds_of_day = attributes.number, attributes.seconds_of_day
    return Timing(
        temporal_position=number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        trigger_time=number("TriggerTime"),
        acquisition_time=seconds_of_day("FrameAcquisitionDateTime", "AcquisitionTime", "AcquisitionDateTime"),
        acquisition_number=number("FrameAcquisitionNumber", "AcquisitionNumber"),
        content_time=seconds_of_day("ContentTime"),
        instance_number=number("InstanceNumber"),
        frame_number=index,
    )


def _scaling(attributes: Attributes, philips_private: Elements) -> Scaling:
    """Real World Value Mapping applies to the stored values in place of the rescale, which may be only for display."""
    number = attributes.number
    slope, intercept = number("RealWorldValueSlope") or 1.0, number("RealWorldValueIntercept") or 0.0
    if (slope, intercept) == (1, 0):
        slope, intercept = number("RescaleSlope") or 1.0, number("RescaleIntercept") or 0.0
    return Scaling(
        slope,
        intercept,
        philips_slope=philips_private.private_number(0x2005, "Philips MR Imaging DD 001", 0x0E, "<f") or None,
        monochrome1=attributes.text("PhotometricInterpretation") == "MONOCHROME1",
    )


def _has_agent(attributes: Attributes) -> bool:
    """Enhanced objects say this for each frame. Classic ones only name the agent, in text or as a code."""
    if administered := attributes.text("ContrastBolusAgentAdministered"):
        return administered == "YES" and attributes.text("ContrastBolusAgentDetected") != "NO"
    if name := attributes.text("ContrastBolusAgent"):
        return name.upper() not in _MEANS_NO_AGENT
    return attributes.has_items("ContrastBolusAgentSequence")


def _stated_counts(attributes: Attributes, top_level: Elements) -> StatedCounts:
    counts = (
        attributes.number("ImagesInAcquisition"),
        attributes.number("NumberOfTemporalPositions"),
        top_level.private_number(0x2001, "Philips Imaging DD 001", 0x18, "<i"),
    )
    return StatedCounts(*(int(count) if count else None for count in counts))
