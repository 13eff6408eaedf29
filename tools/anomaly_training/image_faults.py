"""Plain image operations that spoil a scan. They stand for the faults that have no name.

Each function changes an exam in place, and returns the region that it has spoiled.
"""

import string
from collections.abc import Callable

import cv2
import numpy as np
from scipy import fft

from qa_node.quality.artefacts import PIXEL_MM
from tools.anomaly_training.draws import COLUMNS, EVERYWHERE, ROWS, SIZE, Draws, blurred, displaced, sigmoid
from tools.anomaly_training.exam import POST, Exam
from tools.anomaly_training.scanner_faults import change_phases, in_plane

_CHARACTERS = string.ascii_uppercase * 2 + string.ascii_lowercase + string.digits * 2 + "   -:/^"
_SHAPES: list[Callable[..., object]] = [cv2.line, cv2.rectangle, cv2.arrowedLine]


def _within(exam: Exam, draws: Draws, change: Callable[[np.ndarray], np.ndarray], whole: float = 0.5) -> np.ndarray:
    """Applies `change` to the whole image with the probability `whole`, and otherwise to a random region."""
    region = EVERYWHERE if draws.chance(whole) else draws.region(draws.point_in(exam.breast))
    change_phases(exam, draws, lambda phase: phase + region * (change(phase) - phase), 0.6)
    return region


def _breast_percentile(exam: Exam, percent: float) -> float:
    return float(np.percentile(exam.phases[POST][exam.breast >= 0.5 * exam.breast.max()][::3], percent))


def saturation(exam: Exam, draws: Draws) -> np.ndarray:
    top = _breast_percentile(exam, draws.between(20, 80))
    region = cv2.blur((exam.phases[POST] > top).astype(np.float32), (7, 7))
    change_phases(exam, draws, lambda phase: np.minimum(phase, top), 0.85)
    return np.minimum(2.5 * region, 1)


def intensity_curve(exam: Exam, draws: Draws) -> np.ndarray:
    """Maps the intensities through a curve that no protocol gives: it falls somewhere, or has steps."""
    top, kind = _breast_percentile(exam, 97), draws.rng.random()
    if kind < 0.22:
        return _within(exam, draws, lambda phase: np.maximum(1.3 * top - phase, 0))
    if kind < 0.35:
        threshold, width = _breast_percentile(exam, draws.between(30, 70)), top * draws.log_between(0.003, 0.03)
        return _within(exam, draws, lambda phase: top * sigmoid((phase - threshold) / (width + 1e-6)))
    if kind < 0.7:
        step = top * draws.between(0.28, 0.7) + 1e-6
        return _within(exam, draws, lambda phase: np.round(phase / step) * step, 0.85)
    if kind < 0.85:
        modulus = top * draws.between(0.2, 0.7) + 1e-6
        return _within(exam, draws, lambda phase: phase % modulus, 0.85)
    period, start = top * draws.between(0.25, 1) + 1e-6, draws.between(0, 7)
    return _within(exam, draws, lambda phase: top * (0.5 + 0.5 * np.sin(phase * (2 * np.pi / period) + start)))


def low_resolution(exam: Exam, draws: Draws) -> np.ndarray:
    pixel_mm, kind = draws.log_between(4.6, 12), draws.rng.random()
    count = round(SIZE * PIXEL_MM / pixel_mm)
    size = count, draws.choice([count, SIZE]) if exam.slice_mm else count
    method = draws.choice([cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC])
    kept = (np.abs(fft.fftfreq(SIZE)) < count / SIZE / 2).astype(np.float32)

    def coarse(phase: np.ndarray) -> np.ndarray:
        if kind < 0.25:
            return blurred(phase, pixel_mm / 2 * (size[1] == count), pixel_mm / 2)
        if kind < 0.45:
            return np.abs(fft.ifft2(fft.fft2(phase) * kept * (kept[:, None] if size[1] == count else 1)))
        small = cv2.resize(phase, size, interpolation=cv2.INTER_AREA if kind < 0.85 else cv2.INTER_NEAREST)
        return cv2.resize(small, (SIZE, SIZE), interpolation=method)

    return _within(exam, draws, coarse, 0.8)


def random_filter(exam: Exam, draws: Draws) -> np.ndarray:
    """Takes frequencies out, amplifies some, or convolves with a random kernel."""
    kind, sigma_mm = draws.rng.random(), draws.log_between(2, 14)
    if kind < 0.35:
        return _within(exam, draws, lambda phase: 2 * np.abs(phase - blurred(phase, sigma_mm)), 0.8)
    if kind < 0.55:
        gain = draws.between(4, 9)
        return _within(exam, draws, lambda phase: np.abs(phase + gain * (phase - blurred(phase, sigma_mm / 2))), 0.7)
    if kind < 0.8:  # a part of k-space next to its centre is lost
        down, right = draws.direction()
        along = fft.fftfreq(SIZE)[:, None] * down + fft.fftfreq(SIZE) * right
        kept = (along < draws.between(-0.02, 0.015)) | (along > draws.log_between(0.08, 1))
        return _within(exam, draws, lambda phase: np.abs(fft.ifft2(fft.fft2(phase) * kept)), 1)
    kernel = draws.noise((draws.integer(1, 9), draws.integer(5, 9)))
    kernel = (kernel - kernel.mean()) * (2 / np.linalg.norm(kernel)) + draws.choice([0, 1]) / kernel.size
    return _within(exam, draws, lambda phase: np.abs(cv2.filter2D(phase, -1, kernel)), 0.7)


def fringes(exam: Exam, draws: Draws) -> np.ndarray:
    """Curved bands, which interference or an uneven field gives."""
    period_mm, centre = draws.log_between(4, 30), draws.point_in(EVERYWHERE)
    kind = draws.rng.random()
    if kind < 0.35:
        distance = draws.ramp(centre) + draws.between(4, 25) * draws.field(draws.between(50, 130))
    elif kind < 0.7:
        distance = 60 * draws.blob((centre[0] + draws.between(-90, 90), centre[1]), 60) ** draws.choice([1, 1.5, 2])
    else:
        distance = draws.ramp(centre) * (1 + draws.ramp(centre) / draws.between(100, 400))
    wave = np.cos(distance * (2 * np.pi / period_mm))
    if draws.chance(0.3):
        wave = in_plane(exam, draws, wave)
    depth = draws.between(0.35, 1)
    if draws.chance(0.7):
        return _within(exam, draws, lambda phase: phase * (1 + depth * wave), 0.6) * exam.body
    return _within(exam, draws, lambda phase: np.abs(phase + 0.6 * depth * wave), 0.5)


def texture(exam: Exam, draws: Draws) -> np.ndarray:
    """Adds, or multiplies by, a random texture that is smooth, two-valued or periodic."""
    kind = draws.rng.random()
    if kind < 0.3:
        tile = draws.noise((draws.integer(2, 12), draws.integer(2, 12)))
        pattern = np.tile(tile, (SIZE // 2, SIZE // 2))[:SIZE, :SIZE]
    else:
        sizes_mm = [draws.log_between(1.3, 9), draws.log_between(1.3, 9) * draws.choice([1, 1, 10, 100])]
        pattern = draws.field(*sizes_mm[:: draws.sign()])
    if draws.chance(0.25):
        pattern = 1.5 * (pattern > draws.between(0, 1.3)).astype(np.float32)
    strength = draws.log_between(0.3, 1.2)
    if draws.chance(0.5):
        return _within(exam, draws, lambda phase: phase * np.abs(1 + (0.2 + strength) * pattern)) * exam.body
    return _within(exam, draws, lambda phase: np.abs(phase + strength * pattern))


def impulses(exam: Exam, draws: Draws) -> np.ndarray:
    """Single pixels, or small groups of them, are black or white."""
    size = draws.choice([SIZE, SIZE, draws.integer(40, SIZE)])
    values = cv2.resize(draws.noise((size, size)), (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)
    threshold, white = draws.between(1, 2.1), draws.choice([0, 1, 1, 1]) * draws.log_between(0.8, 5)
    hit = blurred((np.abs(values) > threshold * (1 if white else 0.6)).astype(np.float32), (exam.slice_mm or 0) / 3, 0)
    return _within(exam, draws, lambda phase: phase + hit * (white * (values > 0) - phase), 0.8)


def blocks(exam: Exam, draws: Draws) -> np.ndarray:
    """Each block of a grid gets a gain or a shift of its own, or loses its detail."""
    count = round(SIZE * PIXEL_MM / draws.log_between(5, 36))
    shape, kind = (draws.choice([1, count, SIZE // 2]) if exam.slice_mm else count, count), draws.rng.random()

    def enlarged(values: np.ndarray) -> np.ndarray:
        return cv2.resize(values.astype(np.float32), (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)

    if kind < 0.35:
        signs = 2 * (np.indices(shape).sum(axis=0) % 2) - 1 if draws.chance(0.5) else draws.noise(shape)
        gains = enlarged(np.exp(draws.between(0.3, 0.8) * signs))
        return _within(exam, draws, lambda phase: phase * gains, 0.7) * exam.body
    if kind < 0.75:
        size_mm = draws.log_between(7, 35)
        rows, columns = (enlarged(size_mm * draws.noise(shape)) for _ in range(2))
        return _within(exam, draws, lambda phase: displaced(phase, rows * (shape[0] > 1), columns))
    threshold = draws.log_between(0.1, 0.4)

    def flattened(phase: np.ndarray) -> np.ndarray:
        means = enlarged(cv2.resize(phase, (min(count * 2, 36), max(shape[0], 16)), interpolation=cv2.INTER_AREA))
        return means + np.trunc((blurred(phase, 1.2) - means) / threshold) * threshold

    return _within(exam, draws, flattened, 0.9)


def drawing(exam: Exam, draws: Draws) -> np.ndarray:
    """Burns text, lines or boxes into the image."""
    canvas = np.zeros((2 * SIZE, 2 * SIZE), np.uint8)
    row, column = (round(2 * each) for each in draws.point_in(exam.breast if draws.chance(0.7) else EVERYWHERE))
    if draws.chance(0.65):
        scale, font = draws.log_between(0.35, 1.6), draws.choice([0, 2, 3])
        width = max(round(scale * draws.between(1, 3)), 1)
        for line in range(draws.integer(1, 4)):
            text = "".join(draws.choice(_CHARACTERS) for _ in range(draws.integer(6, 18)))
            origin = column - round(90 * scale), row + round(32 * scale * line)
            cv2.putText(canvas, text, origin, font, scale, 255, width, cv2.LINE_AA)
        canvas = (
            np.roll(np.rot90(np.roll(canvas, (SIZE - row, SIZE - column), (0, 1))), (row - SIZE, column - SIZE), (0, 1))
            if draws.chance(0.6)
            else canvas
        )
    else:
        for _ in range(draws.integer(1, 4)):
            start, end = ((column + draws.integer(-90, 90), row + draws.integer(-90, 90)) for _ in range(2))
            draws.choice(_SHAPES)(canvas, start, end, 255, draws.integer(1, 6))
    ink = cv2.resize(canvas, (SIZE, SIZE), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    if exam.slice_mm and draws.chance(0.8):
        ink = np.tile(ink[int(ink.sum(axis=1).argmax())], (SIZE, 1))
        if draws.chance(0.3):
            ink = ink * draws.band((row / 2, 0), draws.log_between(3, 60), 0)
    value = draws.choice([0, 1, 1, 1, 1]) * draws.log_between(1.2, 8)
    change_phases(exam, draws, lambda phase: phase + ink * (value - phase), 0.6)
    return np.minimum(4 * cv2.blur(ink, (5, 5)), 1)


def step_in_gain(exam: Exam, draws: Draws) -> np.ndarray:
    """A rectangle or a band has another gain, or one constant value. Only its edges can show a gain."""
    centre = draws.point_in(cv2.blur(exam.breast, (21, 21)) - 0.25)
    axis = 0 if exam.slice_mm and draws.chance(0.7) else draws.integer(0, 1)
    region = draws.band(centre, draws.log_between(3, 90), axis)
    if draws.chance(0.35):
        region = draws.band(centre, draws.between(24, 70), 0) * draws.band(centre, draws.between(24, 70), 1)
        if draws.chance(0.6):
            value = draws.choice([0, draws.between(0, 3)])
            change_phases(exam, draws, lambda phase: phase + region * (value - phase), 0.6)
            return region
    gain = draws.log_between(1.8, 4) ** draws.sign()
    change_phases(exam, draws, lambda phase: phase * (1 + (gain - 1) * region), 0.6)
    return _edges(region) * exam.body


def _edges(region: np.ndarray) -> np.ndarray:
    """Is 1 within a few pixels of the region's outline, and undecided in the rest of the region."""
    smooth = cv2.blur(region.astype(np.float32), (11, 11))
    return np.maximum(np.minimum(8 * smooth * (1 - smooth), 1), 0.3 * region)


def warp(exam: Exam, draws: Draws) -> np.ndarray:
    """A distortion that is too sharp for anatomy."""
    size_mm = draws.log_between(5, 28)
    if draws.chance(0.3):  # a twist, a bulge or a pinch
        centre, radius_mm = draws.point_in(exam.breast), draws.between(20, 45)
        places = draws.ramp(centre, (1, 0)) + 1j * draws.ramp(centre, (0, 1))
        nearness = np.exp(-((np.abs(places) / radius_mm) ** 2))
        exponent = draws.sign() * draws.between(1.8, 4.5) * draws.choice([1j, 1j, 0.6])
        shift = places * (np.exp(exponent * nearness) - 1)
        change_phases(exam, draws, lambda phase: displaced(phase, shift.real, shift.imag), 0.7)
        return np.minimum(3 * nearness, 1) * exam.body
    if draws.chance(0.4):
        wave = np.sin(draws.ramp((0, 0), draws.choice([(1, 0), (0, 1), None])) * (np.pi / size_mm))
        rows, columns = (size_mm * draws.between(0.35, 0.8) * part * wave for part in draws.direction())
    else:
        rows, columns = (size_mm * draws.between(0.5, 0.9) * draws.field(size_mm) for _ in range(2))
    return _within(exam, draws, lambda phase: displaced(phase, rows, columns), 0.6) * exam.body


def foreign_patch(exam: Exam, draws: Draws, other: Exam) -> np.ndarray:
    """A region shows another part of this image, or another patient."""
    centre = draws.point_in(exam.breast)
    region = draws.band(centre, draws.log_between(20, 150), draws.integer(0, 1))
    if draws.chance(0.5):
        region = draws.band(centre, draws.between(25, 80), 0) * draws.band(centre, draws.between(25, 80), 1)
    steps = [round(draws.between(10, 45) * part) for part in draws.direction()]
    donor, order = exam if draws.chance(0.6) else other, draws.choice([1, 1, -1])
    patches = [np.roll(each[::order], steps, (0, 1)) for each in donor.phases]
    for index in (0, 1) if draws.chance(0.65) else [draws.integer(0, 1)]:
        exam.phases[index] = exam.phases[index] + region * (patches[index] - exam.phases[index])
    return _edges(region)


def slice_order(exam: Exam, draws: Draws) -> np.ndarray:
    """Slices, or lines of the image, are repeated, shuffled, shifted against each other, or differ in gain."""
    thickness = max((exam.slice_mm or draws.log_between(1, 5)) / PIXEL_MM, 1)
    numbers = (np.arange(SIZE) / thickness).astype(int)
    centre, kind = draws.point_in(cv2.blur(exam.breast, (1, 21)) - 0.3), draws.rng.random()
    is_repeat = kind < 0.35
    width_mm = draws.log_between(max(13, 4 * thickness * PIXEL_MM), 60) if is_repeat or draws.chance(0.5) else 999
    region = draws.band(centre, width_mm, 0)
    rows: np.ndarray = ROWS
    columns, gains = COLUMNS, EVERYWHERE
    alternating = (numbers // draws.choice([1, 1, 2, 3]) % 2).astype(np.float32)[:, None]
    random = draws.noise((SIZE, 1))[numbers]
    if is_repeat:
        start = centre[0] + draws.choice([-0.5, 0, 0.5]) * width_mm / PIXEL_MM
        rows = start + (ROWS - start) % (thickness * draws.choice([2, 3, 4])) * draws.chance(0.25)
    elif kind < 0.55:
        rows = ROWS + draws.choice([random, 2 * alternating - 1]) * draws.between(4, 25)
    elif kind < 0.8:
        columns = COLUMNS + draws.choice([random, 2 * alternating - 1]) * draws.log_between(2, 10)
    else:
        gains = np.exp(draws.choice([random, 2 * alternating - 1]) * draws.between(0.2, 0.7))
    shift_mm = (rows - ROWS) * PIXEL_MM, (columns - COLUMNS) * PIXEL_MM

    def reordered(phase: np.ndarray) -> np.ndarray:
        changed = blurred(gains * displaced(phase, *shift_mm), 0.3 * thickness * PIXEL_MM, 0)
        return phase + region * (changed - phase)

    change_phases(exam, draws, reordered, 0.65)
    return region
