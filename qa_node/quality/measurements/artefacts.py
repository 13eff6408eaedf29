"""Copies of the body in the wrong place: ghosts and wrap-around."""

import numpy as np
from scipy import fft

from qa_node.quality.prepared import BREAST_TISSUES, BreastRegion, NotMeasurable, Phase, PreparedScan
from qa_node.quality.registration import box_mean
from qa_node.quality.tissues import VOXEL_MM, Tissue

_MIN_GHOST_SHIFT_MM = 15  # nearer to the body, ringing and partial volume look like a ghost
_EDGE_VOXELS = 4  # many scanners fade the image at its edges, and each edge looks like a copy of the other
_GHOST_CANDIDATES = 2
_MIN_GHOST_VOXELS = 100
_FREE_SHARE = 0.65  # of a breast's length, from the nipple on, hangs free of the chest
_CLEARANCE_MM = 30  # from the base of the breast; nearer than that, the curved chest lies beside it
_MIN_LENGTH_MM = 45
_FOLDED_SIGNAL = 0.2  # of the tissue signal, above that of air
_FOLDED_AREA = 0.15  # of the air in a plane


def ghost_ratio(scan: PreparedScan, phase: Phase) -> float:
    """Returns the largest share of the body's signal that appears, displaced along one axis, in the air by the breasts.

    For each axis and each shift, the detail in the air is regressed on the detail of the shifted body.
    """
    rows = np.flatnonzero(scan.tissues.mask(Tissue.FAT, Tissue.GLAND).any(axis=(0, 2)))
    if not rows.size:
        raise NotMeasurable("no breast is in view")
    front = slice(rows[-1])  # behind the breasts, every scan has ghosts of the heart
    ratios = []
    for axis, planes in ((0, np.s_[:, front, ::4]), (1, np.s_[::4, :, ::2]), (2, np.s_[::4, front])):
        air = scan.air[planes] & (np.arange(scan.air.shape[1]) < front.stop)[planes[1], None]
        image, in_air, in_body = (np.moveaxis(each, axis, 0) for each in (phase.image[planes], air, scan.body[planes]))
        if in_air.sum() > 200:
            ratios += _ghost_ratios(image, in_air, in_body)
    if not ratios:
        raise NotMeasurable("the image has too little air beside the breasts")
    return max(ratios)


def _ghost_ratios(image: np.ndarray, air: np.ndarray, body: np.ndarray) -> list[float]:
    """Along axis 0. Least squares finds the likeliest shifts, and a median then gives the ratio at each.

    The median ignores what lies in only a part of the air, such as a marker or skin that the tissue map missed.
    """
    size = len(image)
    step = np.roll(image, -1, 0) - np.roll(image, 1, 0)
    step[:_EDGE_VOXELS] = step[-_EDGE_VOXELS:] = 0
    air = air & np.roll(air, 1, 0) & np.roll(air, -1, 0) & (step != 0)
    source = step * body

    def correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        spectra = fft.rfft(first, axis=0) * fft.rfft(second, axis=0).conj()
        return fft.irfft(spectra.sum(axis=(1, 2)), size)

    product, energy = correlation(step * air, source), correlation(air.astype(np.float32), source * source)
    shift_mm = np.minimum(np.arange(size), size - np.arange(size)) * VOXEL_MM
    shifts = np.flatnonzero((shift_mm >= _MIN_GHOST_SHIFT_MM) & (energy > 0.02 * np.square(source).sum()))
    ratios = []
    for shift in shifts[np.argsort(-np.abs(product[shifts]) / np.sqrt(energy[shifts]))[:_GHOST_CANDIDATES]]:
        edges, seen = np.roll(source, shift, 0)[air], step[air]
        strong = np.abs(edges) > 0.3 * np.sqrt(np.sum(edges.astype(float) ** 4) / energy[shift])
        if strong.sum() >= _MIN_GHOST_VOXELS:
            ratios.append(abs(float(np.median(seen[strong] / edges[strong]))))
    return ratios


def wrapped_region(breast: BreastRegion) -> np.ndarray:
    """Returns, within the breast's box, where other anatomy lies over the breast.

    Folded anatomy does not stop at the skin. So a coronal plane through the free part of the breast counts if the air
    around the breast holds a signal like that of tissue.
    """
    scan, mask = breast.scan, breast.mask[breast.box]
    if not scan.post:
        raise NotMeasurable("the study has a subtraction and no phases")
    tip, base = np.percentile(np.nonzero(mask)[1], [0.2, 85])
    if (base - tip) * VOXEL_MM < _MIN_LENGTH_MM:
        raise NotMeasurable("the breast is too small to have air around it")
    around = box_mean(scan.tissues.mask(*BREAST_TISSUES)[breast.box].astype(np.float32), 5) == 0
    level = scan.air_level(scan.first) + _FOLDED_SIGNAL * scan.tissue_signal
    bright = np.minimum(scan.first.image, scan.post.image)[breast.box] > level  # a ghost is mostly in one phase
    shares = (bright & around).sum(axis=(0, 2)) / (around.sum(axis=(0, 2)) + 20)
    is_free = np.arange(len(shares)) < min(tip + _FREE_SHARE * (base - tip), base - _CLEARANCE_MM / VOXEL_MM)
    return mask & ((shares > _FOLDED_AREA) & is_free)[:, None]


def wrap_percent(breast: BreastRegion) -> float:
    """Returns the share of the breast that other anatomy lies over."""
    return float(100 * wrapped_region(breast).sum() / breast.mask.sum())
