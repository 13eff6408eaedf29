"""Did the contrast agent arrive, and between these two phases? Do the phases share one intensity scale?"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import ndimage

from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import NotMeasurable, Phase
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_ML, Tissue

_NEIGHBOURS = ndimage.generate_binary_structure(3, 1)
_SAMPLE = 4000


def above_noise(signal: float, air: float) -> float:
    """Removes the floor that noise adds to the mean of a magnitude image."""
    return float(np.sqrt(max(signal**2 - air**2, 0)))


def _blood(scan: PreparedScan, *phases: Phase) -> list[np.ndarray]:
    """The values of the blood pool in each phase."""
    blood = scan.tissues.mask(Tissue.BLOOD_POOL)
    needed_ml = scan.parameters["blood_pool_ml"]
    if scan.scan.sides == ("right",):
        needed_ml = scan.parameters["blood_pool_behind_right_breast_ml"]
    if blood.sum() * VOXEL_ML < needed_ml:
        raise NotMeasurable("the heart is not in view")
    values = [phase.image[blood] for phase in phases]
    if all(
        np.percentile(each, 75) <= scan.parameters["blood_to_air_ratio"] * scan.air_level(phase)
        for each, phase in zip(values, phases, strict=True)
    ):
        raise NotMeasurable("the heart gives no more signal than air")
    return values


def _vessel_enhancement_percent(seen: BreastInPhase) -> float:
    """The gain in the 0.4 or 5 mL of the breast that gain most, less the loss in those that lose most.

    The agent only adds signal; noise and motion add and remove it equally. A voxel is compared with the brightest of
    its neighbours in the other phase, so that a slightly moved edge does not count. The result is relative to the
    tissue signal.
    """
    near = box_mean(seen.breast.mask[seen.breast.box], 5) > 0
    here = np.nonzero(near)
    there = np.round(here + seen.displacement[:, near]).astype(int).clip(0, np.array(near.shape)[:, None] - 1)
    pre, post = seen.pre[here], seen.image[*there]
    # The receiver's gain may differ. It shows in the darker or the brighter half, whichever enhances less.
    halves = np.array_split(np.argsort(pre[::3]) * 3, 2)
    medians = np.array([[np.median(phase[half]) for phase in (pre, post)] for half in halves])
    gain = min((second / first for first, second in medians if min(first, second) > 0), default=1)
    pre_around, post_around = (ndimage.maximum_filter(image, footprint=_NEIGHBOURS) for image in (seen.pre, seen.image))
    gains, losses = np.sort(post / gain - pre_around[here]), np.sort(pre - post_around[*there] / gain)
    volumes_ml = seen.scan.parameters["vessel_ml"], seen.scan.parameters["gland_patch_ml"]
    counts = np.minimum([round(ml / VOXEL_ML) for ml in volumes_ml], pre.size // 4)
    return float(100 * (gains[-1 - counts] - losses[-1 - counts]).max() / seen.scan.tissue_signal)


def intensity_scale_ratio(seen: BreastInPhase) -> float:
    """Returns the larger of the two phases' scales over the smaller one."""
    gain = _receiver_gain(seen)
    return max(gain, 1 / gain)


def _receiver_gain(seen: BreastInPhase) -> float:
    """Post over pre in what the agent does not change: fat, and the noise in air.

    Fat enhances a little, and ghosts brighten the air. Both raise an estimate, so the lower one is taken. A higher
    gain must also show in the bright tissues, to which ghosts and noise add little.
    """
    scan, logs = seen.scan, []
    levels = scan.air_level(scan.first), scan.air_level(seen.phase)
    air_has_noise = min(levels) > 0.005 * scan.tissue_signal
    if air_has_noise:
        logs.append(np.log(levels[1] / levels[0]))
    with suppress(NotMeasurable):
        pre, post = seen.aligned(seen.breast.fat, _SAMPLE)
        if min(np.median(pre), np.median(post)) > 0.02 * scan.tissue_signal:
            ratios = post[pre > 0] / pre[pre > 0]
            logs.append(np.log(max(np.percentile(ratios, 40), 1e-3)))
    if not logs:
        raise NotMeasurable("neither fat nor air has a signal")
    if not air_has_noise and 0 < logs[0] < np.log(scan.parameters["fat_enhancement_ratio"]):
        raise NotMeasurable("the air has no noise, and the fat may have enhanced")
    agreed = 0 if min(logs) < 0 < max(logs) else min(logs)
    if agreed > 0:
        pre, post = seen.aligned(seen.breast.mask[seen.breast.box], _SAMPLE)
        is_bright = pre > max(np.percentile(pre, 75), 0)
        if is_bright.any():
            agreed = np.clip(np.log(np.percentile(post[is_bright] / pre[is_bright], 35)), 0, agreed)
    return float(np.exp(agreed))


class Enhancement:
    """How much one post-contrast phase is enhanced. `views` has each breast in that phase."""

    def __init__(self, views: Sequence[BreastInPhase]) -> None:
        self._views, self._scan, self._phase = views, views[0].scan, views[0].phase

    @cached_property
    def _in_vessels(self) -> list[float]:
        found = []
        for seen in self._views:
            with suppress(NotMeasurable):
                found.append(_vessel_enhancement_percent(seen))
        return found

    @cached_property
    def _blood_levels(self) -> tuple[float, float]:
        """The upper quartile of the blood pool before and after contrast, on one scale and above the noise floor."""
        scan, gain = self._scan, 1.0
        with suppress(NotMeasurable):
            gain = _receiver_gain(self._views[0])
        pre, post = (float(np.percentile(values, 75)) for values in _blood(scan, scan.first, self._phase))
        air = min(scan.air_level(scan.first), pre / scan.parameters["blood_to_air_ratio"])
        return above_noise(pre, air), above_noise(post / gain, air)

    def blood_percent(self) -> float:
        """Returns (post - pre) / pre in the blood pool."""
        pre, post = self._blood_levels
        percent = 100 * (post / max(pre, 0.05 * post, 1e-20) - 1)
        scan = self._scan
        if percent >= scan.parameters["clear_blood_gain_percent"]:
            return percent
        # No tissue enhances more than blood. If one does, the label is wrong or a saturation band hides the heart,
        # unless the blood is bright and hardly changes because it already held the agent.
        some_gain, bright = scan.parameters["vessel_gain_percent"], scan.parameters["bright_blood_to_muscle_ratio"]
        is_exceeded = max(self._in_vessels, default=0) > max(percent, some_gain)
        if is_exceeded and (percent > some_gain or self._blood_over_muscle() < bright):
            raise NotMeasurable("the heart cannot be told from its surroundings")
        return percent

    def peak_percent(self) -> float:
        """Returns the gain of the blood pool or of a breast's vessels, whichever is larger, over the tissue signal."""
        found = []
        with suppress(NotMeasurable):
            pre, post = self._blood_levels
            found.append(100 * (post - pre) / self._scan.tissue_signal)
        if max(found, default=0) < self._scan.parameters["vessel_gain_percent"]:
            found += self._in_vessels
        if not found:
            raise NotMeasurable("neither the heart nor a breast is in view")
        return max(found)

    def pre_blood_to_muscle_ratio(self) -> float:
        """Returns the upper quartile of the blood pool over that of the chest wall in front of it, before contrast.

        Inflow and uniformity filters also make blood bright. So this tells something only if blood gains little more.
        """
        if self.blood_percent() >= self._scan.parameters["arrival_gain_percent"]:
            raise NotMeasurable("the agent clearly arrives after the first phase")
        return self._blood_over_muscle()

    def _blood_over_muscle(self) -> float:
        scan = self._scan
        blood = scan.tissues.mask(Tissue.BLOOD_POOL)
        in_front = blood.any(axis=1, keepdims=True) & ~np.logical_or.accumulate(blood, axis=1)
        muscle = scan.first.image[scan.tissues.mask(Tissue.CHEST_WALL) & in_front]
        if muscle.size < 100:
            raise NotMeasurable("the chest wall is not in view")
        return float(np.percentile(scan.first.image[blood], 75) / max(np.percentile(muscle, 75), 1e-20))
