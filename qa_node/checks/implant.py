"""Is there an implant? It is a large ball in the breast that has no strands, no vessels and no enhancement."""

import numpy as np
from scipy import ndimage

from qa_node.checks.anatomy import absence
from qa_node.checks.evidence import Evidence, strength
from qa_node.checks.view import View
from qa_node.runtime.threads import map_in_two_threads
from qa_node.taxonomy import Code, Side

_MESSAGE = (
    "A smooth region at least {:.0f} mm across has no tissue texture and takes up no contrast, as an implant does. "
    "Check the patient's history."
)


def _fine(view: View, image: np.ndarray) -> np.ndarray:
    return image - view.smoothed(image, 7.5)


def _enhancement(view: View, side: Side | None) -> np.ndarray:
    """A lone subtraction's zero is its commonest value, which faintly enhancing fat pulls up. Air knows better."""
    image = view.of_breast(view.subtraction, side)
    air = ~view.behind_skin(0.1)[..., view.columns(side)]
    return image - np.median(view.smoothed(image, 12.5)[air]) if view.pre is None and air.any() else image


def _only_noise(view: View, side: Side | None, enhancement: np.ndarray, breast: np.ndarray) -> np.ndarray:
    if view.pair:
        # Anatomy repeats from one phase to the next, and noise does not.
        pre, post = (_fine(view, view.of_breast(phase, side)) for phase in view.pair)
        post = ndimage.shift(post, -view.match.shift_mm / view.spacing_mm, order=1, mode="nearest")
        shared, power = view.smoothed(pre * post, 12.5), view.smoothed(pre**2 + post**2, 12.5) / 2
        plain, noise = shared <= 0.35 * power, power - shared
    else:
        # Living tissue takes up a little agent everywhere, which shows as a mean beside the noise.
        plain = view.smoothed(view.smoothed(enhancement, 7.5) ** 2, 10) <= 0.15 * view.smoothed(enhancement**2, 15)
        power = noise = view.smoothed(_fine(view, enhancement) ** 2, 12.5)
    # Motion hides both signs of life, but leaves the image far rougher than the breast's quietest part.
    return breast & plain & (power <= 3 * np.percentile(noise[breast], 10))


def _judge(view: View, side: Side | None, breast: np.ndarray) -> Evidence:
    enhancement = _enhancement(view, side)
    empty = _only_noise(view, side, enhancement, breast)
    depth = np.zeros(empty.shape, np.float32)
    for box in ndimage.find_objects(empty.view(np.uint8)):
        depth[box] = ndimage.distance_transform_edt(np.pad(empty[box], 1), sampling=view.spacing_mm)[1:-1, 1:-1, 1:-1]
    radius = float(depth.max())
    value = strength(radius, normal=5, limit=11 if view.pair else 12.5)
    # Noise can make fat look plain too, but fat still enhances a little like the tissue around it.
    around = np.median(view.smoothed(enhancement, 7.5)[breast & ~empty]) if (breast & ~empty).any() else 0
    if around <= 0 or enhancement[depth >= 0.6 * radius].mean() > 0.2 * around:
        value /= 3
    return Evidence(Code.IMPLANT, value, _MESSAGE.format(2 * radius + 10), side, view.placed(depth, side))


def check_implant(view: View) -> list[Evidence]:
    breasts = {side: view.behind_skin(0.25)[..., view.columns(side)] for side in view.scan.sides}
    sides = [side for side, breast in breasts.items() if breast.any() and absence(view)[side] < 0.5]
    return map_in_two_threads(lambda side: _judge(view, side, breasts[side]), sides)
