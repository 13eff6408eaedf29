"""One DICOM object's header, reduced to what planning needs."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

from pydicom import uid
from pydicom.datadict import keyword_dict

from qa_node.imaging import limits, part10
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.elements import PIXEL_DATA, Elements
from qa_node.imaging.sources import Source

T = TypeVar("T")

# Only these are searched: Philips keeps a second, shifted position in a private group.
_FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MRImageFrameTypeSequence",
    "MREchoSequence",
    "MRModifierSequence",
    "MRTimingAndRelatedParametersSequence",
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
)
_SHARED_GROUPS, _PER_FRAME_GROUPS = 0x52009229, 0x52009230
_PLAIN = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_NATIVE = (*_PLAIN, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
_PHILIPS_FRAME_GROUP = 0x2005140F
_PHILIPS_LABEL_TYPE = 0x20051429
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_NO_AGENT = {"", "NONE", "NO", "N", "N/A", "NA", "0"}


class SeriesHeader(NamedTuple):
    uid: str
    number: int | None = None
    description: str = ""
    modality: str = "MR"
    body_part: str = ""
    laterality: str = ""
    context: str = ""  # study description, protocol and coil: free text that may name the organ
    scanner: str = ""


class Protocol(NamedTuple):
    """What gives a frame its contrast."""

    image_type: tuple[str, ...] = ()
    sequence: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    repetition_ms: float | None = None
    echo_ms: float | None = None
    flip_degrees: float | None = None


class Plane(NamedTuple):
    rows: int
    columns: int
    spacing_mm: tuple[float, ...]  # between rows, between columns
    orientation: tuple[float, ...]


class Timing(NamedTuple):
    """Tags that may put frames in time order, the most trusted first. Times count seconds from midnight."""

    temporal_position: float | None = None
    trigger_time: float | None = None
    acquisition_time: float | None = None
    acquisition_number: float | None = None
    content_time: float | None = None
    instance_number: float | None = None
    frame_number: float | None = None


class Scaling(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0
    philips_slope: float | None = None


class Stored(NamedTuple):
    """Where a file's first frame lies, if its pixels are plain little-endian 16-bit words."""

    offset: int
    signed: bool
    unused_bits: int


@dataclass(frozen=True, slots=True)
class Frame:
    source: Source = field(compare=False)
    index: int
    plane: Plane
    position_mm: tuple[float, ...]
    protocol: Protocol
    timing: Timing
    scaling: Scaling
    has_agent: bool = False
    injection_time: float | None = None
    stored: Stored | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Instance:
    """`frames` holds those with a place in the patient. `damage` says why the object cannot be used."""

    source: Source = field(compare=False)
    study_uid: str = ""
    patient_id: str = ""
    sop_class: str = ""
    sop_uid: str = ""
    series: SeriesHeader = field(default_factory=lambda: SeriesHeader(""))
    has_pixels: bool = False
    frames: tuple[Frame, ...] = ()
    damage: str | None = None


def study_uid_of(source: Source) -> str | None:
    """None for a file that is no DICOM object, and empty for one too damaged to tell."""
    try:
        header = part10.read_header(source)
    except Exception:  # `read_instance` names the cause
        return ""
    return header and Attributes([header.elements]).uid("StudyInstanceUID")


def read_instance(source: Source) -> Instance | None:
    """None for a file that is no DICOM object. Never raises: a bad file comes back with its `damage`."""
    instance = Instance(source)
    try:
        if (header := part10.read_header(source)) is None:
            return None
        top = Attributes([header.elements])
        instance = _identify(source, top)
        if not instance.study_uid:
            raise part10.DamagedFileError("it has no StudyInstanceUID")
        return replace(instance, has_pixels=header.pixel_bytes is not None, frames=_frames(source, header, top))
    except part10.DamagedFileError as error:
        return replace(instance, damage=str(error))
    except OSError as error:
        return replace(instance, damage=error.strerror or "it cannot be read")
    except Exception as error:  # malformed bytes, or a damaged archive
        return replace(instance, damage=f"its header cannot be parsed ({type(error).__name__})")


@lru_cache(maxsize=1024, typed=True)
def _shared(value: T) -> T:
    """One object for equal values: a study has thousands of slices, and few distinct headers."""
    return value


def _identify(source: Source, top: Attributes) -> Instance:
    number, sop_class = top.number("SeriesNumber"), top.uid("SOPClassUID")
    series = SeriesHeader(
        uid=top.uid("SeriesInstanceUID"),
        number=None if number is None else int(number),
        description=top.text("SeriesDescription")[:128],
        modality=top.text("Modality").upper()[:16] or ("MR" if "MR Image" in uid.UID(sop_class).name else ""),
        body_part=top.text("BodyPartExamined").upper()[:64],
        laterality=(top.text("Laterality") or top.text("ImageLaterality")).upper(),
        context=" ".join(map(top.text, ("StudyDescription", "ProtocolName", "ReceiveCoilName")))[:256],
        scanner=" ".join(filter(None, map(top.text, ("Manufacturer", "ManufacturerModelName", "StationName")))),
    )
    study_uid, patient_id = top.uid("StudyInstanceUID"), top.text("PatientID")
    return Instance(
        source, _shared(study_uid), _shared(patient_id), _shared(sop_class), top.uid("SOPInstanceUID"), _shared(series)
    )


def _frames(source: Source, header: part10.Header, top: Attributes) -> tuple[Frame, ...]:
    rows, columns = int(top.number("Rows") or 0), int(top.number("Columns") or 0)
    count = int(top.number("NumberOfFrames") or 1)
    if header.pixel_bytes is None:
        if top.text("ImagePositionPatient") or (rows and top.text("BitsAllocated")):
            raise part10.DamagedFileError("it ends before its pixel data")
        return ()
    if not (rows and columns and 0 < count <= limits.MAX_FRAMES_PER_FILE):
        raise part10.DamagedFileError(
            f"it claims {count} frames of {rows} x {columns} pixels; the limit is {limits.MAX_FRAMES_PER_FILE:,} frames"
        )
    needed = rows * columns * count * int(top.number("BitsAllocated") or 0) // 8
    if header.syntax in _NATIVE and header.pixel_bytes < needed:
        raise part10.DamagedFileError(
            f"its pixel data is cut short: {count} x {rows} x {columns} pixels need {needed:,} bytes"
        )
    if top.number("SamplesPerPixel") not in (1, None):
        return ()
    elements, stored = header.elements, _stored(header, top, needed)
    if _PER_FRAME_GROUPS not in elements:
        frame = _frame(source, 0, top, elements, elements, stored) if count == 1 else None
        return (frame,) if frame else ()
    items = elements.items(_PER_FRAME_GROUPS)
    if len(items) != count:
        raise part10.DamagedFileError(f"it claims {count} frames and describes {len(items)}")
    shared = _shared_layers(elements)
    frames = (
        _frame(source, index, Attributes([*_groups(item), *shared]), elements, _philips_group(item, elements), stored)
        for index, item in enumerate(items)
    )
    return tuple(frame for frame in frames if frame)


def _stored(header: part10.Header, top: Attributes, needed: int) -> Stored | None:
    elements, bits, sign = header.elements, top.number("BitsStored") or 0, top.number("PixelRepresentation")
    plain = header.syntax in _PLAIN and elements.stopped_at == PIXEL_DATA and top.number("BitsAllocated") == 16
    if plain and 1 <= bits <= 16 and sign in (0, 1) and needed <= elements.length_at_end <= (header.pixel_bytes or 0):
        return Stored(elements.end, bool(sign), 16 - int(bits))
    return None


def _groups(item: Elements) -> list[Elements]:
    return [group[0] for keyword in _FUNCTIONAL_GROUPS if (group := item.items(keyword_dict[keyword]))]


def _shared_layers(elements: Elements) -> list[Elements]:
    return [*(layer for item in elements.items(_SHARED_GROUPS) for layer in _groups(item)), elements]


def attributes_of(source: Source) -> Attributes:
    """What holds for all of an object's frames."""
    if (header := part10.read_header(source)) is None:
        raise part10.DamagedFileError("it is no DICOM object")
    return Attributes(_shared_layers(header.elements))


def _philips_group(item: Elements, elements: Elements) -> Elements:
    return next(iter(item.items(_PHILIPS_FRAME_GROUP)), elements)


def _frame(
    source: Source, index: int, values: Attributes, top: Elements, philips: Elements, stored: Stored | None
) -> Frame | None:
    position = values.numbers("ImagePositionPatient", 3)
    orientation = values.numbers("ImageOrientationPatient", 6)
    spacing = values.numbers("PixelSpacing", 2)
    if not (position and orientation and spacing):
        return None
    along, down = orientation[:3], orientation[3:]
    skew = sum(a * d for a, d in zip(along, down, strict=True))
    if max(abs(math.hypot(*along) - 1), abs(math.hypot(*down) - 1), abs(skew)) > 0.02:
        return None
    plane = Plane(int(values.number("Rows") or 0), int(values.number("Columns") or 0), spacing, orientation)
    image_type = (values.strings("FrameType") or values.strings("ImageType")) + values.strings("ComplexImageComponent")
    if component := _GE_COMPONENTS.get(int(top.private_number(0x0043, "GEMS_PARM_01", 0x2F, "<h") or 0)):
        image_type += (component,)
    if label := philips.raw(_PHILIPS_LABEL_TYPE):  # spin labelling: two kinds of image at each time
        image_type += tuple(kind for kind in ("CONTROL", "LABEL") if kind.encode() in label)
    protocol = Protocol(
        image_type=tuple(map(str.upper, image_type)),
        sequence=values.strings("ScanningSequence") or values.strings("EchoPulseSequence"),
        options=values.strings("ScanOptions"),
        repetition_ms=values.number("RepetitionTime") or None,
        echo_ms=values.number("EffectiveEchoTime", "EchoTime") or None,
        flip_degrees=values.number("FlipAngle") or None,
    )
    timing = Timing(
        temporal_position=values.number("TemporalPositionIndex", "TemporalPositionIdentifier"),
        trigger_time=values.number("TriggerTime"),
        acquisition_time=values.seconds_of_day("FrameAcquisitionDateTime", "AcquisitionTime", "AcquisitionDateTime"),
        acquisition_number=values.number("FrameAcquisitionNumber", "AcquisitionNumber"),
        content_time=values.seconds_of_day("ContentTime"),
        instance_number=values.number("InstanceNumber"),
        frame_number=index,
    )
    scaling = Scaling(
        slope=values.number("RescaleSlope") or 1.0,
        intercept=values.number("RescaleIntercept") or 0.0,
        philips_slope=philips.private_number(0x2005, "Philips MR Imaging DD 001", 0x0E, "<f") or None,
    )
    has_agent = values.text("ContrastBolusAgent").upper() not in _NO_AGENT
    injection = values.seconds_of_day("ContrastBolusStartTime") or None
    plane, protocol, scaling = _shared(plane), _shared(protocol), _shared(scaling)
    return Frame(source, index, plane, position, protocol, timing, scaling, has_agent, injection, stored)
