"""Run every measurement on a scan: on each breast, each phase and each stored subtraction."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from qa_node.dce.scan import DeferredPhase, scan_of_subtraction
from qa_node.imaging.volume import Volume
from qa_node.quality.anomaly_map import map_anomalies
from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.causes import faults_among, without_meaningless
from qa_node.quality.measurements import (
    anatomy,
    anomaly,
    classes,
    copies,
    coverage,
    enhancement,
    fat,
    implant,
    modality,
    motion,
    signal,
    stripes,
    subtraction,
    voids,
    wrap,
)
from qa_node.quality.prepared import SUBTRACTION, PreparedScan
from qa_node.quality.profile import default_profile
from qa_node.quality.readings import Reading, read
from qa_node.quality.regions import BreastRegion, Phase
from qa_node.quality.tissues import Content, View
from qa_node.runtime.threads import map_in_two_threads

_OF_THE_SCAN: dict[str, Callable[[PreparedScan], float]] = {
    "flipped_probability": partial(classes.view_probability, View.FLIPPED),
    "rotated_probability": partial(classes.view_probability, View.ROTATED),
    "upside_down_probability": classes.upside_down_probability,
    "thorax_only_probability": partial(classes.view_probability, View.THORAX),
    "other_anatomy_probability": partial(classes.view_probability, View.OTHER_ANATOMY),
    "ct_soft_tissue_percent": modality.ct_soft_tissue_percent,
    "gain_asymmetry": subtraction.gain_asymmetry,
    "darkening_ratio": subtraction.darkening_ratio,
    "blood_to_muscle_gain_ratio": subtraction.blood_to_muscle_gain_ratio,
    "single_phase_probability": partial(classes.content_probability, Content.SINGLE_PHASE),
    "reversed_probability": partial(classes.content_probability, Content.REVERSED),
    "no_agent_probability": partial(classes.content_probability, Content.NO_AGENT),
    "mismatch_probability": partial(classes.content_probability, Content.MISMATCHED),
    "clipped_percent": subtraction.clipped_percent,
    "overflow_percent": subtraction.overflow_percent,
    "heart_offset_mm": anatomy.heart_offset_mm,
    "water_to_fat_ratio": fat.water_to_fat_ratio,
    "pixel_size_mm": coverage.pixel_size_mm,
    "aliased_percent": wrap.aliased_percent,
}
_OF_THE_ANATOMY: dict[str, Callable[[PreparedScan, BreastRegion], float]] = {
    "breast_volume_ml": anatomy.breast_volume_ml,
    "implant_volume_ml": implant.implant_volume_ml,
    "flat_chest_percent": anatomy.flat_chest_percent,
    "front_margin_mm": coverage.front_margin_mm,
    "side_margin_mm": coverage.side_margin_mm,
    "head_foot_margin_mm": coverage.head_foot_margin_mm,
}
_OF_A_BREAST: dict[str, Callable[[PreparedScan, BreastRegion], float]] = _OF_THE_ANATOMY | {
    "subtraction_motion_mm": motion.subtraction_motion_mm,
    "unsuppressed_fat_percent": fat.unsuppressed_fat_percent,
    "breast_to_muscle_ratio": signal.breast_to_muscle_ratio,
    "wrap_percent": wrap.wrap_percent,
    "largest_void_mm": voids.largest_void_mm,
}
_OF_ANY_PHASE: dict[str, Callable[[PreparedScan, Phase], float]] = {
    "blank_slice_count": coverage.blank_slice_count,
    "ghost_ratio": copies.ghost_ratio,
    "stripe_strength_percent": stripes.stripe_strength_percent,
}
_OF_A_BREAST_IN_ANY_PHASE: dict[str, Callable[[BreastInPhase], float]] = {
    "snr": signal.snr,
    "signal_loss_percent": voids.signal_loss_percent,
    "side_signal_ratio": signal.side_signal_ratio,
}
_OF_A_BREAST_AFTER_CONTRAST: dict[str, Callable[[BreastInPhase], float]] = {
    "motion_mm": motion.motion_mm,
    "phase_correlation": motion.phase_correlation,
    "blur_mm": motion.blur_mm,
    "fat_change_percent": fat.fat_change_percent,
    "intensity_scale_ratio": enhancement.intensity_scale_ratio,
}


def measure(scan: PreparedScan) -> list[Reading]:
    """Returns at least one reading of each measurement in the catalogue."""
    readings = [read("changed_voxels_percent", subtraction.changed_voxels_percent, scan)]
    if not readings[0].value:
        reason = "the subtraction is blank"
    else:
        readings += _of_all_images(scan) + _of_further_subtractions(scan)
        reason = "the study has no stored subtraction" if scan.post else "the study has a subtraction and no phases"
    taken = {reading.name for reading in readings}
    return readings + [Reading(name, None, reason=reason) for name in MEASUREMENTS if name not in taken]


def _of_all_images(scan: PreparedScan) -> list[Reading]:
    """Within each round the longest tasks come first, so that both threads end together."""
    for breast in scan.breasts:
        breast.stacks = anomaly.slice_stacks(scan, breast)
    of_images: list[Callable[[], Iterable[Reading]]] = [partial(_of_the_image, scan, scan.first)]
    if scan.post:
        phases: list[Phase | DeferredPhase] = [scan.post, *scan.scan.later_posts, scan.first]
        of_images = [*(partial(_of_a_phase, scan, phase) for phase in phases), partial(_of_the_difference, scan)]
    of_anatomy = [*(partial(_of_a_breast, scan, breast) for breast in scan.breasts), partial(_of_the_scan, scan)]
    readings = [
        reading
        for tasks in (of_images, of_anatomy)  # the second round uses the anomaly maps of the first
        for found in map_in_two_threads(lambda task: list(task()), tasks)
        for reading in found
    ]
    return readings + _anomaly_scores(scan, readings)


def _anomaly_scores(scan: PreparedScan, readings: list[Reading]) -> list[Reading]:
    """Scores what the other `readings` do not explain.

    The shipped limits decide what is explained. So a fault that a user's profile allows does not come back as an
    anomaly, and the score does not depend on that profile's limits.
    """
    shipped = default_profile()
    faults = faults_among(without_meaningless(readings, shipped, scan.scan.sides), shipped)
    scores = []
    for breast in scan.breasts:
        own = [fault for fault in faults if fault.is_major and fault.reading.touches(breast.side)]
        for image in sorted(breast.anomaly_maps) or [SUBTRACTION]:
            measured = [fault.code for fault in own if _shows_in(scan, fault.reading.phase, image)]
            scores += anomaly.anomaly_readings(scan, breast, image, measured)
    return scores


def _shows_in(scan: PreparedScan, phase: str | None, image: str) -> bool:
    """Whether a fault that was measured in `phase` may show in `image`.

    The first two phases are compared with each other, so a fault in one may show in both, and in their subtraction.
    """
    of_the_pair = {SUBTRACTION, *(each.name for each in (scan.first, scan.post) if each)}
    return phase in (None, image) or {phase, image} <= of_the_pair


def _map_anomalies(scan: PreparedScan, name: str, native: Volume, floor: float) -> None:
    for breast in scan.breasts:
        if breast.stacks:
            breast.anomaly_maps[name] = map_anomalies(breast.stacks, native, floor, is_subtraction=name == SUBTRACTION)


def _of_the_difference(scan: PreparedScan) -> list[Reading]:
    """The subtraction of a pair has an anomaly map, and no measurement of its own."""
    assert scan.post
    _map_anomalies(scan, SUBTRACTION, scan.without_padding(scan.scan.subtraction), scan.post.floor - scan.first.floor)
    return []


def _of_the_scan(scan: PreparedScan) -> list[Reading]:
    return [read(name, function, scan) for name, function in _OF_THE_SCAN.items()]


def _of_further_subtractions(scan: PreparedScan) -> list[Reading]:
    """A stored subtraction that has no post-contrast phase to be compared with is measured as a lone one."""
    numbers = {scan.scan.post_number, *(phase.number for phase in scan.scan.later_posts)} if scan.post else set()
    readings = []
    for stored in scan.scan.stored_subtractions:
        if stored.number in numbers:
            continue
        volume = stored.load()
        lone = scan_of_subtraction(
            volume.with_voxels(np.nan_to_num(volume.voxels, nan=np.nanmedian(volume.voxels[::4])))
        )
        lone = replace(lone, sides=scan.scan.sides, native_direction=scan.scan.native_direction)
        other = PreparedScan(lone, scan.profile)
        for each in measure(other):
            if each.value is not None and each.name not in _OF_THE_ANATOMY:
                readings.append(replace(each, phase=stored.name))
    return readings


def _of_a_breast(scan: PreparedScan, breast: BreastRegion) -> list[Reading]:
    return [replace(read(name, function, scan, breast), side=breast.side) for name, function in _OF_A_BREAST.items()]


def _of_the_image(scan: PreparedScan, phase: Phase) -> list[Reading]:
    _map_anomalies(scan, phase.name, phase.native, phase.floor)
    return [replace(read(name, function, scan, phase), phase=phase.name) for name, function in _OF_ANY_PHASE.items()]


def _of_a_phase(scan: PreparedScan, phase: Phase | DeferredPhase) -> Iterator[Reading]:
    """A later phase is read here and then dropped, so that memory does not grow with the number of phases."""
    number = phase.number if isinstance(phase, DeferredPhase) else scan.scan.post_number
    if isinstance(phase, DeferredPhase):
        phase = scan.later_phase(phase.name, phase.load())
    yield from _of_the_image(scan, phase)
    views = [BreastInPhase(scan, breast, phase) for breast in scan.breasts]
    functions = _OF_A_BREAST_IN_ANY_PHASE | ({} if phase is scan.first else _OF_A_BREAST_AFTER_CONTRAST)
    for seen in views:
        for name, function in functions.items():
            yield replace(read(name, function, seen), side=seen.breast.side, phase=phase.name)
    if phase is scan.first:
        return
    enhanced = enhancement.Enhancement(views)
    yield replace(read("peak_enhancement_percent", enhanced.peak_percent), phase=phase.name)
    if phase is scan.post:  # blood loses the agent in later phases
        yield read("blood_enhancement_percent", enhanced.blood_percent)
        yield read("pre_blood_to_muscle_ratio", enhanced.pre_blood_to_muscle_ratio)
    for stored in scan.scan.stored_subtractions:
        if stored.number == number:
            error = read("subtraction_error_percent", subtraction.subtraction_error_percent, scan, phase, stored.load())
            yield replace(error, phase=stored.name)
