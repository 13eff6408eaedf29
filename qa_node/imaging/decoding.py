"""Decode the pixels of DICOM frames."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pydicom.datadict import keyword_for_tag
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import get_decoder
from pydicom.uid import UID

from qa_node.imaging import fast_codecs, part10
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.frames import Frame, RawPixels, Scaling
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.sources import Source
from qa_node.runtime.groups import grouped
from qa_node.taxonomy import Code, NotAssessable

_PIXEL_OPTIONS = {
    "rows": "Rows",
    "columns": "Columns",
    "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored",
    "pixel_representation": "PixelRepresentation",
}
_FramesAndSlices = list[tuple[Frame, np.ndarray]]  # each frame, with the slice of the volume that it fills


def read_frames(frames: Sequence[Frame], *, philips_scale: bool = False) -> np.ndarray:
    """Returns frames of one size as a float32 array (frame, row, column). Raises NotAssessable.

    Each frame is rescaled by its own slope and intercept. With `philips_scale`, the private scale slope is applied
    too, which makes values comparable between Philips series. Inverted MONOCHROME1 values are inverted back.
    """
    plane = frames[0].plane
    voxels = np.empty((len(frames), plane.rows, plane.columns), np.float32)
    for source, frames_of_file in grouped(zip(frames, voxels, strict=True), lambda pair: pair[0].source).items():
        _read_stored_values(source, frames_of_file)
        for frame, target in frames_of_file:
            slope, intercept = _slope_and_intercept(frame.scaling, philips_scale=philips_scale)
            is_rescaled = (slope, intercept) != (1, 0)
            if is_rescaled:
                target[:] = target * np.float64(slope) + intercept
            may_be_nan = is_rescaled or frame.raw_pixels is None  # raw pixels are integers
            if may_be_nan and not np.isfinite(target).all():
                message = f"File {source.name} holds NaN or infinite values. Export it again."
                raise NotAssessable(Code.UNREADABLE, message)
    return _with_air_lowest(voxels) if frames[0].scaling.monochrome1 else voxels


def _with_air_lowest(voxels: np.ndarray) -> np.ndarray:
    """Undoes the inversion of a MONOCHROME1 image.

    MONOCHROME1 only says that low values are shown white. Some writers invert the values to match, and some do not.
    Most of an MR image is dark, so its values are inverted if most of them are high.
    """
    lowest, highest = voxels.min(), voxels.max()
    is_inverted = np.count_nonzero(voxels > (lowest + highest) / 2) > voxels.size / 2
    return highest - voxels if is_inverted else voxels


def pixels_for_comparison(frame: Frame) -> bytes | None:
    """Returns bytes that are equal for copies of one image, or None if the frame's pixels cannot be read."""
    if not frame.syntax:
        return None
    try:
        return read_frames([frame]).tobytes()
    except NotAssessable:
        return None


def _slope_and_intercept(scaling: Scaling, *, philips_scale: bool) -> tuple[float, float]:
    if philips_scale and scaling.philips_slope:
        # The comparable value is the rescaled value, divided by the product of the two slopes.
        return 1 / scaling.philips_slope, scaling.intercept / (scaling.slope * scaling.philips_slope)
    return scaling.slope, scaling.intercept


def _read_stored_values(source: Source, frames: _FramesAndSlices) -> None:
    """Fills the slices with the values of one file, as they are stored."""
    first_frame, _ = frames[0]
    try:
        with blaming_the_file("cannot be decoded"):
            if first_frame.raw_pixels:
                _copy_raw_pixels(source, first_frame.raw_pixels, frames)
            else:
                _decode_pixels(source, frames)
    except DamagedFileError:
        raise NotAssessable(
            Code.UNREADABLE,
            f"The pixels of file {source.name} cannot be decoded ({UID(first_frame.syntax).name[:64]}). "
            "Export it again, uncompressed if the fault recurs.",
        ) from None


def _decode_pixels(source: Source, frames: _FramesAndSlices) -> None:
    """Gives pydicom's decoder only the pixel data. To read the header with pydicom takes as long as to decode."""
    header = part10.read_header(source, whole_file=True)
    assert header and header.elements.stopped_at
    number, stored = Attributes([header.elements]).number, header.elements.last_value()
    decoder, count = get_decoder(header.syntax), int(number("NumberOfFrames") or 1)
    options: dict[str, Any] = {
        name: int(value) for name, key in _PIXEL_OPTIONS.items() if (value := number(key)) is not None
    }
    options |= {"samples_per_pixel": 1, "photometric_interpretation": "MONOCHROME2"}
    options |= {"pixel_keyword": keyword_for_tag(header.elements.stopped_at), "pixel_vr": header.elements.last_vr}
    options["number_of_frames"] = count if decoder.is_native else 1  # each compressed frame is given by itself
    if decoder.is_native:
        for frame, target in frames:
            target[:], _ = decoder.as_array(stored, index=frame.index, **options)
        return
    streams = list(generate_frames(stored, number_of_frames=count))
    for frame, target in frames:
        decode = partial(decoder.as_array, encapsulate([streams[frame.index]]), **options)
        try:
            target[:], _ = decode(decoding_plugin=fast_codecs.NAME)
        except (RuntimeError, ValueError):  # GDCM also reads lossy JPEG, and streams that break the standard
            target[:], _ = decode()


def _copy_raw_pixels(source: Source, raw: RawPixels, frames: _FramesAndSlices) -> None:
    """Reads only the part of the file that holds these frames."""
    rows, columns = frames[0][1].shape
    frame_bytes = 2 * rows * columns
    first, last = min(frame.index for frame, _ in frames), max(frame.index for frame, _ in frames)
    content = source.read(raw.offset + first * frame_bytes, (last + 1 - first) * frame_bytes)
    stored = np.frombuffer(content, "<i2" if raw.signed else "<u2").reshape(last + 1 - first, rows, columns)
    for frame, target in frames:
        pixels = stored[frame.index - first]
        # The unused high bits may hold an overlay, and must be dropped.
        if raw.unused_bits and raw.signed:
            pixels = pixels << raw.unused_bits >> raw.unused_bits
        elif raw.unused_bits:
            pixels = pixels & (0xFFFF >> raw.unused_bits)
        target[:] = pixels
