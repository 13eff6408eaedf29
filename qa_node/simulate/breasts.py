"""The shape of a prone patient's chest and breasts, and the tissues inside a breast.

Coordinates are LPS mm. The origin is on the skin over the sternum, at the level of the breasts.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from qa_node.quality.tissues import Tissue
from qa_node.simulate.body import Body, Signal, vessels
from qa_node.simulate.fields import Space, Triple
from qa_node.taxonomy import Side

SIGNS: dict[Side, int] = {"left": 1, "right": -1}


@dataclass(frozen=True)
class Build:
    """A patient's shape. Lengths are in mm."""

    cage_half_width: float
    cage_half_depth: float
    sternal_fat: float  # from the skin to the sternum
    length: float  # from the skin over the sternum to the nipple
    half_width: float  # of a breast
    half_height: float
    apart: float  # from the midline to a breast's axis
    bluntness: float  # 1 is a cone, 2 an ellipsoid, and 4 nearly a cylinder
    splay: float  # mm to the side for each mm forwards
    droop: float  # mm to the feet for each mm forwards
    asymmetry: float  # the left breast is longer, and the right one shorter, by this share

    @classmethod
    def random(cls, space: Space) -> Self:
        draw = space.draw
        length = draw(38, 128, (12, 170)) if not (space.wide and space.chance(0.12)) else draw(12, 35)
        half_width = draw(26, 50, (22, 62)) + 0.17 * length
        return cls(
            cage_half_width=draw(115, 145, (100, 165)),
            cage_half_depth=draw(80, 105, (70, 125)),
            sternal_fat=draw(3, 10, (2, 24)) + 0.07 * length,
            length=length,
            half_width=half_width,
            half_height=draw(48, 68, (38, 85)) + 0.1 * length,
            apart=max(draw(62, 92, (52, 110)), half_width + draw(2, 12, (-6, 12))),
            bluntness=draw(1.4, 3.2, (1.1, 5)),
            splay=draw(-0.1, 0.15, (-0.25, 0.45)),
            droop=draw(-0.05, 0.25, (-0.25, 0.45)),
            asymmetry=draw(-0.08, 0.08, (-0.25, 0.25)),
        )

    def length_of(self, side: Side) -> float:
        return self.length * (1 + SIGNS[side] * self.asymmetry)

    def on_axis(self, side: Side, share: float) -> Triple:
        """The point (x, y, z) at this share of the way from the skin's level over the sternum to the nipple."""
        forwards = share * self.length_of(side)
        return SIGNS[side] * (self.apart + self.splay * forwards), -forwards, -self.droop * forwards


def mound(space: Space, build: Build, side: Side) -> Tensor:
    """Roughly the depth in mm below the surface of one hanging breast."""
    draw, base = space.draw, build.sternal_fat + 10
    forwards = (-space.y).clamp(min=0)
    across = SIGNS[side] * space.x - build.apart - build.splay * forwards
    upwards = space.z + build.droop * forwards
    half_width, half_height = (size * draw(0.93, 1.07) for size in (build.half_width, build.half_height))
    # The upper slope is longer than the lower one, and the outer slope longer than the inner one.
    upwards = torch.where(upwards > 0, upwards / draw(1.0, 1.25, (0.9, 1.6)), upwards)
    across = torch.where(across > 0, across / draw(1.0, 1.15, (0.9, 1.4)), across)
    girth = torch.hypot(across / half_width, upwards / half_height)
    along = (base - space.y).clamp(min=0) / (build.length_of(side) + base)
    power = draw(1.6, 2.6, (1.3, 3.5))
    depth = (1 - (girth**power + along**build.bluntness) ** (1 / power)) * half_width
    if space.chance(0.35):  # the coil's plates press the breast from both sides
        depth = torch.minimum(depth, half_width * draw(0.6, 0.95) + 0.8 * (space.y + 15).clamp(min=0) - across.abs())
    nipple = space.ellipsoid(build.on_axis(side, 1), (5, draw(3, 7), 5))
    return torch.maximum(depth - draw(0.3, 0.8) * (space.y - base - draw(0, 25)).clamp(min=0), nipple)


def paint_gland(body: Body, room_mm: Tensor) -> None:
    """Gland and ligaments. `room_mm` is the depth below the nearest skin or muscle; negative outside a breast."""
    space, draw = body.space, body.space.draw
    grain = space.draw_log(2.2, 6, (1.8, 11))
    clumps = draw(0.5, 1.2) * space.noise(grain, grain * draw(1, 3), grain * 1.3) + draw(0.3, 0.9) * space.noise(
        draw(11, 25)
    )
    density = draw(-2.6, 0.2, (-3.5, 2.5))
    gland = (draw(0.7, 2) * (clumps + room_mm.clamp(max=draw(15, 35)) / 16 + density)).clamp(0, 1)
    strands = (1 - draw(2.5, 7) * space.noise(draw(6, 14), draw(12, 32), draw(7, 16)).abs()).clamp(min=0)
    share = torch.maximum(gland * space.inside(room_mm - draw(0, 6)), draw(0.15, 0.5, (0, 0.9)) * strands)
    share = share * space.inside(room_mm)
    signal = Signal(1.0, 0.0, draw(0.6, 1.2, (0.3, 2.5)))
    body.paint(share, signal, Tissue.GLAND, 1 + draw(0.04, 0.15) * space.noise(draw(3, 12)))
    background_enhancement = space.draw_log(0.04, 0.6, (0.015, 1.0))
    foci = torch.exp(draw(0.2, 0.7) * space.noise(draw(4, 9)) + 0.3 * space.noise(30))
    body.uptake += share * (background_enhancement * foci).clamp(max=2)


def paint_vessels(body: Body, under_skin_mm: Tensor, blood: Signal) -> None:
    space = body.space
    tubes = vessels(space, space.draw(15, 28, (11, 40)), space.draw(0.6, 1.1, (0.4, 1.5)))
    signal = Signal(space.draw(0.6, 1.0), 0.7 * blood.uptake, 1.0)
    body.paint(tubes * space.inside(under_skin_mm - 2), signal)


def paint_lesion(body: Body, build: Build, side: Side, room_mm: Tensor) -> None:
    """A mass, which may have a necrotic core; an area of non-mass enhancement; or a cyst."""
    space, draw = body.space, body.space.draw
    x, y, z = build.on_axis(side, draw(0.1, 0.7))
    radius = space.draw_log(4, 24, (3, 48))
    centre = (x + draw(-20, 20), y, z + draw(-25, 25))
    depth = space.ellipsoid(centre, (radius * draw(0.7, 1.3), radius * draw(0.7, 1.3), radius))
    depth = torch.minimum(depth + draw(0.05, 0.3) * radius * space.noise(draw(5, 14)), room_mm)
    texture = 1 + draw(0.05, 0.25) * space.noise(draw(4, 12))
    if space.chance(0.15):
        body.paint(space.inside(depth - 0.4 * radius), Signal(draw(0.3, 0.8, (0.2, 2.2)), 0.0, 2.5), Tissue.GLAND)
        return
    if space.chance(0.25):
        depth = torch.minimum(depth, 4 * space.noise(6) + 1)
    body.paint(space.inside(depth), Signal(draw(0.8, 1.1), draw(0.9, 2.2, (0.5, 3.2)), 1.2), Tissue.GLAND, texture)
    if space.chance(0.25):
        body.uptake *= 1 - 0.9 * space.inside(depth - draw(0.3, 0.6) * radius)


def paint_implant(body: Body, build: Build, side: Side, room_mm: Tensor, muscle: Signal) -> None:
    """It is smooth, takes up nothing, and lies on the chest wall in a capsule or behind a sheet of muscle."""
    space, draw = body.space, body.space.draw
    half_depth = max(16.0, min(draw(0.3, 0.42, (0.22, 0.6)) * (build.length_of(side) + build.sternal_fat), 42))
    x = SIGNS[side] * build.apart + draw(-6, 6)
    centre = (x, build.sternal_fat + draw(0, 10, (-12, 14)) - half_depth, draw(-10, 10, (-25, 20)))
    radii = (draw(36, 52, (28, 64)), half_depth, draw(40, 56, (30, 68)))
    depth = torch.minimum(space.ellipsoid(centre, radii) + draw(0, 1.5) * space.noise(25), room_mm)
    cover_mm = draw(3, 5, (2, 8)) if space.chance(0.5) else draw(0.5, 1.5, (0, 2))
    body.paint(space.inside(depth + cover_mm), muscle, Tissue.FAT)
    folds = 1 - draw(0, 0.5) * (1 - 14 * space.noise(45).abs()).clamp(min=0) * (depth < 14)
    body.paint(space.inside(depth), Signal(draw(0.12, 0.6, (0.02, 1.1)), 0.0, 1.8), Tissue.IMPLANT, folds)
