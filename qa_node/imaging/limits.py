"""The largest input that is read. Each limit is well above any breast MR study, and is listed in docs/input.md."""

import math

from qa_node.imaging.read_errors import DamagedFileError

MAX_MATRIX = 4096
MAX_VOLUME_VOXELS = 2**29
MAX_FRAMES_PER_FILE = 50_000
MAX_FILE_BYTES = 4 * 2**30
MAX_ARCHIVE_MEMBERS = 500_000
MAX_INFLATION = 200  # MR images compress by a factor of 2 to 10
ALWAYS_INFLATED_BYTES = 2**28  # a small blank image compresses much further, and does no harm
SPACING_RANGE_MM = (0.01, 100.0)
MAX_EXTENT_MM = 2500.0


def inflates_too_much(compressed_bytes: int, inflated_bytes: int) -> bool:
    """Returns whether compressed data is past the limit of inflation."""
    return inflated_bytes > max(ALWAYS_INFLATED_BYTES, MAX_INFLATION * compressed_bytes)


def check_inflation(file_bytes: int, inflated_bytes: int) -> None:
    """Raises DamagedFileError if a file of this size is not to be inflated to `inflated_bytes`."""
    if inflated_bytes > MAX_FILE_BYTES:
        raise DamagedFileError(f"it inflates to more than the limit of {MAX_FILE_BYTES // 2**30} GiB")
    if inflates_too_much(file_bytes, inflated_bytes):
        raise DamagedFileError(f"it inflates to more than the limit of {MAX_INFLATION} times its size")


def grid_problem(size: tuple[int, ...], spacing_mm: tuple[float, ...]) -> str | None:
    """Returns why a grid of this size and spacing cannot be a scan of a person, or None if it can."""
    shape = " x ".join(map(str, size))
    if min(size) < 1 or max(size) > MAX_MATRIX or math.prod(size) > MAX_VOLUME_VOXELS:
        return f"its size is {shape} voxels; the limits are {MAX_MATRIX} a side and {MAX_VOLUME_VOXELS:,} in all"
    low, high = SPACING_RANGE_MM
    axes = zip(size, spacing_mm, strict=True)
    if not all(low <= step <= high and count * step <= MAX_EXTENT_MM for count, step in axes):
        steps = " x ".join(f"{step:.4g}" for step in spacing_mm)
        return (
            f"it has {shape} voxels of {steps} mm; "
            f"a voxel must measure {low:g} to {high:g} mm, and the volume at most {MAX_EXTENT_MM:g} mm"
        )
    return None
