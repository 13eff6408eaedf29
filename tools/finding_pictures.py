"""Draw the pictures of docs/findings.md from a phantom: `python -m tools.finding_pictures [CODE...]`

Each faulty phantom is also checked. The script fails if it does not get the finding that its picture stands for.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import qa_node
from qa_node.imaging.nifti import write_nifti
from qa_node.imaging.volume import Volume
from qa_node.simulate import faults
from qa_node.simulate.anatomies import make_chest_ct, make_organ_phantom
from qa_node.simulate.landmarks import locate
from qa_node.simulate.phantom import Phantom, Site, make_phantom
from tests.support import everyday

_FOLDER = Path(__file__).parents[1] / "docs/findings"
_SEED = 2
_SITE = Site()
_PANEL_PIXELS = 250
_SOUND = "sound"
_TITLES = {"Pre": "Pre", "Post_1": "Post", "Sub_1": "Subtraction"}

Case = dict[str, Volume]  # the files of a study, by their names in ODELIA's layout


def _pair(pre: Volume, post: Volume) -> Case:
    return {"Pre": pre, "Post_1": post}


def _phases(phantom: Phantom) -> Case:
    return _pair(phantom.phase(0), phantom.phase(1))


def _cases(pre: Volume, post: Volume) -> dict[str, Callable[[], Case]]:
    """For each code, a function that puts its fault into these sound phases."""
    where = locate(pre, "left", bilateral=True)

    def with_fault(fault: faults.EverydayFault, strength: float) -> Callable[[], Case]:
        return lambda: _pair(*fault(pre, post, where, strength, np.random.default_rng(1)))

    def changed(change: Callable[[np.ndarray], np.ndarray]) -> Callable[[], Case]:
        return lambda: _pair(pre.with_voxels(change(pre.voxels)), post.with_voxels(change(post.voxels)))

    def in_blocks(voxels: np.ndarray, size: int = 5) -> np.ndarray:
        return voxels[:, ::size, ::size].repeat(size, axis=1).repeat(size, axis=2)

    chest = np.s_[0:, where.base + 12 :, 0:]
    return {
        _SOUND: lambda: _pair(pre, post),
        "misregistration": with_fault(everyday.local_motion, 10),
        "ghosting": with_fault(faults.ghosting, 0.3),
        "mismatched_phases": lambda: _pair(make_phantom(_SEED + 1, _SITE).phase(0), post),
        "no_enhancement": lambda: _pair(pre, faults.failed_injection(pre, np.random.default_rng(1))),
        "weak_enhancement": with_fault(everyday.low_dose, 0.85),
        "contrast_in_pre": with_fault(everyday.early_injection, 0.8),
        "fat_suppression_failure": with_fault(everyday.failed_fat_suppression, 60),
        "signal_loss": with_fault(faults.dead_coil, 55),
        "low_snr": with_fault(everyday.noise, 0.25),
        "metal_artefact": with_fault(faults.metal_void, 38),
        "stripes": with_fault(faults.spikes, 0.3),
        "wrap_around": with_fault(everyday.side_wrap, 140),
        "scale_mismatch": with_fault(everyday.other_scale, 1.6),
        "blank_slices": with_fault(everyday.blank_slices, 3),
        "wrong_crop": with_fault(everyday.cut_in_front, 0.45),
        "breast_not_visible": lambda: _pair(pre.cropped(chest), post.cropped(chest)),
        "wrong_orientation": changed(lambda voxels: voxels[:, ::-1]),
        "reversed_subtraction": lambda: _pair(post, pre),
        "not_a_subtraction": lambda: {"Sub_1": post},
        "subtraction_mismatch": lambda: _pair(pre, post) | {"Sub_1": pre.with_voxels(pre.voxels - post.voxels)},
        "implant": lambda: _phases(make_phantom(_SEED, _SITE, implants=("left",))),
        "mastectomy": lambda: _phases(make_phantom(_SEED, _SITE, removed=("left",))),
        "wrong_anatomy": lambda: _phases(make_organ_phantom("liver", _SEED, _SITE)),
        "wrong_modality": lambda: {"Sub_1": make_chest_ct(_SEED, _SITE)},
        "unexplained": changed(in_blocks),
    }


def _codes(case: Case) -> list[str]:
    """The findings that `check` gives this case."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, volume in case.items():
            write_nifti(volume, Path(scratch, "case", f"{name}.nii"))
        return [str(code) for code in qa_node.study_arrays(scratch).assessment.codes]


def _panel(pixels: np.ndarray, low: float, high: float, title: str) -> Image.Image:
    grey = Image.fromarray(np.uint8(255 * np.clip((pixels - low) / (high - low), 0, 1)))
    scaled = grey.resize((_PANEL_PIXELS, round(_PANEL_PIXELS * grey.height / grey.width)))
    panel = ImageOps.expand(scaled, (2, 20, 2, 2), fill=255)
    ImageDraw.Draw(panel).text((4, 2), title, 0, ImageFont.load_default(14))
    return panel


def _picture(case: Case, index: int, white: float) -> Image.Image:
    """Axial slice `index` of each image. All pictures share one grey scale, in which a subtraction's zero is grey."""
    slices = {name: volume.voxels[index] for name, volume in case.items()}
    if len(slices) == 1:
        pixels = slices["Sub_1"]
        panels = [_panel(pixels, pixels.min(), float(np.percentile(pixels, 99.5)), "Given as the subtraction")]
    else:
        slices.setdefault("Sub_1", slices["Post_1"] - slices["Pre"])
        windows = {"Pre": (0, white), "Post_1": (0, white), "Sub_1": (-0.3 * white, 0.6 * white)}
        panels = [_panel(slices[name], *windows[name], title) for name, title in _TITLES.items()]
    return Image.fromarray(np.hstack([np.asarray(panel) for panel in panels]))


def main(wanted: list[str]) -> None:
    phantom = make_phantom(_SEED, _SITE)
    pre, post = phantom.phase(0), phantom.phase(1)
    index, white = locate(pre, "left", bilateral=True).centre[0], float(np.percentile(post.voxels, 99.5))
    cases, missed = _cases(pre, post), []
    _FOLDER.mkdir(exist_ok=True)
    for code in wanted or cases:
        case = cases[code]()
        _picture(case, index, white).save(_FOLDER / f"{code}.jpg", quality=70, optimize=True)
        found = _codes(case) or [_SOUND]
        print(f"{code}: {' '.join(found)}")
        if code not in found:
            missed.append(code)
    if missed:
        sys.exit(f"These phantoms did not get their finding: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
