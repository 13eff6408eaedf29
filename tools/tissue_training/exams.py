"""One simulated exam: the images that the network gets, and the truth that it should find in them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from qa_node.quality.tissues import Content, Region, Tissue
from tools.tissue_training import scanner
from tools.tissue_training.scanner import Anatomy

# How often each content is drawn, for a pair of phases and for a lone volume.
_PAIRS = {
    Content.ENHANCEMENT: 0.6,
    Content.REVERSED: 0.08,
    Content.NO_AGENT: 0.13,
    Content.AGENT_IN_BOTH: 0.11,
    Content.MISMATCHED: 0.08,
}
_LONE = {
    Content.ENHANCEMENT: 0.45,
    Content.REVERSED: 0.08,
    Content.NO_AGENT: 0.1,
    Content.MISMATCHED: 0.07,
    Content.SINGLE_PHASE: 0.3,
}
_PAIR_SHARE = 0.42


@dataclass
class Exam:
    """`image` is a pair's first phase, or the lone volume. `regions` lacks a map whose truth the images cannot show."""

    image: Tensor
    subtraction: Tensor | None
    content: Content
    regions: dict[Region, Tensor]


def simulate_exam(anatomy: Anatomy, folded: Anatomy | None) -> Exam:
    """`folded` is tissue outside the field of view that wraps into it, if there is any."""
    space = anatomy.space
    is_pair = space.chance(_PAIR_SHARE)
    shares = _PAIRS if is_pair else _LONE
    content = list(shares)[space.rng.choice(len(shares), p=list(shares.values()))]
    if not anatomy.is_breast and not is_pair and space.chance(0.6):
        content = Content.SINGLE_PHASE
    is_subtraction = not is_pair and content != Content.SINGLE_PHASE
    regions = {Region.LEFT_HALF: (space.x > 0).expand(space.shape)}
    first, second = _signals(anatomy, content, folded, is_subtraction=is_subtraction)
    first, second, motion_mm = _moved(anatomy, first, second)
    if is_subtraction:
        regions[Region.MOTION] = motion_mm
    first, second = _acquire(anatomy, first, second, is_subtraction=is_subtraction)
    if content == Content.REVERSED:
        first, second = second, first
    if is_pair:
        return Exam(first, second - first, content, regions)
    if content == Content.SINGLE_PHASE:
        return Exam(_as_stored_image(anatomy, first), None, content, regions)
    return Exam(_as_stored_subtraction(anatomy, second - first), None, content, regions)


def _signals(
    anatomy: Anatomy, content: Content, folded: Anatomy | None, *, is_subtraction: bool
) -> tuple[Tensor, Tensor]:
    """Both phases without noise."""
    space, draw = anatomy.space, anatomy.space.draw
    fat, sensitivity = scanner.fat_signal(anatomy), scanner.coil_sensitivity(anatomy)
    water = (
        anatomy.t2
        if content == Content.SINGLE_PHASE and space.chance(0.15 if anatomy.is_breast else 0.6)
        else anatomy.water
    )
    opposed = -1 if space.chance(0.2) else 1  # fat and water cancel where they share a voxel
    # In a later phase, blood has lost some agent and the tissues have gained more.
    uptake = draw(0.45, 1.4) * torch.where(anatomy.labels == Tissue.BLOOD_POOL, draw(0.55, 1.1), 1) * anatomy.uptake
    before, after = 0 * uptake, uptake
    if content == Content.NO_AGENT:
        after = before
    elif content == Content.AGENT_IN_BOTH or (content == Content.SINGLE_PHASE and space.chance(0.4)):
        before, after = (
            uptake,
            uptake * torch.where(anatomy.labels == Tissue.BLOOD_POOL, draw(0.75, 1.05), draw(0.9, 1.35)),
        )

    later_fat = fat
    if space.chance(0.1):  # the shim drifts between the phases
        later_fat = fat + draw(0.5, 2) * anatomy.region()
    first = (water + before + opposed * fat * anatomy.fat).abs()
    second = (water + after + opposed * later_fat * anatomy.fat).abs()

    kept = torch.ones_like(first)
    if space.chance(0.13):
        kept = 1 - (1 - space.draw_log(0.02, 0.5)) * anatomy.region()
    received = kept * _metal(anatomy) * sensitivity
    first, second = first * received, second * received

    if folded:
        weight = draw(0.35, 1.2) * (sensitivity if space.chance(0.5) else draw(0.4, 1))
        overlay = folded.water + fat * folded.fat
        first = first + weight * overlay
        second = second + weight * (
            overlay + folded.uptake * (content not in (Content.NO_AGENT, Content.AGENT_IN_BOTH))
        )
    if content == Content.MISMATCHED:
        second = _other_patient(anatomy, second)
        if is_subtraction:  # the labels follow the post-contrast phase, which dominates a subtraction
            first, second = _other_patient(anatomy, first), (water + after + fat * anatomy.fat) * sensitivity
    return first, second


def _metal(anatomy: Anatomy) -> Tensor | float:
    """A factor for the signal. The signal that metal displaces piles up in a rim."""
    space, draw = anatomy.space, anatomy.space.draw
    if not space.chance(0.2):
        return 1.0
    distance = anatomy.blob(3, 9) if space.chance(0.3) else anatomy.blob(9, 36)
    distance = distance * (1 + draw(0, 0.2) * space.chance(0.5) * space.noise(20))
    outside = torch.sigmoid((distance - 1) / space.draw_log(0.02, 0.2))
    rim = draw(0, 3) * space.chance(0.7) * torch.exp(-(((distance - 1.1) / draw(0.06, 0.2)) ** 2))
    if space.chance(0.6):
        rim = rim * torch.sigmoid(3 * space.noise(30))
    return draw(0, 0.08) + outside * (1 + rim)


def _other_patient(anatomy: Anatomy, image: Tensor) -> Tensor:
    """A mirrored and strongly deformed copy, whose fine detail matches nowhere."""
    space = anatomy.space
    field = torch.stack([space.draw(4, 12) * space.noise(60) + space.draw(-12, 12) for _ in range(3)], dim=-1)
    return scanner.displaced(image.flip(int(space.rng.choice([0, 2]))), field, space)


def _moved(anatomy: Anatomy, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Both phases after the patient has moved, and how far each voxel moved in mm."""
    space = anatomy.space
    size_mm = space.draw_log(0.1, 2.5) if space.chance(0.68) else space.draw_log(2.5, 20)
    field = scanner.displacement(anatomy, size_mm)
    # Each phase moves half the way, or interpolation would blur one of them only.
    share = 0.5 if size_mm < 2.5 else 0.0
    first = scanner.displaced(first, -share * field, space)
    return first, scanner.displaced(second, (1 - share) * field, space), field.norm(dim=-1)


def _acquire(anatomy: Anatomy, first: Tensor, second: Tensor, *, is_subtraction: bool) -> tuple[Tensor, Tensor]:
    """The receiver's gain, ghosts, stripes, noise and the scanner's filters."""
    space, draw = anatomy.space, anatomy.space.draw
    second = second * (draw(0.96, 1.06) if space.chance(0.75) else space.draw_log(0.8, 1.25))
    if not is_subtraction and space.chance(0.06):
        second = second * space.draw_log(0.35, 2.8)
    if space.chance(0.6):
        first, second = scanner.with_heart_ghosts(first, anatomy), scanner.with_heart_ghosts(second, anatomy)
    if space.chance(0.5):  # breathing changes the signal in and behind the chest wall
        behind = torch.sigmoid((space.y - draw(10, 40)) / 8)
        second = second * (1 + draw(0.05, 0.3) * behind * space.noise(draw(6, 20), draw(3, 8), draw(5, 15)))
    phases, deviation = [], scanner.noise_map(anatomy)
    for phase in (first, second):
        if space.chance(0.1):
            phase = scanner.with_ghosts(phase, space)
        if space.chance(0.05):
            phase = phase + scanner.stripes(space)
        if space.chance(0.05):
            phase = scanner.blurred(phase, (1, int(space.rng.choice([1, 3, 7])), int(space.rng.choice([1, 3, 7]))))
        phases.append(scanner.magnitude(phase, deviation, space))
    pair = torch.stack(phases)
    if space.chance(0.4):  # several coil elements, added as a sum of squares, raise the level of air
        pair = torch.hypot(pair, draw(0.5, 3) * deviation)
    if space.chance(0.5):  # a uniformity filter lifts all that is far from the coil, noise too
        pair = pair * torch.exp(draw(-0.3, 1.0) * (space.y / 110).clamp(-0.5, 1.5))
    if space.chance(0.15):  # some scanners blank the air
        near_body = scanner.blurred((anatomy.labels != Tissue.AIR).float(), (1, 7, 7)) > draw(0, 0.4)
        pair = pair * near_body
    return pair[0], pair[1]


def _as_stored_image(anatomy: Anatomy, image: Tensor) -> Tensor:
    """A single phase after a data set's processing, less its commonest value, as a lone volume is read."""
    space = anatomy.space
    if space.chance(0.3):
        image = image.clamp(max=space.draw(0.8, 2.5) * (image.mean() + 2 * image.std()))
    if space.chance(0.3):
        image = image ** space.draw(0.7, 1.3)
    return image - _level_of(anatomy, image, Tissue.FAT if space.chance(0.25) else Tissue.AIR) * space.draw(
        0, 1.15, (0.8, 1)
    )


def _as_stored_subtraction(anatomy: Anatomy, subtraction: Tensor) -> Tensor:
    space = anatomy.space
    if space.chance(0.12):  # made in unsigned integers
        return subtraction.clamp(min=0)
    if space.chance(0.15):  # a scanner adds a constant, and clips at zero
        subtraction = subtraction.clamp(min=-space.draw(0.5, 3) * subtraction.std())
    return subtraction - _level_of(anatomy, subtraction, Tissue.FAT) * space.draw(0, 1) * space.chance(0.3)


def _level_of(anatomy: Anatomy, image: Tensor, tissue: Tissue) -> Tensor:
    mask = anatomy.labels == tissue
    return (image * mask).sum() / (mask.sum() + 1)


def simulate_ct(anatomy: Anatomy, hounsfield: Tensor) -> Exam:
    """A CT image as a lone volume, less its commonest value: that of air, fat or soft tissue."""
    space = anatomy.space
    image = hounsfield + space.draw(4, 35) * space.white_noise()
    if space.chance(0.3):  # outside the circle of reconstruction
        radius = torch.hypot(space.x - space.x.mean(), space.y - space.y.mean())
        image = torch.where(
            radius > space.draw(0.42, 0.6) * max(space.shape[1:]) * space.spacing_mm[2], space.draw(-3000, -1024), image
        )
    if space.chance(0.3):  # the table
        image = image + 900 * space.inside(2 - (space.y - space.draw(150, 260) + 0.001 * space.x**2).abs())
    if space.chance(0.15):
        image = image.clamp(space.draw(-1024, -150), space.draw(200, 600))
    return Exam(image - float(space.rng.choice([-1000, -1000, -100, 40])), None, Content.CT, {})


def shifted_anatomy(anatomy: Anatomy, axis: int, steps: int) -> Anatomy:
    """The anatomy moved along an array axis, with air coming in behind it."""

    def moved(values: Tensor) -> Tensor:
        values = values.roll(steps, axis)
        values.narrow(axis, 0 if steps > 0 else values.shape[axis] + steps, abs(steps)).zero_()
        return values

    water, uptake, fat, labels = map(moved, (anatomy.water, anatomy.uptake, anatomy.fat, anatomy.labels))
    return replace(anatomy, water=water, uptake=uptake, fat=fat, labels=labels)
