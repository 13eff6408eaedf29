"""Did the contrast agent arrive, and in the right phase?

The agent only ever adds signal, in compact places: heart, vessels, glands. Noise and motion add and remove signal
equally. So the measure is the lopsidedness of the change: +1 if it is all gain, 0 if even, -1 if all loss.
"""

import numpy as np
from scipy import ndimage

from qa_node.checks.evidence import Evidence, strength
from qa_node.checks.view import View
from qa_node.dce.scan import sample
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Code

# A millilitre of vessel that gains a quarter of the tissue signal beyond the noise; less is not judged.
_FLOOR_ML = 0.04
_REVERSED_BELOW, _CLEAR = -0.75, 0.9
_NEIGHBOURS = [(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)]

_NOTHING = "No contrast agent is seen to arrive: {}. Check the injection record, and that the right series were paired."
_REVERSED = (
    "Vessels and tissue darken instead of brightening: the subtraction is pre minus post. "
    "Check the order and the labels of the phases."
)


def check_blank(view: View) -> list[Evidence]:
    if not np.any(view.subtraction):
        cause = "the image is blank" if view.pre is None or not np.ptp(view.pre) else "the two phases are identical"
    elif view.pair and not all(np.ptp(phase) > 1e-3 * np.ptp(view.subtraction) for phase in view.pair):
        cause = "one phase is blank"
    else:
        return []
    return [Evidence(Code.NO_ENHANCEMENT, 1.0, _NOTHING.format(cause))]


def check_contrast(view: View) -> list[Evidence]:
    change = _pair_lopsidedness(view) if view.pair else _lone_lopsidedness(view.subtraction)
    if change < _REVERSED_BELOW:
        return [Evidence(Code.REVERSED_SUBTRACTION, 0.5 - change / 2, _REVERSED, heat=np.maximum(-view.subtraction, 0))]
    message = _NOTHING.format("the phases differ only by noise, motion or receiver gain")
    return [Evidence(Code.NO_ENHANCEMENT, strength(change, normal=0.95, limit=0.55), message)]


def is_reversed(view: View) -> bool:
    return _lone_lopsidedness(view.subtraction) < _REVERSED_BELOW


def _excess(change: np.ndarray, tolerance: np.ndarray | float) -> tuple[float, float]:
    """Squared gain and squared loss beyond the tolerance."""
    beyond = np.abs(change) - tolerance
    energy = np.square(beyond[beyond > 0], dtype=float)
    rising = change[beyond > 0] > 0
    return float(energy[rising].sum()), float(energy[~rising].sum())


def _lone_lopsidedness(subtraction: np.ndarray) -> float:
    values = []
    for image in (subtraction, _blocks(subtraction)):
        gain, loss = _excess(image, np.percentile(np.abs(sample(image)), 90))
        values.append((gain - loss) / (gain + loss or 1))
    return max(values, key=abs)


def _blocks(voxels: np.ndarray) -> np.ndarray:
    """Means over a centimetre, within which the bright and dark rims of a moved edge cancel."""
    return ndimage.uniform_filter(voxels, 4, mode="nearest")[::2, ::2, ::2]


def _pair_lopsidedness(view: View) -> float:
    assert view.pair
    steps = np.round(view.match.shift_mm / view.spacing_mm).astype(int)
    pre, post = (
        phase[tuple(slice(max(0, -step), n - max(0, step)) for step, n in zip(sign * steps, phase.shape, strict=True))]
        for phase, sign in zip(view.pair, (1, -1), strict=True)
    )
    if min(pre.shape) < 3:
        return _lone_lopsidedness(view.subtraction)
    voxel_mm3 = float(view.spacing_mm.prod())
    value = _agreed_change(pre, post, slice(None), voxel_mm3)
    if abs(value) >= _CLEAR:
        return value
    # Where the heart fills a narrow field of view, its uptake passes for a gain. The breasts alone then tell the gain.
    return max(value, _agreed_change(pre, post, view.front, voxel_mm3), key=abs)


def _agreed_change(pre: np.ndarray, post: np.ndarray, rows: slice, voxel_mm3: float) -> float:
    # Blur and poor fit leave the same sign whichever phase predicts the other. Real change is what both agree on.
    forward, backward = map_in_two_threads(_unexplained, (pre, post), (post, pre), (rows, rows))
    change = np.where(forward * backward < 0, np.copysign(np.minimum(np.abs(forward), np.abs(backward)), forward), 0)
    noise = max(3 * 1.4826 * float(np.median(np.abs(sample(change[change != 0])))) if change.any() else 0, 0.06)
    floor = _FLOOR_ML * 1000 / voxel_mm3
    scales = [(_excess(change, noise), floor), (_excess(_blocks(change), max(noise, 0.15)), floor / 8)]
    return max(((gain - loss) / (gain + loss + least) for (gain, loss), least in scales), key=abs)


def _unexplained(known: np.ndarray, other: np.ndarray, rows: slice) -> np.ndarray:
    """What `other` shows beyond `known`, as a share of its tissue signal.

    A robust fit of each voxel to the known one and its six neighbours absorbs gain, blur and a small shift.
    It is made on these `rows`. Air sets the offset: without fat suppression, the darker tissues take up the most agent,
    and a free offset would absorb that too.
    """
    shifted = [
        known[tuple(slice(1 + d, n - 1 + d) for d, n in zip(offset, known.shape, strict=True))]
        for offset in _NEIGHBOURS
    ]
    other = other[1:-1, 1:-1, 1:-1]
    both = shifted[0][:, rows] / np.abs(known).mean() + other[:, rows] / (np.abs(other).mean() or 1)
    tissue = np.flatnonzero(both >= min(0.25 * np.percentile(sample(both), 99), both.max()))
    places = np.unravel_index(tissue[:: tissue.size // 20_000 | 1], both.shape)
    dark = sample(both) <= np.percentile(sample(both), 10)
    known_air, other_air = (np.median(sample(image[:, rows])[dark]) for image in (shifted[0], other))
    design = np.stack([image[places] - known_air for image in shifted], axis=1).astype(float)
    target, weights = other[places] - other_air, np.ones(places[0].size)
    level = float(np.percentile(np.abs(other[places]), 90)) or 1.0
    for _ in range(4):
        fit = np.linalg.lstsq(design * weights[:, None], target * weights)[0].astype(np.float32)
        errors = target - design @ fit
        weights = 1 / np.hypot(1, errors / (1.4826 * np.median(np.abs(errors)) + 1e-6 * level))
    offset = other_air - fit.sum() * known_air
    return (other - offset - sum(weight * image for weight, image in zip(fit, shifted, strict=True))) / level
