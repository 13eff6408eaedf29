"""Is a lone volume a subtraction at all? Its intensities tell CT and plain MR images from one."""

import numpy as np

from qa_node.checks.evidence import Evidence, strength
from qa_node.checks.view import View
from qa_node.dce.scan import most_common, sample
from qa_node.taxonomy import Code

_CT = "Air, fat and soft tissue each have one even value, as in CT. Supply the breast MR subtraction."
_NO_CHEST = "The image shows no lungs, so it is not of the chest. Check which series was sent."
_MAGNITUDE = (
    "All tissue is brighter than air, as in a single pre-contrast, post-contrast or T2 image. "
    "Supply the subtraction, or both phases."
)


def _hounsfield(view: View) -> tuple[float, float]:
    """The share of the body within 15 % of water, with air as -1000 whatever the scale; and the share of lung."""
    image = view.subtraction if view.pre is None else view.pre
    values = sample(image)
    water = float(np.percentile(values, 90))
    dark = values[values < water - 0.6 * (water - np.percentile(values, 25))]
    if dark.size < 0.1 * values.size:
        return 0.0, 0.0
    air = most_common(dark[dark > np.percentile(dark, 75) - 0.3 * (water - np.percentile(dark, 75))])
    water = float(np.median(values[values > (air + water) / 2]))
    units = 1000 * (image - water) / (water - air)
    if (np.abs(sample(units) + 1000) < 60).mean() < 0.08:
        return 0.0, 0.0
    middle = units[len(units) // 4 : -(len(units) // 4) or None, : units.shape[1] * 2 // 3]
    inside = middle[np.logical_or.accumulate(middle > -300, axis=1)]
    body = sample(units)[sample(units) > -750]
    return float((np.abs(body) < 150).mean()), float(((inside > -950) & (inside < -600)).mean()) if inside.size else 0.0


def check_ct(view: View) -> list[Evidence]:
    if view.scan.pre is not None and view.scan.pre.voxels[::4].min() >= 0:
        return []  # unsuppressed fat can be as even as CT, and a pair of MR phases must not pay for that
    even, lung = _hounsfield(view)
    evidence = [Evidence(Code.WRONG_MODALITY, strength(even, normal=0.25, limit=0.68), _CT)]
    if evidence[0].finding:
        evidence.append(Evidence(Code.WRONG_ANATOMY, strength(lung, normal=0.2, limit=0.07), _NO_CHEST))
    return evidence


def check_magnitude(view: View) -> list[Evidence]:
    """Three signs of a subtraction, each of which can be faint.

    Its noise reaches far below the level of air, where a plain image ends at zero, about two deviations down. Noise
    takes some of its fat below that level too. And its fat is dim beside its brightest parts.
    """
    if view.pair:
        return []
    front, breasts = view.subtraction[:, view.front], view.behind_skin(0.1)
    air, values = float(np.percentile(sample(view.smoothed(front, 10)), 8)), sample(view.native.voxels)
    below = air - values[values < air]
    signs = float(np.percentile(below, 99.9) / np.sqrt(np.mean(below**2))) if below.size > 100 else 0.0
    if breasts.any():
        signs += 25 * float(view.averaged(view.native.voxels <= air)[:, view.front][breasts].mean())
        top = np.percentile(sample(view.subtraction), 99.5)
        signs -= 5 * float(np.clip((np.percentile(front[breasts], 25) - air) / (top - air or 1) - 0.05, 0, 0.2))
    return [
        Evidence(
            Code.NOT_A_SUBTRACTION, strength(np.log(max(signs, 0.1)), normal=np.log(9), limit=np.log(3.5)), _MAGNITUDE
        )
    ]
