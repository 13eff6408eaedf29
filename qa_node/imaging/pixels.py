"""Decode a planned phase into a volume."""

from collections import defaultdict

import numpy as np
from pydicom.pixels import pixel_array

from qa_node.imaging import part10
from qa_node.imaging.headers import Frame, Stored
from qa_node.imaging.series import Phase
from qa_node.imaging.sources import Source
from qa_node.imaging.volume import Volume
from qa_node.taxonomy import Code, NotAssessable


def has_philips_scale(phase: Phase) -> bool:
    return all(frame.scaling.philips_slope for frame in phase.frames)


def load_phase(phase: Phase, *, philips_scale: bool = False) -> Volume:
    """Each frame is rescaled by itself. `philips_scale` gives the values that compare between Philips series."""
    grid = phase.stack.grid
    voxels = np.empty(grid.size[::-1], np.float32)
    by_source: defaultdict[Source, list[tuple[Frame, np.ndarray]]] = defaultdict(list)
    for frame, target in zip(phase.frames, voxels, strict=True):
        by_source[frame.source].append((frame, target))
    for source, frames in by_source.items():
        _decode(source, frames)
        for frame, target in frames:
            slope, intercept, philips_slope = frame.scaling
            if philips_scale and philips_slope:
                slope, intercept = 1 / philips_slope, intercept / (slope * philips_slope)
            if (slope, intercept) != (1, 0):
                target[:] = target * np.float64(slope) + intercept
            if (frame.stored is None or (slope, intercept) != (1, 0)) and not np.isfinite(target).all():
                raise NotAssessable(
                    Code.UNREADABLE, f"File {source.name} holds NaN or infinite values. Export it again."
                )
    return Volume(voxels, grid.affine)


def _decode(source: Source, frames: list[tuple[Frame, np.ndarray]]) -> None:
    encoding = "unknown encoding"
    try:
        if stored := frames[0][0].stored:
            return _copy(source, stored, frames)
        dataset = part10.read_dataset(source)
        encoding = dataset.file_meta.TransferSyntaxUID.name[:64]
        for frame, target in frames:
            target[:] = pixel_array(dataset, index=frame.index)
    except Exception as error:  # every codec has errors of its own
        raise NotAssessable(
            Code.UNREADABLE,
            f"The pixels of file {source.name} cannot be decoded ({encoding}; {type(error).__name__}). "
            "Export it again, uncompressed if the fault recurs.",
        ) from None


def _copy(source: Source, stored: Stored, frames: list[tuple[Frame, np.ndarray]]) -> None:
    """Reads only the stretch of the file that holds these frames."""
    shape, indices = frames[0][1].shape, [frame.index for frame, _ in frames]
    first, size = min(indices), 2 * shape[0] * shape[1]
    content = source.read(stored.offset + first * size, (max(indices) + 1 - first) * size)
    words = np.frombuffer(content, "<i2" if stored.signed else "<u2").reshape(-1, *shape)
    for frame, target in frames:
        pixels = words[frame.index - first]
        target[:] = pixels << stored.unused_bits >> stored.unused_bits if stored.unused_bits else pixels
