"""A seeded breast DCE phantom: a prone patient's tissues, seen through a site's scanner.

Signals are relative to unenhanced gland. Their order follows T1 weighting; their ranges are wide on purpose.
"""

from dataclasses import dataclass

import numpy as np

from qa_node.imaging.volume import Grid, Volume
from qa_node.simulate.fields import Painter, Space, Tissue
from qa_node.taxonomy import Side

SIGNS: dict[Side, int] = {"left": 1, "right": -1}


@dataclass(frozen=True)
class Site:
    """What differs between hospitals."""

    spacing_mm: tuple[float, float, float] = (1.4, 1.4, 3.0)
    field_mm: tuple[float, float, float] = (350.0, 350.0, 156.0)
    gain: float = 160.0
    noise: float = 0.03
    fat: float = 0.25  # 0.15 to 0.4 with fat suppression, 2 without
    coil_reach_mm: float = 90.0
    dose: float = 1.0

    @classmethod
    def random(cls, seed: int) -> "Site":
        rng = np.random.default_rng([seed, 1])
        pixel, width = rng.uniform(1.3, 1.8), rng.uniform(320, 380)
        return cls(
            spacing_mm=(pixel, pixel, rng.uniform(2.5, 3.5)),
            field_mm=(width, width, rng.uniform(140, 180)),
            gain=float(np.exp(rng.uniform(np.log(90), np.log(900)))),
            noise=rng.uniform(0.015, 0.05),
            fat=rng.uniform(1.5, 2.2) if rng.random() < 0.25 else rng.uniform(0.15, 0.4),
            coil_reach_mm=rng.uniform(70, 150),
            dose=rng.uniform(0.75, 1.25),
        )

    @property
    def grid(self) -> Grid:
        size = np.round(np.divide(self.field_mm, self.spacing_mm)).astype(int)
        affine = np.diag([*self.spacing_mm, 1.0])
        affine[:3, 3] = -(size - 1) / 2 * self.spacing_mm
        return Grid(tuple(map(int, size)), affine)


@dataclass(frozen=True)
class Build:
    """The shape of a patient's chest and breasts, in mm."""

    half_width: float
    half_depth: float
    length: float  # from the sternum to the nipple
    radius: float
    height: float
    apart: float  # from the midline to a breast's axis
    squareness: float  # 2 is an ellipsoid; a coil's plates press a breast towards 4
    splay: float
    asymmetry: float
    sternum_y: float

    @classmethod
    def random(cls, rng: np.random.Generator, lengths: tuple[float, float] = (50, 125)) -> "Build":
        uniform = rng.uniform
        half_width, length = uniform(135, 170), uniform(*lengths)
        return cls(
            half_width=half_width,
            half_depth=uniform(90, 115),
            length=length,
            radius=uniform(26, 54) + 0.14 * length,
            height=uniform(52, 75),
            apart=uniform(0.45, 0.6) * half_width,
            squareness=uniform(1.7, 3.2),
            splay=uniform(-0.1, 0.15),
            asymmetry=uniform(-0.1, 0.1),
            sternum_y=length * 0.5 - uniform(40, 65),
        )

    def length_of(self, side: Side) -> float:
        return self.length * (1 + SIGNS[side] * self.asymmetry)

    def tip(self, side: Side) -> tuple[float, float]:
        """(x, y)"""
        return SIGNS[side] * (self.apart + self.splay * self.length_of(side)), self.sternum_y - self.length_of(side)


@dataclass(frozen=True, eq=False)
class Phantom:
    """`signals` is indexed (t1, uptake, t2; slice, row, column), free of noise and with coil shading applied."""

    seed: int
    site: Site
    signals: np.ndarray

    def acquire(self, signal: np.ndarray, take: int) -> Volume:
        """A magnitude image in whole numbers, with the Rician noise of acquisition number `take`."""
        real, imaginary = np.random.default_rng([self.seed, 2, take]).standard_normal((2, *signal.shape), np.float32)
        magnitude = np.hypot(signal + self.site.noise * real, self.site.noise * imaginary)
        return Volume(np.round(magnitude * np.float32(self.site.gain)), self.site.grid.affine)

    def phase(self, number: int) -> Volume:
        """Phase 0 is pre-contrast. Between phases the patient moves by a fraction of a millimetre."""
        if number == 0:
            return self.acquire(self.signals[0], 0)
        signal = self.signals[0] + self.signals[1] * (1 + 0.12 * (number - 1))
        for axis, shift_mm in enumerate(np.random.default_rng([self.seed, 3, number]).normal(0, 0.2, 3)):
            share = np.float32(min(abs(shift_mm) / self.site.spacing_mm[2 - axis], 1))
            neighbour = np.take(signal, np.arange(signal.shape[axis]) + int(np.sign(shift_mm)), axis, mode="clip")
            signal += share * (neighbour - signal)
        return self.acquire(signal, number)

    def t2(self) -> Volume:
        return self.acquire(self.signals[2], 99)


def make_phantom(
    seed: int,
    site: Site | None = None,
    *,
    build: Build | None = None,
    implants: tuple[Side, ...] = (),
    removed: tuple[Side, ...] = (),
) -> Phantom:
    site = site or Site()
    rng = np.random.default_rng([seed, 0])
    space = Space(site.grid, rng)
    painter, uniform = Painter(space), rng.uniform
    x, y, z = space.x - uniform(-8, 8), space.y, space.z - uniform(-10, 10)
    build = build or Build.random(rng)
    length, half_width, half_depth, sternum = build.length, build.half_width, build.half_depth, build.sternum_y
    broad, grain = space.noise(45), space.noise(3.5, 7, 5)

    # Depth in mm below the skin of the trunk: a rounded box, flattened in front by the coil.
    reach = (np.abs(x / half_width) ** 2.7 + np.abs((y - sternum - half_depth) / half_depth) ** 2.7) ** (1 / 2.7)
    trunk = (1 - reach) * half_depth + 1.5 * broad - 0.04 * z
    mounds, centres = _mounds(space, build, removed)
    mound = mounds + 1.5 * broad
    body = np.logaddexp(trunk / 5, mound / 5) * 5
    layer, wall = uniform(4, 14), uniform(8, 16)
    muscle = Tissue(uniform(0.45, 0.75), uniform(0.08, 0.2), 0.3)
    painter.paint(space.inside(body), Tissue(uniform(0.7, 1.1), uniform(0.08, 0.3), 0.5))
    painter.paint(
        space.inside(body - uniform(1.5, 2.4)),
        Tissue(site.fat, uniform(0.005, 0.04), 2.2),
        1 + 0.1 * grain + 0.1 * broad,
    )

    breast = space.inside(np.minimum(mound - 4, layer - 3 - trunk))
    strands = np.clip(1 - 5 * np.abs(space.noise(11, 24, 13)), 0, 1)
    gland = np.clip(2 * (0.6 * grain + 0.5 * space.noise(12) + np.minimum(mound, 30) / 14 - uniform(0.7, 2.8)), 0, 1)
    parenchyma = Tissue(1.0, float(np.exp(uniform(np.log(0.05), np.log(0.7)))), 0.9)
    painter.paint(breast * np.maximum(gland, 0.35 * strands), parenchyma, 1 + 0.15 * space.noise(4))
    roots = np.concatenate(
        [centre + rng.uniform(-45, 45, (rng.integers(5, 12), 3)) * (1, 0.1, 1) for centre in centres.values()]
    )
    blood = Tissue(0.4, uniform(1.3, 2.6), 0.2)
    painter.paint(
        space.vessels(roots, (0, -1, 0), int(length)) * space.inside(body - 2),
        blood._replace(uptake=0.6 * blood.uptake),
    )
    for centre in centres.values():
        radius, place = (
            uniform(4, 14) * uniform(1, 1.7),
            centre + uniform(-15, 15, 3) - (0, uniform(0.3, 0.6) * length, 0),
        )
        lesion = Tissue(0.9, uniform(1, 2.2), 1.2)
        if rng.random() < 0.35:
            painter.paint(breast * space.inside(space.ellipsoid(tuple(place), (radius,) * 3) + 1.5 * grain), lesion)

    painter.paint(
        space.inside(trunk - layer), muscle, np.clip(1 + 0.15 * grain + 0.25 * space.noise(14, 4, 9), 0.2, None)
    )
    _thorax(space, painter, trunk - layer - wall, sternum + layer + wall, blood, grain)
    for side in implants:
        _implant(space, painter, centres[side], length, np.minimum(body - 6, layer + 4 - trunk), muscle)

    # Receive coils ring the breasts, so the signal fades towards the spine.
    shading = (0.12 + 0.88 / (1 + (np.maximum(y - sternum + 15, 0) / site.coil_reach_mm) ** 2)) * np.exp(
        0.1 * space.noise(110)
    )
    painter.signals[1] *= site.dose
    return Phantom(seed, site, painter.signals * shading.astype(np.float32))


def _mounds(space: Space, build: Build, removed: tuple[Side, ...]) -> tuple[np.ndarray, dict[Side, np.ndarray]]:
    """Depth below the surface of the two hanging breasts, and the middle of each one's base."""
    uniform, base = space.rng.uniform, build.sternum_y + 12
    level, depth = uniform(-12, 12), np.full(space.shape, -99, np.float32)
    centres: dict[Side, np.ndarray] = {}
    for side, sign in SIGNS.items():
        height, radius = level + uniform(-4, 4), build.radius * uniform(0.93, 1.07)
        centres[side] = np.array([sign * build.apart, base, height])
        if side not in removed:
            across = space.x - sign * (build.apart + build.splay * np.maximum(base - space.y, 0))
            girth = np.hypot(across / radius, (space.z - height) / build.height)
            along = np.abs(space.y - base) / (build.length_of(side) + 12)
            mound = (1 - (girth**build.squareness + along**build.squareness) ** (1 / build.squareness)) * radius
            mound = np.maximum(mound, space.ellipsoid((*build.tip(side), height), (5, 6, 5)))
            depth = np.maximum(depth, mound - 0.4 * np.maximum(space.y - base, 0))
    return depth, centres


def _thorax(space: Space, painter: Painter, depth: np.ndarray, front: float, blood: Tissue, grain: np.ndarray) -> None:
    uniform = space.rng.uniform
    cavity = space.inside(depth)
    painter.paint(cavity, Tissue(0.06, 0.1, 0.1), np.exp(0.6 * grain))
    liver = space.ellipsoid((-45, front + 70, uniform(-125, -95)), (105, 85, 65))
    painter.paint(cavity * space.inside(liver), Tissue(0.9, uniform(0.4, 0.9), 0.4))
    centre = np.array([uniform(10, 28), front + uniform(42, 50), uniform(-25, 5)])
    heart = space.ellipsoid(tuple(centre), (uniform(52, 66), uniform(42, 50), uniform(50, 62))) + 4 * space.noise(25)
    painter.paint(cavity * space.inside(heart), Tissue(0.45, 0.35 * blood.uptake, 0.3))
    septum = np.abs(space.x - float(centre[0]) - 0.9 * (float(centre[1]) - space.y) + 9 * space.noise(28)) - 6
    painter.paint(cavity * space.inside(np.minimum(heart - 7, septum)), blood, 1 + 0.06 * grain)
    painter.paint(space.inside(space.ellipsoid((20, front + 122, 0), (11, 11, 900))), blood)
    painter.paint(space.inside(space.ellipsoid((0, front + 148, 0), (17, 15, 900))), Tissue(0.4, 0.15, 0.9))
    for sign in (1, -1):  # internal mammary arteries
        painter.paint(space.inside(space.ellipsoid((sign * 24, front - 2, 0), (2.2, 2.2, 900))), blood)


def _implant(space: Space, painter: Painter, base: np.ndarray, length: float, room: np.ndarray, muscle: Tissue) -> None:
    """Smooth, dark and unenhancing, in a thin capsule; half of them lie behind a sheet of muscle."""
    uniform = space.rng.uniform
    thickness = min(0.36 * length, 30) * uniform(0.85, 1.1)
    shape = space.ellipsoid(tuple(base - (0, thickness, 0)), (uniform(38, 50), thickness, uniform(42, 54)))
    depth = np.minimum(shape, room)
    painter.paint(space.inside(depth + (3 if space.rng.random() < 0.5 else 1)), muscle)
    painter.paint(space.inside(depth), Tissue(uniform(0.15, 0.55), 0.0, 1.6))
