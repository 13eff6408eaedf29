"""Find the parts of a breast that hold nothing but noise: no strands, no vessels and no uptake."""

import numpy as np

from qa_node.quality.regions import BreastRegion
from qa_node.quality.registration import box_mean


def _fine(image: np.ndarray) -> np.ndarray:
    return image - box_mean(image, 3)


def only_noise(breast: BreastRegion, enhancement: np.ndarray) -> np.ndarray:
    """Returns, within the breast's box, where the images hold nothing but noise."""
    scan, mask = breast.scan, breast.mask[breast.box]
    if scan.post:
        seen = breast.in_post
        shift = np.round(np.median(seen.displacement[:, ::4, ::4, ::4], axis=(1, 2, 3))).astype(int)
        pre, post = _fine(seen.pre), np.roll(_fine(seen.image), -shift, (0, 1, 2))
        shared, power = (box_mean(each, 3, times=2) for each in (pre * post, (pre**2 + post**2) / 2))
        plain, noise = shared <= scan.parameters["shared_texture_share"] * power, power - shared
    else:
        smooth_power = box_mean(box_mean(enhancement, 3) ** 2, 3)
        plain = smooth_power <= scan.parameters["faint_uptake_share"] * box_mean(enhancement**2, 5)
        power = noise = box_mean(_fine(enhancement) ** 2, 3, times=2)
    return mask & plain & (power <= scan.parameters["quiet_noise_ratio"] * np.percentile(noise[mask][::5], 10))
