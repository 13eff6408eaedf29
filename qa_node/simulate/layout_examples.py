"""Labelled pictures for the layout network, from phantoms varied far beyond what is realistic."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.checks import layout
from qa_node.checks.layout import Kind
from qa_node.simulate.anatomies import make_limb_phantom, make_organ_phantom
from qa_node.simulate.fields import Space
from qa_node.simulate.phantom import SIGNS, Build, Phantom, Site, make_phantom
from qa_node.taxonomy import Side

_PIXEL_MM, _SLICE_MM, _FIELD_MM = 3.0, 9.0, 480.0
_LOOKS, _FIELDS_PER_LOOK = 10, 7
_REMOVED: list[tuple[Side, ...]] = [()] * 7 + [("left",), ("right",), ("left", "right")]


class Example(NamedTuple):
    picture: np.ndarray
    kind: Kind
    chest: float  # NaN where the network need not know


class _Box(NamedTuple):
    left: float
    width: float
    front: float
    depth: float


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _look(phantom: Phantom, rng: np.random.Generator) -> np.ndarray:
    """The mean absolute value of one kind of image, under one scanner's noise, filters and ghosts."""
    space, (t1, uptake, t2) = Space(phantom.site.grid, rng), np.maximum(phantom.signals, 0)
    choice = rng.random()
    if choice < 0.5:
        post = t1 * rng.uniform(0.98, 1.12) + uptake ** rng.uniform(0.7, 1.2) * rng.uniform(0.4, 1.3)
        axis = int(rng.integers(1, 3))
        moved = np.roll(post, rng.choice([-1, 1]) * (1 if rng.random() < 0.85 else rng.integers(2, 4)), axis)
        signal = np.abs(post + _log_uniform(rng, 0.03, 1) * (moved - post) - t1)
    else:
        signal = (t1, t1, t1 + uptake, t2)[rng.integers(4)] ** rng.uniform(0.7, 1.4)
    signal = signal * np.exp(
        rng.uniform(0, 0.5) * space.noise(rng.uniform(40, 140)) + rng.uniform(0, 0.3) * space.noise(9)
    )
    signal = signal * np.exp(-rng.uniform(0, 1) * np.clip(space.y / 100, -1, 1))
    for axis in (1, 2):  # the heart's ghosts, along either phase-encoding direction
        if rng.random() < (0.2, 0.6)[axis - 1]:
            signal = signal + rng.uniform(0, 0.5 * axis) * (uptake**2).mean(axis, keepdims=True) * np.exp(
                0.4 * space.noise(15)
            )
    body = ndimage.maximum_filter(t1 > 0.005, (1, 3, 3))
    noise = (
        _log_uniform(rng, 0.008, 0.09)
        * np.exp(rng.uniform(0, 0.3) * space.noise(90))
        * np.where(body, rng.uniform(1, 1.7), 1)
    )
    # Parallel imaging amplifies the noise in the middle, and a uniformity filter lifts all that is far from the coil.
    noise = noise * (1 + rng.uniform(0, 1.5) * np.exp(-(space.x**2 + (space.y - 50) ** 2) / 110**2))
    lift = np.exp(rng.uniform(-0.9, 0.9) * np.clip(space.y / 110, -0.3, 1.5))
    image = np.hypot(signal, noise) * lift * np.exp(rng.uniform(0, 0.2) * rng.standard_normal(signal.shape, np.float32))
    if rng.random() < 0.15:  # some scanners blank the air
        image *= ndimage.maximum_filter(body, (1, *[int(rng.integers(1, 9))] * 2))
    if rng.random() < 0.25:  # an arm, or a marker
        place = (rng.choice([-1, 1]) * rng.uniform(175, 215), rng.uniform(-20, 110), 0)
        image += (
            space.inside(space.ellipsoid(place, (*rng.uniform(8, 40, 2), 900)))
            * np.percentile(image, 90)
            * rng.uniform(0.3, 2)
        )
    return image


def _field(build: Build, removed: tuple[Side, ...], rng: np.random.Generator) -> tuple[_Box, Kind]:
    uniform, side = rng.uniform, list(SIGNS)[rng.integers(2)]
    both, sternum = rng.random() < 0.5, build.sternum_y
    axis, tip = build.tip(side)
    if both:
        tip = min(build.tip(each)[1] for each in ("left", "right") if each not in removed or len(removed) == 2)
        width = uniform(max(250, 2 * abs(axis) + 70), 430)
        left = uniform(-1, 1) * min(25, width / 2 - abs(axis) - 35) - width / 2
        kind = {(): Kind.UPRIGHT, ("left",): Kind.NO_LEFT_BREAST, ("right",): Kind.NO_RIGHT_BREAST}.get(
            removed, Kind.NO_BREASTS
        )
    else:
        width = uniform(160, 200) if rng.random() < 0.5 else uniform(85, 160)
        left = axis - width / 2 + uniform(-1, 1) * min(width / 2 - 0.6 * build.radius - 8, 0.3 * width)
        kind = Kind.NO_BREASTS if side in removed else Kind.UPRIGHT
    front = tip - (uniform(-2, 15) if rng.random() < 0.4 else uniform(0, 120 if both else 70))
    depth = max(sternum + uniform(20, 270) - front, 130) if both else max(uniform(130, 240), tip + 70 - front)
    if kind is Kind.NO_BREASTS:
        depth = max(depth, sternum + 45 - front)
    fault = rng.random()
    if fault < 0.1:
        return _Box(left, width, sternum + uniform(5, 50), uniform(80, 250)), Kind.THORAX
    if fault < 0.27 and kind is Kind.UPRIGHT:
        if rng.random() < 0.8:
            front = tip + max(uniform(0.25, 0.8) * (sternum - tip), 15)
        else:
            beyond = uniform(-0.15, 0.5) * build.radius
            left = axis + beyond if axis < 0 or (not both and rng.random() < 0.5) else axis - beyond - width
        kind = Kind.CUT_OFF
    return _Box(left, width, front, depth), kind


def _cut(means: np.ndarray, box: _Box, rng: np.random.Generator) -> np.ndarray:
    """The box, tilted and bent a little."""
    y, x = np.meshgrid(
        *(np.linspace(-n / 2, n / 2, max(int(n / _PIXEL_MM), 8)) for n in (box.depth, box.width)), indexing="ij"
    )
    angle = rng.normal(0, 0.05)
    places = np.stack([box.front + box.depth / 2 + y + angle * x, box.left + box.width / 2 + x - angle * y])
    for place in places:
        wave = rng.normal(0, 0.025, 2)
        place += rng.uniform(0, 7) * np.sin(wave[0] * y + wave[1] * x + rng.uniform(0, 7))
    indices = places / _PIXEL_MM + (np.array(means.shape[1:]) - 1)[:, None, None] / 2
    return np.stack([ndimage.map_coordinates(each, indices, order=1, mode="nearest") for each in means])


def _example(means: np.ndarray, box: _Box, kind: Kind, sternum: float, rng: np.random.Generator) -> Example:
    image, stretch = _cut(means, box, rng), np.exp(rng.normal(0, 0.1, 2))
    extent = box.depth * stretch[0], box.width * stretch[1]
    chest = (sternum - box.front - box.depth / 2) * stretch[0] / max(extent) if kind <= Kind.NO_BREASTS else np.nan
    if kind in (Kind.UPRIGHT, Kind.THORAX, Kind.OTHER_ANATOMY) and rng.random() < (
        0.35 if kind is Kind.UPRIGHT else 0.1
    ):
        turns = int(rng.choice([1, 2, 2, 3]))
        image, extent, chest = np.rot90(image, turns, (1, 2)), extent[::-1] if turns % 2 else extent, np.nan
        kind = kind or (Kind.ROTATED if turns % 2 else Kind.FLIPPED)
    if rng.random() < 0.5:
        image, kind = image[..., ::-1], Kind(layout.MIRRORED[kind])
    return Example(layout.picture(image, extent).astype(np.float16), kind, chest)


def examples(seed: int) -> list[Example]:
    """Seventy pictures of one phantom."""
    rng = np.random.default_rng([seed, 7])
    site = replace(
        Site.random(seed), spacing_mm=(_PIXEL_MM, _PIXEL_MM, _SLICE_MM), field_mm=(_FIELD_MM, _FIELD_MM, 126.0)
    )
    site = replace(site, fat=_log_uniform(rng, 0.08, 2.5), coil_reach_mm=_log_uniform(rng, 35, 250))
    build, removed = None, _REMOVED[rng.integers(len(_REMOVED))]
    if rng.random() < 0.17:
        organ = str(rng.choice(["liver", "kidney", "prostate", "limb"]))
        phantom = make_limb_phantom(seed, site) if organ == "limb" else make_organ_phantom(organ, seed, site)
    else:
        build = Build.random(rng, (22, 150))
        build = replace(
            build,
            radius=build.radius * rng.uniform(0.75, 1.4),
            squareness=rng.uniform(1.4, 4),
            asymmetry=rng.normal(0, 0.12),
        )
        implants: tuple[Side, ...] = tuple(
            side for side in ("left", "right") if rng.random() < 0.08 and side not in removed
        )
        phantom = make_phantom(seed, site, build=build, removed=removed, implants=implants)
    made = []
    for _ in range(_LOOKS):
        first = int(rng.integers(4))
        means = layout.slabs(_look(phantom, rng)[first : first + 11], _SLICE_MM)
        for _ in range(_FIELDS_PER_LOOK):
            if build:
                box, kind = _field(build, removed, rng)
            else:
                width, depth = np.minimum(rng.uniform(140, 420) * rng.uniform(0.8, 1, 2), phantom.site.field_mm[0])
                shift = rng.uniform(-1, 1, 2) * (90 if width < 210 < phantom.site.field_mm[0] - 100 else 15)
                box, kind = _Box(shift[0] - width / 2, width, shift[1] / 2 - depth / 2, depth), Kind.OTHER_ANATOMY
            made.append(_example(means, box, kind, build.sternum_y if build else 0, rng))
    return made
