"""Displaced copies of the body, as periodic motion and a failed unfolding of parallel imaging leave them."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import fft

from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import NotMeasurable, Phase
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_MM
from qa_node.runtime.statistics import robust_spread

_EDGE_VOXELS = 4  # many scanners fade the image at its edges, and each edge looks like a copy of the other
_EVERY = 3  # lines that are searched, along one of the two other axes
_MIN_EDGES = 100


class Copy(NamedTuple):
    """The likeliest copy along an array `axis`. It lies `shift` voxels from its source, in either direction.

    Attributes:
        is_clear: Whether the fine detail repeats there far better than by chance.
        ratio: The copy's signal over that of its source, as a median over the body's edges.
        full_share: The share of those edges whose copy is too strong for a ghost.
    """

    axis: int
    shift: int
    is_clear: bool
    ratio: float
    full_share: float


_found: WeakKeyDictionary[Phase, list[Copy]] = WeakKeyDictionary()


def copies_in(scan: PreparedScan, phase: Phase) -> list[Copy]:
    """Returns the likeliest copy along each axis that is long enough. It starts or ends in a breast."""
    if phase not in _found:
        if not scan.front.any():
            raise NotMeasurable("no breast is in view")
        texture = normalised_texture(phase.image)
        _found[phase] = [copy for axis in range(3) if (copy := _copy_along(scan, phase, texture, axis))]
    return _found[phase]


def normalised_texture(image: np.ndarray) -> np.ndarray:
    """Returns the finest detail over its local contrast. So gland counts as much as skin, and a copy as its source."""
    detail = image - box_mean(image, 3)
    power = box_mean(detail * detail, 5)
    return detail / np.sqrt(power + np.float32(0.05 * power.mean() + 1e-30))


def steps_along(texture: np.ndarray, axis: int) -> np.ndarray:
    """Returns the differences between neighbours. They remove what runs along `axis`, and so matches at any shift."""
    steps = np.roll(texture, -1, axis) - texture
    ends = np.moveaxis(steps, axis, 0)
    ends[:_EDGE_VOXELS] = ends[-_EDGE_VOXELS:] = 0
    return steps


def _copy_along(scan: PreparedScan, phase: Phase, texture: np.ndarray, axis: int) -> Copy | None:
    size = phase.image.shape[axis]
    distances_mm = np.minimum(np.arange(size), size - np.arange(size)) * VOXEL_MM
    shifts = np.flatnonzero(distances_mm >= scan.parameters["copy_distance_mm"])
    if not shifts.size:
        return None
    # Only lines through a breast are searched. Behind the breasts, every scan has ghosts of the heart.
    lines = list(scan.front_box)
    lines[axis] = slice(None)
    thinned = 2 if axis == 0 else 0
    lines[thinned] = slice(lines[thinned].start, lines[thinned].stop, _EVERY)
    arrays = phase.image, texture, scan.front, scan.air
    image, texture, front, air = (np.moveaxis(each[*lines], axis, 0) for each in arrays)
    edges = steps_along(texture, 0)
    spectra = fft.rfft(edges, axis=0) * fft.rfft(edges * front, axis=0).conj()
    surface = fft.irfft(spectra.sum(axis=(1, 2)), size)
    chance = np.percentile(np.abs(surface[shifts]), 75)
    needed = max(scan.parameters["copy_correlation"] * surface[0], scan.parameters["copy_over_chance_ratio"] * chance)
    shift, inverted_shift = (int(shifts[(sign * surface[shifts]).argmax()]) for sign in (1, -1))
    is_clear = bool(surface[shift] > needed) and _is_exact(scan, edges * front, np.roll(edges, -shift, 0), axis)
    samples, full_shares, full = [], [0.0], scan.parameters["strongest_ghost_ratio"]
    for in_air, in_body in _edge_ratios(scan, image, air, shift):
        anywhere = np.concatenate([in_air, in_body])
        samples += [in_air, anywhere] if is_clear else [in_air]  # tissue has edges of its own
        if anywhere.size >= _MIN_EDGES:  # by chance, edges of either sign meet equally often
            full_shares.append(float(np.mean(anywhere > full) - np.mean(anywhere < -full)))
    if -surface[inverted_shift] > needed:  # a ghost adds to tissue with any phase, so it may darken it
        samples += [in_body for _, in_body in _edge_ratios(scan, image, air, inverted_shift)]
    # A median ignores what lies in only a part of the air, such as a marker or skin that the tissue map missed.
    ratio = max([0.0, *(_median_lower_bound(each) for each in samples if each.size >= _MIN_EDGES)])
    return Copy(axis, min(shift, size - shift), is_clear, ratio, max(full_shares))


def _is_exact(scan: PreparedScan, edges: np.ndarray, shifted: np.ndarray, axis: int) -> bool:
    """Whether the two agree far better as they lie than 6 to 9 mm to one side. `axis` was moved to the front.

    Layers that run in parallel, and two breasts of one shape, look like a copy too. But they still do so then.
    """
    sideways = ((1, 2), (2, 1)) if axis == 0 else ((1, 1), (2, 2))  # along the thinned axis, one line is enough
    beside = max(
        np.vdot(edges, np.roll(shifted, lines, across) + np.roll(shifted, -lines, across)) / 2
        for across, lines in sideways
    )
    return bool(beside < scan.parameters["beside_copy_share"] * np.vdot(edges, shifted))


def _median_lower_bound(values: np.ndarray) -> float:
    """The size of the median, less twice its standard error. In a subtraction, the edges may be as faint as noise.

    The standard error of a median is 1.25 times that of a mean.
    """
    return abs(float(np.median(values))) - 2.5 * robust_spread(values) / np.sqrt(values.size)


def _edge_ratios(
    scan: PreparedScan, image: np.ndarray, air: np.ndarray, shift: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of the strongest edges along axis 0: the edge that lies `shift` voxels away, over this edge.

    Yields, for each direction, the ratios of those whose copy falls into air, and those of the others.
    """
    step = np.roll(image, -1, 0) - np.roll(image, 1, 0)
    step[:_EDGE_VOXELS] = step[-_EDGE_VOXELS:] = 0
    heights = np.abs(step)
    is_edge = heights > 0.4 * np.percentile(heights[:, ::2], 99.5)
    # The two flat faces of a saturation band look like an edge and its copy. Skin is not that flat.
    is_edge[is_edge.mean(axis=(1, 2)) > scan.parameters["flat_edge_share"]] = False
    sources = np.nonzero(is_edge)
    for steps in (shift, -shift):
        targets = ((sources[0] + steps) % len(image), *sources[1:])
        ratios = step[targets] / step[sources]
        yield ratios[air[targets] & (ratios != 0)], ratios[~air[targets] & (ratios != 0)]


def ghost_ratio(scan: PreparedScan, phase: Phase) -> float:
    """Returns the largest share of the body's signal that appears again, displaced along one axis."""
    if not (copies := copies_in(scan, phase)):
        raise NotMeasurable("the image is too small")
    return max(copy.ratio for copy in copies)
