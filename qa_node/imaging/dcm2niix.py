"""Recover what a NIfTI file that dcm2niix wrote says about its DICOM series.

dcm2niix writes the series' attributes to a JSON file of the same name, called a sidecar. Without one, the file's name
and the description in its header still give the series number, the echo time and the acquisition time.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qa_node.imaging.attributes import parse_time
from qa_node.imaging.frames import Frame, Instance, Plane, Scaling, SequenceParameters, SeriesHeader, Timing
from qa_node.imaging.series import Series, Stack
from qa_node.imaging.sources import File
from qa_node.imaging.volume import Grid, VolumeHeader
from qa_node.imaging.volume_files import VolumeFile, stem_of
from qa_node.taxonomy import NotAssessable

_MAX_JSON_BYTES = 2**22
_HEADER_TEXT = re.compile(r"TE=(?P<echo_ms>\d+(?:\.\d+)?);Time=(?P<time>\d+)")
# What dcm2niix adds to a name for an echo, a component, a single image or a series with even slice spacing.
_ADDITIONS = re.compile(r"(?:_(?:e\d+|ph|real|imaginary|ADC|i\d{5}|t\d{3,}|Eq_\d|Tilt_\d|ROI\d+))+$")
_COMPONENTS = {"ph": "PHASE", "real": "REAL", "imaginary": "IMAGINARY", "ADC": "ADC"}
# The input folder and the protocol, the study's date and time (0 if they were removed), and the series number.
_DEFAULT_NAME = re.compile(r"(?P<description>.*)_(?P<study_time>\d{14}|0)_(?P<number>\d{1,10})[a-z]?")
_BIDS_SESSION = re.compile(r"sub-[^_]+(?:_ses-[^_]+)?(?=_)")


def read_json(path: Path) -> dict[str, Any]:
    """Returns the object in a small JSON file; an empty one if there is no such file, or it holds something else."""
    if not path.is_file() or path.stat().st_size > _MAX_JSON_BYTES:
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def sidecar_of(path: Path) -> Path:
    """Returns where a volume file's sidecar would be. A series that was resliced shares that of its original."""
    return path.with_name(re.sub(r"_(?:Eq|Tilt)_\d$", "", stem_of(path)) + ".json")


def study_name(file: VolumeFile) -> str | None:
    """Returns a name that the files of one study share, or None if dcm2niix did not write this file.

    The user chooses how dcm2niix names files. What remains of a name without its series' part names the study.
    """
    sidecar, name = read_json(sidecar_of(file.path)), _ADDITIONS.sub("", stem_of(file.path))
    if "SeriesNumber" not in sidecar:
        default, header = _DEFAULT_NAME.fullmatch(name), file.readable_header
        if not (default and header and _HEADER_TEXT.match(header.description)):
            return None
        return f"{name.partition('_')[0]}_{default['study_time']}"
    if match := _BIDS_SESSION.match(name):
        return match[0]
    name = f"_{_words(name)}_"
    texts = sorted((_words(str(sidecar.get(key, ""))) for key in ("SeriesDescription", "ProtocolName")), key=len)
    for text in filter(None, reversed(texts)):
        name = name.replace(f"_{text}_", "_", 1)
    # The series number is the last such number in the name, and a letter follows it if two names would be equal.
    name = re.sub(rf"^(.*)_0*{re.escape(str(sidecar['SeriesNumber']))}[a-z]?_", r"\1_", name)
    return str(sidecar.get("StudyInstanceUID") or name.strip("_"))


def series_of(file: VolumeFile, *, is_converted: bool = True) -> Series:
    """Returns a volume file as a series with one stack. Unless dcm2niix wrote it, only its grid is known."""
    try:
        header, problem = file.header, None
    except NotAssessable as error:
        header, problem = VolumeHeader(Grid((1, 1, 1), np.eye(4))), error.finding
    values = _Sidecar(
        _from_name_and_header(file.path, header) | read_json(sidecar_of(file.path)) if is_converted else {}
    )
    series, protocol = _series_header(values, file.path), _protocol(values, file.path)
    # dcm2niix may leave out a leading zero, as in "08:05:3.100000".
    start_time = parse_time(re.sub(r"(?<![\d.])(\d)(?!\d)", r"0\1", values.text("AcquisitionTime")))
    start = Timing(acquisition_time=start_time or None, acquisition_number=values.number("AcquisitionNumber"))
    source, grid = File(file.path.parent, file.path.name), header.grid
    columns, rows, slices = grid.size
    plane = Plane(rows, columns, tuple(grid.spacing_mm[1::-1]), tuple(grid.direction[:, :2].T.ravel()))
    frames = tuple(
        Frame(source, index, plane, tuple(grid.centre_mm), protocol, Timing() if index else start, Scaling())
        for index in range(header.volumes)
    )
    stack = Stack(series, [[frame] * slices for frame in frames], grid, ("volume_number",), problem, file=file)
    return Series(series, [Instance(source, series=series, has_pixels=True, frames=frames)], [stack])


class _Sidecar(NamedTuple):
    """The values of a sidecar. One of the wrong type is treated as absent."""

    values: dict[str, Any]

    def text(self, *keys: str) -> str:
        return " ".join(str(self.values[key]) for key in keys if key in self.values)

    def strings(self, key: str) -> tuple[str, ...]:
        """Several values are a list, or one text in which a backslash or an underscore separates them."""
        value = self.values.get(key, "")
        parts = value if isinstance(value, list) else re.split(r"\\|_(?!GEMS)", str(value))
        return tuple(str(part).strip().upper() for part in parts if part)

    def number(self, key: str, factor: float = 1) -> float | None:
        value = self.values.get(key)
        return value * factor if isinstance(value, int | float) and abs(value) < 1e15 else None


def _series_header(values: _Sidecar, path: Path) -> SeriesHeader:
    number = values.number("SeriesNumber")
    return SeriesHeader(
        uid=values.text("SeriesNumber"),
        number=None if number is None else int(number),
        description=values.text("SeriesDescription")[:128],
        modality=values.text("Modality").upper()[:16] or "MR",
        body_part=values.text("BodyPartExamined").upper()[:64],
        context=values.text("ProtocolName", "ReceiveCoilName")[:256],
        scanner=values.text("Manufacturer", "ManufacturersModelName", "StationName"),
        file_name=path.name,
    )


def _protocol(values: _Sidecar, path: Path) -> SequenceParameters:
    additions = _ADDITIONS.search(stem_of(path))
    components = [_COMPONENTS[part] for part in (additions[0].split("_") if additions else ()) if part in _COMPONENTS]
    return SequenceParameters(
        image_type=(*values.strings("ImageType"), *components),
        sequence=values.strings("ScanningSequence"),
        options=values.strings("ScanOptions"),
        # For a 4D file, RepetitionTime can be the time between volumes.
        repetition_ms=values.number("RepetitionTimeExcitation", 1000) or values.number("RepetitionTime", 1000),
        echo_ms=values.number("EchoTime", 1000),
        flip_degrees=values.number("FlipAngle"),
    )


def _from_name_and_header(path: Path, header: VolumeHeader) -> dict[str, Any]:
    """Returns what the file itself says, under the keys and in the units of a sidecar."""
    values: dict[str, Any] = {}
    if default := _DEFAULT_NAME.fullmatch(_ADDITIONS.sub("", stem_of(path))):
        values |= {"SeriesDescription": default["description"], "SeriesNumber": int(default["number"])}
    if stated := _HEADER_TEXT.match(header.description):
        values |= {"EchoTime": float(stated["echo_ms"]) / 1000, "AcquisitionTime": stated["time"].zfill(6)}
    return values


def _words(text: str) -> str:
    """Returns the letters and digits of a text, joined by "_". dcm2niix replaces other characters in names."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))
