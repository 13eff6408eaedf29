"""Read the pixels of a DICOM phase into a volume."""

from collections import defaultdict

import numpy as np
from pydicom.pixels import pixel_array

from qa_node.imaging import part10
from qa_node.imaging.frames import Frame, RawPixels, Scaling
from qa_node.imaging.series import Phase
from qa_node.imaging.sources import Source
from qa_node.imaging.volume import Volume
from qa_node.taxonomy import Code, NotAssessable

_FramesAndSlices = list[tuple[Frame, np.ndarray]]  # each frame, with the slice of the volume that it fills


def has_philips_scale(phase: Phase) -> bool:
    """Returns whether every frame has the private scale slope of Philips."""
    return all(frame.scaling.philips_slope for frame in phase.frames)


def load_phase(phase: Phase, *, philips_scale: bool = False) -> Volume:
    """Returns the phase as float32, with each frame rescaled by its own slope and intercept. Raises NotAssessable.

    With `philips_scale`, the private scale slope is applied too. That makes values comparable between Philips series.
    """
    grid = phase.stack.grid
    voxels = np.empty(grid.size[::-1], np.float32)
    by_file: defaultdict[Source, _FramesAndSlices] = defaultdict(list)
    for frame, target in zip(phase.frames, voxels, strict=True):
        by_file[frame.source].append((frame, target))
    for source, frames in by_file.items():
        _read_stored_values(source, frames)
        for frame, target in frames:
            slope, intercept = _slope_and_intercept(frame.scaling, philips_scale=philips_scale)
            is_rescaled = (slope, intercept) != (1, 0)
            if is_rescaled:
                target[:] = target * np.float64(slope) + intercept
            may_be_nan = is_rescaled or frame.raw_pixels is None
            if may_be_nan and not np.isfinite(target).all():
                message = f"File {source.name} holds NaN or infinite values. Export it again."
                raise NotAssessable(Code.UNREADABLE, message)
    return Volume(voxels, grid.affine)


def _slope_and_intercept(scaling: Scaling, *, philips_scale: bool) -> tuple[float, float]:
    if philips_scale and scaling.philips_slope:
        # The comparable value is the rescaled value, divided by the product of the two slopes.
        return 1 / scaling.philips_slope, scaling.intercept / (scaling.slope * scaling.philips_slope)
    return scaling.slope, scaling.intercept


def _read_stored_values(source: Source, frames: _FramesAndSlices) -> None:
    """Fills the slices with the values of one file, as they are stored."""
    first_frame, _ = frames[0]
    encoding = "unknown encoding"
    try:
        if first_frame.raw_pixels:
            _copy_raw_pixels(source, first_frame.raw_pixels, frames)
            return
        dataset = part10.read_dataset(source)
        encoding = dataset.file_meta.TransferSyntaxUID.name[:64]
        for frame, target in frames:
            target[:] = pixel_array(dataset, index=frame.index)
    except Exception as error:  # every decoder has errors of its own
        raise NotAssessable(
            Code.UNREADABLE,
            f"The pixels of file {source.name} cannot be decoded ({encoding}; {type(error).__name__}). "
            "Export it again, uncompressed if the fault recurs.",
        ) from None


def _copy_raw_pixels(source: Source, raw: RawPixels, frames: _FramesAndSlices) -> None:
    """Reads only the part of the file that holds these frames."""
    rows, columns = frames[0][1].shape
    frame_bytes = 2 * rows * columns
    first, last = min(frame.index for frame, _ in frames), max(frame.index for frame, _ in frames)
    content = source.read(raw.offset + first * frame_bytes, (last + 1 - first) * frame_bytes)
    stored = np.frombuffer(content, "<i2" if raw.signed else "<u2").reshape(-1, rows, columns)
    for frame, target in frames:
        pixels = stored[frame.index - first]
        if raw.unused_bits:
            # The high bits may hold an overlay. Shifting up and back drops them, and keeps the sign.
            pixels = pixels << raw.unused_bits >> raw.unused_bits
        target[:] = pixels
