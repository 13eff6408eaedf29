"""Store what `check --learn` needs of a study's breasts as one array of bytes, without pickle."""

import io
import json

import numpy as np

from qa_node.detectors.base import DetectorInput, Inputs
from qa_node.detectors.features import BreastFeatures, CopyFeatures
from qa_node.detectors.phase_slices import PhaseSlices
from qa_node.detectors.tiles.statistics import TileFeatures


def packed(breasts: Inputs) -> np.ndarray:
    """Returns the bytes of the breasts' features, with their copies, and of their slices."""
    file = io.BytesIO()
    for _, features, slices in breasts:
        assert features and features.copies and slices
        tiles, corrupted, kinds = features.copies
        values = np.frombuffer(json.dumps(features.values).encode(), np.uint8)
        for array in (*features.tiles, *tiles, features.places, features.affine, values, corrupted, kinds, *slices):
            np.save(file, array)
    return np.frombuffer(file.getvalue(), np.uint8)


def unpacked(stored: np.ndarray) -> list[DetectorInput]:
    """Reads what `packed` returned."""
    file, breasts = io.BytesIO(stored.tobytes()), []
    while file.tell() < stored.size:
        own, copied = (TileFeatures(*(np.load(file) for _ in TileFeatures._fields)) for _ in range(2))
        places, affine, values, corrupted, kinds = (np.load(file) for _ in range(5))
        copies = CopyFeatures(copied, corrupted, kinds)
        features = BreastFeatures(own, places, affine, json.loads(values.tobytes()), copies)
        breasts.append(DetectorInput(None, features, PhaseSlices(*(np.load(file) for _ in PhaseSlices._fields))))
    return breasts
