"""Read the header of one DICOM object, classic or enhanced, into an `Instance`."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from pydicom import uid
from pydicom.datadict import keyword_dict

from qa_node.imaging import limits, part10
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.elements import PIXEL_DATA, Elements
from qa_node.imaging.frames import (
    Frame,
    Instance,
    Plane,
    RawPixels,
    Scaling,
    SequenceParameters,
    SeriesHeader,
    StatedCounts,
    Timing,
)
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.sources import Source

# Only these functional groups are searched: Philips keeps a second, shifted position in a private one.
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "RealWorldValueMappingSequence",
    "FrameContentSequence",
    "ContrastBolusUsageSequence",
    "MRFOVGeometrySequence",
    "MRImageFrameTypeSequence",
    "MREchoSequence",
    "MRModifierSequence",
    "MRTimingAndRelatedParametersSequence",
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
)
_SHARED_GROUPS = keyword_dict["SharedFunctionalGroupsSequence"]
_PER_FRAME_GROUPS = keyword_dict["PerFrameFunctionalGroupsSequence"]
_REAL_WORLD_VALUE_MAPPING = keyword_dict["RealWorldValueMappingSequence"]
_CONTRAST_AGENTS = keyword_dict["ContrastBolusAgentSequence"]
_ADMINISTRATION_PROFILE = keyword_dict["ContrastAdministrationProfileSequence"]
_RAW_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_NATIVE_SYNTAXES = (*_RAW_SYNTAXES, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
_PHILIPS_FRAME_GROUP = 0x2005140F
_PHILIPS_LABEL_TYPE = 0x20051429
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_MEANS_NO_AGENT = {"", "NONE", "NO", "N", "N/A", "NA", "0"}
_ORIENTATION_TOLERANCE = 0.02

Value = TypeVar("Value")


@lru_cache(maxsize=1024, typed=True)
def _interned(value: Value) -> Value:
    """Returns one object for equal values. This saves memory: a study has thousands of slices, and few series."""
    return value


def read_instance(source: Source) -> Instance | None:
    """Reads a header. Returns None for a file that is no DICOM object, and an instance with `damage` for a bad one.

    A fault of the machine, such as a MemoryError or an OSError of the disk, is raised.
    """
    instance = Instance(source)
    try:
        if (header := part10.read_header(source)) is None:
            return None
        top_level = Attributes([header.elements])
        instance = _identify(source, top_level)
        if not instance.study_uid:
            raise DamagedFileError("it has no StudyInstanceUID")
        return replace(instance, has_pixels=header.pixel_bytes is not None, frames=_frames(source, header, top_level))
    except DamagedFileError as error:
        return replace(instance, damage=str(error))


def attributes_of(source: Source) -> Attributes:
    """Reads a header again, and returns its attributes. Of an Enhanced MR object, they are those of the first frame."""
    if (header := part10.read_header(source)) is None:
        raise DamagedFileError("it is no DICOM object")
    own_layers = _functional_groups(header.elements.items(_PER_FRAME_GROUPS)[:1])
    return Attributes([*own_layers, *_shared_layers(header.elements)])


def _identify(source: Source, top_level: Attributes) -> Instance:
    """Returns the instance with its UIDs and its series, and as yet without frames."""
    text = top_level.text
    number, sop_class = top_level.number("SeriesNumber"), top_level.uid("SOPClassUID")
    series = SeriesHeader(
        uid=top_level.uid("SeriesInstanceUID"),
        number=None if number is None else int(number),
        description=text("SeriesDescription")[:128],
        modality=text("Modality").upper()[:16] or ("MR" if "MR Image" in uid.UID(sop_class).name else ""),
        body_part=text("BodyPartExamined").upper()[:64],
        laterality=(text("Laterality") or text("ImageLaterality")).upper(),
        context=" ".join(map(text, ("StudyDescription", "ProtocolName", "ReceiveCoilName")))[:256],
        scanner=" ".join(filter(None, map(text, ("Manufacturer", "ManufacturerModelName", "StationName")))),
        is_fractional=text("SegmentationType") == "FRACTIONAL",
    )
    return Instance(
        source,
        study_uid=_interned(top_level.uid("StudyInstanceUID")),
        patient_id=_interned(text("PatientID")),
        patient_name=_interned(text("PatientName")),
        birth_date=_interned(text("PatientBirthDate")),
        sop_class=_interned(sop_class),
        sop_uid=top_level.uid("SOPInstanceUID"),
        series=_interned(series),
    )


def _frames(source: Source, header: part10.DicomHeader, top_level: Attributes) -> tuple[Frame, ...]:
    """Returns the object's grey-scale frames that have a position. Raises DamagedFileError."""
    count = int(top_level.number("NumberOfFrames") or 1)
    pixel_bytes = _checked_pixel_bytes(header, top_level, count)
    if pixel_bytes is None or top_level.number("SamplesPerPixel") not in (1, None):
        return ()
    elements, raw_pixels = header.elements, _raw_pixels(header, top_level, pixel_bytes)
    shared_layers, items = _shared_layers(elements), elements.items(_PER_FRAME_GROUPS)
    if _PER_FRAME_GROUPS in elements and len(items) != count:
        raise DamagedFileError(f"it claims {count} frames and describes {len(items)}")
    frames = []
    for index in range(count if items or count == 1 else 0):
        attributes = Attributes([*_functional_groups(items[index : index + 1]), *shared_layers])
        position, plane = attributes.numbers("ImagePositionPatient", 3), _plane(attributes)
        if not (position and plane):
            continue
        philips_private = next(iter(items[index].items(_PHILIPS_FRAME_GROUP)), elements) if items else elements
        frame = Frame(
            source,
            index,
            _interned(plane),
            position,
            _interned(_protocol(attributes, elements, philips_private)),
            _timing(attributes, index),
            _interned(_scaling(attributes, philips_private)),
            has_agent=_has_agent(attributes),
            injection_time=attributes.seconds_of_day("ContrastBolusStartTime") or None,
            counts=_interned(_stated_counts(attributes, elements)),
            syntax=_interned(header.syntax),
            raw_pixels=raw_pixels,
        )
        frames.append(frame)
    return tuple(frames)


def _checked_pixel_bytes(header: part10.DicomHeader, top_level: Attributes, frames: int) -> int | None:
    """Returns the size of the pixel data without compression, or None if the object is not an image.

    Raises DamagedFileError if the file lacks pixels that its header describes.
    """
    rows, columns = int(top_level.number("Rows") or 0), int(top_level.number("Columns") or 0)
    if header.pixel_bytes is None:
        if top_level.text("ImagePositionPatient") or (rows and top_level.text("BitsAllocated")):
            raise DamagedFileError("it ends before its pixel data")
        return None
    if not (rows and columns and 0 < frames <= limits.MAX_FRAMES_PER_FILE):
        raise DamagedFileError(
            f"it claims {frames} frames of {rows} x {columns} pixels; "
            f"the limit is {limits.MAX_FRAMES_PER_FILE:,} frames"
        )
    needed = rows * columns * frames * int(top_level.number("BitsAllocated") or 0) // 8
    if header.syntax in _NATIVE_SYNTAXES and header.pixel_bytes < needed:
        raise DamagedFileError(
            f"its pixel data is cut short: {frames} x {rows} x {columns} pixels need {needed:,} bytes"
        )
    return needed


def _raw_pixels(header: part10.DicomHeader, top_level: Attributes, needed_bytes: int) -> RawPixels | None:
    """Returns how to read the pixels without a decoder, or None if they need one."""
    elements = header.elements
    bits_stored, representation = top_level.number("BitsStored") or 0, top_level.number("PixelRepresentation")
    if (
        header.syntax in _RAW_SYNTAXES
        and elements.stopped_at == PIXEL_DATA
        and top_level.number("BitsAllocated") == 16
        and 1 <= bits_stored <= 16
        and representation in (0, 1)
        and needed_bytes <= elements.length_at_end <= (header.pixel_bytes or 0)
    ):
        return RawPixels(elements.end, signed=representation == 1, unused_bits=16 - int(bits_stored))
    return None


def _functional_groups(items: list[Elements]) -> list[Elements]:
    return [group[0] for item in items for name in _FUNCTIONAL_GROUPS if (group := item.items(keyword_dict[name]))]


def _shared_layers(top_level: Elements) -> list[Elements]:
    """Returns the data sets that hold for all frames.

    These are the shared functional groups, the top level, and the items that describe the scale and the injection.
    """
    layers = _functional_groups(top_level.items(_SHARED_GROUPS))
    layers += [top_level, *top_level.items(_REAL_WORLD_VALUE_MAPPING)[:1]]
    for agent in top_level.items(_CONTRAST_AGENTS)[:1]:
        layers += agent.items(_ADMINISTRATION_PROFILE)[:1]
    return layers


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


def _protocol(attributes: Attributes, top_level: Elements, philips_private: Elements) -> SequenceParameters:
    """Adds to Image Type the kinds of image that GE and Philips state only in private elements."""
    image_type = attributes.strings("FrameType") or attributes.strings("ImageType")
    image_type += attributes.strings("ComplexImageComponent")
    if component := _GE_COMPONENTS.get(int(top_level.private_number(0x0043, "GEMS_PARM_01", 0x2F, "<h") or 0)):
        image_type += (component,)
    if label_type := philips_private.raw(_PHILIPS_LABEL_TYPE):  # spin labelling has two images at each time
        image_type += tuple(kind for kind in ("CONTROL", "LABEL") if kind.encode() in label_type)
    return SequenceParameters(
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
