"""Put a whole prone patient together: skin, fat, breasts, chest wall and thorax."""

import torch
from torch import Tensor

from qa_node.quality.tissues import BREAST_MASK_DEPTH_MM, Tissue
from qa_node.simulate import breasts, thorax
from qa_node.simulate.body import Body, Signal, random_blood, random_fat, random_muscle, random_skin
from qa_node.simulate.breasts import SIGNS, Build
from qa_node.simulate.fields import Space, Triple, smooth_union
from qa_node.taxonomy import Side


def placed(space: Space, origin_mm: Triple) -> Space:
    """Coordinates with their origin at `origin_mm` (x, y, z), and turned and deformed a little."""
    draw = space.draw
    x, y, z = (axis - origin for axis, origin in zip((space.x, space.y, space.z), origin_mm, strict=True))
    roll, yaw = draw(-0.04, 0.04, (-0.14, 0.14)), draw(-0.04, 0.04, (-0.1, 0.1))
    bend_mm = draw(1, 3.5, (0, 7))
    turned = (x - roll * y + yaw * z, y + roll * x, z - yaw * x)
    return space.with_coordinates(*(axis + bend_mm * space.noise(draw(55, 90)) for axis in turned))


def make_patient(space: Space, build: Build, implants: tuple[Side, ...] = (), removed: tuple[Side, ...] = ()) -> Body:
    """`space` has its origin on the skin over the sternum, at the level of the breasts."""
    draw, body = space.draw, Body(space)
    cage = thorax.rib_cage(space, build)
    muscles = cage + thorax.muscle_thickness(space, build)
    mounds = {side: breasts.mound(space, build, side) for side in SIGNS}
    skin = _skin(space, build, muscles, [mounds[side] for side in SIGNS if side not in removed])
    muscle, blood, grain = random_muscle(space), random_blood(space), space.noise(draw(3, 6))

    body.paint(space.inside(skin), random_skin(space), Tissue.OTHER, torch.exp(draw(0, 0.25) * space.noise(30)))
    body.paint(space.inside(skin - draw(1.4, 2.4, (0.6, 4))), random_fat(space), None, 1 + draw(0.02, 0.1) * grain)
    in_front = (skin > 0) & (space.y < build.sternal_fat + BREAST_MASK_DEPTH_MM)
    body.labels.masked_fill_(in_front, Tissue.SURROUNDING_FAT)
    room = torch.full_like(skin, -99)
    for side, mound in mounds.items():
        body.labels.masked_fill_(in_front & (mound > -4), Tissue.FLAT_CHEST if side in removed else Tissue.FAT)
        if side not in removed:
            room = torch.maximum(room, mound - 3)
    room = torch.minimum(torch.minimum(room, skin - 2), draw(-8, 0, (-25, 2)) - muscles)
    room = torch.minimum(room, build.sternal_fat + BREAST_MASK_DEPTH_MM - space.y)
    breasts.paint_gland(body, room)
    breasts.paint_vessels(body, skin, blood)
    for side in SIGNS:
        if side not in removed and space.chance(0.35):
            breasts.paint_lesion(body, build, side, room + 2)

    fibres = (1 + 0.06 * grain + draw(0.05, 0.25) * space.noise(16, 4, 9)).clamp(min=0.2)
    marbled = muscle._replace(fat=draw(0, 0.1, (0, 0.25)))
    body.paint(space.inside(torch.minimum(muscles, skin - 2)), marbled, Tissue.CHEST_WALL, fibres)
    body.paint(draw(0, 0.9) * space.inside(1 - (cage + 1).abs()) * (skin > 2), Signal(fat=1.0))
    thorax.paint_thorax(body, build, cage, muscle, blood)
    for side in implants:
        breasts.paint_implant(body, build, side, torch.minimum(skin - draw(5, 9, (3, 12)), 1 - cage), muscle)
    return body


def _skin(space: Space, build: Build, muscles: Tensor, mounds: list[Tensor]) -> Tensor:
    """Roughly the depth in mm below the skin."""
    draw = space.draw
    flank = draw(0, 20, (0, 45)) * torch.sigmoid((space.x.abs() - 115) / 18)
    belly = draw(0, 10, (0, 35)) * torch.sigmoid((-space.z - draw(85, 120)) / 10)
    shoulders = draw(0, 8, (0, 25)) * torch.sigmoid((space.z - draw(85, 120)) / 12)
    skin = muscles + build.sternal_fat - 2 + flank + belly + shoulders
    rounding_mm = draw(3, 9, (1.5, 15))
    for mound in mounds:
        skin = smooth_union(skin, mound, rounding_mm) - 0.2 * rounding_mm * torch.exp(-(skin - mound).abs() / 10)
    dents = draw(0.3, 1.5, (0, 3.5)) * space.noise(draw(18, 40))
    if space.wide and space.chance(0.25):  # skin folds, where a breast is caught on the coil
        dents = dents - draw(4, 14) * (space.noise(40, 40, 14) - 1.2).clamp(min=0)
    return torch.maximum(skin + dents, muscles + 3)
