"""Bring the post-contrast phases to the intensity scale of the pre-contrast one.

The scale is read from the noise in air, which the contrast agent cannot change. Fat would not do: where it is
suppressed, its vessels raise its signal by as much as 50 %.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Volume
from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.prepared import SPARSE, PreparedScan
from qa_node.quality.profile import Profile
from qa_node.quality.regions import NotMeasurable, Phase
from qa_node.repairs.correction import CannotRepair, Correction, changed, post_phases, with_phases

_MIN_NOISE = 0.005  # of the tissue signal. With less, the scanner has filtered the air or set it to zero.
_SAME_SCALE = 1.04  # on one scale, the noise of two phases differs by up to 2 %
_FAT_VOXELS = 4000  # of each breast; more would not change the median


def match_scales(scan: Scan, profile: Profile) -> tuple[Scan, Correction]:
    """Multiplies each post-contrast phase by a factor, and adds an offset if the phases were stored with one."""
    if scan.pre is None:
        raise CannotRepair("The scale cannot be changed in a subtraction without its phases.")
    prepared = PreparedScan(scan, profile)
    pre_zero, pre_noise = _zero_and_noise(prepared, prepared.first)
    if pre_noise < _MIN_NOISE * prepared.tissue_signal:
        raise CannotRepair("The air holds no noise, so the scale cannot be told from enhancement.")
    posts, parameters = [], {}
    for post in post_phases(scan):
        phase = prepared.later_phase(post.name, post.load())
        zero, _ = _zero_and_noise(prepared, phase)
        factor = _noise_ratio(_air(prepared, prepared.first) - pre_zero, _air(prepared, phase) - zero)
        if 1 / _SAME_SCALE < factor < _SAME_SCALE and abs(zero - pre_zero) < pre_noise / 2:
            posts.append(post)
            continue
        fat_levels = _fat_levels(prepared, phase) - [pre_zero, zero]
        lowest, highest = profile.parameters["rescaled_fat_low_ratio"], profile.parameters["rescaled_fat_high_ratio"]
        if not lowest * fat_levels[0] < factor * fat_levels[1] < highest * fat_levels[0]:
            raise CannotRepair(f"In {post.name}, the noise and the fat tell of different scales.")
        offset = pre_zero - factor * zero
        posts.append(changed(post, partial(_rescaled, factor=factor, offset=offset)))
        parameters[post.name] = {"factor": float(f"{factor:.5g}"), "offset": float(f"{offset:.5g}")}
    if not parameters:
        raise CannotRepair("The noise is the same in all phases, so they have one scale and differ in something else.")
    return with_phases(scan, scan.pre, posts), Correction(parameters)


def _zero_and_noise(prepared: PreparedScan, phase: Phase) -> tuple[float, float]:
    """Returns the stored value that stands for no signal, and how far air lies above it.

    The lowest value of a magnitude image is close to 0. If it is negative, or nearly as high as air, it is an offset.
    """
    lowest, air = float(np.nanmin(phase.native.voxels[SPARSE])), prepared.air_level(phase) + phase.floor
    zero = 0.0 if 0 <= lowest < air / 2 else lowest
    return zero, air - zero


def _air(prepared: PreparedScan, phase: Phase) -> np.ndarray:
    return phase.image[prepared.air] + phase.floor


def _noise_ratio(pre_air: np.ndarray, post_air: np.ndarray) -> float:
    """Returns pre over post in the half of the air that is darkest in both, and so holds no ghost of the heart."""
    if not np.median(post_air) > 0:
        raise CannotRepair("The air of a post-contrast phase holds no noise.")
    brightness = pre_air / np.median(pre_air) + post_air / np.median(post_air)
    darkest = brightness <= np.median(brightness)
    return float(pre_air[darkest].sum() / post_air[darkest].sum())


def _fat_levels(prepared: PreparedScan, phase: Phase) -> np.ndarray:
    """Returns the median of the breasts' fat in the pre-contrast phase and in `phase`, as stored."""
    values = []
    for breast in prepared.breasts:
        with suppress(NotMeasurable):
            values.append(BreastInPhase(prepared, breast, phase).aligned(breast.fat, _FAT_VOXELS))
    if not values:
        raise CannotRepair("Too little fat is in view to confirm the scale.")
    return np.median(np.hstack(values), axis=1) + np.array([prepared.first.floor, phase.floor])


def _rescaled(volume: Volume, factor: float, offset: float) -> Volume:
    return volume.with_voxels(volume.voxels * np.float32(factor) + np.float32(offset))
