"""A seeded breast DCE phantom: a simulated patient, seen through a site's scanner."""

from dataclasses import dataclass

import numpy as np
import torch

from qa_node.imaging.volume import Grid, Volume
from qa_node.simulate.body import Body
from qa_node.simulate.breasts import Build
from qa_node.simulate.fields import Space
from qa_node.simulate.patient import make_patient, placed
from qa_node.taxonomy import Side

_FAT_IN_T2 = 2.2


@dataclass(frozen=True)
class Site:
    """What differs between hospitals. Sizes are (x, y, z). Signals are relative to unenhanced gland."""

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

    def space(self, rng: np.random.Generator) -> Space:
        """The site's grid, ready to be painted."""
        return Space(self.grid.size[::-1], self.spacing_mm[::-1], rng)


@dataclass(frozen=True, eq=False)
class Phantom:
    """`signals` is indexed (t1, uptake, t2; slice, row, column). It has coil shading and no noise.

    `labels` is the true tissue map, indexed (slice, row, column).
    """

    seed: int
    site: Site
    signals: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, body: Body, seed: int, site: Site, sensitivity: torch.Tensor) -> "Phantom":
        """A body as this site's scanner sees it, through a coil of this `sensitivity`."""
        t1, t2 = body.water + site.fat * body.fat, body.t2 + _FAT_IN_T2 * body.fat
        signals = torch.stack([t1, site.dose * body.uptake, t2]) * sensitivity
        return cls(seed, site, signals.numpy(), body.labels.numpy())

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


def breast_coil(space: Space, reach_mm: float) -> torch.Tensor:
    """The sensitivity of coils that ring the breasts. It fades towards the spine; y is 0 at the sternum."""
    fading = 0.12 + 0.88 / (1 + ((space.y + 15).clamp(min=0) / reach_mm) ** 2)
    return fading * torch.exp(0.1 * space.noise(110))


def make_phantom(
    seed: int,
    site: Site | None = None,
    *,
    build: Build | None = None,
    implants: tuple[Side, ...] = (),
    removed: tuple[Side, ...] = (),
) -> Phantom:
    """The same seed gives the same patient. `implants` and `removed` name the sides with an implant or a mastectomy."""
    site = site or Site()
    space = site.space(np.random.default_rng([seed, 0]))
    build = build or Build.random(space)
    nipple_z = build.on_axis("left", 1)[2]
    origin = (space.draw(-8, 8), build.length / 2 - space.draw(40, 60), space.draw(-8, 8) - nipple_z)
    space = placed(space, origin)
    body = make_patient(space, build, implants, removed)
    return Phantom.of(body, seed, site, breast_coil(space, site.coil_reach_mm))
