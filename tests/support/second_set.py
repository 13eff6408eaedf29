"""The paper's kinds of fault, made by other means and at other strengths than in `qa_node.simulate`."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from qa_node.simulate import surgery
from qa_node.simulate.faults import noise_level, shifted
from qa_node.simulate.injection import Faulty, Unavailable


def _places(host):
    """Millimetres from the middle of the breast's base, as (z, y, x)."""
    where, volume = host.landmarks, host.images[0]
    axes, base = np.ogrid[tuple(slice(n) for n in volume.voxels.shape)], (where.centre[0], where.base, where.centre[1])
    return [((i - c) * s).astype(np.float32) for i, c, s in zip(axes, base, volume.grid.spacing_mm[::-1], strict=True)]


def _length_mm(host):
    return (host.landmarks.base - host.landmarks.tip) * host.images[0].grid.spacing_mm[1]


def _turned(degrees):
    """The patient turns in space, and is resampled."""

    def fault(host, rng):
        turn, centre = np.eye(4), host.frame.centre_mm
        cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        turn[:2, :2] = [[cosine, -sine], [sine, cosine]]
        turn[:3, 3] = centre - turn[:3, :3] @ centre
        return Faulty([replace(image, affine=turn @ image.affine) for image in host.images], host.frame)

    return fault


def _from(host, rows_mm=None, beside_axis_mm=None):
    where, grid = host.landmarks, host.images[0].grid
    x, y, _ = host.frame.to_index(grid.to_patient(np.array([where.centre[1], where.tip, where.centre[0]])))
    if rows_mm is not None:
        return host.frame.window(np.array([0, y + rows_mm / host.frame.spacing_mm[1], 0]), host.frame.size)
    step = beside_axis_mm / host.frame.spacing_mm[0]
    return host.frame.window(
        np.array([x + step if host.side == "right" else x - step - host.frame.size[0], 0, 0]), host.frame.size
    )


def _thorax(host, rng):
    if len(host.scan.sides) < 2:
        raise Unavailable
    return Faulty(host.images, _from(host, rows_mm=_length_mm(host) + 35))


def _relaxed(host, rng):
    """The chest muscles relax: the breasts sag by 7 mm, and the thorax stays."""
    pre, post = host.pair
    share = np.clip(0.5 - _places(host)[1] / 30, 0, 1)
    return Faulty(
        [pre, post.with_voxels(share * shifted(post, np.array([1.5, -6.3, 2.5])).voxels + (1 - share) * post.voxels)],
        host.frame,
    )


def _clipped_reversal(host, rng):
    subtraction = host.scan.subtraction
    return Faulty([subtraction.with_voxels(np.maximum(100 - subtraction.voxels, 0))], host.frame)


def _processed(index):
    def fault(host, rng):
        voxels = ndimage.gaussian_filter(host.pair[index].voxels, (0, 0.8, 0.8)) ** 0.8
        return Faulty([host.pair[index].with_voxels((voxels - voxels.mean()) / voxels.std())], host.frame)

    return fault


def _noise_only(host, rng):
    pre = host.pair[0]
    noise = max(noise_level(pre), 1) * rng.standard_normal(pre.voxels.shape, np.float32)
    return Faulty([pre, pre.with_voxels(pre.voxels + noise)], host.frame)


def _painted_implant(host, rng):
    """A round one with no capsule and a fold, on each side, filled with the image's own air noise."""
    images = [image.voxels.copy() for image in host.images]
    for side in host.scan.sides:
        own = replace(host, side=side)
        z, y, x = _places(own)
        radius = min(0.4 * _length_mm(own), 33)
        rows = np.arange(y.size)[:, None] > own.landmarks.skin[:, None] + 6 / host.images[0].grid.spacing_mm[1]
        ball = ((z / 1.3) ** 2 + (y + radius) ** 2 + (x / 1.2) ** 2 < radius**2) & rows
        fold = np.broadcast_to(np.where((np.abs(x - 0.5 * y - radius) < 0.8) & (z > 0), 0.6, 1), ball.shape)[ball]
        level = np.percentile(images[0][ball], 70) if len(images) == 2 else 0
        for voxels in images:
            air = voxels[:, : max(own.landmarks.tip - 6, 2), own.landmarks.columns].ravel()
            voxels[ball] = level * fold + 1.5 * rng.choice(air - air.mean(), ball.sum())
    return Faulty([image.with_voxels(voxels) for image, voxels in zip(host.images, images, strict=True)], host.frame)


def _erased(host, rng):
    """Everything before the chest becomes air, with no skin laid back."""
    where, images = host.landmarks, []
    gone = np.zeros(host.images[0].voxels.shape, bool)
    gone[..., where.columns] = (np.arange(gone.shape[1])[:, None] < where.chest[:, None])[..., where.columns]
    for image in host.images:
        voxels = image.voxels.copy()
        voxels[gone] = rng.choice(voxels[:, : max(where.tip - 6, 2)].ravel(), gone.sum())
        images.append(image.with_voxels(voxels))
    return Faulty(images, host.frame)


def _both_removed(host, rng):
    images = host.images
    for side in host.scan.sides:
        images = surgery.mastectomy(images, replace(host, side=side).landmarks, rng)
    return Faulty(images, host.frame)


SECOND_SET = {
    "turned 180 degrees": (_turned(180), "wrong_orientation"),
    "turned 75 degrees": (_turned(-75), "wrong_orientation"),
    "front quarter cut": (
        lambda host, rng: Faulty(host.images, _from(host, rows_mm=0.25 * _length_mm(host))),
        "wrong_crop",
    ),
    "outer half cut": (lambda host, rng: Faulty(host.images, _from(host, beside_axis_mm=0)), "wrong_crop"),
    "deep in the thorax": (_thorax, "breast_not_visible"),
    "breasts sag 7 mm": (_relaxed, "misregistration"),
    "moved 18 mm": (
        lambda host, rng: Faulty([host.pair[0], shifted(host.pair[1], np.array([9, 4, 15]))], host.frame),
        "misregistration",
    ),
    "pre upside down": (
        lambda host, rng: Faulty([host.pair[0].with_voxels(host.pair[0].voxels[::-1]), host.pair[1]], host.frame),
        "mismatched_phases",
    ),
    "reversed and clipped": (_clipped_reversal, "reversed_subtraction"),
    "filtered pre": (_processed(0), "not_a_subtraction"),
    "filtered post": (_processed(1), "not_a_subtraction"),
    "noise only": (_noise_only, "no_enhancement"),
    "implants on both sides": (_painted_implant, "implant"),
    "one breast erased": (_erased, "mastectomy"),
    "both breasts removed": (_both_removed, "mastectomy"),
}
