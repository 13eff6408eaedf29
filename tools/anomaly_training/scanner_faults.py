"""Faults of the acquisition that have a name, each at a strength that makes a scan unfit for use.

Each function changes an exam in place, and returns the region that it has spoiled.
"""

from collections.abc import Callable

import cv2
import numpy as np
from scipy import fft

from qa_node.quality.artefacts import PIXEL_MM
from tools.anomaly_training.draws import COLUMNS, EVERYWHERE, ROWS, SIZE, Draws, blurred, displaced, sigmoid
from tools.anomaly_training.exam import POST, PRE, Exam
from tools.anomaly_training.patients import metal_factor


def change_phases(exam: Exam, draws: Draws, change: Callable[[np.ndarray], np.ndarray], both: float = 0.5) -> None:
    """Applies `change` to both phases with the probability `both`, and otherwise to one."""
    for index in (PRE, POST) if draws.chance(both) else [draws.choice([PRE, POST, POST])]:
        exam.phases[index] = change(exam.phases[index]).astype(np.float32, copy=False)


def in_plane(exam: Exam, draws: Draws, pattern: np.ndarray) -> np.ndarray:
    """Returns a pattern of the scanner's slices as this exam shows it. Across the slices, one row of it is in view."""
    if exam.slice_mm is None:
        return pattern
    row = pattern[int(np.abs(pattern[:, 20:-20]).sum(axis=1).argmax())]
    if draws.chance(0.6):
        return np.tile(row, (SIZE, 1))
    shifts = draws.rng.integers(0, 12, SIZE)[(np.arange(SIZE) * PIXEL_MM / max(exam.slice_mm, PIXEL_MM)).astype(int)]
    return row[(np.arange(SIZE) + shifts[:, None]) % SIZE]


def _attenuate(exam: Exam, draws: Draws, kept: np.ndarray, both: float) -> None:
    """Multiplies the signal by `kept`. Mostly the noise stays as it was, since it comes from the receiver."""
    sigma = exam.noise * draws.choice([0, 0.7, 1, 1.5]) * np.sqrt(np.maximum(1 - kept**2, 0))
    change_phases(exam, draws, lambda x: cv2.magnitude(x * kept + sigma * draws.noise(), sigma * draws.noise()), both)


def motion(exam: Exam, draws: Draws) -> np.ndarray:
    size_mm, (down, right) = draws.log_between(5.5, 18), draws.direction()
    share = EVERYWHERE
    if draws.chance(0.5):
        distance = draws.blob(draws.point_in(exam.breast), draws.between(30, 70))
        share = np.exp(-(distance ** draws.choice([2, 4])))
    exam.phases[POST] = displaced(exam.phases[POST], size_mm * down * share, size_mm * right * share)
    if draws.chance(0.4):  # the tissue also leaves the slice
        exam.phases[POST] = exam.phases[POST] + draws.between(1, 2) * share * (exam.neighbour - exam.clean)
    return np.clip((size_mm * share - 2) / 4, 0, 1)


def mismatch(exam: Exam, draws: Draws, other: Exam) -> np.ndarray:
    exam.phases[PRE] = other.phases[PRE] * draws.log_between(0.7, 1.4)
    return EVERYWHERE


def ghosts(exam: Exam, draws: Draws) -> np.ndarray:
    """Adds displaced copies of the image, or of its edges."""
    axis, step, share = draws.integer(0, 1), draws.integer(6, 64), draws.log_between(0.14, 0.55)
    multiples = draws.choice([[1], [-1], [1, -1], [1, -1], [1, -1, 2, -2]])
    signs = [draws.choice([1, 1, 1, -1]) / abs(each) for each in multiples]
    edges_only, kept = draws.chance(0.2), draws.choice([1, 1 - share])

    def with_ghosts(phase: np.ndarray) -> np.ndarray:
        copy = 2 * (phase - blurred(phase, 6)) if edges_only else phase
        copies = sum(sign * np.roll(copy, step * each, axis) for sign, each in zip(signs, multiples, strict=True))
        return np.abs(kept * phase + share * copies)

    change_phases(exam, draws, with_ghosts, 0.3)
    return EVERYWHERE


def motion_in_k_space(exam: Exam, draws: Draws) -> np.ndarray:
    """The patient moves while the lines of k-space are read: once or a few times, periodically, or all the time."""
    axis, kind = draws.integer(0, 1), draws.rng.random()
    frequencies = fft.fftfreq(SIZE).astype(np.float32)

    def moved(phase: np.ndarray) -> np.ndarray:
        if kind < 0.45:
            cuts = np.sort([draws.between(-0.06, 0.06), *draws.rng.uniform(-0.25, 0.25, draws.integer(0, 3))])
            times = np.searchsorted(cuts, frequencies)
        elif kind < 0.7:
            times = np.arange(SIZE) // draws.integer(1, 3) % draws.integer(2, 5)
        else:
            times = draws.rng.integers(0, 6, SIZE) * (np.abs(frequencies) > draws.between(0, 0.02))
        shifts = np.cumsum([np.multiply(draws.direction(), draws.between(3.5, 10)) for _ in range(6)], axis=0)
        along, across = (shifts[times] - shifts[times[0]]).astype(np.float32).T
        turns = (along * frequencies)[:, None] + across[:, None] * frequencies
        factor = np.exp(np.complex64(-2j * np.pi) * turns)
        return np.abs(fft.ifft2(fft.fft2(phase) * (factor.T if axis else factor)))

    change_phases(exam, draws, moved, 0.2)
    return EVERYWHERE


def blur(exam: Exam, draws: Draws) -> np.ndarray:
    """Smears one phase along one direction."""
    sigma_mm, along_rows = draws.log_between(3, 8), exam.slice_mm is None and draws.chance(0.5)
    sigmas, noise = (sigma_mm, 0) if along_rows else (0, sigma_mm), exam.noise * draws.choice([0, 0.7])
    change_phases(exam, draws, lambda phase: np.abs(blurred(phase, *sigmas) + noise * draws.noise()), 0.2)
    return EVERYWHERE


def stripes(exam: Exam, draws: Draws) -> np.ndarray:
    """A few bad points in k-space."""
    angles = []
    for _ in range(draws.choice([1, 1, 1, 2, 3])):
        ramp = draws.ramp(draws.point_in(EVERYWHERE), draws.choice([None, None, (1, 0), (0, 1)]))
        angles.append(in_plane(exam, draws, ramp * (2 * np.pi / draws.log_between(2.8, 40))))
    amplitude = max(draws.log_between(0.06, 0.9), 1.5 * exam.noise)
    real, imaginary = (amplitude * sum(map(part, angles)) for part in (np.cos, np.sin))
    imaginary = imaginary * draws.integer(0, 1)
    region = EVERYWHERE
    if exam.slice_mm and draws.chance(0.3):
        region = draws.band(draws.point_in(exam.breast), exam.slice_mm * draws.integer(1, 10), 0)
    change_phases(exam, draws, lambda phase: np.hypot(phase + region * real, region * imaginary), 0.35)
    return region


def zipper(exam: Exam, draws: Draws) -> np.ndarray:
    """Interference at one frequency draws a noisy line."""
    axis = 1 if exam.slice_mm else draws.integer(0, 1)
    centres = [draws.point_in(exam.breast) for _ in range(draws.choice([1, 1, 2, 4]))]
    region = np.max([draws.band(centre, draws.log_between(1, 7), axis) for centre in centres], axis=0)
    amplitude, kind = draws.log_between(0.4, 3), draws.rng.random()
    dashes = np.sin((COLUMNS, ROWS)[axis] * draws.between(0.5, 3)) if kind < 0.3 else None
    offset = draws.choice([0, 1])

    def with_line(phase: np.ndarray) -> np.ndarray:
        return np.abs(phase + amplitude * region * (offset + (draws.noise() if dashes is None else dashes)))

    change_phases(exam, draws, with_line)
    return region


def noise(exam: Exam, draws: Draws) -> np.ndarray:
    sigma, smoothing = draws.log_between(0.2, 0.8), draws.choice([0, draws.between(0.4, 0.9)])
    averaged = draws.between(0, 1.2)  # finer pixels were averaged, which leaves their floor and less of their spread

    def noisy(phase: np.ndarray) -> np.ndarray:
        added = cv2.magnitude(phase + sigma * draws.noise(), sigma * (averaged + draws.noise())) - phase
        return phase + blurred(added, exam.slice_mm / 3 if exam.slice_mm else smoothing, smoothing)

    change_phases(exam, draws, noisy, 0.65)
    return EVERYWHERE


def wrap(exam: Exam, draws: Draws, other: Exam) -> np.ndarray:
    """Folds the chest, or another part of the body, over the breast."""
    if draws.chance(0.5):
        steps = 0, -draws.integer(30, 85)
        folded, body = exam.phases, exam.body
        visible = SIZE + steps[1] + draws.choice([0, SIZE]) > COLUMNS
    else:
        steps = draws.sign() * draws.integer(25, 64), draws.integer(-50, 10)
        folded, body = other.phases, other.body
        visible = sigmoid(draws.ramp(draws.point_in(exam.breast), draws.choice([(1, 0), (-1, 0), (0, -1)])) / 3 + 6)
    if draws.chance(0.35):  # the back of the patient has its skin behind
        folded, body = [np.ascontiguousarray(each[:, ::-1]) for each in folded], body[:, ::-1]
    weight = draws.between(0.5, 1.3) * visible.astype(np.float32)
    exam.phases = [
        phase + weight * np.roll(copy, steps, (0, 1)) for phase, copy in zip(exam.phases, folded, strict=True)
    ]
    return np.roll(body * np.minimum(4 * cv2.blur(folded[POST], (7, 7)), 1), steps, (0, 1)) * visible


def bright_fat(exam: Exam, draws: Draws) -> np.ndarray | None:
    """Fat suppression fails in one region. Where the field is further off, water is suppressed instead."""
    if not exam.suppresses_fat:
        return None
    centre, kind = draws.point_in(exam.breast), draws.rng.random()
    if kind < 0.7:
        region = np.exp(-(draws.blob(centre, draws.between(33, 85), draws.between(0, 0.15)) ** draws.choice([2, 4, 8])))
    else:
        region = sigmoid((draws.ramp(centre) + 15) / draws.log_between(1.5, 12))
    fat = exam.fat + exam.chest * (1 - exam.gland) * draws.choice([0, 0.5, 1])
    if draws.chance(0.25):
        fat = np.maximum(fat, draws.between(0.3, 1) * exam.body)
    signal = draws.log_between(0.8, 2.8) * region * fat
    kept = 1 - draws.choice([0, 0, draws.between(0.3, 0.9)]) * region
    is_partial = (region * exam.breast).sum() < 0.75 * exam.breast.sum()  # all fat may be bright by protocol
    change_phases(exam, draws, lambda phase: phase * kept + signal, 0.6 * is_partial)
    return region * exam.body


def fat_only(exam: Exam, draws: Draws) -> np.ndarray | None:
    """Water is suppressed in the whole image, or Dixon's method has swapped fat and water."""
    if not exam.suppresses_fat or (exam.gland * exam.breast).sum() < 0.07 * exam.breast.sum():
        return None
    inside = np.clip(2 * cv2.blur(exam.body, (3, 3)) - 1, 0, 1) * (1 - draws.choice([0, 0.5, 1]) * exam.chest)
    fat = np.clip(1 - draws.between(1, 1.8) * exam.gland, 0, 1) * inside
    signal, kept = draws.between(0.8, 2) * fat, draws.between(0, 0.13)
    change_phases(exam, draws, lambda phase: np.abs(kept * phase + signal + exam.noise * draws.noise()), 0.85)
    return exam.body


def signal_loss(exam: Exam, draws: Draws) -> np.ndarray:
    centre = draws.point_in(exam.breast)
    if draws.chance(0.65):
        distance = draws.blob(centre, draws.between(35, 85))
        region = np.minimum(draws.between(1, 1.6) * np.exp(-(distance ** draws.choice([2, 2, 4]))), 1)
    else:
        region = sigmoid((draws.ramp(centre) + 15) / draws.log_between(2, 14))
    _attenuate(exam, draws, 1 - draws.between(0.82, 1) * region, 0.75)
    return region**2 * exam.body


def shading_in_one_phase(exam: Exam, draws: Draws) -> np.ndarray:
    """A strong bias field that the other phase lacks."""
    bias = draws.between(0.7, 1.3) * draws.field(draws.between(70, 160))
    exam.phases[POST] = exam.phases[POST] * np.exp(bias)
    return np.clip(np.abs(bias) - 0.2, 0, 1) * exam.body


def metal(exam: Exam, draws: Draws) -> np.ndarray:
    centre = draws.point_in(cv2.blur(exam.breast, (9, 9)) - 0.3)
    distance = draws.blob(centre, draws.between(13.5, 34), draws.choice([0, 0.1, 0.2]))
    _attenuate(exam, draws, metal_factor(distance, draws), 0.92)
    return (distance < 1.15) * exam.body


def blank_slices(exam: Exam, draws: Draws) -> np.ndarray:
    """Some slices of a phase are zero. Seen in its own plane, such a slice turns the subtraction into a phase."""
    axis = 0 if exam.slice_mm or draws.chance(0.7) else 1
    width_mm = max(exam.slice_mm or 0, PIXEL_MM) * draws.choice([1, 1, 2, 3, 4, 6, 10])
    region = draws.band(draws.point_in(cv2.blur(exam.breast, (1, 21)) - 0.3), min(width_mm, 40), axis)
    for index in draws.choice([(PRE,), (PRE,), (POST,), (PRE, POST)]):
        exam.phases[index] = exam.phases[index] * (1 - region)
    return region


def implant(exam: Exam, draws: Draws) -> np.ndarray | None:
    """A smooth lens that does not enhance. It pushes the gland forwards, and its capsule may enhance."""
    rows, columns = np.nonzero(exam.breast > 0.5)
    if rows.size < 2500:
        return None
    height, depth = rows.std() * draws.between(1.1, 1.6), columns.std() * draws.between(0.9, 1.5)
    down, right = ROWS - rows.mean() - draws.between(-5, 5), COLUMNS - columns.mean() - draws.between(0, 8)
    distance = cv2.magnitude((down / height).astype(np.float32), (right / depth).astype(np.float32))
    distance = distance * (1 + draws.between(0, 0.06) * draws.field(30))
    mask = sigmoid((1 - distance) * draws.log_between(20, 80)) * np.clip(3 * cv2.blur(exam.body, (9, 9)) - 2, 0, 1)
    if mask.sum() * PIXEL_MM**2 < 1900:
        return None
    signal = draws.log_between(0.06, 0.7) * np.exp(0.2 * draws.field(70))
    ghosts = draws.choice([0, 0.04, 0.1]) * sigmoid((right - draws.between(0, 10)) / 2).astype(
        np.float32
    )  # of the heart
    capsule = 4 * mask * (1 - mask)
    for index, rim in ((PRE, 0), (POST, draws.choice([0, draws.between(0, 0.5)]))):
        inside = np.abs(signal + ghosts * draws.field(4, 12) + exam.noise * draws.between(0.7, 1) * draws.noise())
        exam.phases[index] = exam.phases[index] + mask * (inside - exam.phases[index]) + rim * capsule
    return mask
