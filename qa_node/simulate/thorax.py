"""The chest wall and the organs behind it, in the coordinates of `breasts`."""

import torch
from torch import Tensor

from qa_node.quality.tissues import Tissue
from qa_node.simulate.body import Body, Signal, vessels
from qa_node.simulate.breasts import Build
from qa_node.simulate.fields import Space


def rib_cage(space: Space, build: Build) -> Tensor:
    """Roughly the depth in mm below the outer surface of the rib cage. It narrows and falls back towards the head."""
    draw, half_depth = space.draw, build.cage_half_depth
    upper = ((space.z + 10) / 130).clamp(min=0) ** 2
    groove = draw(0, 5, (-5, 14)) * torch.exp(-((space.x / draw(20, 45)) ** 2))
    front = build.sternal_fat + draw(10, 35, (0, 60)) * upper + draw(-0.05, 0.08) * space.z + groove - 3
    across = space.x.abs() / (build.cage_half_width * (1 - draw(0.1, 0.3) * upper))
    power = draw(2.2, 3.0, (1.9, 3.6))
    reach = (across**power + ((space.y - front) / half_depth - 1).abs() ** power) ** (1 / power)
    return (1 - reach) * half_depth


def muscle_thickness(space: Space, build: Build) -> Tensor:
    """The thickness in mm of the muscles on the ribs: the pectoral ones in front, and those of the flank and back."""
    draw = space.draw
    across = torch.exp(-(((space.x.abs() - draw(50, 80)) / draw(35, 55)) ** 4))
    pectoral = (
        draw(6, 18, (3, 30)) * across * torch.sigmoid((space.z + draw(0, 45)) / 22) * (space.y < build.cage_half_depth)
    )
    back = draw(6, 18, (3, 28)) * torch.sigmoid((space.y - build.cage_half_depth * draw(0.7, 1.1)) / 14)
    return pectoral + back + 2


def paint_thorax(body: Body, build: Build, cage_mm: Tensor, muscle: Signal, blood: Signal) -> None:
    """Ribs, sternum, lungs, liver, spine, heart and great vessels, inside the surface `cage_mm`."""
    space, draw = body.space, body.space.draw
    wall = draw(7, 13, (5, 18))
    front = build.sternal_fat + wall
    marrow = Signal(draw(0.15, 0.5, (0.05, 1.1)), draw(0.05, 0.3), 0.3, draw(0.1, 0.6))
    ribs = 7 * torch.sin((space.z - draw(0.1, 0.5) * space.y) / draw(3.5, 5) + draw(0, 6))
    bones = torch.maximum(ribs - 1, draw(11, 18) - space.x.abs())
    body.paint(space.inside(torch.minimum(bones, wall / 2 - (cage_mm - wall / 2).abs())), marrow)

    cavity, grain = space.inside(cage_mm - wall), space.noise(draw(4, 8))
    lung = Signal(space.draw_log(0.03, 0.12, (0.01, 0.25)), space.draw_log(0.04, 0.16, (0.01, 0.3)), 0.1)
    body.paint(cavity, lung, Tissue.OTHER, torch.exp(draw(0.3, 0.9) * grain))
    body.paint(cavity * vessels(space, draw(16, 28), draw(1, 2.5)), blood)
    level, uneven = draw(-25, 10, (-55, 40)), space.noise(28)
    organ_texture = 1 + draw(0.03, 0.15) * grain
    liver = space.ellipsoid((-45, front + 70, level - draw(95, 135)), (110, 90, 80))
    body.paint(cavity * space.inside(liver), Signal(draw(0.7, 1.3), draw(0.3, 1.0), 0.4), None, organ_texture)
    stomach = space.ellipsoid((70, front + 75, level - draw(105, 145)), (70, 80, 75))
    contents = Signal(draw(0.3, 0.9), draw(0.1, 0.9), 1.0, draw(0, 0.5))
    body.paint(cavity * space.inside(stomach), contents, None, torch.exp(0.5 * space.noise(14)))
    spine = space.ellipsoid((0, front + 1.5 * build.cage_half_depth + 8, 0), (20, 30, 900))
    body.paint(cavity * space.inside(spine), marrow)
    _paint_heart(body, cavity, (draw(10, 28, (5, 38)), front + draw(40, 50, (34, 62)), level), uneven, muscle, blood)

    for sign in (1, -1):  # the internal mammary vessels
        body.paint(
            space.inside(torch.minimum(2.2 - (cage_mm - wall + 1).abs(), 2.5 - (space.x - sign * 24).abs()))
            * (space.y < front + 40),
            blood,
        )


def _paint_heart(
    body: Body, cavity: Tensor, centre: tuple[float, float, float], uneven: Tensor, muscle: Signal, blood: Signal
) -> None:
    space, draw = body.space, body.space.draw
    x, y, z = centre
    # The long axis points to the left, the front and the feet.
    slanted = space.with_coordinates(space.x, space.y + 0.25 * (space.x - x), space.z + 0.25 * (space.x - x))
    heart = (
        slanted.ellipsoid(centre, (draw(52, 68, (42, 80)), draw(40, 50), draw(40, 54))) + draw(2, 5, (2, 8)) * uneven
    )
    aorta, pulmonary, descending = draw(13, 18), draw(11, 15), draw(9, 13)
    great_vessels = [
        space.ellipsoid((x - draw(18, 30), y - 3, z + 55), (aorta, aorta, 60)),
        space.ellipsoid((x + draw(2, 12), y - draw(0, 10), z + 48), (pulmonary, pulmonary * 1.6, 34)),
        space.ellipsoid((x - 16, y + 40, z + 28), (draw(25, 55), 17, 20)) + 2 * uneven,
        space.ellipsoid((draw(12, 28), y + draw(72, 92), 0), (descending, descending, 900)),
    ]
    vessel = torch.stack(torch.broadcast_tensors(*great_vessels)).amax(0)
    mediastinum = torch.maximum(heart, vessel) + draw(1, 6, (0, 14))
    body.paint(cavity * space.inside(mediastinum), Signal(0.15, 0.05, 0.2, 0.7))
    myocardium = Signal(muscle.water * draw(0.7, 1.1), draw(0.2, 0.45) * blood.uptake, 0.3)
    body.paint(cavity * space.inside(heart), myocardium)
    septum = (space.x - x + 0.9 * (space.y - y) + 8 * uneven).abs() - draw(3, 6)
    chambers = torch.maximum(torch.minimum(heart - draw(4, 9), septum), vessel)
    chambers = torch.minimum(chambers, 18 * space.noise(draw(35, 60)).abs() - draw(-1, 2.5))  # valves and other walls
    flow = 1 + draw(0.03, 0.2) * space.noise(draw(8, 25))
    body.paint(cavity * space.inside(chambers), blood, Tissue.BLOOD_POOL, flow)
