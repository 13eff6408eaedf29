"""Recognise a subtraction that was made in unsigned integers, where -1 became 65535."""

import numpy as np

_BIT_DEPTHS = (8, 12, 16, 32)
# Noise puts a large part of any subtraction just below zero. Wrapped, these values crowd at the top of the range.
_MIN_WRAPPED_FRACTION = 0.005
_MIN_CROWDING = 5


def wrap_modulus(values: np.ndarray) -> float | None:
    """Returns the power of two that was added to a subtraction's negative values, or None if they did not wrap.

    `values` is a sample of its voxels. The range is divided into eighths. A wrapped subtraction fills the lowest and
    the highest eighth, and has little in between.
    """
    highest = float(values.max())
    modulus = next((2.0**bits for bits in _BIT_DEPTHS if 7 / 8 * 2**bits < highest <= 2**bits), None)
    if modulus is None or values.min() < 0 or (values != np.round(values)).any():
        return None
    # Padding is exactly 0, and a saturated image has a peak at exactly its highest value. Neither shows wrapping.
    eighths, _ = np.histogram(values[(values > 0) & (values != modulus - 1)], bins=8, range=(0, modulus))
    has_low_crowd = eighths[0] > _MIN_CROWDING * eighths[4]
    has_high_crowd = eighths[7] > max(_MIN_CROWDING * eighths[5], _MIN_WRAPPED_FRACTION * values.size)
    return modulus if has_low_crowd and has_high_crowd else None


def unwrapped(voxels: np.ndarray, modulus: float) -> np.ndarray:
    """Returns the signed values. Enhancement is stronger than any loss of signal, so it keeps more of the range."""
    return np.where(voxels > 5 / 8 * modulus, voxels - np.float32(modulus), voxels)
