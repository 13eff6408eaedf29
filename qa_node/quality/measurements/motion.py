"""Motion between the phases, and blur within one."""

import numpy as np
from scipy import fft, ndimage

from qa_node.quality.breast_in_phase import BreastInPhase
from qa_node.quality.prepared import SPARSE, PreparedScan
from qa_node.quality.regions import BreastRegion, NotMeasurable
from qa_node.quality.registration import box_mean, correlation_peak
from qa_node.quality.tissues import VOXEL_ML, VOXEL_MM, Region
from qa_node.runtime.statistics import robust_spread

_BLUR_STEPS_MM = np.array([0, 1.5, 2.2, 3, 4.5, 7])
_LINE_VOXELS = 9
_BLURS = np.array(
    [ndimage.gaussian_filter1d(np.eye(_LINE_VOXELS), max(mm / VOXEL_MM, 1e-3), mode="nearest") for mm in _BLUR_STEPS_MM]
)
_EDGE_LINES = 400


def motion_mm(seen: BreastInPhase) -> float:
    """Returns a high percentile of the length of the displacement, over the breast."""
    field = seen.displacement[:, ::2, ::2, ::2][:, seen.breast.mask[seen.breast.box][::2, ::2, ::2]]
    return float(np.percentile(np.linalg.norm(field, axis=0), percentile_of(seen.scan, seen.breast)) * VOXEL_MM)


def percentile_of(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns 95; in a large breast more, so that a moved part need not be larger than in a small one."""
    return float(100 - min(5, 100 * scan.parameters["moved_part_ml"] / (breast.mask.sum() * VOXEL_ML)))


def phase_correlation(seen: BreastInPhase) -> float:
    """Returns the correlation of the fine detail with that of the pre-contrast phase, once the motion is undone."""
    if not np.ptp(seen.image):
        raise NotMeasurable("the phase is blank")
    return seen.registered.correlation


def subtraction_motion_mm(scan: PreparedScan, breast: BreastRegion) -> float:
    """Returns the motion that a lone subtraction shows.

    Large motion leaves a dark copy of each bright edge, and the distance between the two is returned. Without such a
    copy, the result is the 75th percentile over the breast of the displacement that the network reads.
    """
    if scan.post:
        raise NotMeasurable("motion is measured between the phases themselves")
    near = box_mean(breast.mask[breast.box], 5) > 0
    image = scan.subtraction[breast.box] * near
    noise = robust_spread(np.diff(image, axis=1)[near[:, 1:]], centre=0) / np.sqrt(2)
    brightest = np.percentile(np.abs(image[near]), 99.5)
    parts = [np.clip(sign * image - noise, 0, brightest) for sign in (-1, 1)]
    needed = scan.parameters["dark_edge_correlation"]
    if (solid := _solidly_clipped(scan)) is not None:
        parts[0], needed = solid[breast.box], scan.parameters["clipped_edge_correlation"]
    dark, bright = (part - box_mean(part, 7) for part in parts)
    shape = [fft.next_fast_len(size + 2, real=True) for size in image.shape]
    surface = fft.irfftn(fft.rfftn(bright, shape) * fft.rfftn(dark, shape).conj(), shape)
    shift_mm, height = correlation_peak(surface, image.shape, np.full(3, VOXEL_MM))
    if height > needed * np.linalg.norm(dark) * np.linalg.norm(bright):
        return float(np.linalg.norm(shift_mm))
    return float(np.percentile(scan.tissues.region(Region.MOTION)[breast.box][breast.mask[breast.box]], 75))


def _solidly_clipped(scan: PreparedScan) -> np.ndarray | None:
    """If the negative values of a lone subtraction were set to zero: how surely each working voxel was negative.

    Noise alone is clipped in half of the scanner's voxels, and a dark edge in all. None if the air does not show that.
    """
    native = scan.first.native
    lowest, air = native.voxels[SPARSE].min(), native.voxels[SPARSE][scan.sparse_mask(scan.air)]
    if not air.size or not 0.25 < np.mean(air == lowest) < 0.8:
        return None
    shares = scan.means(native.with_voxels((native.voxels == lowest).astype(np.float32)))
    return np.maximum(shares - np.mean(air == lowest), 0) ** 2


def blur_mm(seen: BreastInPhase) -> float:
    """Returns the sigma of the Gaussian that makes the sharper phase as blurred as the other, along the worst axis.

    The sharpness of an edge is its step over one voxel, relative to its step over three. The edges are those of the
    skin, which enhances little. Each is found anew in both phases, so that motion does not count as blur. A sudden move
    during a phase leaves a double image with sharp edges, which counts as blur too.
    """
    found = []
    for axis, edges in enumerate(seen.breast.outline):
        edges = edges[:: len(edges) // _EDGE_LINES + 1]
        moved = edges + np.round(seen.displacement[:, *edges.T].T).astype(int)
        pre, post = _profiles(seen.pre, edges, axis), _profiles(seen.image, moved, axis)
        if len(pre) < _EDGE_LINES // 8:
            continue
        sharper, other = (pre, post) if _sharpness(pre) > _sharpness(post) else (post, pre)
        found.append(np.interp(-_sharpness(other), -_sharpness(sharper @ _BLURS), _BLUR_STEPS_MM))
    if not found:
        raise NotMeasurable("too little skin is in view")
    ratio = seen.registered.double_ratio
    if ratio >= seen.scan.parameters["double_image_ratio"]:
        # This is the standard deviation of two points with these weights.
        found.append(seen.registered.double_mm * np.sqrt(ratio) / (1 + ratio))
    return float(max(found))


def _profiles(image: np.ndarray, centres: np.ndarray, axis: int) -> np.ndarray:
    """Short lines along `axis` through these voxels, as rows."""
    lines = centres[:, None] + (np.arange(_LINE_VOXELS) - _LINE_VOXELS // 2)[:, None] * np.eye(3, dtype=int)[axis]
    return image[*np.clip(lines, 0, np.array(image.shape) - 1).transpose(2, 0, 1)]


def _sharpness(profiles: np.ndarray) -> np.ndarray:
    """The largest step between neighbours over the range of its line, as a mean over the half with most contrast.

    The last two axes are lines and voxels.
    """
    ranges = np.ptp(profiles, axis=-1)
    strong = ranges >= np.median(ranges, axis=-1, keepdims=True)
    return np.mean(np.abs(np.diff(profiles)).max(axis=-1) / (ranges + 1e-20), axis=-1, where=strong)
