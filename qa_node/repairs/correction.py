"""What each repair returns, and how it gives a scan other images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from qa_node.dce.scan import DeferredPhase, Scan
from qa_node.imaging.volume import Volume


class CannotRepair(Exception):
    """The fault has no single right answer in this scan. The message is a sentence that says why."""


@dataclass(frozen=True, eq=False)
class Deformation:
    """How one phase has moved. The tissue at p in the pre-contrast phase lies at p + displacement(p) in this phase.

    `components` are the displacement in mm along the array's three axes, (z, y, x), on a coarse grid.
    """

    components: tuple[Volume, ...]

    def applied_to_mask(self, mask: Volume) -> Volume:
        """Moves a mask of this phase to the pre-contrast position, on its own grid. Labels are not mixed."""
        grid = self.components[0].grid
        vectors = np.stack([each.voxels for each in reversed(self.components)], axis=-1) @ grid.direction.T
        vector_image = sitk.GetImageFromArray(vectors.astype(np.float64), isVector=True)
        vector_image.CopyInformation(self.components[0].to_image())
        transform = sitk.DisplacementFieldTransform(vector_image)
        moved = sitk.Resample(mask.to_image(), transform, sitk.sitkNearestNeighbor)
        return mask.with_voxels(sitk.GetArrayFromImage(moved))


@dataclass(frozen=True, eq=False)
class Correction:
    """What a repair did to a scan. Each repair returns the new scan together with this.

    Attributes:
        parameters: What was done, ready for JSON.
        placement: The 4 x 4 matrix that takes a position in the source, in LPS mm, to that in the new scan.
        deformations: The motion that was undone, by the number of the post-contrast phase.
    """

    parameters: dict[str, Any] = field(default_factory=dict)
    placement: np.ndarray = field(default_factory=lambda: np.eye(4))
    deformations: dict[int, Deformation] = field(default_factory=dict)


def post_phases(scan: Scan) -> list[DeferredPhase]:
    """Returns all post-contrast phases of a scan, with the first one in the form of the later ones."""
    post = scan.post
    if post is None:
        return []
    return [DeferredPhase(scan.post_number, f"Post_{scan.post_number}", lambda: post), *scan.later_posts]


def changed(phase: DeferredPhase, change: Callable[[Volume], Volume]) -> DeferredPhase:
    """Returns a phase that `change` is applied to whenever it is read."""
    return phase._replace(load=lambda: change(phase.load()))


def with_phases(scan: Scan, pre: Volume, posts: Sequence[DeferredPhase]) -> Scan:
    """Returns the scan with these phases. Each subtraction that has its post-contrast phase is made again."""
    post, by_number = posts[0].load(), {phase.number: phase for phase in posts}
    by_number[posts[0].number] = posts[0]._replace(load=lambda: post)
    subtract = partial(_minus, pre=pre)
    stored = tuple(
        changed(by_number[each.number], subtract)._replace(name=each.name) if each.number in by_number else each
        for each in scan.stored_subtractions
    )
    return replace(
        scan, subtraction=subtract(post), pre=pre, post=post, later_posts=tuple(posts[1:]), stored_subtractions=stored
    )


def _minus(post: Volume, pre: Volume) -> Volume:
    return pre.with_voxels(post.voxels - pre.voxels)


def with_each_image(scan: Scan, change: Callable[[Volume], Volume]) -> Scan:
    """Returns the scan with `change` applied to every phase and subtraction. It must treat all grids alike."""
    return replace(
        scan,
        subtraction=change(scan.subtraction),
        pre=scan.pre and change(scan.pre),
        post=scan.post and change(scan.post),
        later_posts=tuple(changed(each, change) for each in scan.later_posts),
        stored_subtractions=tuple(changed(each, change) for each in scan.stored_subtractions),
    )
