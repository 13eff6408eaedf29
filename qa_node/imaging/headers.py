"""Read the header of one DICOM object, classic or enhanced, into an `Instance`."""

from dataclasses import replace

from pydicom import uid
from pydicom.datadict import keyword_dict

from qa_node.imaging import limits, part10
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.elements import PIXEL_DATA, Elements
from qa_node.imaging.frame_headers import ImageFile, interned, read_frame
from qa_node.imaging.frames import Frame, Instance, RawPixels, SeriesHeader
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
    first_frame = header.elements.items(_PER_FRAME_GROUPS)[:1]
    own_layers = [group for item in first_frame for group in _functional_groups(item)]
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
        study_uid=interned(top_level.uid("StudyInstanceUID")),
        patient_id=interned(text("PatientID")),
        patient_name=interned(text("PatientName")),
        birth_date=interned(text("PatientBirthDate")),
        sop_class=interned(sop_class),
        sop_uid=top_level.uid("SOPInstanceUID"),
        series=interned(series),
    )


def _frames(source: Source, header: part10.Header, top_level: Attributes) -> tuple[Frame, ...]:
    """Returns the object's grey-scale frames that have a position. Raises DamagedFileError."""
    count = int(top_level.number("NumberOfFrames") or 1)
    pixel_bytes = _checked_pixel_bytes(header, top_level, count)
    if pixel_bytes is None or top_level.number("SamplesPerPixel") not in (1, None):
        return ()
    elements = header.elements
    file = ImageFile(source, elements, interned(header.syntax), _raw_pixels(header, top_level, pixel_bytes))
    shared_layers = _shared_layers(elements)
    if _PER_FRAME_GROUPS not in elements:
        frame = read_frame(file, 0, Attributes(shared_layers), elements) if count == 1 else None
        return (frame,) if frame else ()
    items = elements.items(_PER_FRAME_GROUPS)
    if len(items) != count:
        raise DamagedFileError(f"it claims {count} frames and describes {len(items)}")
    frames = []
    for index, item in enumerate(items):
        attributes = Attributes([*_functional_groups(item), *shared_layers])
        philips_private = next(iter(item.items(_PHILIPS_FRAME_GROUP)), elements)
        if frame := read_frame(file, index, attributes, philips_private):
            frames.append(frame)
    return tuple(frames)


def _checked_pixel_bytes(header: part10.Header, top_level: Attributes, frames: int) -> int | None:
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


def _raw_pixels(header: part10.Header, top_level: Attributes, needed_bytes: int) -> RawPixels | None:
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


def _functional_groups(item: Elements) -> list[Elements]:
    return [group[0] for keyword in _FUNCTIONAL_GROUPS if (group := item.items(keyword_dict[keyword]))]


def _shared_layers(top_level: Elements) -> list[Elements]:
    """Returns the data sets that hold for all frames.

    These are the shared functional groups, the top level, and the items that describe the scale and the injection.
    """
    layers = [group for item in top_level.items(_SHARED_GROUPS) for group in _functional_groups(item)]
    layers += [top_level, *top_level.items(_REAL_WORLD_VALUE_MAPPING)[:1]]
    for agent in top_level.items(_CONTRAST_AGENTS)[:1]:
        layers += agent.items(_ADMINISTRATION_PROFILE)[:1]
    return layers
