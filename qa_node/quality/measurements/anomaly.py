"""Measurements that are read from the anomaly network's maps."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import special

from qa_node.quality.anomaly_map import AnomalyMap
from qa_node.quality.artefacts import Artefact, SliceKind
from qa_node.quality.prepared import SUBTRACTION, PreparedScan
from qa_node.quality.readings import Reading, read
from qa_node.quality.regions import MIN_VOXELS, BreastRegion, NotMeasurable
from qa_node.quality.slice_stacks import AXIAL, SAGITTAL, SliceStack
from qa_node.taxonomy import Code

# The network seldom sees real wrap-around, and takes some large tumours for it. So that is left to the measurements.
FAULTS = frozenset(Artefact) - {Artefact.NONE, Artefact.WRAP}
_CODES = {
    Artefact.MOTION: Code.MISREGISTRATION,
    Artefact.MISMATCH: Code.MISMATCHED_PHASES,
    Artefact.GHOST: Code.GHOSTING,
    Artefact.STRIPES: Code.STRIPES,
    Artefact.NOISE: Code.LOW_SNR,
    Artefact.FAT: Code.FAT_SUPPRESSION_FAILURE,
    Artefact.SIGNAL_LOSS: Code.SIGNAL_LOSS,
    Artefact.METAL: Code.METAL_ARTEFACT,
    Artefact.BLANK: Code.BLANK_SLICES,
}
_OF_THE_PAIR = {Artefact.MOTION, Artefact.MISMATCH}
_WITHOUT_SIGNAL = {Artefact.NOISE, Artefact.SIGNAL_LOSS, Artefact.METAL, Artefact.IMPLANT}

# What the network may take a measured fault for. Only a fault that covers the image explains everything.
_EXPLAINED_BY: dict[Code, Collection[Artefact]] = {
    Code.STRIPES: FAULTS,
    Code.GHOSTING: FAULTS,
    Code.WRAP_AROUND: FAULTS,
    Code.BLANK_SLICES: FAULTS,
    Code.LOW_SNR: {Artefact.NOISE, Artefact.SIGNAL_LOSS},
    Code.SIGNAL_LOSS: _WITHOUT_SIGNAL,
    Code.METAL_ARTEFACT: _WITHOUT_SIGNAL - {Artefact.NOISE},
    Code.IMPLANT: _WITHOUT_SIGNAL,
    Code.MASTECTOMY: FAULTS - {Artefact.STRIPES, Artefact.OTHER},
    Code.FAT_SUPPRESSION_FAILURE: {Artefact.FAT, Artefact.OTHER, Artefact.IMPLANT},
}
_ANATOMY = {Code.IMPLANT, Code.MASTECTOMY, Code.METAL_ARTEFACT, Code.WRONG_CROP, Code.WRONG_ORIENTATION}


def why_no_map(scan: PreparedScan, breast: BreastRegion) -> str:
    """Returns why the anomaly network cannot look at this breast; empty if it can."""
    is_thick = scan.slice_axis == 1 and scan.voxel_mm[1] > scan.parameters["anomaly_slice_mm"]
    if is_thick or np.delete(scan.voxel_mm, scan.slice_axis).max() > scan.parameters["anomaly_pixel_mm"]:
        return "the voxels are too large for the anomaly network"
    return "too little of a breast is in view" if breast.region.sum() < 4 * MIN_VOXELS else ""


def slice_stacks(scan: PreparedScan, breast: BreastRegion) -> list[SliceStack]:
    """Returns the slices that the anomaly network looks at. Very thick slices are not reformatted."""
    if why_no_map(scan, breast):
        return []
    is_thin = scan.voxel_mm[scan.slice_axis] <= scan.parameters["anomaly_slice_mm"]
    axes = [axis for axis in (AXIAL, SAGITTAL) if is_thin or axis == scan.slice_axis]
    grid = scan.first.native.grid
    return [SliceStack(breast.region, grid, axis, across_slices=axis != scan.slice_axis) for axis in axes]


def visible_artefacts(scan: PreparedScan, image: str) -> set[Artefact]:
    """Returns the artefacts that the network is asked for in one image of a scan."""
    if not scan.post:
        return set(FAULTS)
    # With both phases, motion is measured. And a lack of signal shows far better in a phase than in the subtraction.
    return set(FAULTS) - _OF_THE_PAIR - (_WITHOUT_SIGNAL if image == SUBTRACTION else set())


def anomaly_readings(scan: PreparedScan, breast: BreastRegion, image: str, measured: Iterable[Code]) -> list[Reading]:
    """Returns the anomaly score of one image, without the artefacts that the `measured` faults explain.

    Some faults, such as stripes, also explain `Artefact.OTHER`. If a profile allows such a fault, it is no finding, and
    would hide a second fault. So there is a second score, of `Artefact.OTHER` alone, which counts only in that case.
    """
    if image not in breast.anomaly_maps:
        return [Reading("anomaly_score", None, breast.side, image, why_no_map(scan, breast))]
    # Any fault of the phases also changes their difference.
    explained = {
        code: FAULTS if image == SUBTRACTION and code not in _ANATOMY else _EXPLAINED_BY.get(code, ())
        for code in measured
    }
    readings = [_score(scan, breast, image, sorted(visible_artefacts(scan, image).difference(*explained.values())))]
    hiding = tuple(code for code, artefacts in explained.items() if Artefact.OTHER in artefacts)
    if hiding and not (image == SUBTRACTION and scan.post):  # the phases of a pair have their own scores
        readings.append(replace(_score(scan, breast, image, [Artefact.OTHER]), unless=hiding))
    return readings


def _score(scan: PreparedScan, breast: BreastRegion, image: str, counted: list[Artefact]) -> Reading:
    """Returns the log odds of one of the `counted` artefacts in the worst slices of an image.

    A slice has the mean of its worst cells. The worst slice is left out, since one slice that grazes the skin can look
    wrong, while a fault shows in several. If one artefact has most of the probability there, it is named as the cause.
    """
    if not counted:
        return Reading("anomaly_score", None, breast.side, image, "a measured fault covers the image")
    others = [each for each in Artefact if each not in counted]

    def log_odds(cells: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(cells[:, counted], axis=1) - np.logaddexp.reduce(cells[:, others], axis=1)

    found, count = breast.anomaly_maps[image], round(scan.parameters["anomaly_cell_count"])
    slices = [cells[np.argsort(-log_odds(cells))[:count]] for cells, _ in found.by_slice()]
    slices.sort(key=lambda cells: -log_odds(cells).mean())
    worst = np.concatenate(slices[1 : 1 + round(scan.parameters["anomaly_slice_count"])] or slices)
    kinds = special.softmax(worst[:, counted], axis=1).mean(axis=0)
    is_named = kinds.max() >= scan.parameters["named_cause_probability"]
    cells, shares = found.in_breast()
    return replace(
        read("anomaly_score", log_odds(worst).mean),
        side=breast.side,
        phase=image,
        artefacts=tuple(counted),
        cause=_CODES.get(counted[kinds.argmax()]) if is_named else None,
        extent=2 if np.average(log_odds(cells) > 0, weights=shares) >= scan.parameters["whole_breast_share"] else 1,
    )


def artefact_share(found: AnomalyMap, artefact: Artefact) -> float:
    """Returns the share of the breast in which `artefact` is likelier than not."""
    cells, shares = found.in_breast()
    return float(np.average(cells[:, artefact] > np.log(0.5), weights=shares))


def kind_log_odds(scan: PreparedScan, kind: SliceKind) -> float:
    """Returns the network's evidence that the subtraction is really of this `kind`; 0 if the network has not run."""
    with suppress(NotMeasurable):
        logits = np.concatenate([each for found in _maps(scan, SUBTRACTION) for each in found.whole]).mean(axis=0)
        return float(logits[kind] - logits[SliceKind.SUBTRACTION])
    return 0.0


def upside_down_log_odds(scan: PreparedScan) -> float:
    """Returns the network's evidence that head and feet are exchanged, as a mean over the sagittal slices."""
    sagittal = [
        whole[:, -1]
        for found in _maps(scan, scan.first.name)
        for stack, whole in zip(found.stacks, found.whole, strict=True)
        if stack.is_sagittal
    ]
    if not sagittal:
        raise NotMeasurable("the slices are too thick for the anomaly network")
    return float(np.mean(sagittal))


def _maps(scan: PreparedScan, image: str) -> list[AnomalyMap]:
    maps = [breast.anomaly_maps[image] for breast in scan.breasts if image in breast.anomaly_maps]
    if not maps:
        raise NotMeasurable(why_no_map(scan, scan.breasts[0]))
    return maps
