"""The values of a DICOM header that planning needs: one `Instance` for each object, and a `Frame` for each image."""

from dataclasses import dataclass, field
from typing import NamedTuple

from qa_node.imaging.sources import Source


class SeriesHeader(NamedTuple):
    """The attributes of a series. `context` joins the study description, the protocol name and the coil's name."""

    uid: str
    number: int | None = None
    description: str = ""
    modality: str = "MR"
    body_part: str = ""
    laterality: str = ""
    context: str = ""
    scanner: str = ""  # manufacturer, model and station name
    file_name: str = ""  # if the series has been converted to a volume file
    is_fractional: bool = False  # if it is a Segmentation

    @property
    def label(self) -> str:
        """What messages call the series, such as "series 8 (t1 dyn)"."""
        if self.file_name:
            return self.file_name
        number = "without a number" if self.number is None else self.number
        return f"series {number} ({self.description})" if self.description else f"series {number}"


class SequenceParameters(NamedTuple):
    """The sequence parameters that give a frame its contrast."""

    image_type: tuple[str, ...] = ()
    sequence: tuple[str, ...] = ()  # Scanning Sequence, or Echo Pulse Sequence
    options: tuple[str, ...] = ()  # Scan Options
    repetition_ms: float | None = None
    echo_ms: float | None = None
    flip_degrees: float | None = None
    spectral_suppression: str = ""  # Spectrally Selected Suppression


class Plane(NamedTuple):
    """A frame's matrix and orientation, which all frames of a volume share."""

    rows: int
    columns: int
    spacing_mm: tuple[float, ...]  # between rows, between columns
    orientation: tuple[float, ...]  # Image Orientation (Patient): along a row, then down a column


class Timing(NamedTuple):
    """The tags that may put frames in time order, the most trusted first.

    `trigger_time` is in milliseconds. The other two times are in seconds after midnight.
    """

    temporal_position: float | None = None
    trigger_time: float | None = None
    acquisition_time: float | None = None
    acquisition_number: float | None = None
    content_time: float | None = None
    instance_number: float | None = None
    frame_number: float | None = None

    @property
    def acquisition(self) -> tuple[float | None, ...]:
        """The tags that say when the frame was acquired. Unlike the others, a copy or a reconstruction keeps them."""
        return self.temporal_position, self.trigger_time, self.acquisition_time, self.acquisition_number


class Scaling(NamedTuple):
    """How stored values become signal: `slope` times the value, plus `intercept`.

    `philips_slope` is the private scale slope (2005,100E). `monochrome1` says that low values are shown white.
    """

    slope: float = 1.0
    intercept: float = 0.0
    philips_slope: float | None = None
    monochrome1: bool = False


class StatedCounts(NamedTuple):
    """How large a header says that its acquisition is. Each count is None if the header does not say."""

    images: int | None = None  # Images in Acquisition: the slices of one volume, or of all volumes
    temporal_positions: int | None = None
    slices: int | None = None  # the private Number of Slices (2001,1018) of Philips


class RawPixels(NamedTuple):
    """How to read uncompressed little-endian 16-bit pixels straight from a file. `offset` is the first frame's."""

    offset: int
    signed: bool
    unused_bits: int


@dataclass(frozen=True, slots=True)
class Frame:
    """One image with a position in the patient.

    Attributes:
        index: Its place among the frames of its file, from 0.
        position_mm: The centre of its first pixel, in LPS coordinates.
        has_agent: Whether its header says that a contrast agent has been given.
        injection_time: When the injection began, in seconds after midnight.
        syntax: The transfer syntax of its file; "" for a frame that is known only from a list, and has no pixels.
        raw_pixels: None if the pixels need a decoder.
    """

    source: Source = field(compare=False)
    index: int
    plane: Plane
    position_mm: tuple[float, ...]
    protocol: SequenceParameters
    timing: Timing
    scaling: Scaling
    has_agent: bool = False
    injection_time: float | None = None
    counts: StatedCounts = field(default_factory=StatedCounts)
    syntax: str = field(default="", compare=False)
    raw_pixels: RawPixels | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Instance:
    """One DICOM object. `frames` holds its images that have a position. `damage` says why it cannot be used, if so."""

    source: Source = field(compare=False)
    study_uid: str = ""
    patient_id: str = ""
    sop_class: str = ""
    sop_uid: str = ""
    series: SeriesHeader = field(default_factory=lambda: SeriesHeader(""))
    has_pixels: bool = False
    frames: tuple[Frame, ...] = ()
    damage: str | None = None
    patient_name: str = ""
    birth_date: str = ""
