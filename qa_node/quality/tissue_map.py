"""Run the tissue network (models/tissue.md) with ONNX Runtime."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np
from scipy import special

from qa_node.quality.tissues import SIZE_STEP, Region, Tissue
from qa_node.runtime.onnx import session


@dataclass(frozen=True, eq=False)
class TissueMap:
    """`labels` holds a Tissue for each voxel. `view` and `content` hold a probability for each View and Content."""

    labels: np.ndarray
    view: np.ndarray
    content: np.ndarray
    _region_logits: np.ndarray  # at half the size of `labels`

    def mask(self, *tissues: Tissue) -> np.ndarray:
        """Returns where the label is one of `tissues`."""
        return np.logical_or.reduce([self.labels == np.uint8(tissue) for tissue in tissues])

    def region(self, region: Region) -> np.ndarray:
        """Returns one of the network's maps, with the shape of `labels`."""
        logits = self._region_logits[region]
        values = np.expm1(logits.clip(0, 5)) if region is Region.MOTION else special.expit(logits)
        for axis, size in enumerate(self.labels.shape):
            values = values.take(np.arange(size) // 2, axis)
        return values


# The node assesses a pair for its alert, and again when the study is complete. So the last map is kept.
_latest: list[tuple[bytes, TissueMap | None]] = [(b"", None)]


@cache
def network_file() -> bytes:
    """Returns the shipped network."""
    return (resources.files("qa_node.models") / "tissue.onnx").read_bytes()


def map_tissues(image: np.ndarray, deviation: np.ndarray, subtraction: np.ndarray | None) -> TissueMap:
    """Labels a scan. All arrays are on the working grid, in LPS order.

    `image` is the pre-contrast phase, or a lone volume; `deviation` is its standard deviation within each voxel.
    `subtraction` is post minus pre, or None for a lone volume.
    """
    key = hashlib.sha1(str(image.shape).encode(), usedforsecurity=False)
    for array in (image, deviation, subtraction):
        key.update(b"" if array is None else np.ascontiguousarray(array).data)
    last_key, last_map = _latest[0]
    if last_map is None or last_key != key.digest():
        last_map = _run_network(image, deviation, subtraction)
        _latest[0] = key.digest(), last_map
    return last_map


def _run_network(image: np.ndarray, deviation: np.ndarray, subtraction: np.ndarray | None) -> TissueMap:
    padded = [-(-size // SIZE_STEP) * SIZE_STEP for size in image.shape]
    inputs = np.zeros((1, 5, *padded), np.float32)
    box = tuple(slice(size) for size in image.shape)
    scale = float(np.abs(image).mean() + deviation.mean()) or 1.0
    channels = inputs[0, :, box[0], box[1], box[2]]
    channels[0], channels[1], channels[3] = image / scale, deviation / scale, 1
    if subtraction is not None:
        channels[2], channels[4] = subtraction / scale, 1
    labels, regions, view, content = (output[0] for output in session(network_file()).run(None, {"inputs": inputs}))
    return TissueMap(np.ascontiguousarray(labels[box]), special.softmax(view), special.softmax(content), regions)
