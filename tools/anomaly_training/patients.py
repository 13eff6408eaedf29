"""Harmless differences between patients: uptake, lesions, clips, markers and slight motion."""

import cv2
import numpy as np

from tools.anomaly_training.draws import SIZE, Draws, blurred, displaced, sigmoid
from tools.anomaly_training.exam import POST, PRE, Exam


def vary_patient(exam: Exam, draws: Draws) -> None:
    if exam.source.enhancement == "simulated":
        _add_uptake(exam, draws)
    elif exam.source.enhancement == "known":
        dose = draws.log_between(0.4, 1.4)
        exam.phases[POST] = exam.phases[PRE] + dose * (exam.phases[POST] - exam.phases[PRE])
    for probability, step in _FINDINGS:
        if draws.chance(probability):
            step(exam, draws)


def _add_uptake(exam: Exam, draws: Draws) -> None:
    """Gland, skin, vessels, muscle and the heart enhance, each by a random amount."""
    patches = np.exp(draws.between(0.2, 0.9) * draws.field(draws.log_between(2.5, 25)))
    gain = draws.log_between(0.02, 0.9) * exam.gland ** draws.between(0.7, 3) * patches + draws.between(0, 0.07)
    gain = gain * exam.clean
    if draws.chance(0.5):  # the brightest parts of a post-contrast slice are what has enhanced
        gain += draws.between(0.5, 2) * np.maximum(exam.clean - draws.between(0.6, 1), 0)
    deep = np.clip(2 * cv2.blur(exam.body, (7, 7)) - 1, 0, 1)
    gain = gain * deep + (1 - deep) * exam.clean * draws.log_between(0.03, 0.5)
    some_lines = sigmoid(3 * draws.field(draws.between(8, 25)) - draws.between(0, 4))
    gain += draws.log_between(0.3, 3) * np.maximum(exam.lines - 0.04, 0) * some_lines * deep
    gain += _vessels(draws) * deep
    in_chest = exam.clean * draws.log_between(0.08, 0.7) * np.exp(0.6 * draws.field(30)) + exam.lines * some_lines
    if draws.chance(0.5):
        behind = (cv2.blur(exam.chest, (25, 25)) > 0.97).astype(np.float32)
        heart = sigmoid((1 - draws.blob(draws.point_in(behind), draws.between(20, 55), 0.2)) * 12)
        in_chest += heart * cv2.blur(behind, (5, 5)) * draws.log_between(0.3, 2.5) * (1 + 0.15 * draws.field(5, 12))
    share_in_breast = np.maximum(exam.breast, 1 - exam.body) * draws.choice([1, 1, 1, draws.between(0.3, 0.7)])
    exam.phases[POST] = exam.phases[PRE] + gain * share_in_breast + in_chest * exam.chest


def _vessels(draws: Draws) -> np.ndarray:
    """Winding lines for vessels in the slice, and dots for those that cross it."""
    canvas = np.zeros((SIZE, SIZE), np.uint8)
    for _ in range(draws.integer(2, 30)):
        steps = draws.choice([2, 2, 3, 5, 9, 16])
        angles = draws.between(0, 7) + np.cumsum(0.5 * draws.noise((1, steps))[0])
        path = np.cumsum([np.cos(angles), np.sin(angles)], axis=1).T * (0.6 if steps == 2 else 2.5)
        path += [draws.between(0, SIZE), draws.between(0, SIZE)]
        value, width = draws.integer(40, 255), draws.choice([1, 1, 1, 2])
        cv2.polylines(canvas, [(16 * path).astype(np.int32)], False, value, width, cv2.LINE_AA, 4)
    return blurred(canvas.astype(np.float32), draws.between(0.5, 1.1)) * (draws.log_between(0.2, 1.8) / 255)


def _lesion(exam: Exam, draws: Draws, radius_mm: float, roughness: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mask of a lesion in the breast, and the distance from its centre over its radius."""
    centre = draws.point_in(cv2.blur(exam.breast, (15, 15)) - 0.4)
    distance = draws.blob(centre, radius_mm, roughness)
    mask = sigmoid((1 - distance) * (radius_mm / draws.log_between(0.3, 1.6)))
    return mask * (exam.body if radius_mm > 28 or draws.chance(0.8) else 1), distance


def _tumour(exam: Exam, draws: Draws) -> None:
    radius_mm = draws.between(4, 38)
    mask, distance = _lesion(exam, draws, radius_mm, draws.choice([0, draws.between(0, 0.35)]))
    if draws.chance(0.5):
        own = draws.between(0.5, 1) * (1 + 0.05 * draws.field(5))
        exam.add(mask * (own - exam.clean) * draws.between(0.6, 1))
        exam.gland = np.maximum(exam.gland, mask)
    uptake = draws.log_between(0.5, 2.5) * np.exp(draws.choice([0, 0.12, 0.3]) * draws.field(draws.log_between(3, 14)))
    if draws.chance(0.3):  # a necrotic centre
        uptake = uptake * (1 - draws.between(0.5, 1) * sigmoid((draws.between(0.4, 0.8) - distance) * 12))
    elif draws.chance(0.2):  # enhancement without a mass
        uptake = uptake * sigmoid(3 * draws.field(draws.between(3, 8)))
    exam.phases[POST] = exam.phases[POST] + mask * uptake


def _cyst_or_haematoma(exam: Exam, draws: Draws) -> None:
    """Fluid does not enhance. Blood is bright before the agent."""
    mask, distance = _lesion(exam, draws, draws.between(4, 23), draws.between(0, 0.12))
    signal = draws.between(0.3, 0.8) if draws.chance(0.5) else draws.between(1.1, 2.4)
    signal = signal * (1 + draws.between(0, 0.08) * draws.field(8))
    exam.phases = [phase + mask * (signal - phase) for phase in exam.phases]
    exam.gland = np.maximum(exam.gland, mask)
    if draws.chance(0.4):
        rim = np.exp(-(((distance - 1.05) / 0.08) ** 2))
        exam.phases[POST] = exam.phases[POST] + draws.between(0.1, 0.8) * rim * exam.breast


def _clips(exam: Exam, draws: Draws) -> None:
    for _ in range(draws.choice([1, 1, 1, 2, 4])):
        exam.multiply(metal_factor(draws.blob(draws.point_in(exam.breast), draws.between(2, 8), 0.15), draws))


def metal_factor(distance: np.ndarray, draws: Draws) -> np.ndarray:
    """What metal leaves of the signal. The signal that it displaces may pile up in a rim."""
    outside = sigmoid((distance - 1) / draws.log_between(0.01, 0.15))
    rim = draws.choice([0, 1, 2.5]) * np.exp(-(((distance - 1.1) / draws.between(0.07, 0.2)) ** 2))
    if draws.chance(0.6):
        rim = rim * sigmoid(3 * draws.field(25))
    return draws.between(0, 0.06) * (1 - outside) + outside * (1 + rim)


def _marker(exam: Exam, draws: Draws) -> None:
    """A capsule of oil on the skin."""
    beside_skin = (cv2.blur(exam.breast, (7, 7)) > 0.05) & (exam.body < 0.3)
    distance = draws.blob(draws.point_in(beside_skin), draws.between(2.5, 7), elongation=2.5)
    exam.add(draws.log_between(0.4, 3) * sigmoid((1 - distance) * 10))


def move_slightly(exam: Exam, draws: Draws) -> None:
    """Most patients move by 1 to 2 mm between the phases, and the chest moves further as they breathe."""
    size_mm, (down, right) = draws.between(0, 1.6) ** 2, draws.direction()
    rows, columns = (size_mm * (0.8 * part + 0.25 * draws.field(60)) for part in (down, right))
    breathing = draws.between(0, 3) * cv2.blur(exam.chest, (15, 15)) ** 3
    rows, columns = rows + breathing * draws.field(25), columns + breathing * draws.field(25)
    share = draws.choice([0, 0.5])
    if share:
        exam.phases[PRE] = displaced(exam.phases[PRE], -share * rows, -share * columns)
    post = displaced(exam.phases[POST], (1 - share) * rows, (1 - share) * columns)
    through_plane = draws.between(0, 0.8) ** 2 * (1 + 0.4 * draws.field(60)) * (exam.neighbour - exam.clean)
    exam.phases[POST] = (post + through_plane) * draws.between(0.95, 1.08)


def _near_the_skin(exam: Exam, draws: Draws) -> None:
    """A slice near the side of a breast cuts through the skin at a flat angle, or through the fold below it."""
    depth = cv2.blur(exam.body, (draws.choice([9, 15, 25]),) * 2)
    skin = exam.body * np.exp(-(((depth - draws.between(0.55, 0.85)) / draws.between(0.06, 0.2)) ** 2))
    exam.add(draws.between(0.2, 1.2) * blurred(skin * np.exp(0.5 * draws.field(60)), 2))


_FINDINGS = ((0.1, _near_the_skin), (0.25, _tumour), (0.14, _cyst_or_haematoma), (0.12, _clips), (0.08, _marker))
