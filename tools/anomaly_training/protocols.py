"""Harmless differences between scanners, protocols, and the ways in which a data set is prepared."""

import cv2
import numpy as np

from qa_node.quality.artefacts import PIXEL_MM
from tools.anomaly_training.draws import COLUMNS, EVERYWHERE, ROWS, SIZE, Draws, blurred, sigmoid
from tools.anomaly_training.exam import Exam


def vary_contrast(exam: Exam, draws: Draws) -> None:
    """Changes how bright fat is, and how the coil shades the image."""
    is_fat_shaded = draws.chance(0.5)  # a uniformity correction leaves fat flat
    if exam.suppresses_fat and is_fat_shaded:
        _vary_fat(exam, draws)
    shading = draws.between(0, 0.28) * draws.field(draws.between(70, 160))
    shading += draws.between(-0.8, 0.6) * (COLUMNS / SIZE - 0.5) + draws.between(-0.5, 0.5) * (ROWS / SIZE - 0.5)
    if draws.chance(0.25):  # the skin lies nearest to the coil
        shading -= draws.between(0, 0.9) * (cv2.blur(exam.body, (31, 31)) - 0.7)
    exam.multiply(np.exp(shading))
    if exam.suppresses_fat and not is_fat_shaded:
        _vary_fat(exam, draws)
    if draws.chance(0.12):  # a saturation band over the heart
        start = COLUMNS[0, exam.breast[SIZE // 4 : -SIZE // 4].mean(axis=0) > 0.1].max(initial=SIZE / 2)
        behind = draws.ramp((SIZE / 2, start + draws.between(-12, 18)), (draws.between(-0.15, 0.15), 1))
        band = sigmoid(behind / draws.log_between(0.2, 4)) * (behind < draws.between(25, 110))
        exam.multiply(1 - draws.between(0.7, 1) * band)
        exam.has_saturation_band = True


def _vary_fat(exam: Exam, draws: Draws) -> None:
    kind = draws.rng.random()
    if kind < 0.22:
        _remove_fat_suppression(exam, draws)
    elif kind < 0.38:  # Dixon's method leaves almost no fat
        exam.multiply(1 - draws.between(0.4, 0.95) * (1 - exam.gland) ** draws.between(2, 6) * exam.body)
    elif kind < 0.58:
        exam.add(draws.between(0, 0.35) * _body_fat(exam, draws) * np.exp(0.25 * draws.field(60)))
        _darken_borders(exam, draws)
    if exam.suppresses_fat and draws.chance(0.15):  # a bright patch at a fold of the skin
        at_fold = (cv2.blur(exam.chest, (11, 11)) > 0.1) & (cv2.blur(exam.body, (11, 11)) < 0.8)
        distance = draws.blob(draws.point_in(at_fold), draws.between(8, 22), 0.2, 2.5)
        exam.add(draws.between(0.4, 1.8) * np.exp(-(distance**3)) * _body_fat(exam, draws))


def _body_fat(exam: Exam, draws: Draws) -> np.ndarray:
    """The fat of the breast, and that under the skin and between the muscles of the chest."""
    shallow = np.clip(4 * (1 - cv2.blur(exam.chest, (25, 25))), 0, 1)
    in_chest = exam.chest * shallow * (1 - exam.gland) * sigmoid(4 * draws.field(40, 8) + draws.between(-2, 2))
    return np.minimum(exam.fat + in_chest, 1)


def _darken_borders(exam: Exam, draws: Draws) -> None:
    """Fat and water cancel in a pixel that holds both, if they are out of phase."""
    if draws.chance(0.4):
        exam.multiply(1 - draws.between(0.2, 0.8) * (4 * exam.gland * (1 - exam.gland)) ** 2 * exam.breast)


def _remove_fat_suppression(exam: Exam, draws: Draws) -> None:
    fat = _body_fat(exam, draws) if draws.chance(0.6) else exam.fat
    if draws.chance(0.5):  # most pixels hold nothing but fat
        fat = blurred(sigmoid((fat - draws.between(0.3, 0.75)) * draws.log_between(8, 40)), draws.between(0, 0.9))
    if draws.chance(0.5):  # skin holds none
        fat = fat * np.clip(3 * cv2.blur(exam.body, (3, 3)) - 2, 0, 1)
    exam.add(draws.between(1.2, 3.5) * fat * (1 + draws.choice([0, 0.03]) * draws.field(4)))
    _darken_borders(exam, draws)
    exam.multiply(EVERYWHERE * 0.55)
    exam.suppresses_fat = False


def add_faint_artefacts(exam: Exam, draws: Draws) -> None:
    """Adds what most real scans show: the heart's ghosts behind the breasts, and faint ghosts or stripes."""
    if draws.chance(0.4):
        start = COLUMNS[0, exam.breast.mean(axis=0) > 0.15].max(initial=SIZE / 2) + draws.between(-12, 10)
        band = sigmoid((COLUMNS - start) / draws.between(1, 5)) * draws.log_between(0.02, 0.2)
        sizes_mm = draws.between(3, 10), draws.between(3, 12)
        pre, post = exam.phases
        exam.phases = [pre + 0.4 * band * draws.field(*sizes_mm), post + band * draws.field(*sizes_mm)]
    if draws.chance(0.25):
        axis, steps = draws.integer(0, 1), draws.integer(5, 60)
        exam.phases = [each + draws.between(0, 0.035) * np.roll(each, steps, axis) for each in exam.phases]
    if draws.chance(0.05):
        wave = np.sin(draws.ramp((0, 0)) * (2 * np.pi / draws.log_between(4, 25)))
        exam.add(draws.between(0, 0.012) * wave)
    if exam.slice_mm and draws.chance(0.3):  # the slices of a slab differ a little in gain
        exam.phases = [each * (1 + draws.between(0, 0.015) * draws.field(exam.slice_mm, 999)) for each in exam.phases]


def acquire(exam: Exam, draws: Draws) -> None:
    """Samples both phases at the scanner's resolution, with noise, and brings them back to the network's pixels."""
    pixel_mm = PIXEL_MM if draws.chance(0.65) else draws.log_between(PIXEL_MM, 2.7)
    row_mm = exam.slice_mm or pixel_mm * draws.choice([1, 1, draws.log_between(1, 1.25)])
    if exam.source.across_slices:
        row_mm = min(row_mm, 2.5)  # the source has thick slices already
    size = tuple(min(round(SIZE * PIXEL_MM / each), SIZE) for each in (pixel_mm, row_mm))
    exam.noise = draws.log_between(0.006, 0.085) * (0.3 if exam.source.enhancement == "real" else 1)
    if not exam.suppresses_fat:
        exam.noise *= 0.5
    # Parallel imaging and uniformity filters make the noise uneven.
    uneven = np.exp(draws.between(0, 0.35) * draws.field(draws.between(35, 120)) + draws.between(0, 0.6) * exam.chest)
    if draws.chance(0.25):
        uneven *= 1 - draws.between(0.3, 0.9) * (1 - np.minimum(3 * cv2.blur(exam.body, (7, 7)), 1))
    sigma = cv2.resize(exam.noise * uneven, size)
    smoothing, ringing = draws.choice([0, 0, draws.between(0.5, 1)]), draws.choice([0, 0, draws.between(0, 1.2)])
    floor, method = draws.choice([0, 0.8, 2]), draws.choice([cv2.INTER_LINEAR] * 4 + [cv2.INTER_CUBIC])
    sampling = (
        cv2.INTER_LINEAR if exam.slice_mm and draws.chance(0.4) else cv2.INTER_AREA
    )  # gaps give steps in the skin
    for index, phase in enumerate(exam.phases):
        phase = cv2.resize(phase, size, interpolation=sampling)
        if ringing:
            phase = phase + ringing * (phase - cv2.blur(phase, (3, 3)))
        noise = draws.noise(phase.shape)
        if smoothing:
            noise = 1.5 * blurred(noise, 0 if exam.slice_mm else smoothing, smoothing)
        phase = cv2.magnitude(phase + sigma * noise, sigma * (floor + 0.5 * draws.noise(phase.shape)))
        exam.phases[index] = cv2.resize(phase, (SIZE, SIZE), interpolation=method)


def prepare(exam: Exam, draws: Draws) -> np.ndarray:
    """Filters and masks both phases, as scanners and curators do. Returns the mask of what is left."""
    kind = draws.rng.random()
    if kind < 0.06:
        sigma_mm = draws.between(0.6, 1.3)
        exam.phases = [blurred(phase, sigma_mm) for phase in exam.phases]
    elif kind < 0.1:
        exam.phases = [cv2.medianBlur(phase, 3) for phase in exam.phases]
    elif kind < 0.15:
        spread = exam.noise * draws.between(1.5, 4)
        exam.phases = [cv2.bilateralFilter(phase, 5, spread, 2) for phase in exam.phases]
    if draws.chance(0.08):  # a uniformity correction
        level = cv2.blur(cv2.blur(exam.phases[0] * exam.body, (41, 41)), (21, 21))
        level = (level + 0.02) / (cv2.blur(cv2.blur(exam.body, (41, 41)), (21, 21)) + draws.log_between(0.05, 0.4))
        exam.multiply((0.5 / np.maximum(level, 0.08)) ** draws.between(0.4, 1))
    if draws.chance(0.08):  # the highest percentile is clipped
        top = np.percentile(exam.phases[1][::2, ::2][exam.body[::2, ::2] >= exam.body.mean()], draws.between(97, 100))
        exam.phases = [np.minimum(phase, top) for phase in exam.phases]
    if draws.chance(0.06):  # 8 bits
        step = draws.log_between(0.005, 0.03)
        exam.phases = [np.round(phase / step) * step for phase in exam.phases]
    return _mask(exam, draws) if draws.chance(0.25) else EVERYWHERE


def _mask(exam: Exam, draws: Draws) -> np.ndarray:
    kind = draws.rng.random()
    if kind < 0.3:  # a threshold sets the air to zero, and some dark fat with it
        air = exam.phases[0][::2, ::2][exam.body[::2, ::2] < 0.1]
        threshold = np.percentile(air, 80) * draws.between(0.8, 1.8) if air.size else 0
        threshold = min(threshold, 0.2)
        if draws.chance(0.5):
            exam.phases = [phase * (phase > threshold) for phase in exam.phases]
        else:
            exam.multiply(cv2.blur(exam.phases[0], (draws.choice([1, 3, 5]),) * 2) > threshold)
        return np.maximum(exam.body, exam.phases[1] > 0)
    width = draws.choice([1, 3, 5, 9, 15])
    nearness = cv2.blur(exam.body if kind < 0.65 else exam.breast, (width, width))
    kept: np.ndarray = (nearness > draws.between(0.05, 0.6)).astype(np.float32)
    if draws.chance(0.3):  # a mask that was made on coarser voxels
        coarse = cv2.resize(kept, (draws.integer(35, 64),) * 2, interpolation=cv2.INTER_NEAREST)
        kept = cv2.resize(coarse, (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)
    exam.multiply(kept)
    return kept


def resample(exam: Exam, draws: Draws) -> None:
    """Softens both phases as a new grid does. It comes last, so that no fault is known by the sharpness of its edge."""
    if draws.chance(0.45):
        column_sigma_mm = draws.between(0, 0.8)
        row_sigma_mm = draws.between(0.6, 1.7) if exam.slice_mm else column_sigma_mm
        exam.phases = [blurred(phase, row_sigma_mm, column_sigma_mm) for phase in exam.phases]


def field_of_view(exam: Exam, draws: Draws) -> np.ndarray:
    """Returns a factor that is 0 beyond the edges of the image. The signal may fade towards the ends of a slab."""
    factor = EVERYWHERE
    for direction in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        if draws.chance(0.4 if exam.slice_mm and direction[0] else 0.2):
            inset = SIZE / 2 - draws.between(0, 34 if direction[0] else 40 if direction[1] < 0 else 18)
            origin = SIZE / 2 - inset * direction[0], SIZE / 2 - inset * direction[1]
            tilt = draws.choice([0, 0, 0, draws.between(-0.12, 0.12)])
            depth = draws.ramp(origin, (direction[0] or tilt, direction[1] or tilt))
            factor = factor * (depth > 0)
            if draws.chance(0.35):
                factor = factor * (1 - draws.between(0.2, 0.9) * np.exp(-np.abs(depth) / draws.between(2, 10)))
    return factor
