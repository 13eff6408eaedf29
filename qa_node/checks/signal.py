"""Is a lone volume a subtraction at all? Its intensities tell CT and plain MR images from one."""

import numpy as np
from scipy import ndimage

from qa_node.checks.evidence import Evidence, strength
from qa_node.checks.view import View
from qa_node.dce.scan import sample
from qa_node.taxonomy import Code


def check_hounsfield(view: View) -> list[Evidence]:
    """CT has air at -1000 and soft tissue near 0, with next to nothing between them."""
    scan = view.scan
    values = sample((scan.pre or scan.subtraction).voxels[view.box]) + scan.zero_level
    air, between, soft = (
        float(((values > low) & (values < high)).mean()) for low, high in ((-1100, -850), (-600, -250), (-150, 100))
    )
    gap = min(air, soft) / (between + 0.005)
    message = "The values are Hounsfield units: this is a CT image. Supply the breast MR subtraction."
    return [Evidence(Code.WRONG_MODALITY, strength(gap, normal=0, limit=2), message)]


def check_magnitude(view: View) -> list[Evidence]:
    """In a plain MR image all tissue lies far above air. In a subtraction, noise takes much of the fat below it."""
    if view.pre is not None or not np.any(view.subtraction):
        return []
    voxels = view.scan.subtraction.voxels[view.box]
    steps = np.maximum(np.round(1.5 / view.scan.subtraction.grid.spacing_mm[::-1]), 1).astype(int)
    voxels = voxels[:: steps[0], :: steps[1], :: steps[2]]
    darkest = np.percentile(sample(ndimage.uniform_filter(view.subtraction, 4)), 5)
    texture = ndimage.uniform_filter(np.abs(np.gradient(voxels, axis=2)), (1, 7, 7))
    below = float((voxels[texture >= np.percentile(sample(texture), 85)] <= darkest).mean())
    message = (
        "All tissue is brighter than air, as in a single pre-contrast, post-contrast or T2 image. "
        "Supply the subtraction, or both phases."
    )
    return [Evidence(Code.NOT_A_SUBTRACTION, strength(below, normal=0.2, limit=0.07), message)]
