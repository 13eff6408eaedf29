"""Training examples: random patients, cut to random fields of view, on the network's grid."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qa_node.quality.tissues import VOXEL_MM, Content, Region, Tissue, View
from qa_node.simulate.body import Body, Signal, random_blood, random_fat, random_muscle
from qa_node.simulate.breasts import SIGNS, Build
from qa_node.simulate.fields import Space, Triple
from qa_node.simulate.organs import BONE, ORGANS, hounsfield_units, make_organ, paint_wall
from qa_node.simulate.patient import make_patient, placed
from qa_node.taxonomy import Side
from tools.tissue_training import scanner
from tools.tissue_training.exams import Exam, shifted_anatomy, simulate_ct, simulate_exam
from tools.tissue_training.scanner import Anatomy

UNKNOWN = -100  # a label that the loss ignores
MAX_SHAPE = (80, 128, 128)  # of an example
_WORLD_SHAPE, _WORLD_MM = (80, 320, 304), (VOXEL_MM, VOXEL_MM / 2, VOXEL_MM / 2)
_STERNUM_MM = (0.0, -20.0, 0.0)

Box = tuple[slice, ...]


class Example(NamedTuple):
    """`inputs` is as the network takes it. `regions` has one map for each Region, with NaN where it is unknown."""

    inputs: Tensor
    labels: Tensor
    regions: Tensor
    view: int
    content: int
    is_pair: bool


def examples(seed: int, count: int, device: str = "cpu") -> Iterator[Example]:
    """Yields `count` exams of one random patient."""
    space = Space(_WORLD_SHAPE, _WORLD_MM, np.random.default_rng([seed, 7]), device, wide=True)
    if space.chance(0.2):
        yield from _other_anatomy(placed(space, (0, 0, 0)), count)
        return
    build = Build.random(space)
    space = placed(space, _STERNUM_MM)
    removed = tuple(side for side in SIGNS if space.chance(0.16))
    implants = tuple(side for side in SIGNS if side not in removed and build.length > 30 and space.chance(0.25))
    body = make_patient(space, build, implants, removed)
    _add_arms(body)
    if space.chance(0.06):
        _blank_thorax(body)
    if removed and space.chance(0.3):
        _cut_off_skin(body, build, removed[0])
    for _ in range(count):
        box, view, sides = _field_of_view(space, build)
        anatomy = _cut(body, box, [build.on_axis(side, space.draw(0.1, 0.8)) for side in sides])
        if space.chance(0.035):
            exam = simulate_ct(anatomy, hounsfield_units(body)[box])
        else:
            exam = simulate_exam(anatomy, _folded(body, box, anatomy) if space.chance(0.06) else None)
        is_flat = set(sides) <= set(removed)
        yield _example(anatomy, exam, view, may_turn=not is_flat)


def _make_limb(space: Space) -> Body:
    """One or two round cross-sections: thighs, a knee, a neck or a head."""
    body = Body(space)
    radius = space.draw(45, 100)
    for x in [0.0] if space.chance(0.6) else [-1.1 * radius, 1.1 * radius]:
        length = space.draw(150, 900, (90, 900))
        limb = space.ellipsoid((x, 0, 0), (radius, radius * space.draw(0.85, 1.25), length)) + 3 * space.noise(50)
        inner = paint_wall(body, limb)
        lump = Signal(0.7, space.draw(0.3, 2), space.draw(1, 3.5))
        for size, signal, extent in ((14, BONE, 900), (5, random_blood(space), 900), (space.draw(3, 55), lump, 70)):
            centre = (x + space.draw(-0.4, 0.4) * radius, space.draw(-0.4, 0.4) * radius, 0)
            shape = space.ellipsoid(centre, (size, size, extent)) + 0.1 * size * space.noise(15)
            body.paint(space.inside(torch.minimum(shape, inner + 5)), signal, None, torch.exp(0.2 * space.noise(9)))
    return body


def _other_anatomy(space: Space, count: int) -> Iterator[Example]:
    organ = str(space.rng.choice([*ORGANS, "limb"]))
    body = _make_limb(space) if organ == "limb" else make_organ(space, organ)
    for _ in range(count):
        width = space.draw(140, 220) if space.chance(0.4) else space.draw(220, 384)
        size = (width, min(width * space.draw(0.75, 1.1), 384), space.draw(55, 240))
        reach = 90 if width < 210 and space.chance(0.5) else 15
        x, y = space.draw(-reach, reach), space.draw(-reach, reach)
        box = _box((x - size[0] / 2, y - size[1] / 2 - _STERNUM_MM[1], -size[2] / 2), size)
        anatomy = _cut(body, box, [(x, y, 0)])
        # A body coil sees the front and the back alike.
        anatomy.is_breast = False
        anatomy.space = anatomy.space.with_coordinates(
            anatomy.space.x, anatomy.space.y * space.draw(-0.4, 0.6), anatomy.space.z
        )
        exam = simulate_ct(anatomy, hounsfield_units(body)[box]) if space.chance(0.12) else simulate_exam(anatomy, None)
        yield _example(anatomy, exam, View.OTHER_ANATOMY, may_turn=True)


def _add_arms(body: Body) -> None:
    space = body.space
    for sign in (1, -1):
        if space.chance(0.35):
            radius = space.draw(28, 52)
            centre = (sign * space.draw(185, 235), space.draw(30, 130), space.draw(-40, 120))
            arm = space.ellipsoid(centre, (radius, radius, space.draw(100, 600)))
            free = body.labels == Tissue.AIR
            body.paint(space.inside(arm) * free, random_fat(space), Tissue.OTHER)
            body.paint(space.inside(arm - space.draw(5, 16)) * free, random_muscle(space))


def _blank_thorax(body: Body) -> None:
    """Removes the signal behind the front of the chest wall, as some data sets do. The heart stays at times."""
    space = body.space
    passed = (body.labels == Tissue.CHEST_WALL).cumsum(1) * space.spacing_mm[1]
    blank = passed > space.draw(2, 14)
    if space.chance(0.6):
        blank &= body.labels != Tissue.BLOOD_POOL
    body.paint(blank.float(), Signal(space.draw(0, 0.1), space.draw(0, 0.03)), Tissue.OTHER)


def _cut_off_skin(body: Body, build: Build, side: Side) -> None:
    """Leaves a chest wall without its skin, as in an image from which a breast was erased."""
    space = body.space
    surface = space.draw(-3, 0.6 * build.sternal_fat) + space.draw(10, 45) * (space.x / 150).abs() ** 2.7
    body.paint(space.inside(surface - space.y) * (SIGNS[side] * space.x > 0), Signal(), Tissue.AIR)


def _field_of_view(space: Space, build: Build) -> tuple[Box, View, list[Side]]:
    """Both breasts, a sagittal slab through one, or ODELIA's crop; at times cut badly, or behind the breasts."""
    draw = space.draw
    side: Side = "left" if space.chance(0.5) else "right"
    x, tip, z = build.on_axis(side, 1)
    sides, kind = [side], space.rng.choice(["both", "slab", "crop"], p=[0.45, 0.25, 0.3])
    if kind == "both":
        sides, tip = list(SIGNS), -max(map(build.length_of, SIGNS))
        width, height = draw(min(max(250, 2 * abs(x) + 70), 380), 384), draw(70, 240)
        left, front = draw(-15, 15) - width / 2, tip - space.draw_log(1, 130) + 3
        depth = min(draw(25, 260) - front, 384)
    elif kind == "slab":
        width, height = draw(70, 150, (60, 235)), draw(150, 235)
        left, front = (x + SIGNS[side] * build.apart) / 2 - width / 2 + draw(-18, 18), tip - draw(0, 65)
        depth = draw(150, 235)
    else:
        width, height, depth = 180, 96, 180
        left, front = SIGNS[side] * 90 - 90 + draw(-20, 20), tip - space.draw_log(3, 45)
    view, fault = View.UPRIGHT, space.rng.random()
    if fault < 0.06:
        view, front, depth = View.THORAX, build.sternal_fat + draw(6, 55), draw(70, 230)
    elif fault < 0.14:
        front, depth = tip * draw(0.2, 0.95), max(depth - 60, 110)
    elif fault < 0.19:
        left += space.rng.choice([-1, 1]) * draw(0.3, 0.5) * min(width, 200)
    elif fault < 0.25:
        z += space.rng.choice([-1, 1]) * draw(0.3, 0.55) * height
    elif fault < 0.27:
        height = draw(12, 60)
    return _box((left, front, z / 2 + draw(-18, 18) - height / 2), (width, depth, height)), view, sides


def _box(corner_mm: Triple, size_mm: Triple) -> Box:
    """The world's voxels in a box (x, y, z), measured from the sternum. Each side holds whole network voxels."""
    sides = []
    for corner, size, origin, count, step in zip(
        corner_mm[::-1], size_mm[::-1], _STERNUM_MM[::-1], _WORLD_SHAPE, _WORLD_MM, strict=True
    ):
        block = round(VOXEL_MM / step)
        start = int(np.clip((corner + origin) / step + count / 2, 0, count - 16 * block))
        end = min(start + round(size / step), count)
        sides.append(slice(start, start + max((end - start) // block, 4) * block))
    return tuple(sides)


def _cut(body: Body, box: Box, landmarks: list[Triple]) -> Anatomy:
    labels, whole = body.labels[box], body.space
    space = Space(tuple(labels.shape), whole.spacing_mm, whole.rng, whole.device, wide=True)
    space = space.with_coordinates(whole.x[box], whole.y[box], whole.z[box])
    return Anatomy(space, body.water[box], body.uptake[box], body.t2[box], body.fat[box], labels, landmarks)


def _folded(body: Body, box: Box, anatomy: Anatomy) -> Anatomy:
    """What wraps into the field of view: the back over the breasts, or one side over the other."""
    space = anatomy.space
    axis = int(space.rng.choice([1, 1, 2, 2, 2]))
    if space.chance(0.5):
        steps = min(round(space.draw(70, 260) / space.spacing_mm[axis]), round(0.85 * space.shape[axis]))
        return shifted_anatomy(anatomy, axis, -steps if axis == 1 or space.chance(0.5) else steps)
    # True aliasing: all that lies one field of view away.
    world = _cut(body, (slice(None),) * 3, [])
    steps = min(space.shape[axis], round(space.draw(170, 300) / space.spacing_mm[axis]))
    world = shifted_anatomy(world, axis, -steps if axis == 1 or space.chance(0.5) else steps)
    return Anatomy(space, world.water[box], world.uptake[box], world.t2[box], world.fat[box], world.labels[box], [])


def _block_means(image: Tensor) -> Tensor:
    return functional.avg_pool2d(image.float(), 2)


def _inputs(space: Space, exam: Exam) -> Tensor:
    """The exam on the network's grid, from scanners of any resolution."""
    images = torch.stack([exam.image, torch.zeros_like(exam.image) if exam.subtraction is None else exam.subtraction])
    if space.chance(0.3):
        images = torch.lerp(images, functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False), space.draw(0.3, 1))
    image, subtraction = _block_means(images)
    deviation = (_block_means(images[0] ** 2) - image**2).clamp(min=0).sqrt()
    # Finer pixels give a steadier estimate of the deviation, and their noise averages out better in the mean.
    deviation = torch.lerp(deviation, scanner.blurred(deviation, (1, 3, 3)), space.draw(0, 0.8))
    channels = torch.stack([image, deviation * space.draw_log(0.7, 2.6, (0.4, 3.5)), subtraction])[None]
    if space.chance(0.2):
        size = [max(round(n / space.draw(1, most)), 2) for n, most in zip(image.shape, (3, 1.7, 1.7), strict=True)]
        coarse = functional.interpolate(channels, size, mode="nearest-exact" if space.chance(0.5) else "trilinear")
        channels = functional.interpolate(coarse, image.shape, mode="trilinear")
        channels[0, 1] *= space.draw(0, 1)
    inside = torch.ones_like(image)
    return torch.cat([channels[0], inside[None], inside[None] * (exam.subtraction is not None)])


def _example(anatomy: Anatomy, exam: Exam, view: View, *, may_turn: bool) -> Example:
    space = anatomy.space
    inputs, labels = _inputs(space, exam), anatomy.labels[:, ::2, ::2].to(torch.int8)
    regions = torch.full((len(Region), *labels.shape), torch.nan, device=space.device)
    for region, values in exam.regions.items():
        regions[region] = _block_means(values)
    if view is View.OTHER_ANATOMY:
        regions[:] = torch.nan
    if space.chance(0.15):  # an oblique field of view leaves wedges of padding
        axis = int(space.rng.integers(3))
        slope = (space.z, space.y, space.x)[axis][:, ::2, ::2] + space.draw(-0.15, 0.15) * (
            space.x + space.y + space.z
        )[:, ::2, ::2]
        inputs[:3] *= (slope > slope.min() + space.draw(3, 18)) & (slope < slope.max() - space.draw(3, 18))
    if space.chance(0.06):  # head and feet exchanged, which the outline does not show reliably
        inputs, labels, regions = inputs.flip(-3), labels.flip(-3), regions.flip(-3)
    # Enhancement need not show where no breast is in view.
    content_is_clear = view is View.UPRIGHT or exam.content in (Content.SINGLE_PHASE, Content.CT, Content.ENHANCEMENT)
    if may_turn and space.chance(0.12):
        inputs, turned_view = _turned(space, inputs)
        view = turned_view if view is View.UPRIGHT else view
        labels = torch.full_like(inputs[0], UNKNOWN, dtype=torch.int8)
        regions = torch.full((len(Region), *labels.shape), torch.nan, device=space.device)
    scale = inputs[0].abs().mean() + inputs[1].mean() + 1e-6
    inputs[:3] = (inputs[:3] / scale).clamp(-1e3, 1e3)
    content = exam.content if content_is_clear else UNKNOWN
    return Example(inputs.half(), labels, regions.half(), view, content, exam.subtraction is not None)


def _turned(space: Space, inputs: Tensor) -> tuple[Tensor, View]:
    if space.chance(0.4):
        return inputs.flip(2), View.FLIPPED
    if space.chance(0.25):
        turned = inputs.rot90(int(space.rng.choice([1, 3])), (1, 2))
        start = max(turned.shape[1] - MAX_SHAPE[0], 0) * int(space.rng.integers(2))
        return turned[:, start : start + MAX_SHAPE[0]].contiguous(), View.ROTATED
    return inputs.rot90(int(space.rng.choice([1, 3])), (2, 3)).contiguous(), View.ROTATED
