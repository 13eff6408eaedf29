"""Compare the repair of motion with elastix and ANTs, on simulated local motion in real patients (docs/repairs.md).

pip install itk-elastix (and antspyx for the method ants)
QA_NODE_SAMPLES=DIR python -m tools.evaluation.registration [--cases N...] [--seed N] [--methods NAME...]
"""

import argparse
import importlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from scipy import ndimage

from qa_node.dce.scan import Scan, scan_of_pair
from qa_node.imaging.volume import Volume
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.profile import load_profile
from qa_node.repairs.motion import register_phases
from qa_node.simulate.faults import Rng
from qa_node.simulate.landmarks import Landmarks, locate
from qa_node.taxonomy import Side
from tests.support.real_cases import PATIENTS, load
from tests.support.repairs import fine_phases
from tools.evaluation.pairs import pair_of

WITH_PHASES = ("hff-13", "duke-001", "nact-06")
DUKE_TUMOUR_MM = np.array([72.0, 26.0, -13.0])
SIZES_MM = np.linspace(3, 12, 12)  # of the motion in each case. The patients take turns.


class Case(NamedTuple):
    """`moved` is `post` after the motion, and `undone` is `moved` after its true inverse. The masks are boolean."""

    pre: Volume
    post: Volume
    moved: Volume
    undone: Volume
    moved_breast: np.ndarray
    tumour: np.ndarray
    near_tumour: np.ndarray
    threshold: float


class Score(NamedTuple):
    left_percent: float
    dark_percent: float
    volume_percent: float
    enhancement_percent: float


def distance_mm(volume: Volume, centre: np.ndarray | Sequence[float]) -> np.ndarray:
    """From each voxel to the array index `centre`."""
    axes = zip(np.ogrid[tuple(map(slice, volume.voxels.shape))], centre, volume.grid.spacing_mm[::-1], strict=True)
    return np.sqrt(sum((((index - at) * step) ** 2).astype(np.float32) for index, at, step in axes))


@cache
def patient(samples: Path, name: str) -> tuple[Scan, np.ndarray, float]:
    """Returns the scan, the mask of its breasts with their skin, and the signal of its bright tissues."""
    scan = load(samples / PATIENTS[name])
    prepared = PreparedScan(scan)
    breasts = ndimage.binary_dilation(np.any([breast.mask for breast in prepared.breasts], axis=0))
    breasts = Volume(breasts.astype(np.float32), prepared.grid.affine).resampled(scan.subtraction.grid).voxels > 0.5
    return scan, breasts, prepared.tissue_signal


def with_tumour(
    name: str, pre: Volume, post: Volume, where: Landmarks, signal: float, rng: Rng
) -> tuple[Volume, np.ndarray]:
    """Returns the post-contrast phase and a region around its tumour. hff-13 has none, and gets one of 16 to 30 mm."""
    middle = (where.centre[0], (where.tip + where.base) / 2, where.centre[1])
    if name == "duke-001":
        return post, distance_mm(pre, pre.grid.to_index(DUKE_TUMOUR_MM)[::-1]) < 20
    if name == "nact-06":
        return post, distance_mm(pre, middle) < 50
    radius_mm, distance = rng.uniform(8, 15), distance_mm(pre, middle)
    gain = 1.5 * signal * np.clip((radius_mm - distance) / 2 + 0.5, 0, 1)
    return post.with_voxels(post.voxels + gain), distance < radius_mm + 8


def make_case(samples: Path, name: str, size_mm: float, seed: int) -> Case:
    """The breast with the tumour moves by up to `size_mm`, with a Gaussian fall-off around a random point in it."""
    rng = np.random.default_rng(seed)
    scan, breasts, signal = patient(samples, name)
    pre, post = pair_of(scan)
    side = cast(Side, str(rng.choice(["left", "right"]))) if name == "hff-13" else "left"
    where = locate(pre, side, bilateral=len(scan.sides) == 2)
    post, near_tumour = with_tumour(name, pre, post, where, signal, rng)
    spacing_mm = pre.grid.spacing_mm[::-1]
    row = where.tip + rng.uniform(0.3, 0.6) * (where.base - where.tip)
    centre = np.array([where.centre[0], row, where.centre[1]]) + rng.uniform(-10, 10, 3) / spacing_mm
    sigma_mm, direction = rng.uniform(30, 45), rng.standard_normal(3)
    largest = (size_mm * direction / np.linalg.norm(direction) / spacing_mm)[:, None]

    def share(points: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (((points - centre[:, None]) * (spacing_mm / sigma_mm)[:, None]) ** 2).sum(axis=0))

    def resampled(volume: Volume, points: np.ndarray, sources: np.ndarray) -> Volume:
        # Real motion does not blur, so the interpolation must blur as little as it can.
        voxels = volume.voxels.copy()
        voxels[*points] = ndimage.map_coordinates(volume.voxels, sources, np.float32, mode="nearest").clip(min=0)
        return volume.with_voxels(voxels)

    distance = distance_mm(post, centre)
    points = np.array(np.nonzero(distance < 3.3 * sigma_mm))
    moved = resampled(post, points, points + largest * share(points))
    moved_breast = breasts & (distance < 2 * sigma_mm)
    scored = sources = np.array(np.nonzero(moved_breast | near_tumour))
    for _ in range(6):
        sources = scored - largest * share(sources)
    threshold = np.percentile((post.voxels - pre.voxels)[near_tumour], 99) / 2
    tumour = near_tumour & (post.voxels - pre.voxels > threshold)
    return Case(pre, post, moved, resampled(moved, scored, sources), moved_breast, tumour, near_tumour, threshold)


def score(case: Case, registered: Volume) -> Score:
    """Compares the subtraction of the registered phase with that of the unmoved one."""
    subtractions = [each.voxels - case.pre.voxels for each in (case.post, case.moved, registered)]
    unmoved, moved, found = (each[case.moved_breast] for each in subtractions)
    dark = [np.linalg.norm(each.clip(max=0)) for each in (unmoved, moved, found)]
    tumour = case.near_tumour & (subtractions[2] > case.threshold)
    return Score(
        100 * np.linalg.norm(found - unmoved) / np.linalg.norm(moved - unmoved),
        100 * (dark[2] - dark[0]) / (dark[1] - dark[0]),
        100 * (tumour.sum() / case.tumour.sum() - 1),
        100 * (subtractions[2][tumour].mean() / subtractions[0][case.tumour].mean() - 1),
    )


def with_qa_node(pre: Volume, post: Volume) -> Volume:
    return pair_of(register_phases(scan_of_pair(pre, post), load_profile(), "cpu")[0])[1]


def with_elastix(pre: Volume, post: Volume, *, tuned: bool) -> Volume:
    """Its default rigid and B-spline stages; or one B-spline stage with settings for the breast, and a mask."""
    import itk

    def image(voxels: np.ndarray, dtype: type[np.generic] = np.float32) -> object:
        result = itk.image_from_array(np.ascontiguousarray(voxels, dtype))
        result.SetSpacing(pre.grid.spacing_mm.tolist())
        return result

    parameters, options = itk.ParameterObject.New(), {}
    if tuned:
        stage = parameters.GetDefaultParameterMap("bspline", 3, 20.0)
        stage["MaximumNumberOfIterations"], stage["NumberOfSpatialSamples"] = ["250"], ["4096"]
        stage["Metric"], stage["Registration"] = ["AdvancedMattesMutualInformation"], ["MultiResolutionRegistration"]
        stage["FixedImagePyramid"] = ["FixedRecursiveImagePyramid"]
        stage["MovingImagePyramid"] = ["MovingRecursiveImagePyramid"]
        prepared = PreparedScan(scan_of_pair(pre, post))
        near = ndimage.binary_dilation(np.any([breast.mask for breast in prepared.breasts], axis=0), iterations=4)
        mask = Volume(near.astype(np.float32), prepared.grid.affine).resampled(pre.grid).voxels > 0.5
        options["fixed_mask"] = image(mask, np.uint8)
        parameters.AddParameterMap(stage)
    else:
        for name in ("rigid", "bspline"):
            parameters.AddParameterMap(parameters.GetDefaultParameterMap(name))
    result, _ = itk.elastix_registration_method(
        image(pre.voxels), image(post.voxels), parameter_object=parameters, log_to_console=False, **options
    )
    return pre.with_voxels(itk.array_from_image(result))


def with_ants(pre: Volume, post: Volume) -> Volume:
    """SyNOnly with its default settings."""
    import ants

    spacing_mm = tuple(pre.grid.spacing_mm)
    fixed, moving = (ants.from_numpy(np.array(each.voxels.T), spacing=spacing_mm) for each in (pre, post))
    with tempfile.TemporaryDirectory() as folder:
        found = ants.registration(fixed, moving, "SyNOnly", initial_transform="Identity", outprefix=f"{folder}/")
    return pre.with_voxels(found["warpedmovout"].numpy().T)


METHODS: dict[str, Callable[[Volume, Volume], Volume]] = {
    "qa-node": with_qa_node,
    "elastix-default": partial(with_elastix, tuned=False),
    "elastix-tuned": partial(with_elastix, tuned=True),
    "ants": with_ants,
}


def load_libraries(methods: Sequence[str]) -> None:
    """So that loading them is not timed."""
    if any(name.startswith("elastix") for name in methods):
        itk = importlib.import_module("itk")
        itk.ParameterObject.New(), itk.ElastixRegistrationMethod
    if "ants" in methods:
        importlib.import_module("ants")
    with_qa_node(*fine_phases()[:2])  # loads the tissue network, which the tuned elastix needs too


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", choices=range(len(SIZES_MM)), default=range(len(SIZES_MM)))
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["qa-node", "elastix-tuned"])
    arguments = parser.parse_args()
    samples = Path(os.environ["QA_NODE_SAMPLES"])
    load_libraries(arguments.methods)
    print("case patient   mm    method            left % dark % volume % enhancement % wall s  CPU s")
    for number in arguments.cases:
        name, size_mm = WITH_PHASES[number % len(WITH_PHASES)], SIZES_MM[number]
        case = make_case(samples, name, size_mm, arguments.seed + number)
        row = f"{number:<4} {name:9} {size_mm:<5.1f} {{:17}} {{:6.1f}} {{:6.1f}} {{:+8.1f}} {{:+13.1f}}".format
        print(row("true inverse", *score(case, case.undone)))
        if "qa-node" in arguments.methods:
            print(row("qa-node, unmoved", *score(case, with_qa_node(case.pre, case.post))))
        for method in arguments.methods:
            start = np.array([time.perf_counter(), time.process_time()])
            registered = METHODS[method](case.pre, case.moved)
            wall, cpu = [time.perf_counter(), time.process_time()] - start
            print(row(method, *score(case, registered)), f"{wall:6.1f} {cpu:6.1f}", flush=True)


if __name__ == "__main__":
    main()
