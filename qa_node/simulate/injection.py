"""The benchmark's faults, put into a normal scan. A whole study and one breast's crop go through the same code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qa_node.dce.scan import Scan
from qa_node.imaging.volume import Grid, Volume
from qa_node.simulate import surgery
from qa_node.simulate.faults import ARTEFACTS, EverydayFault
from qa_node.simulate.landmarks import Landmarks, locate
from qa_node.taxonomy import Side


class Unavailable(Exception):
    """The scan lacks what this fault is made from."""


@dataclass(frozen=True, eq=False)
class Host:
    """A normal scan, the breast that a one-sided fault goes into, and the LPS field of view to deliver."""

    scan: Scan
    side: Side | None
    frame: Grid
    t2: Volume | None = None
    other_pre: Volume | None = None  # another patient's

    @property
    def images(self) -> list[Volume]:
        """[pre, post] or [subtraction]"""
        return [self.scan.pre, self.scan.post] if self.scan.pre and self.scan.post else [self.scan.subtraction]

    @property
    def pair(self) -> list[Volume]:
        if len(self.images) < 2:
            raise Unavailable
        return self.images

    @cached_property
    def landmarks(self) -> Landmarks:
        return locate(self.images[0], self.side, bilateral=len(self.scan.sides) == 2)


class Faulty(NamedTuple):
    """Images as in `Host.images`, where to cut them, and what to do to the cut arrays."""

    images: list[Volume]
    frame: Grid
    afterwards: Callable[[np.ndarray], np.ndarray] = np.asarray

    def _cut(self, volume: Volume) -> Volume:
        return Volume(self.afterwards(volume.resampled(self.frame).voxels), self.frame.affine)

    def volumes(self) -> list[Volume]:
        return [self._cut(image) for image in self.images]

    def lone(self) -> Volume:
        """What a data set would store as the subtraction."""
        first, last = self.images[0], self.images[-1]
        return self._cut(first if len(self.images) == 1 else first.with_voxels(last.voxels - first.voxels))


Fault = Callable[[Host, np.random.Generator], Faulty]


def _rotation(host: Host, rng: np.random.Generator) -> Faulty:
    turns = int(rng.choice([1, 3]))
    return Faulty(host.images, host.frame, lambda voxels: np.rot90(voxels, turns, (1, 2)))


def _starting_at(host: Host, row: float) -> Grid:
    """The frame moved back to begin at one of the scan's rows, by whole voxels, so that no more noise is averaged."""
    where = host.landmarks
    point = host.scan.subtraction.grid.to_patient(np.array([where.centre[1], row, where.centre[0]]))
    return host.frame.window(np.array([0, round(host.frame.to_index(point)[1]), 0]), host.frame.size)


def _wrong_crop(host: Host, rng: np.random.Generator) -> Faulty:
    where = host.landmarks
    return Faulty(host.images, _starting_at(host, where.tip + rng.uniform(0.35, 0.65) * (where.base - where.tip)))


def _breast_not_visible(host: Host, rng: np.random.Generator) -> Faulty:
    grid = host.scan.subtraction.grid
    row = host.landmarks.base + rng.uniform(10, 25) / grid.spacing_mm[1]
    if (grid.size[1] - row) * grid.spacing_mm[1] < 70:
        raise Unavailable
    return Faulty(host.images, _starting_at(host, row))


def _misregistered(host: Host, rng: np.random.Generator) -> Faulty:
    """5 to 12 mm, in whole voxels."""
    pre, post = host.pair
    spacing, steps = pre.grid.spacing_mm[::-1], np.zeros(3, int)
    while not 5 <= np.linalg.norm(steps * spacing) <= max(12, spacing.max()):
        steps = np.round(rng.normal(0, 5, 3) / spacing).astype(int)
    padded = np.pad(post.voxels, [(abs(step), abs(step)) for step in steps], mode="reflect")
    window = tuple(
        slice(abs(step) - step, abs(step) - step + n) for step, n in zip(steps, post.voxels.shape, strict=True)
    )
    return Faulty([pre, post.with_voxels(padded[window])], host.frame)


def _mismatched(host: Host, rng: np.random.Generator) -> Faulty:
    """The pre-contrast image of another patient, at this one's brightness, or else of the other side."""
    pre, post = host.pair
    if host.other_pre is not None:
        affine = host.other_pre.affine.copy()
        affine[:3, 3] += pre.grid.centre_mm - host.other_pre.grid.centre_mm
        voxels = Volume(host.other_pre.voxels, affine).resampled(pre.grid).voxels
        return Faulty(
            [pre.with_voxels(voxels * (np.percentile(pre.voxels, 99) / np.percentile(voxels, 99))), post], host.frame
        )
    if len(host.scan.sides) < 2:
        raise Unavailable
    return Faulty([pre.with_voxels(pre.voxels[..., ::-1]), post], host.frame)


def _reversed(host: Host, rng: np.random.Generator) -> Faulty:
    images = host.images
    return Faulty(images[::-1] if len(images) == 2 else [images[0].with_voxels(-images[0].voxels)], host.frame)


def _t2(host: Host, rng: np.random.Generator) -> Faulty:
    if host.t2 is None:
        raise Unavailable
    return Faulty([host.t2], host.frame)


def _artefact(make: EverydayFault, weakest: float, strongest: float) -> Fault:
    def fault(host: Host, rng: np.random.Generator) -> Faulty:
        pre, post = host.pair
        return Faulty(make(pre, post, host.landmarks, rng.uniform(weakest, strongest), rng), host.frame)

    return fault


def do_nothing(host: Host, rng: np.random.Generator) -> Faulty:
    return Faulty(host.images, host.frame)


FAULTS: dict[str, Fault] = {
    "do_nothing": do_nothing,
    "vertical_flip": lambda host, rng: Faulty(host.images, host.frame, lambda voxels: voxels[:, ::-1]),
    "rotation": _rotation,
    "wrong_crop": _wrong_crop,
    "misregistered": _misregistered,
    "mismatched": _mismatched,
    "reversed_subtraction": _reversed,
    "pre_contrast": lambda host, rng: Faulty(host.pair[:1], host.frame),
    "post_contrast": lambda host, rng: Faulty(host.pair[1:], host.frame),
    "t2": _t2,
    "breast_not_visible": _breast_not_visible,
    "self_subtraction": lambda host, rng: Faulty([host.images[0]] * 2, host.frame),
    "implant_simulated": lambda host, rng: Faulty(
        surgery.implant(host.images, host.landmarks, rng, behind_muscle=rng.random() < 0.5), host.frame
    ),
    "mastectomy_simulated": lambda host, rng: Faulty(surgery.mastectomy(host.images, host.landmarks, rng), host.frame),
    **{name: _artefact(*artefact) for name, artefact in ARTEFACTS.items()},
}
