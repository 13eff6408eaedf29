"""Training examples: a sound slice, changed in many harmless ways, and half of the time spoiled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from qa_node.quality.artefacts import CELL_PIXELS, Artefact, SliceKind, network_input
from tools.anomaly_training import image_faults, patients, protocols, scanner_faults
from tools.anomaly_training.draws import EVERYWHERE, SIZE, Draws
from tools.anomaly_training.exam import POST, PRE, Exam, cut_exam
from tools.anomaly_training.sources import Source

UNKNOWN = -100  # a label that the loss ignores
_SHARES_OF_SOURCES = {"simulated": 0.76, "known": 0.17, "real": 0.07}
_SPOILED_SHARE = 0.62

# Each corruption, what it is called, and how often it is drawn.
_CORRUPTIONS: list[tuple[Callable[..., np.ndarray | None], Artefact, float]] = [
    (scanner_faults.motion, Artefact.MOTION, 5),
    (scanner_faults.mismatch, Artefact.MISMATCH, 1.3),
    (scanner_faults.ghosts, Artefact.GHOST, 2),
    (scanner_faults.motion_in_k_space, Artefact.GHOST, 2),
    (scanner_faults.blur, Artefact.GHOST, 1),
    (scanner_faults.stripes, Artefact.STRIPES, 0.9),
    (scanner_faults.zipper, Artefact.STRIPES, 0.8),
    (scanner_faults.noise, Artefact.NOISE, 1.5),
    (scanner_faults.wrap, Artefact.WRAP, 3),
    (scanner_faults.bright_fat, Artefact.FAT, 4),
    (scanner_faults.fat_only, Artefact.FAT, 1.6),
    (scanner_faults.signal_loss, Artefact.SIGNAL_LOSS, 2.5),
    (scanner_faults.shading_in_one_phase, Artefact.OTHER, 0.5),
    (scanner_faults.metal, Artefact.METAL, 1.5),
    (scanner_faults.blank_slices, Artefact.BLANK, 1.8),
    (scanner_faults.implant, Artefact.IMPLANT, 2),
    (image_faults.saturation, Artefact.OTHER, 1.2),
    (image_faults.intensity_curve, Artefact.OTHER, 2),
    (image_faults.low_resolution, Artefact.OTHER, 1.8),
    (image_faults.random_filter, Artefact.OTHER, 1),
    (image_faults.fringes, Artefact.OTHER, 1),
    (image_faults.texture, Artefact.OTHER, 1),
    (image_faults.impulses, Artefact.OTHER, 0.5),
    (image_faults.blocks, Artefact.OTHER, 1.4),
    (image_faults.drawing, Artefact.OTHER, 0.9),
    (image_faults.step_in_gain, Artefact.OTHER, 1.3),
    (image_faults.warp, Artefact.OTHER, 1.3),
    (image_faults.foreign_patch, Artefact.OTHER, 1.3),
    (image_faults.slice_order, Artefact.OTHER, 2.2),
]
_ODDS = np.cumsum([share for *_, share in _CORRUPTIONS])
_NEED_ANOTHER_PATIENT = (scanner_faults.mismatch, scanner_faults.wrap, image_faults.foreign_patch)
_SHOW_IN_SUBTRACTIONS_ONLY = (scanner_faults.motion, scanner_faults.mismatch, scanner_faults.shading_in_one_phase)


class Example(NamedTuple):
    """`labels` holds an Artefact or UNKNOWN for each cell, and `weights` how much that cell counts."""

    inputs: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    kind: int
    upside_down: int
    corruption: str


def _cell_means(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image.astype(np.float32, copy=False), (SIZE // CELL_PIXELS,) * 2, interpolation=cv2.INTER_AREA)


def _sound_exam(source: Source, draws: Draws) -> Exam:
    exam = cut_exam(source, draws)
    patients.vary_patient(exam, draws)
    protocols.vary_contrast(exam, draws)
    if source.enhancement != "real":
        patients.move_slightly(exam, draws)
    protocols.add_faint_artefacts(exam, draws)
    protocols.acquire(exam, draws)
    return exam


def examples(sources: Sequence[Source], seed: int) -> Iterator[Example]:
    """Yields for ever. Each simulated exam is used twice, since it takes longer to make than a corruption does."""
    draws = Draws(seed)
    groups = {name: [each for each in sources if each.enhancement == name] for name in _SHARES_OF_SOURCES}
    groups = {name: group for name, group in groups.items() if group}
    odds = np.cumsum([_SHARES_OF_SOURCES[name] for name in groups])
    other = _sound_exam(sources[0], draws)
    while True:
        group = list(groups.values())[np.searchsorted(odds, draws.between(0, odds[-1]))]
        exam = _sound_exam(draws.choice(group), draws)
        if exam.breast.sum() < 400:
            continue
        for is_spoiled in (draws.chance(2 * _SPOILED_SHARE - 1), True):
            copy = replace(exam, phases=list(exam.phases))
            yield from _views(copy, other, draws, is_spoiled=is_spoiled and not exam.implant.any())
        other = exam


def _views(exam: Exam, other: Exam, draws: Draws, *, is_spoiled: bool) -> Iterator[Example]:
    """Yields one phase of the exam, and its subtraction."""
    is_prepared_first = draws.chance(0.3)
    kept = protocols.prepare(exam, draws) if is_prepared_first else EVERYWHERE
    sound, region, artefact, corrupt = list(exam.phases), None, Artefact.NONE, None
    if is_spoiled:
        corrupt, artefact, _ = _CORRUPTIONS[np.searchsorted(_ODDS, draws.between(0, _ODDS[-1]))]
        region = corrupt(exam, draws, other) if corrupt in _NEED_ANOTHER_PATIENT else corrupt(exam, draws)
    spoiled = list(exam.phases)
    if not is_prepared_first:
        kept = protocols.prepare(exam, draws)
    protocols.resample(exam, draws)
    in_view = protocols.field_of_view(exam, draws)
    changed = [index for index in (PRE, POST) if spoiled[index] is not sound[index]]
    phase = draws.choice(changed or [PRE, POST])
    views: dict[SliceKind, Callable[[list[np.ndarray]], np.ndarray]] = {
        SliceKind.PHASE: partial(_phase, phase),
        SliceKind.SUBTRACTION: _stored_subtraction(exam, draws),
    }
    if corrupt in _SHOW_IN_SUBTRACTIONS_ONLY:
        del views[SliceKind.PHASE]
    for kind, view in views.items():
        labels = _labels(view(sound), view(spoiled), region, artefact, exam.implant, kept * in_view)
        name = corrupt.__name__ if corrupt and region is not None else ""
        yield _example(exam, view(exam.phases) * in_view, labels, kind, name, draws)


def _phase(index: int, phases: list[np.ndarray]) -> np.ndarray:
    return phases[index]


def _stored_subtraction(exam: Exam, draws: Draws) -> Callable[[list[np.ndarray]], np.ndarray]:
    """Scanners clip negative values at zero, or a little below it."""
    lowest = draws.choice([0, -draws.log_between(0.05, 0.6)]) if draws.chance(0.22) else -np.inf
    offset = draws.choice([0, 0, draws.between(-0.5, 1) * exam.noise])
    return lambda phases: np.maximum(phases[POST] - phases[PRE] - offset, lowest)


def _labels(
    sound: np.ndarray,
    spoiled: np.ndarray,
    region: np.ndarray | None,
    artefact: Artefact,
    implant: np.ndarray,
    kept: np.ndarray,
) -> np.ndarray:
    """A cell is faulty if it lies in `region`, and the change is large beside the image's own fine detail.

    It is sound if nothing changed. Between the two, it is unknown.
    """
    if region is None:
        share = _cell_means(implant)
        return np.where(share > 0.6, Artefact.IMPLANT, np.where(share > 0, UNKNOWN, Artefact.NONE))
    detail = _cell_means(np.abs(sound - cv2.blur(sound, (5, 5))))
    change = _cell_means(np.abs(spoiled - sound) * (kept > 0)) / (detail + 0.3 * detail.mean() + 1e-6)
    share = _cell_means(region * (kept > 0))
    is_thin = share.max() < 0.75  # a line fills only a part of any cell
    is_faulty = (share > (0.4 * share.max() if is_thin else 0.5)) & (change > (0.25 if is_thin else 0.45))
    near = cv2.dilate(((share > 0.1) & (change > 0.1) | (change > 0.8)).view(np.uint8), np.ones((3, 3), np.uint8))
    return np.where(is_faulty, artefact, np.where(near, UNKNOWN, Artefact.NONE))


def _example(exam: Exam, image: np.ndarray, labels: np.ndarray, kind: SliceKind, name: str, draws: Draws) -> Example:
    is_sound = not labels.any()
    if kind is SliceKind.SUBTRACTION and is_sound and image.min() < -0.05 and draws.chance(0.1):
        image, kind = -image, SliceKind.REVERSED
    if kind is SliceKind.PHASE and is_sound and draws.chance(0.15):  # a lone volume is read less its commonest value
        image = image - (image != 0) * np.percentile(image[::4, ::4], draws.between(3, 60))
    near_breast, around_breast = (cv2.blur(exam.breast, (width, width)) for width in (9, 25))
    mask = (near_breast > draws.between(0.1, 0.7)) & ((image != 0) | draws.chance(0.5))
    inputs = network_input(image[None].astype(np.float32), mask[None], across_slices=exam.slice_mm is not None)[0]
    in_chest = _cell_means(exam.chest) > 0.5
    is_judged = (_cell_means(near_breast) > 0.2) | ((_cell_means(around_breast) > 0.02) & ~in_chest)
    if exam.has_saturation_band and is_sound:  # the tissue network may take a part of the band for breast
        is_judged |= in_chest
    weights = np.where(is_judged, 1, np.where(in_chest, 0.15, 0.3)).astype(np.float32)
    upside_down = UNKNOWN if exam.upside_down is None or exam.source.enhancement == "known" else int(exam.upside_down)
    return Example(inputs, labels, weights, kind, upside_down, name)


def cropped(example: Example, cells: int, rng: np.random.Generator) -> Example:
    """Returns a square of this many cells. Of three random places, it takes the one with most faulty breast."""
    interest = (example.weights == 1) * (1 + 3 * (example.labels > 0))
    corners = rng.integers(len(interest) - cells + 1, size=(3, 2))
    box = max(
        (np.s_[row : row + cells, column : column + cells] for row, column in corners),
        key=lambda each: interest[each].sum(),
    )
    pixels = (slice(side.start * CELL_PIXELS, side.stop * CELL_PIXELS) for side in box)
    return example._replace(inputs=example.inputs[:, *pixels], labels=example.labels[box], weights=example.weights[box])
