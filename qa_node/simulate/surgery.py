"""Implants and mastectomies, put into real anatomy."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from qa_node.imaging.volume import Volume
from qa_node.simulate.landmarks import Landmarks


def mastectomy(volumes: Sequence[Volume], where: Landmarks, rng: np.random.Generator) -> list[Volume]:
    """The skin is laid back on the chest wall, and the image's own air fills the space."""
    row_mm, rows = volumes[0].grid.spacing_mm[1], np.arange(volumes[0].voxels.shape[1])[None, :, None]
    skin, flap = where.skin[:, None, where.columns], round(rng.uniform(7, 11) / row_mm)
    chest = where.chest[:, None, where.columns] + round(rng.uniform(-4, 3) / row_mm)
    removed = np.maximum(chest - skin, 0)
    moved = np.where(rows >= chest + flap, rows, rows - removed)
    air = rows < skin - round(6 / row_mm)
    emptied = ~air & (removed > 0) & (moved < np.maximum(skin - round(3 / row_mm), 0))
    picks = rng.integers(max(air.sum(), 1), size=emptied.sum())
    results = []
    for volume in volumes:
        voxels = volume.voxels.copy()
        side = voxels[..., where.columns]
        filling = side[air][picks] if air.any() else 0
        side[:] = np.take_along_axis(side, np.where(air | emptied, rows, moved), axis=1)
        side[emptied] = filling
        results.append(volume.with_voxels(voxels))
    return results


def implant(
    volumes: Sequence[Volume], where: Landmarks, rng: np.random.Generator, *, behind_muscle: bool
) -> list[Volume]:
    """`volumes` is [pre, post] or [subtraction]. The implant is smooth but for noise, dark, and does not enhance."""
    spacing = volumes[0].grid.spacing_mm[::-1]
    length_mm = (where.base - where.tip) * spacing[1]
    radii = np.array(
        [rng.uniform(40, 52), np.clip(0.33 * length_mm, 16, 30) * rng.uniform(0.9, 1.1), rng.uniform(38, 50)]
    )
    centre = np.array([where.centre[0], where.base + (4 - radii[1]) / spacing[1], where.centre[1]])
    z, y, x = np.ogrid[tuple(slice(n) for n in volumes[0].voxels.shape)]
    reach = np.sqrt(
        sum(
            (((i - c) * s / r) ** 2).astype(np.float32)
            for i, c, s, r in zip((z, y, x), centre, spacing, radii, strict=True)
        )
    )
    box = ndimage.find_objects((reach < 1.5).astype(np.uint8))[0]
    under_skin = ndimage.distance_transform_edt((y >= where.skin[:, None])[box], sampling=spacing)
    depth = np.minimum((1 - reach[box]) * radii[1], under_skin - 9)
    inside, shell = (
        np.clip((depth + rim) / spacing[1] + 0.5, 0, 1) for rim in (0, rng.uniform(3, 5) if behind_muscle else 1.2)
    )
    around = [volume.voxels[box][depth > 0] for volume in volumes]
    noise = _noise_in(
        volumes[-1].voxels[box] - (volumes[0].voxels[box] if len(volumes) > 1 else 0), depth > 0
    ) / np.sqrt(len(volumes))
    if len(volumes) == 1:
        levels = [(0.0, np.percentile(around[0], 50) + rng.uniform(0.5, 1.5) * noise)]
    else:
        fat, muscle = np.percentile(around[0], [40, 95])
        muscle = muscle if muscle > 1.6 * fat else 0.4 * fat  # without fat suppression, muscle is the darker
        filling = rng.uniform(0.25, 0.6) * muscle
        levels = [(filling, muscle), (filling, muscle * rng.uniform(1.1, 1.3))]
    results = []
    for volume, (filling, rim) in zip(volumes, levels, strict=True):
        fresh = (
            filling * inside
            + rim * (shell - inside)
            + noise * np.sqrt(1 - (1 - shell) ** 2) * rng.standard_normal(depth.shape)
        )
        voxels = volume.voxels.copy()
        voxels[box] = voxels[box] * (1 - shell) + fresh
        results.append(volume.with_voxels(np.abs(voxels) if len(volumes) > 1 else voxels))
    return results


def _noise_in(subtraction: np.ndarray, mask: np.ndarray) -> float:
    values = subtraction[mask]
    return float(1.4826 * np.median(np.abs(values - np.median(values)))) if values.size else 0.0
