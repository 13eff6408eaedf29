"""The sound slices that training starts from. Only phantoms and samples under CC BY are read here."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from qa_node.dce.scan import scan_of_pair
from qa_node.imaging.discover import find_studies
from qa_node.imaging.volume import Volume
from qa_node.pipeline.study import load_study
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.tissue_map import map_tissues
from qa_node.quality.tissues import BREAST_TISSUES, Tissue
from qa_node.simulate.phantom import Site, make_phantom

FIRST_PHANTOM_SEED = 10**6  # the tests and the benchmark use lower ones
_PHANTOMS = 32
_SOURCE_MM = 1.1
_SLICES_FIELD_MM = 195  # breast-slices.npz has no geometry; this is the usual field of view of I-SPY1

# Patients of I-SPY1, model-labelled. The faulty ones show fringes, or fat suppression that has failed widely.
_FAULTY = {"1042", "1066", "1079", "1087", "1148", "1177", "1184", "1193", "1194"}
_WITHOUT_FAT_SUPPRESSION = {"1169", "1187"}
_AXIAL = {"1188", "1196"}
_WITH_IMPLANT = {"1181"}


@dataclass(frozen=True, eq=False)
class Source:
    """One slice, oriented as the network takes it, with pixels of `pixel_mm`. Bright gland has a signal of about 1.

    Attributes:
        signals: (row, column, 4): the slice as acquired, the same without noise, the next slice without noise, and
            the enhancement if it is known.
        tissues: (row, column, 4): masks of the body, the breast and any implant, and a map of thin bright lines.
        enhancement: Whether it is "simulated" later, "known" without noise, or a "real" subtraction.
    """

    patient: str
    signals: np.ndarray
    tissues: np.ndarray
    enhancement: str
    is_sagittal: bool
    across_slices: bool = False
    suppresses_fat: bool = True
    pixel_mm: float = _SOURCE_MM


def load_sources(samples: Path) -> list[Source]:
    sources = [*_single_phases(samples), *_real_pair(samples / "dce/nact-06")]
    for seed in range(FIRST_PHANTOM_SEED, FIRST_PHANTOM_SEED + _PHANTOMS):
        sources += phantom_slices(seed)
    return [each for each in sources if each.tissues[..., 1].sum() * each.pixel_mm**2 > 1200]


def _packed(signals: list[np.ndarray], masks: list[np.ndarray], size_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `signals` and `tissues` of a Source, for a slice that has this height and width."""
    size = tuple(np.round(size_mm[::-1] / _SOURCE_MM).astype(int))

    def resized(image: np.ndarray) -> np.ndarray:
        method = cv2.INTER_AREA if image.shape[0] > size[1] and image.shape[1] > size[0] else cv2.INTER_LINEAR
        return cv2.resize(image.astype(np.float32), size, interpolation=method)

    signals, masks = [resized(each) for each in signals], [cv2.blur(resized(each), (3, 3)) for each in masks]
    in_breast = signals[1][masks[1] > 0.5]
    level = max(np.percentile(in_breast, 96), 1.8 * np.percentile(in_breast, 15), 1e-6) if in_breast.size else 1.0
    clean = signals[1] / np.float32(level)
    lines = cv2.morphologyEx(clean, cv2.MORPH_TOPHAT, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
    return np.dstack(signals) / np.float32(level), np.dstack([*masks, lines])


def _denoised(image: np.ndarray) -> np.ndarray:
    """Non-local means, of an image with 8 bits."""
    diagonals = np.diff(np.diff(image.astype(np.float32), axis=0), axis=1)
    sigma = float(np.percentile(np.abs(diagonals), 65)) / 1.5
    return cv2.fastNlMeansDenoising(image, None, max(sigma, 1), 5, 9).astype(np.float32)


def _outline(image: np.ndarray, clean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the body and the breast in one sagittal slice. The tissue network labels it as a thick slab."""
    values = image[::-1].astype(np.float32)
    mean, square = (cv2.resize(each, (64, 64), interpolation=cv2.INTER_AREA) for each in (values, values**2))
    slab, deviation = (
        np.repeat(each[..., None], 32, axis=2) for each in (mean, np.sqrt(np.maximum(square - mean**2, 0)))
    )
    labels = map_tissues(slab, deviation, None).labels[::-1, :, 16].repeat(4, axis=0).repeat(4, axis=1)
    # The network takes some dark fat for air. Whatever the skin encloses is body.
    air_level = np.percentile(clean[labels == Tissue.AIR], 60) if (labels == Tissue.AIR).any() else 0
    body = (cv2.blur(clean, (3, 3)) > 1.7 * air_level + 2) | ndimage.binary_erosion(labels != Tissue.AIR, iterations=3)
    body = cv2.morphologyEx(body.view(np.uint8), cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    body[:, -1] = 1
    parts, _ = ndimage.label(ndimage.binary_fill_holes(body))
    body = parts == parts[0, -1]
    chest = np.maximum.accumulate(np.isin(labels, [Tissue.CHEST_WALL, Tissue.BLOOD_POOL]), axis=1)
    breast = body & ~chest & ~np.isin(labels, [Tissue.OTHER, Tissue.SURROUNDING_FAT])
    return body, cv2.blur(breast.astype(np.float32), (9, 9)) * body > 0.5


def _single_phases(samples: Path) -> Iterator[Source]:
    stored = np.load(samples / "breast-slices.npz")
    for patient, images in zip(stored["patients"], stored["images"], strict=True):
        number = patient[-4:]
        if number in _FAULTY | _WITH_IMPLANT:
            continue
        if number in _AXIAL:
            images = np.ascontiguousarray(np.rot90(images, -1, (1, 2)))
        cleaned = [_denoised(image) for image in images]
        for index, (image, clean) in enumerate(zip(images, cleaned, strict=True)):
            body, breast = _outline(image, clean)
            neighbour = cleaned[index - 1 if index else 1]
            neighbour = neighbour * clean[body].mean() / neighbour[body].mean()  # each was scaled by itself
            none = np.zeros_like(clean)
            packed = _packed([image, clean, neighbour, none], [body, breast, none], np.full(2, _SLICES_FIELD_MM))
            suppressed = number not in _WITHOUT_FAT_SUPPRESSION
            yield Source(str(patient), *packed, "simulated", number not in _AXIAL, suppresses_fat=suppressed)


def _planes(
    volume: Volume, arrays: list[np.ndarray], labels: np.ndarray, count: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields the axis, `signals` and `tissues` of `count` axial and `count` sagittal slices through the breasts.

    `arrays` are the phase, the phase without noise, and the enhancement, on the grid of `volume`.
    """
    breast = np.isin(labels, BREAST_TISSUES)
    masks = [labels != Tissue.AIR, breast, labels == Tissue.IMPLANT]
    extent_mm = volume.grid.extent_mm[::-1]
    for axis in (0, 2):
        areas = breast.sum(axis=tuple({0, 1, 2} - {axis}))
        usable = np.flatnonzero(areas[:-1] > 0.25 * areas.max())
        for index in np.unique(usable[np.linspace(0, usable.size - 1, count).astype(int)]):
            phase, clean, gain = arrays
            wanted = [(phase, index), (clean, index), (clean, index + 1), (gain, index), *((m, index) for m in masks)]
            cuts = [each[at].T if axis == 0 else each[::-1, :, at] for each, at in wanted]
            yield axis, *_packed(cuts[:4], cuts[4:], extent_mm[[2 - axis, 1]])


def _real_pair(folder: Path) -> Iterator[Source]:
    """A sagittal study. It gives the only real subtraction, and the only real view across the slices."""
    (found,) = find_studies([folder])
    (scan,) = load_study(found.read()).scans
    assert scan.pre and scan.post
    prepared = PreparedScan(scan_of_pair(scan.pre, scan.post))
    labels = prepared.tissues.labels[np.ix_(*map(prepared.native_indices, range(3)))]
    pre, gain = (prepared.without_padding(each) for each in (scan.pre, scan.subtraction))
    arrays = [pre.voxels, ndimage.gaussian_filter(pre.voxels, (0.8, 0.8, 0)), gain.voxels]
    for axis, signals, tissues in _planes(pre, arrays, labels, 60):
        yield Source(folder.name, signals, tissues, "real", is_sagittal=axis == 2, across_slices=axis == 0)


def phantom_slices(seed: int) -> Iterator[Source]:
    site = Site.random(seed)
    phantom = make_phantom(seed, site, implants=("left", "right") if seed % 8 == 0 else ())
    pre = phantom.phase(0)
    arrays = [pre.voxels / site.gain, phantom.signals[0], phantom.signals[1]]
    for axis, signals, tissues in _planes(pre, arrays, phantom.labels, 8):
        yield Source(f"phantom {seed}", signals, tissues, "known", axis == 2, axis == 2, site.fat < 1)
