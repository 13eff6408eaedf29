"""Arrays with their geometry, for a Python program: those that qa-node computes, and those that it is to assess."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from qa_node.dce.breasts import cut_breasts
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.imaging.read_errors import DamagedFileError
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import LPS_RAS, Volume
from qa_node.imaging.volume_files import volume_of
from qa_node.pipeline.detector_inputs import phase_slices
from qa_node.pipeline.study import StudyCheck, assess, plan_phases, run_steps
from qa_node.quality.anomaly_map import network_file
from qa_node.quality.heat_maps import anomaly_volume
from qa_node.quality.measurements.anomaly import FAULTS
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.regions import BreastRegion
from qa_node.results import Assessment
from qa_node.settings import Settings
from qa_node.taxonomy import Code, NotAssessable, Side
from qa_node.workflows.loaded_models import model_for

_VIEWS = ("subtraction", "pre", "post")  # in the order of `PhaseSlices.images`


class Image(NamedTuple):
    """An image as nibabel holds it: `affine` maps the first three indices of `array` to RAS millimetres."""

    array: np.ndarray
    affine: np.ndarray

    @classmethod
    def of(cls, voxels: np.ndarray, affine_lps: np.ndarray) -> Self:
        """Converts from the order of a Volume. `voxels` may have a fourth axis."""
        return cls(voxels.swapaxes(0, 2), LPS_RAS @ affine_lps)

    def __repr__(self) -> str:
        spacing = " x ".join(f"{each:.3g}" for each in np.linalg.norm(self.affine[:3, :3], axis=0))
        return f"<Image: {' x '.join(map(str, self.array.shape))} of {self.array.dtype}, voxels of {spacing} mm>"


@dataclass(frozen=True)
class BreastArrays:
    """One breast's images. docs/python.md describes each."""

    side: Side | None
    crop: Image
    tissue_map: Image
    anomaly_map: Image | None
    features: dict[str, Image]
    model_map: Image | None


@dataclass(frozen=True)
class StudyArrays:
    """A study's verdict, and the images of each of its breasts. It has none if its images could not be judged."""

    assessment: Assessment
    breasts: list[BreastArrays]


def arrays_of_study(paths: list[Path], settings: Settings) -> StudyArrays:
    """Assesses the one study under `paths`."""
    study_refs = find_studies(paths, names=settings.file_names)
    if len(study_refs) != 1:
        raise UsageError(f"name the files of one study; found {len(study_refs)} studies")
    model = model_for(settings)
    assessed = run_steps(plan_phases(study_refs[0].read(), settings.rules), model)
    scoring = assessed.scoring
    breasts: list[BreastArrays] = []
    scores = model.ensemble.score_many(scoring.detector_inputs(model.ensemble.needs)) if model.ensemble else []
    for quality in scoring.qualities:
        prepared = quality.prepared
        for region, (side, crop) in zip(prepared.breasts, cut_breasts(prepared.scan), strict=True):
            number, model_map = len(breasts), None
            if scores:
                model_map = _image(scoring.detector_heat_map(number, model.detector_result(scores[number])).where)
            of_the_network = _anomaly_map(prepared, region), _features(prepared, region)
            breasts.append(BreastArrays(side, _image(crop), _image(quality.tissue_map), *of_the_network, model_map))
    return StudyArrays(assessed.assessment, breasts)


def _image(volume: Volume) -> Image:
    return Image.of(volume.voxels, volume.affine)


def _anomaly_map(scan: PreparedScan, breast: BreastRegion) -> Image | None:
    """Returns the probability of any artefact, in whichever image of the scan that is highest."""
    maps = [anomaly_volume(breast, image, FAULTS) for image in breast.anomaly_maps]
    return Image.of(np.max(maps, axis=0).astype(np.float32), scan.grid.affine) if maps else None


def _features(scan: PreparedScan, breast: BreastRegion) -> dict[str, Image]:
    slices = phase_slices(scan, breast)
    features, _ = slices.outputs(network_file())
    return {view: Image.of(each, slices.affine) for view, each in zip(_VIEWS, features, strict=False)}


def assess_arrays(
    affine: ArrayLike,
    pre: ArrayLike | None,
    post: ArrayLike | None,
    subtraction: ArrayLike | None,
    side: Side | None,
    settings: Settings,
) -> Assessment:
    """Assesses `pre` and `post`, or else `subtraction`. `affine` maps an index into the arrays to RAS millimetres."""
    if np.shape(affine) != (4, 4) or side not in (None, "left", "right"):
        raise UsageError(f"affine must be 4 x 4, and side left, right or None; got {np.shape(affine)} and {side!r}")
    if (pre is None) != (post is None) or (pre is None) == (subtraction is None):
        raise UsageError("give pre and post, or else subtraction")
    study = FileStudy(id="arrays", source="arrays", patient="arrays")
    check = StudyCheck(study=study, plan=PhasePlan(study))
    try:
        if subtraction is None:
            scan = scan_of_pair(_volume(pre, affine), _volume(post, affine), side)
        else:
            scan = scan_of_subtraction(_volume(subtraction, affine), side)
        check = replace(check, scans=(scan,))
    except NotAssessable as error:
        check = replace(check, problem=error.finding)
    return assess(check, model_for(settings)).assessment


def _volume(array: ArrayLike | None, affine: ArrayLike) -> Volume:
    try:
        voxels = np.asarray(array, np.float32)
    except (TypeError, ValueError):
        raise UsageError(f"an image must be an array of numbers; got {type(array).__name__}") from None
    if voxels.ndim == 4 and len(voxels) == 1:  # MONAI puts a channel first
        voxels = voxels[0]
    try:
        return volume_of(voxels, np.asarray(affine, float))
    except DamagedFileError as error:
        raise NotAssessable(Code.UNREADABLE, f"An array cannot be used: {error}.") from None
