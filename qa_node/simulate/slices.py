"""What the simulated faults of the slices suite share, and the control that shows whether that leaves a trace.

A fault takes a `SliceHost` and a random generator. It returns the pre-contrast and the first post-contrast phase, with
the axes (phase, slice, row, column). This pair may be complex, as an MR image is before its magnitude is taken.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

PIXEL_MM = 0.7  # as in a breast crop
IN_PLANE = (-2, -1)
# Every sample loses this margin. A moved slice is filled from it, so no sample shows pixels from beyond the edge.
MARGIN_PIXELS = 7
_SPLINE_ORDER = 5  # a lower order would smooth the noise


@dataclass(frozen=True)
class SliceHost:
    """The study that gets a fault, and that of another patient. Both have the axes (phase, slice, row, column)."""

    phases: np.ndarray
    donor: np.ndarray

    @property
    def pair(self) -> np.ndarray:
        """The pre-contrast and the first post-contrast phase."""
        return self.phases[:2]

    @cached_property
    def tissue_level(self) -> float:
        """The typical pre-contrast signal of tissue that holds water: the median above Otsu's threshold."""
        pre = smoothed(self.phases[0], 1)
        pre = pre.clip(max=np.percentile(pre, 98))  # a skin marker must not become the bright class
        return float(np.median(pre[pre >= threshold_otsu(pre.ravel())]))

    @cached_property
    def body(self) -> np.ndarray:
        """A mask (slice, row, column) of what is not air. Suppressed fat can be as dark as air, so gaps are closed."""
        bright = smoothed(self.pair.mean(axis=0), 1) > 0.3 * self.tissue_level
        closed = smoothed(smoothed(bright.astype(float), 4) > 0.15, 4) > 0.8
        return np.stack([ndimage.binary_fill_holes(each) for each in bright | closed])

    @cached_property
    def noise_level(self) -> float:
        """The standard deviation of the noise in one phase, from the quietest quarter of the body's subtraction."""
        subtraction = self.phases[1] - self.phases[0]
        local = local_rms(subtraction - smoothed(subtraction, 3))
        return float(np.percentile(local[self.body], 25) / np.sqrt(2))

    @cached_property
    def position_mm(self) -> np.ndarray:
        """The coordinates of each pixel, from the middle of the slice. The shape is (2, row, column)."""
        shape = self.phases.shape[-2:]
        return (np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2) * PIXEL_MM


SliceFault = Callable[[SliceHost, np.random.Generator], np.ndarray]


def simulate(fault: SliceFault, study: np.ndarray, donor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the study's first two phases with the fault, in 8 bits and without the margin.

    `donor` is a study of another patient. The brightest pixel keeps its stored value. So nothing is clipped, and the
    range does not show the fault.
    """
    pair = without_margin(np.abs(fault(SliceHost(_dithered(study, rng), _dithered(donor, rng)), rng)))
    return np.round(pair * (without_margin(study[:2]).max() / pair.max())).astype(np.uint8)


def without_margin(images: np.ndarray) -> np.ndarray:
    """Returns the part of each slice that a sample shows."""
    return images[..., MARGIN_PIXELS:-MARGIN_PIXELS, MARGIN_PIXELS:-MARGIN_PIXELS]


def _dithered(stored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spreads each stored value over its rounding interval. Otherwise scaling would leave gaps in the histogram."""
    return stored + rng.uniform(-0.5, 0.5, stored.shape) * (stored > 0)


def do_nothing(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """The control: the same patient, lying a little differently. It is resampled, scaled and stored as a fault is."""
    return warped(host.pair, rigid_displacement(host, rng) / 2)


def smoothed(images: np.ndarray, sigma_mm: float) -> np.ndarray:
    """Applies a Gaussian filter within each slice."""
    return ndimage.gaussian_filter(images.astype(float), sigma_mm / PIXEL_MM, axes=IN_PLANE)


def local_rms(images: np.ndarray) -> np.ndarray:
    """Returns the root mean square of the pixels within about 2 mm."""
    return np.sqrt(smoothed(images**2, 2))


def noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Returns complex noise with a standard deviation of 1 in each part.

    Neighbouring pixels are correlated, as they are after a scanner's interpolation.
    """
    parts = smoothed(rng.normal(size=(2, *shape)), rng.uniform(0.3, 0.5))
    return (parts[0] + 1j * parts[1]) / parts.std()


def attenuated(host: SliceHost, pair: np.ndarray, gain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiplies the signal by `gain`. Where that is below 1, new noise keeps the noise level as it was."""
    lost_noise = host.noise_level * np.sqrt(1 - np.minimum(gain, 1) ** 2)
    return pair * gain + lost_noise * noise(pair.shape, rng)


def distance_along_random_direction(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """Returns each pixel's coordinate in mm along a random direction, with the shape (row, column)."""
    return np.tensordot(_random_direction(rng), host.position_mm, 1)


def region(host: SliceHost, share: float, edge_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Returns a map (row, column) that is 1 on one side of a curved line, where `share` of the body lies, else 0."""
    bend = smoothed(rng.normal(size=host.phases.shape[-2:]), 12)
    distance = distance_along_random_direction(host, rng) + 5 * bend / bend.std()
    edge = np.quantile(np.broadcast_to(distance, host.body.shape)[host.body], share)
    return (1 + np.tanh((edge - distance) / edge_mm)) / 2


def rigid_displacement(host: SliceHost, rng: np.random.Generator) -> np.ndarray:
    """Returns the displacement in mm, (2, row, column), of a shift by 3 to 7 mm and a turn by up to 3 degrees."""
    shift = rng.uniform(3, 7) * _random_direction(rng)
    rows, columns = host.position_mm
    return shift[:, None, None] + np.radians(rng.uniform(-3, 3)) * np.stack([-columns, rows])


def warped(images: np.ndarray, displacement_mm: np.ndarray) -> np.ndarray:
    """Resamples each slice at its pixels' positions plus the displacement, which has the shape (2, row, column)."""
    coordinates = np.indices(images.shape[-2:]) + displacement_mm / PIXEL_MM
    slices = images.reshape(-1, *images.shape[-2:])
    moved = [ndimage.map_coordinates(each, coordinates, order=_SPLINE_ORDER, mode="mirror") for each in slices]
    return np.reshape(moved, images.shape)


def filtered_in_k_space(
    images: np.ndarray, weights: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Weights the lines of k-space along the rows or the columns. `weights` takes frequencies in cycles per mm.

    The slices are cut from a larger field of view. So they are continued by their mirror image, which leaves no seam.
    """
    axis = int(rng.choice(IN_PLANE))
    lines = np.moveaxis(images, axis, -1)
    continued = np.concatenate([lines, lines[..., ::-1]], axis=-1)
    frequencies = np.fft.fftfreq(continued.shape[-1], PIXEL_MM)
    filtered = np.fft.ifft(np.fft.fft(continued) * weights(frequencies))
    return np.moveaxis(filtered[..., : lines.shape[-1]], -1, axis)


def in_one_phase(host: SliceHost, change: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Returns the pair, with `change` applied to one of its phases."""
    pre, post = host.pair
    return np.stack([change(pre), post] if rng.random() < 0.5 else [pre, change(post)])


def _random_direction(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])
