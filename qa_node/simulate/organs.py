"""Bodies that are no breast: abdomen and pelvis. Each is centred on the origin."""

import torch
from torch import Tensor

from qa_node.quality.tissues import Tissue
from qa_node.simulate.body import Body, Signal, random_blood, random_fat, random_muscle, random_skin, vessels
from qa_node.simulate.fields import Space, Triple

BONE, _MUSCLE = Signal(0.2, 0.1, 0.3, 0.6), Signal(0.6, 0.12, 0.3)
_LIVER = Signal(1.0, 0.6, 0.45)

# Each part is (centre, radii, signal), with (x, y, z) in mm.
_PARTS: dict[str, list[tuple[Triple, Triple, Signal]]] = {
    "liver": [
        ((-55, -10, 10), (85, 80, 110), _LIVER),
        ((90, 35, 10), (32, 45, 70), Signal(0.7, 1.3, 1.1)),
        ((45, -35, 15), (42, 32, 55), Signal(0.25, 0.1, 1.8)),
    ],
    "kidney": [
        ((-75, -25, 70), (60, 55, 70), _LIVER),
        *(((side * 68, 42, 0), (27, 30, 58), Signal(0.7, 1.8, 1.4)) for side in (1, -1)),
        *(((side * 58, 36, 0), (13, 12, 30), Signal(0.3, 0.3, 2.4)) for side in (1, -1)),
    ],
    "prostate": [
        *(((side * 88, -5, 10), (26, 26, 30), BONE) for side in (1, -1)),
        *(((side * 45, 10, -10), (13, 42, 50), _MUSCLE) for side in (1, -1)),
        *(((side * 80, 62, 0), (62, 24, 90), _MUSCLE) for side in (1, -1)),
        ((0, -30, 32), (36, 32, 26), Signal(0.2, 0.0, 2.6)),
        ((0, 2, -4), (25, 20, 22), Signal(0.7, 0.9, 1.3)),
        ((0, 38, 0), (15, 14, 200), Signal(0.2, 0.3, 0.3)),
    ],
}
ORGANS = tuple(_PARTS)


def paint_wall(body: Body, skin: Tensor) -> Tensor:
    """Skin, fat and muscle. Returns the depth in mm below the muscle's surface."""
    space = body.space
    body.paint(space.inside(skin), random_skin(space), Tissue.OTHER)
    body.paint(space.inside(skin - 1.5), random_fat(space), None, 1 + 0.08 * space.noise(5))
    body.paint(vessels(space, 35, 1.0) * (skin > 3), random_blood(space))
    muscle = skin - space.draw(6, 28, (3, 50)) * torch.exp(0.3 * space.noise(70))
    between = space.draw(0.5, 3) * (8 * space.noise(30, 30, 90).abs() - 1)
    body.paint(space.inside(torch.minimum(muscle, between)), random_muscle(space), None, 1 + 0.1 * space.noise(6))
    return muscle


def make_organ(space: Space, organ: str) -> Body:
    """Returns the trunk around one of ORGANS."""
    body, draw = Body(space), space.draw
    half_width, half_depth = draw(140, 172, (120, 210)), draw(95, 125, (80, 150))
    reach = ((space.x / half_width).abs() ** 2.4 + (space.y / half_depth).abs() ** 2.4) ** (1 / 2.4)
    muscle = paint_wall(body, (1 - reach) * half_depth + draw(1, 3, (0, 7)) * space.noise(60))
    cavity, grain = space.inside(muscle - draw(9, 16, (5, 40))), space.noise(5)
    body.paint(cavity, random_fat(space), None, 1 + 0.1 * grain)
    bowel = (4 * space.noise(draw(14, 28)) - draw(0.5, 2.5)).clamp(0, 1)
    body.paint(cavity * bowel, Signal(0.55, 0.6, 0.7), None, torch.exp(draw(0.3, 0.7) * space.noise(9)))
    parts = list(_PARTS[organ])
    if organ != "prostate":
        parts += [((0, 55, 0), (21, 18, 900), BONE), ((14, 22, 0), (11, 11, 900), random_blood(space))]
    for (x, y, z), (a, b, c), signal in parts:
        centre = (x + draw(-7, 7), y + draw(-7, 7), z + draw(-7, 7, (-40, 40)))
        size = draw(0.85, 1.15, (0.6, 1.4))
        shape = space.ellipsoid(centre, (a * size, b * size, c * size)) + 0.7 * grain
        body.paint(space.inside(torch.minimum(shape, muscle)), signal, None, draw(0.9, 1.1, (0.5, 1.6)) + 0.08 * grain)
    return body


def hounsfield_units(body: Body) -> Tensor:
    """The body in CT, without noise. Lung has little water, so it comes out near air."""
    space = body.space
    density = ((body.water + body.fat) / space.draw(0.3, 0.4)).clamp(max=1)
    marrow = (body.fat > 0.09) & (body.fat < 0.65) & (body.water > 0.1) & (body.labels >= Tissue.CHEST_WALL)
    bone = space.draw(150, 500) * marrow * (space.noise(12) > 0)
    return -1000 + 1045 * density - 150 * body.fat + space.draw(0, 60) * body.uptake + bone
