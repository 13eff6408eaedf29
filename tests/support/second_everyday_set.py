"""The everyday faults, made by other means than in `qa_node.simulate`: in k-space, in other phases, or more crudely.

Each has one strength, at which anyone would reject the scan. A function takes and returns the two phases.
"""

from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from qa_node.simulate.faults import bright_level, places_mm
from qa_node.simulate.injection import Unavailable
from tests.support import everyday

PRE, POST, BOTH = (0,), (1,), (0, 1)


def _in(phases, change):
    """A fault that changes the arrays of these phases. The same random numbers are drawn for each."""

    def fault(pre, post, where, rng):
        seed = rng.integers(2**32)
        return [
            each.with_voxels(change(each, pre, where, np.random.default_rng(seed)).astype(np.float32))
            if index in phases
            else each
            for index, each in enumerate((pre, post))
        ]

    return fault


def _own_side(pre, where, rng):
    side = np.zeros(pre.voxels.shape[2], np.float32)
    side[where.columns] = 1
    return side


def _half(pre, where, rng):
    """The upper, lower, inner or outer half of one breast."""
    z, _, x = places_mm(pre, where)
    return _own_side(pre, where, rng) / (
        1 + np.exp(np.clip(rng.choice([-1, 1]) * (z, x)[rng.integers(2)] / 5, -50, 50))
    )


def _front(pre, where, rng):
    return _own_side(pre, where, rng) / (1 + np.exp(np.clip(places_mm(pre, where, 0.6)[1] / 5, -50, 50)))


def _everywhere(pre, where, rng):
    return 1


def suppresses_fat(pre, where):
    """Whether most of the breast is darker than its skin and gland."""
    rows = np.arange(pre.voxels.shape[1])[:, None]
    inside = (rows > where.skin[:, None]) & (rows < where.chest[:, None])
    return np.median(pre.voxels[::2, :, where.columns][inside[::2, :, where.columns]]) < 0.55 * bright_level(pre, where)


def _bright_fat(region):
    def change(image, pre, where, rng):
        rows, bright = np.arange(pre.voxels.shape[1])[:, None], bright_level(pre, where)
        inside = (rows > where.skin[:, None] + 2 / pre.grid.spacing_mm[1]) & (rows < where.chest[:, None])
        smooth = ndimage.uniform_filter(pre.voxels, (1, 3, 3))
        fat = inside * np.clip((0.75 - smooth / bright) / 0.25, 0, 1)
        return image.voxels + rng.uniform(0.8, 1.5) * bright * fat * region(pre, where, rng)

    return change


def _dimmed(region):
    """The noise is dimmed too, as if the image had been multiplied."""
    return lambda image, pre, where, rng: image.voxels * (1 - rng.uniform(0.82, 0.95) * region(pre, where, rng))


def _of_two_breasts(change):
    def checked(image, pre, where, rng):
        if where.columns == slice(0, pre.voxels.shape[2]):
            raise Unavailable
        return change(image, pre, where, rng)

    return checked


def _phase_axis(image, rng):
    """One of the two axes of the finest plane."""
    return int(rng.choice(np.argsort(image.grid.spacing_mm[::-1], kind="stable")[:2]))


def _along(values, axis):
    return values.reshape([-1 if each == axis else 1 for each in range(3)]).astype(np.complex64)


def _pulsation(image, pre, where, rng):
    """The signal rises and falls while the lines of k-space are read."""
    axis = _phase_axis(image, rng)
    lines = fft.fftfreq(image.voxels.shape[axis]) * image.voxels.shape[axis]
    gain = 1 + rng.uniform(0.4, 0.7) * np.sin(2 * np.pi * lines / rng.uniform(2.5, 8) + rng.uniform(0, np.pi))
    return np.abs(fft.ifft(fft.fft(image.voxels, axis=axis) * _along(gain, axis), axis=axis))


def _weak_lines(image, pre, where, rng):
    """Every few lines of k-space, one has lost most of its signal. The ghosts are dark where they fall on tissue."""
    axis = _phase_axis(image, rng)
    lines = np.round(fft.fftfreq(image.voxels.shape[axis]) * image.voxels.shape[axis])
    gain = np.where((lines % rng.integers(3, 6) == 0) & (lines != 0), rng.uniform(0, 0.25), 1)
    return np.abs(fft.ifft(fft.fft(image.voxels, axis=axis) * _along(gain, axis), axis=axis))


def _moving(path_mm):
    """The patient is at another place for each line of k-space. She is at rest for the central one."""

    def change(image, pre, where, rng):
        axis = _phase_axis(image, rng)
        direction = int(rng.choice([axis, 1]))
        axes = sorted({axis, direction})
        path = fft.ifftshift(path_mm(image.voxels.shape[axis], rng))
        steps = _along((path - path[0]) / image.grid.spacing_mm[2 - direction], axis)
        turns = steps * _along(fft.fftfreq(image.voxels.shape[direction]), direction)
        return np.abs(fft.ifftn(fft.fftn(image.voxels, axes=axes) * np.exp(-2j * np.pi * turns), axes=axes))

    return change


def _breathing(count, rng):
    return rng.uniform(4, 7) * np.sin(2 * np.pi * np.arange(count) / rng.uniform(4, 9))


def _sudden(count, rng):
    """She moves once, soon after the central line."""
    return rng.uniform(8, 14) * (np.arange(count) > rng.uniform(0.52, 0.6) * count)


def _restless(count, rng):
    return np.repeat(rng.normal(0, 5, count), rng.integers(2, 6))[:count]


def _void(depth, edge_mm):
    def change(image, pre, where, rng):
        distance = np.sqrt(sum(each**2 for each in places_mm(pre, where, depth)))
        return image.voxels * np.clip((distance - rng.uniform(17, 24)) / edge_mm, 0, 1)

    return change


def _aliased(axis):
    """The field of view is too small, and all that lies outside it is folded in."""

    def fault(pre, post, where, rng):
        size, length = pre.voxels.shape[axis], where.base - where.tip
        if axis == 1:  # the chest wall and what lies behind it fall on the breasts
            start = max(where.tip - round(5 / pre.grid.spacing_mm[1]), 0)
            count = where.base - start + round(5 / pre.grid.spacing_mm[1])
            if size - start - count < 0.6 * length:
                raise Unavailable
        else:  # the edges lie just outside the nipples
            if where.columns == slice(0, size):
                raise Unavailable
            count = round(2 * abs(where.centre[1] - size / 2) + rng.uniform(25, 45) / pre.grid.spacing_mm[0])
            start = (size - count) // 2
        folded = []
        for each in (pre, post):
            box = tuple(slice(start, start + count) if index == axis else slice(0, None) for index in range(3))
            power = np.zeros_like(each.voxels[box])
            for index in range(size):
                np.moveaxis(power, axis, 0)[(index - start) % count] += each.voxels.take(index, axis) ** 2
            folded.append(each.cropped(box).with_voxels(np.sqrt(power)))
        return folded

    return fault


def _back_over_front(image, pre, where, rng):
    """The image is laid over itself, so that the chest wall lies in the front part of the breasts."""
    steps = round(rng.uniform(0.6, 0.8) * (where.base - where.tip))
    return image.voxels + rng.uniform(0.5, 0.9) * np.roll(image.voxels, -steps, 1)


def _spike(slices):
    def change(image, pre, where, rng):
        axis = int(np.argmax(image.grid.spacing_mm[::-1]))
        voxels = np.moveaxis(image.voxels.copy(), axis, 0)
        middle = (where.centre[0], 0, where.centre[1])[axis]
        rows, columns = np.ogrid[: voxels.shape[1], : voxels.shape[2]]
        wave = np.cos(2 * np.pi * (rng.uniform(0.04, 0.3) * rows + rng.uniform(-0.3, 0.3) * columns))
        voxels[max(middle - slices // 2, 0) : middle + slices // 2] += (
            rng.uniform(0.2, 0.4) * bright_level(pre, where) * wave
        )
        return np.moveaxis(np.abs(voxels), 0, axis)

    return change


def _zipper(image, pre, where, rng):
    voxels = image.voxels.copy()
    band = voxels[:, (where.tip + where.base) // 2 :][:, :2]
    band += 0.7 * bright_level(pre, where) * np.abs(rng.standard_normal(band.shape))
    return voxels


def _gaussian_noise(image, pre, where, rng):
    return np.abs(image.voxels + 0.4 * bright_level(pre, where) * rng.standard_normal(image.voxels.shape, np.float32))


def _smoothed(image, pre, where, rng):
    return ndimage.gaussian_filter(image.voxels, rng.uniform(3, 4) / image.grid.spacing_mm[::-1])


def _bump(image, pre, where, rng):
    """A small part of the breast moves by up to 9 mm."""
    weight = np.exp(-sum(each**2 for each in places_mm(pre, where, 0.4)) / (2 * 28**2))
    moving, direction = np.nonzero(weight > 0.01), rng.standard_normal(3)
    steps = 9 * direction / np.linalg.norm(direction) / image.grid.spacing_mm[::-1]
    voxels = image.voxels.copy()
    voxels[moving] = ndimage.map_coordinates(image.voxels, moving + steps[:, None] * weight[moving], order=1)
    return voxels


def _rolled(pre, post, where, rng):
    """The patient rolls by 5 degrees about her spine."""
    turn, spine = np.eye(4), pre.grid.to_patient(np.array([pre.grid.size[0] / 2, where.base, 0])) + np.array([0, 60, 0])
    angle = np.radians(5) * rng.choice([-1, 1])
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    turn[:3, 3] = spine - turn[:3, :3] @ spine
    return [pre, pre.with_voxels(replace(post, affine=turn @ post.affine).resampled(pre.grid).voxels)]


def _few_slices(pre, post, where, rng):
    half = round(rng.uniform(10, 18) / pre.grid.spacing_mm[2])
    first = max(where.centre[0] - half, 0)
    return [each.cropped(np.s_[first : first + 2 * half, 0:, 0:]) for each in (pre, post)]


def _cut_through_the_nipple(pre, post, where, rng):
    column, count = where.centre[1], pre.voxels.shape[2]
    kept = slice(column, count) if column < count / 2 else slice(0, column)
    return [each.cropped((slice(0, None), slice(0, None), kept)) for each in (pre, post)]


def _late_start(pre, post, where, rng):
    """Both phases come after the agent. Blood has lost some of it in the second, and tissue has gained."""
    gain = post.voxels - pre.voxels
    is_blood = ndimage.uniform_filter(gain, 3) > ndimage.uniform_filter(pre.voxels, 3)
    later = pre.with_voxels(pre.voxels + gain * np.where(is_blood, 0.85, 1.2).astype(np.float32))
    return [post, everyday.noise(later, later, where, 0.03, rng)[0]]


FAT, COIL, GHOSTS = {"fat_suppression_failure"}, {"signal_loss"}, {"ghosting"}
SECOND_EVERYDAY_SET = {
    "bright fat in half a breast": (_in(BOTH, _bright_fat(_half)), FAT),
    "bright fat in one breast": (_in(BOTH, _of_two_breasts(_bright_fat(_own_side))), FAT),
    "bright fat in half a breast, before contrast": (_in(PRE, _bright_fat(_half)), FAT),
    "all fat bright after contrast": (_in(POST, _bright_fat(_everywhere)), FAT),
    "one side dark": (_in(BOTH, _of_two_breasts(_dimmed(_own_side))), COIL),
    "one side dark after contrast": (_in(POST, _of_two_breasts(_dimmed(_own_side))), COIL),
    "half a breast dark": (_in(BOTH, _dimmed(_half)), COIL),
    "front of a breast dark": (_in(BOTH, _dimmed(_front)), COIL),
    "pulsation": (_in(POST, _pulsation), GHOSTS),
    "pulsation in both phases": (_in(BOTH, _pulsation), GHOSTS),
    "weak lines": (_in(POST, _weak_lines), GHOSTS),
    "breathing": (_in(POST, _moving(_breathing)), GHOSTS),
    "restless before contrast": (_in(PRE, _moving(_restless)), GHOSTS),
    "a sudden move": (_in(POST, _moving(_sudden)), GHOSTS | {"misregistration"}),
    "smoothed": (_in(POST, _smoothed), GHOSTS),
    "void without a rim": (_in(BOTH, _void(0.55, 1)), {"metal_artefact"}),
    "soft void near the nipple": (_in(BOTH, _void(0.3, 10)), {"metal_artefact"}),
    "aliased from behind": (_aliased(1), {"wrap_around"}),
    "aliased from the sides": (_aliased(2), {"wrap_around"}),
    "back laid over the front": (_in(BOTH, _back_over_front), {"wrap_around"}),
    "spike in both phases": (_in(BOTH, _spike(1000)), {"stripes"}),
    "spike in ten slices": (_in(POST, _spike(10)), {"stripes"}),
    "zipper": (_in(POST, _zipper), {"stripes"}),
    "noise after contrast": (_in(POST, _gaussian_noise), {"low_snr"}),
    "a bump of motion": (_in(POST, _bump), {"misregistration"}),
    "rolled": (_rolled, {"misregistration"}),
    "few slices": (_few_slices, {"wrong_crop"}),
    "cut through the nipple": (_cut_through_the_nipple, {"wrong_crop"}),
    "late start": (_late_start, {"contrast_in_pre"}),
}
