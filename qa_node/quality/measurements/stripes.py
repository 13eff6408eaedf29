"""Stripes from a spike in k-space, and lines from radio-frequency interference."""

from functools import lru_cache, reduce

import numpy as np
from scipy import fft

from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import NotMeasurable, Phase

_SLICES = 3
_SLAB = 32  # planes of the working grid
_MIN_SIZE = 16
_MIN_CYCLES = 5  # across the image; fewer cannot be told from anatomy and shading
_CANDIDATES = 12
_RING = 3  # the window spreads a peak over its direct neighbours, and leaves nothing this many frequencies away
_LINE_PIECES = 8
_LINE_MM = 6  # a line of interference is narrower than twice this


def stripe_strength_percent(scan: PreparedScan, phase: Phase) -> float:
    """Returns the amplitude of the strongest stripes, or of a line across the image, relative to the tissue signal.

    Wide stripes are sought in a thick slab of the working grid, and fine ones in a few of the scanner's slices.
    """
    slices = np.moveaxis(phase.native.voxels, scan.slice_axis, 0)
    if min(slices.shape[1:]) < _MIN_SIZE:
        raise NotMeasurable("the slices are too small")
    if not scan.front.any():
        raise NotMeasurable("no breast is in view")
    planes = slices[np.arange(1, _SLICES + 1) * len(slices) // (_SLICES + 1)] - np.float32(phase.floor)
    pixel_mm = np.delete(phase.native.grid.spacing_mm[::-1], scan.slice_axis)
    # Clipping keeps the heart and lesions from filling the spectrum.
    brightest = 1.5 * scan.tissue_signal
    amplitudes = [_wave_amplitude(scan, planes.clip(max=brightest)), _line_amplitude(planes, pixel_mm)]
    if (rough := _rough_slice(scan, slices)) is not None:
        amplitudes.append(_wave_amplitude(scan, (slices[[rough]] - np.float32(phase.floor)).clip(max=brightest)))
    if min(phase.image.shape) >= _MIN_SIZE:
        first = max(len(phase.image) - _SLAB, 0) // 2
        amplitudes.append(_wave_amplitude(scan, phase.image[None, first : first + _SLAB].clip(max=brightest)))
    return 100 * max(amplitudes) / scan.tissue_signal


def _rough_slice(scan: PreparedScan, slices: np.ndarray) -> int | None:
    """The slice whose median roughness is far above that of most slices, if there is one."""
    rows, columns = (slice(None, None, max(size // 16, 2)) for size in slices.shape[1:])
    here, below, beside = (
        each[:, rows, columns] for each in (slices[:, :-2, :-2], slices[:, 2:, :-2], slices[:, :-2, 2:])
    )
    roughness = np.median(np.abs(below - here) + np.abs(beside - here), axis=(1, 2))
    if roughness.max() > scan.parameters["rough_slice_ratio"] * np.median(roughness):
        return int(roughness.argmax())
    return None


@lru_cache(maxsize=4)
def _window_and_weights(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A Hann window, and a weight for each frequency that offsets how the spectrum of anatomy falls."""
    window = reduce(np.multiply.outer, [np.hanning(size).astype(np.float32) for size in shape])
    cycles = [np.fft.fftfreq(size, 1 / size) for size in shape[:-1]] + [np.arange(shape[-1] // 2 + 1)]
    radius = np.sqrt(reduce(np.add.outer, [np.square(each, dtype=np.float32) for each in cycles]))
    return window, np.where(radius < _MIN_CYCLES, 0, radius * np.sqrt(radius))


def _wave_amplitude(scan: PreparedScan, images: np.ndarray) -> float:
    """The amplitude of the highest isolated peak in the mean power spectrum of `images`, which are 2D or 3D.

    Stripes lie in every slice, and a peak from anatomy, such as two breasts side by side, in few. So a peak counts no
    more than its median over the images.
    """
    shape, axes = images.shape[1:], tuple(range(1, images.ndim))
    window, weights = _window_and_weights(shape)
    spectra = fft.rfftn((images - images.mean(axis=axes, keepdims=True)) * window, axes=axes)
    powers = spectra.real**2 + spectra.imag**2
    power = powers.mean(axis=0)
    peaks = np.argpartition((power * weights).ravel(), -_CANDIDATES)[-_CANDIDATES:]
    offsets = np.indices([2 * _RING + 1] * len(shape)).reshape(len(shape), -1).T - _RING
    places = (np.array(np.unravel_index(peaks, power.shape)).T[:, None] + offsets) % shape
    # Half of the spectrum is stored. The other half is its mirror image.
    places = np.where(places[..., -1:] >= power.shape[-1], -places % shape, places)
    in_each, distance = powers[:, *np.moveaxis(places, -1, 0)], np.abs(offsets).max(axis=1)
    around = in_each.mean(axis=0)
    on_ring = around[:, distance == _RING].max(axis=1, keepdims=True)
    in_peak = np.minimum(around, np.median(in_each, axis=0))[:, distance <= 1]
    excess = in_peak - scan.parameters["peak_to_ring_ratio"] * on_ring
    return float(np.sqrt(4 * excess.clip(min=0).sum(axis=1).max() / (window.size * np.square(window).sum())))


def _line_amplitude(planes: np.ndarray, pixel_mm: np.ndarray) -> float:
    """How much a row or column exceeds those on both its sides, in all `planes` and along its whole length.

    Skin can run straight for a long way, but not from edge to edge and in every slice.
    """
    amplitudes = [0.0]
    for lines, step_mm in ((planes, pixel_mm[0]), (planes.swapaxes(1, 2), pixel_mm[1])):
        pieces = np.stack([piece.mean(axis=2) for piece in np.array_split(lines, _LINE_PIECES, axis=2)])
        gap = min(max(round(_LINE_MM / step_mm), 1), lines.shape[1] // 4)
        excess = pieces[..., gap:-gap] - np.maximum(pieces[..., : -2 * gap], pieces[..., 2 * gap :])
        lowest_but_two = np.sort(excess.reshape(-1, excess.shape[-1]), axis=0)[2]
        amplitudes.append(float(lowest_but_two.max()))
    return max(amplitudes)
