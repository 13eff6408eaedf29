"""Phantoms of what is not breast MR: abdomen, pelvis, and a supine chest CT."""

from dataclasses import replace

import numpy as np

from qa_node.imaging.volume import Volume
from qa_node.simulate.fields import Painter, Space, Tissue
from qa_node.simulate.phantom import Phantom, Site

_MUSCLE, _BONE, _BLOOD = Tissue(0.6, 0.12, 0.3), Tissue(0.35, 0.1, 0.8), Tissue(0.4, 2.0, 0.15)

# (centre, radii, tissue), in mm.
_ORGANS = {
    "liver": [
        ((-55, -10, 10), (85, 80, 110), Tissue(1.0, 0.6, 0.45)),
        ((90, 35, 10), (32, 45, 70), Tissue(0.7, 1.3, 1.1)),
        ((45, -35, 15), (42, 32, 55), Tissue(0.25, 0.1, 1.8)),
    ],
    "kidney": [
        ((-75, -25, 70), (60, 55, 70), Tissue(1.0, 0.6, 0.45)),
        *(((side * 68, 42, 0), (27, 30, 58), Tissue(0.7, 1.8, 1.4)) for side in (1, -1)),
        *(((side * 58, 36, 0), (13, 12, 30), Tissue(0.3, 0.3, 2.4)) for side in (1, -1)),
    ],
    "prostate": [
        *(((side * 88, -5, 10), (26, 26, 30), _BONE) for side in (1, -1)),
        *(((side * 45, 10, -10), (13, 42, 50), _MUSCLE) for side in (1, -1)),
        ((0, -30, 32), (36, 32, 26), Tissue(0.2, 0.0, 2.6)),
        ((0, 2, -4), (25, 20, 22), Tissue(0.7, 0.9, 1.3)),
        ((0, 38, 0), (15, 14, 200), Tissue(0.2, 0.3, 0.3)),
    ],
}


def _trunk(space: Space) -> np.ndarray:
    half_width, half_depth = space.rng.uniform(140, 172), space.rng.uniform(95, 125)
    return (
        1 - (np.abs(space.x / half_width) ** 2.4 + np.abs(space.y / half_depth) ** 2.4) ** (1 / 2.4)
    ) * half_depth + 2 * space.noise(60)


def make_organ_phantom(organ: str, seed: int, site: Site) -> Phantom:
    """`organ` is liver, kidney or prostate. The prostate's field of view is small, as it is in practice."""
    rng = np.random.default_rng([seed, 4])
    if organ == "prostate":
        site = replace(site, field_mm=(*[rng.uniform(160, 240)] * 2, 90))  # type: ignore[arg-type]
    space = Space(site.grid, rng)
    painter, trunk, grain = Painter(space), _trunk(space), space.noise(5)
    layer, fat = rng.uniform(8, 28), Tissue(site.fat, 0.03, 2.2)
    painter.paint(space.inside(trunk), fat)
    painter.paint(space.inside(trunk - layer), _MUSCLE, 1 + 0.15 * grain)
    cavity = space.inside(trunk - layer - 13)
    painter.paint(cavity, fat, 1 + 0.15 * grain)
    painter.paint(
        cavity * np.clip(4 * space.noise(18) - 1.5, 0, 1), Tissue(0.55, 0.6, 0.7), np.exp(0.4 * space.noise(9))
    )
    spine = [] if organ == "prostate" else [((0, 55, 0), (21, 18, 900), _BONE), ((14, 22, 0), (11, 11, 900), _BLOOD)]
    for centre, radii, tissue in _ORGANS[organ] + spine:
        shape = space.ellipsoid(tuple(centre + rng.normal(0, 4, 3)), tuple(radii * rng.uniform(0.85, 1.15, 3)))
        painter.paint(cavity * space.inside(shape + 0.7 * grain), tissue, 1 + 0.08 * grain)
    return Phantom(seed, site, painter.signals * np.exp(0.15 * space.noise(120)))


def make_limb_phantom(seed: int, site: Site) -> Phantom:
    """One or two round cross-sections with a bone and a lump: thighs, a knee, a neck or a head."""
    rng = np.random.default_rng([seed, 6])
    space = Space(site.grid, rng)
    painter, radius, grain = Painter(space), rng.uniform(50, 100), space.noise(6)
    for x in [0.0] if rng.random() < 0.6 else [-1.1 * radius, 1.1 * radius]:
        limb = space.ellipsoid((x, 0, 0), (radius, radius * rng.uniform(0.85, 1.25), 900)) + 3 * space.noise(50)
        painter.paint(space.inside(limb), Tissue(site.fat, 0.03, 2.2))
        painter.paint(space.inside(limb - rng.uniform(4, 25)), _MUSCLE, np.exp(0.15 * grain + 0.2 * space.noise(25)))
        for size, tissue in ((14, _BONE), (5, _BLOOD), (rng.uniform(3, 40), Tissue(0.7, 1.2, 2.0))):
            place = (x + rng.normal(0, radius / 4), rng.normal(0, radius / 4), 0)
            painter.paint(space.inside(np.minimum(space.ellipsoid(place, (size, size, 300)), limb - 5)), tissue)
    return Phantom(seed, site, painter.signals * np.exp(0.2 * space.noise(100)))


def make_chest_ct(seed: int, site: Site) -> Volume:
    """In Hounsfield units. Lying on her back, the patient's breasts spread over the chest."""
    rng = np.random.default_rng([seed, 5])
    space = Space(site.grid, rng)
    trunk, height = _trunk(space), rng.uniform(35, 60)
    breasts = np.maximum(*(space.ellipsoid((side * 90, -75, 0), (65, height, 70)) for side in (1, -1)))
    lungs = np.maximum(*(space.ellipsoid((side * 65, 5, 20), (58, 75, 140)) for side in (1, -1)))
    ribs = np.minimum(3 - np.abs(trunk - 22), 6 * np.sin(space.z / 4 + space.y / 25))
    layers = [
        (np.logaddexp(trunk / 6, breasts / 6) * 6, -100),
        (np.minimum(breasts - 8, 4 * space.noise(9) - 2), 30),
        (trunk - 12, 45),
        (np.minimum(lungs, trunk - 27), -820),
        (space.ellipsoid((20, -30, -15), (58, 46, 55)), 45),
        (np.maximum(ribs, space.ellipsoid((0, 58, 0), (17, 16, 900))), 450),
    ]
    voxels = np.full(space.shape, -1000, np.float32)
    for depth, value in layers:
        voxels += space.inside(depth) * (value - voxels)
    return Volume(
        np.round(voxels + rng.uniform(8, 25) * rng.standard_normal(space.shape, np.float32)), site.grid.affine
    )
