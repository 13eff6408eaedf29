"""Scan a simulated body with a random protocol and random faults, both varied far beyond what is realistic."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from qa_node.quality.tissues import Tissue
from qa_node.simulate.fields import Space, Triple


@dataclass
class Anatomy:
    """The part of a body that lies in the field of view. `space` has its origin at the sternum.

    `landmarks` are points (x, y, z) inside the breasts, where faults are put.
    """

    space: Space
    water: Tensor
    uptake: Tensor
    t2: Tensor
    fat: Tensor
    labels: Tensor
    landmarks: list[Triple]
    is_breast: bool = True  # other organs are more often scanned with T2 weighting, and without fat suppression

    def blob(self, low_mm: float, high_mm: float, scatter_mm: float = 25) -> Tensor:
        """The distance from a random point in a breast, in units of a random radius."""
        space, draw = self.space, self.space.draw
        x, y, z = self.landmarks[space.rng.integers(len(self.landmarks))]
        centre = (x + draw(-1, 1) * scatter_mm, y + draw(-0.5, 0.5) * scatter_mm, z + draw(-1, 1) * scatter_mm)
        radius, stretch = draw(low_mm, high_mm), 0.3 * space.chance(0.6)
        a, b, c = (radius * math.exp(draw(-stretch, stretch)) for _ in range(3))
        return 1 - space.ellipsoid(centre, (a, b, c)) / min(a, b, c)

    def region(self) -> Tensor:
        """A large part of the breasts, from 0 to 1: a blob, one side, or all beyond a slanted plane."""
        space, draw = self.space, self.space.draw
        if space.chance(0.55):
            return (draw(1, 1.7) * torch.exp(-(self.blob(25, 85) ** draw(2, 6)))).clamp(max=1)
        if space.chance(0.45):
            return torch.sigmoid(space.rng.choice([-1, 1]).item() * space.x / space.draw_log(1, 25)).expand(space.shape)
        x, y, z = self.landmarks[space.rng.integers(len(self.landmarks))]
        a, b, c = space.rng.normal(0, (1, 0.5, 1)).tolist()
        beyond = (a * (space.x - x) + b * (space.y - y) + c * (space.z - z)) / math.hypot(a, b, c)
        return torch.sigmoid((beyond + draw(-25, 25)) / space.draw_log(2, 25))


def blurred(image: Tensor, widths: tuple[int, int, int]) -> Tensor:
    """A box filter with these odd widths in voxels."""
    padding = [width // 2 for width in widths[::-1] for _ in range(2)]
    return functional.avg_pool3d(functional.pad(image[None, None], padding, mode="replicate"), widths, 1)[0, 0]


def fat_signal(anatomy: Anatomy) -> Tensor:
    """The signal of fat at each place: suppressed, suppressed unevenly, or not suppressed."""
    space, draw = anatomy.space, anatomy.space.draw
    unsuppressed = draw(1.15, 3.5)
    if space.chance(0.22 if anatomy.is_breast else 0.6):
        return unsuppressed * torch.exp(draw(0, 0.1) * space.noise(60))
    level = space.draw_log(0.02, 0.2) if space.chance(0.3) else draw(0.15, 0.6)
    fat = (level * torch.exp(draw(0, 0.35) * space.noise(draw(40, 110)))).clamp(max=0.7)
    if space.chance(0.5):  # small bright patches at the skin folds and at the ends of the field of view
        near_air = blurred((anatomy.labels == Tissue.AIR).float(), (3, 9, 9))
        place = space.noise(45) + draw(0, 1.5) * (space.z / 70).abs() + draw(0, 4) * near_air - draw(2.2, 3.8)
        fat = fat + unsuppressed * torch.sigmoid(4 * place)
    if space.chance(0.22):
        fat = torch.lerp(fat, torch.full_like(fat, draw(0.9, 3.5)), anatomy.region())
    return fat


def coil_sensitivity(anatomy: Anatomy) -> Tensor:
    space, draw = anatomy.space, anatomy.space.draw
    floor = draw(0.02, 0.3)
    depth = (space.y + draw(-10, 40)).clamp(min=0) / space.draw_log(35, 300)
    log_gain = draw(0, 0.25) * space.noise(draw(50, 150)) + draw(-0.2, 0.2) * (space.x / 90).clamp(-1.5, 1.5)
    log_gain = log_gain + draw(-0.5, 0.3) * (space.y / 100).clamp(-1.3, 0) - draw(0, 0.6) * (space.z / 100) ** 2
    sensitivity = (floor + (1 - floor) / (1 + depth * depth)) * torch.exp(log_gain)
    if space.chance(0.4):  # tissue that touches a coil element is brighter
        near_air = functional.avg_pool3d((anatomy.labels == Tissue.AIR).float()[None, None], (2, 4, 4))[0, 0]
        near_air = functional.interpolate(blurred(near_air, (3, 5, 5))[None, None], space.shape, mode="trilinear")[0, 0]
        sensitivity = sensitivity * (1 + draw(0.3, 2) * near_air * torch.exp(0.5 * space.noise(50)))
    if space.chance(0.12):  # a saturation band over the heart
        sensitivity = sensitivity * (1 - draw(0.6, 1) * torch.sigmoid((space.y - draw(25, 70)) / 4))
    return sensitivity


def displacement(anatomy: Anatomy, size_mm: float) -> Tensor:
    """A smooth field (z, y, x, 3) in mm along x, y and z. It is a shift, or the motion of a part of the breasts."""
    space = anatomy.space
    direction = space.rng.normal(0, 1, 3)
    direction *= size_mm / math.hypot(*direction)
    kind = space.rng.integers(4)
    if kind == 0:
        weight = torch.exp(-(anatomy.blob(35, 80) ** 2))
    elif kind == 1:
        weight = torch.sigmoid(-space.y / 12) * (1 + 0.25 * space.noise(90))
    else:
        weight = 1 + space.draw(0, 0.25) * space.noise(90)
    return torch.stack([weight.expand(space.shape) * step for step in direction.tolist()], dim=-1)


def displaced(image: Tensor, field_mm: Tensor, space: Space) -> Tensor:
    """`image`, sampled at each voxel plus its displacement."""
    axes = [torch.linspace(-1, 1, n, device=space.device) for n in space.shape]
    places = torch.meshgrid(*axes, indexing="ij")[::-1]
    halves = [(n - 1) * step / 2 for n, step in zip(space.shape, space.spacing_mm, strict=True)][::-1]
    grid = torch.stack([places[i] + field_mm[..., i] / halves[i] for i in range(3)], dim=-1)
    return functional.grid_sample(image[None, None], grid[None], padding_mode="border", align_corners=True)[0, 0]


def with_ghosts(image: Tensor, space: Space) -> Tensor:
    axis = int(space.rng.integers(1, 3))
    step, share = round(image.shape[axis] / space.draw(2, 9)), space.draw_log(0.02, 0.3)
    return image + share * (image.roll(step, axis) + image.roll(-step, axis))


def with_heart_ghosts(image: Tensor, anatomy: Anatomy) -> Tensor:
    """The beating heart smears along the phase-encoding direction, which is usually from left to right."""
    space = anatomy.space
    axis = int(space.rng.choice([2, 2, 2, 2, 0, 1]))
    smear = (image * (anatomy.labels == Tissue.BLOOD_POOL)).mean(axis, keepdim=True)
    return image + space.draw(0.1, 0.9) * smear * space.noise(space.draw(5, 14), 6, 8)


def stripes(space: Space) -> Tensor:
    a, b, c = (space.rng.normal(0, (1, 1, 0.3)) * 2 * math.pi / space.draw_log(5, 40)).tolist()
    return space.draw_log(0.03, 0.4) * torch.sin(a * space.x + b * space.y + c * space.z)


def noise_map(anatomy: Anatomy) -> Tensor:
    """The standard deviation of the noise. Parallel imaging raises it in the middle."""
    space, draw = anatomy.space, anatomy.space.draw
    level = space.draw_log(0.012, 0.12) if space.chance(0.88) else draw(0.1, 0.45)
    middle = torch.exp(-(space.x**2 + (space.y - 50) ** 2) / 110**2)
    return level * torch.exp(draw(0, 0.25) * space.noise(90)) * (1 + draw(0, 1.2) * space.chance(0.6) * middle)


def magnitude(signal: Tensor, deviation: Tensor, space: Space) -> Tensor:
    """Adds Rician noise."""
    return torch.hypot(signal + deviation * space.white_noise(), deviation * space.white_noise())
