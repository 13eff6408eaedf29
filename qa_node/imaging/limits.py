"""The largest input that is read. Each is well above any breast MR study, and listed in docs/input.md."""

MAX_MATRIX = 4096
MAX_VOLUME_VOXELS = 2**29
MAX_FRAMES_PER_FILE = 50_000
MAX_FILE_BYTES = 4 * 2**30
MAX_ARCHIVE_MEMBERS = 500_000
MAX_INFLATION = 200
FREE_INFLATION_BYTES = 2**28
SPACING_RANGE_MM = (0.01, 100.0)
MAX_EXTENT_MM = 2500.0


def is_bomb(packed_bytes: int, inflated_bytes: int) -> bool:
    """MR images deflate 2 to 10 times. Small blank ones go much further, and do no harm."""
    return inflated_bytes > max(FREE_INFLATION_BYTES, MAX_INFLATION * packed_bytes)


def grid_problem(size: tuple[int, ...], spacing_mm: tuple[float, ...]) -> str | None:
    """Why a grid cannot be a scan of a person, or None."""
    low, high = SPACING_RANGE_MM
    shape = " x ".join(map(str, size))
    if min(size) < 1 or max(size) > MAX_MATRIX or size[0] * size[1] * size[2] > MAX_VOLUME_VOXELS:
        return f"its size is {shape} voxels; the limits are {MAX_MATRIX} a side and {MAX_VOLUME_VOXELS:,} in all"
    if not all(low <= step <= high and n * step <= MAX_EXTENT_MM for n, step in zip(size, spacing_mm, strict=True)):
        steps = " x ".join(f"{step:.4g}" for step in spacing_mm)
        return (
            f"it has {shape} voxels of {steps} mm; "
            f"a voxel must measure {low:g} to {high:g} mm, and the volume at most {MAX_EXTENT_MM:g} mm"
        )
    return None
