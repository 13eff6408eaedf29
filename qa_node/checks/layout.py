"""What lies in the field of view, and which way round: a small network's reading of the body's outline.

It is trained on randomised phantoms alone (`python -m qa_node.simulate.train_layout`), and runs on NumPy.
"""

from enum import IntEnum
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load
from scipy import ndimage, special

WEIGHTS = "layout.safetensors"
SIDE = 64
SLABS_MM = (40, 90)
STRIDES = (2, 2, 1, 2, 1, 2)


class Kind(IntEnum):
    """With one breast in view, only NO_BREASTS stands for a mastectomy."""

    UPRIGHT = 0
    NO_RIGHT_BREAST = 1
    NO_LEFT_BREAST = 2
    NO_BREASTS = 3
    FLIPPED = 4
    ROTATED = 5
    CUT_OFF = 6
    THORAX = 7
    OTHER_ANATOMY = 8


MIRRORED = [0, 2, 1, *range(3, len(Kind))]


class Layout(NamedTuple):
    """`chest_mm` is how far behind the front of the field of view the sternum lies; meaningful if upright."""

    probabilities: np.ndarray  # a probability for each Kind
    chest_mm: float


def slabs(activity: np.ndarray, slice_mm: float) -> np.ndarray:
    """Means over a thin and a thick axial slab in the middle of the volume."""
    distance = np.abs(np.arange(len(activity)) - (len(activity) - 1) / 2) * slice_mm
    return np.stack([activity[distance <= max(thickness, slice_mm) / 2].mean(axis=0) for thickness in SLABS_MM])


def picture(means: np.ndarray, extent_mm: tuple[float, float]) -> np.ndarray:
    """The network's input: both slabs on a log scale, fitted into a square, with the field's mask and its size."""
    longest = max(extent_mm)
    shape = np.maximum(np.round(np.array(extent_mm) / longest * SIDE), 1).astype(int)
    zoom = shape / means.shape[1:]
    smooth = ndimage.gaussian_filter(means, (0, *np.maximum(0.4 / zoom, 0.1)), mode="nearest")
    small = np.stack([ndimage.zoom(each, zoom, order=1, mode="nearest", grid_mode=True) for each in smooth])
    top = np.percentile(small, 95) or small.max() or 1
    top_row, left = (SIDE - shape) // 2
    canvas = np.zeros((4, SIDE, SIDE), np.float32)
    window = canvas[:, top_row : top_row + shape[0], left : left + shape[1]]
    window[:2], window[2], window[3] = np.log(np.clip(small / top, 0, 3) + 0.02) / 2 + 1, 1, min(longest, 500) / 250 - 1
    return canvas


@cache
def weights_file() -> bytes:
    return (resources.files("qa_node.models") / WEIGHTS).read_bytes()


@cache
def _weights() -> dict[str, np.ndarray]:
    return {name: values.astype(np.float32) for name, values in load(weights_file()).items()}


def forward(pictures: np.ndarray) -> np.ndarray:
    """For each picture, a logit for each Kind, and the chest's row as a share of the square from its middle."""
    weights, x = _weights(), pictures
    for layer, stride in enumerate(STRIDES):
        patches = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))[
            :, :, ::stride, ::stride
        ]
        x = np.tensordot(patches, weights[f"conv{layer}.weight"], ((1, 4, 5), (1, 2, 3))) + weights[f"conv{layer}.bias"]
        x = np.maximum(x, 0).transpose(0, 3, 1, 2)
    hidden = np.maximum(x.reshape(len(x), -1) @ weights["hidden.weight"].T + weights["hidden.bias"], 0)
    return hidden @ weights["out.weight"].T + weights["out.bias"]


def read_layout(activity: np.ndarray, spacing_mm: np.ndarray) -> Layout:
    """`activity` is high in tissue and low in air. The reading is averaged with that of the mirror image."""
    _, depth_mm, width_mm = activity.shape * spacing_mm
    image = picture(slabs(activity, spacing_mm[0]), (depth_mm, width_mm))
    plain, mirrored = forward(np.stack([image, image[..., ::-1]]))
    probabilities = special.softmax((plain[:-1] + mirrored[:-1][MIRRORED]) / 2)
    return Layout(probabilities, float(depth_mm / 2 + (plain[-1] + mirrored[-1]) / 2 * max(depth_mm, width_mm)))
