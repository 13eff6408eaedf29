"""Noise, and the balance between the breasts."""

from contextlib import suppress

import numpy as np

from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.measurements.enhancement import above_noise
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable
from qa_node.runtime.statistics import robust_spread

_NOISE_SLICES = 3


def snr(seen: BreastInPhase) -> float:
    """Returns the tissue signal over the standard deviation of the noise in the breast.

    The noise is measured on the scanner's own voxels, as the difference between the two diagonals of a small square.
    That removes shading and straight edges. Texture would count as noise, so the same is done on the difference
    of two phases, which has no texture, and the smaller estimate is taken.
    """
    scan, breast = seen.scan, seen.breast
    assert scan.post
    other = scan.post if seen.phase is scan.first else scan.first
    axis = scan.slice_axis
    inside = np.zeros_like(breast.mask)
    inside[breast.box] = breast.inner
    indices = [scan.native_indices(each) for each in range(3)]
    across, rows, columns = indices.pop(axis), *indices
    areas = inside.sum(axis=tuple({0, 1, 2} - {axis}))[across].cumsum()
    lag = max(
        round(scan.parameters["noise_distance_mm"] / np.delete(seen.phase.native.grid.spacing_mm[::-1], axis).min()), 1
    )
    own, differences = [], []
    for index in np.searchsorted(areas, areas[-1] * np.arange(1, _NOISE_SLICES + 1) / (_NOISE_SLICES + 1)):
        mask = inside.take(across[index], axis)[rows[:-lag:2]][:, columns[:-lag:2]]
        first, second = (
            _diagonals(np.moveaxis(each.native.voxels, axis, 0)[index], lag)[mask] for each in (seen.phase, other)
        )
        own.append(first)
        differences.append(first - second)
    values = [each[~np.isnan(each)] for each in map(np.concatenate, (own, differences))]
    noise = min(_spread(each) for each in values)
    if not noise:
        raise NotMeasurable("the image has no noise")
    scale = 1.0
    with suppress(NotMeasurable):  # a phase on a larger scale has more noise, and more signal too
        scale = max(scan.skin_ratio(seen.phase) / scan.parameters["skin_enhancement_ratio"], 1)
    return scale * above_noise(scan.tissue_signal, scan.air_level(scan.first)) / noise


def _diagonals(plane: np.ndarray, lag: int) -> np.ndarray:
    """For independent noise, the result has the standard deviation of the noise."""
    return (plane[:-lag:2, :-lag:2] + plane[lag::2, lag::2] - plane[lag::2, :-lag:2] - plane[:-lag:2, lag::2]) / 2


def _spread(values: np.ndarray) -> float:
    """The root mean square without outliers. Unlike a median, it does not jump in steps if the values are integers."""
    bound = 4 * robust_spread(values, centre=0) or np.inf
    return float(np.sqrt(np.mean(np.square(values[np.abs(values) <= bound], dtype=float)))) if values.size else 0.0


def side_signal_ratio(seen: BreastInPhase) -> float:
    """Returns this breast's signal over that of the other, above the noise floor.

    Breasts differ in how much gland they have. So the ratio is taken in fat and in the brightest twentieth of each
    breast, and the one nearer to 1 is returned.
    """
    others = [each for each in seen.scan.breasts if each is not seen.breast]
    if not others:
        raise NotMeasurable("only one breast is in view")
    air, ratios = seen.scan.air_level(seen.phase), []
    values = [seen.phase.image[each.box][::2, ::2][each.mask[each.box][::2, ::2]] for each in (seen.breast, others[0])]
    if min(each.size for each in values) < 100:
        raise NotMeasurable("too little of a breast is in view")
    for own, other in zip(*(np.percentile(each, [30, 95]) for each in values), strict=True):
        if max(own, other) > 2 * air:
            ratios.append(above_noise(own, air) / max(above_noise(other, air), 0.01 * own, 1e-20))
    if not ratios:
        raise NotMeasurable("neither breast gives more signal than air")
    return min(ratios, key=lambda ratio: abs(np.log(ratio + 1e-9)))


def breast_to_muscle_ratio(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the signal of the breast's skin or gland over that of the chest wall, above the noise floor.

    This finds a breast that is dark all over, where no other breast is in view or both are dark.
    """
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    air, image = scan.air_level(scan.first), scan.first.image[breast.box]
    if scan.muscle_signal <= 2 * air:
        raise NotMeasurable("the chest wall gives little more signal than air")
    brightest = max(np.percentile(image[breast.skin], 75), np.percentile(image[breast.inner], 90))
    return above_noise(brightest, air) / above_noise(scan.muscle_signal, air)
