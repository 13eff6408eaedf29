"""PatchCore with positional encoding, on the shipped image network's features of both phases and the subtraction.

It scores without PyTorch. A bundle holds its own copy of the network, so later weights do not change its scores.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import ndimage

from qa_node.detectors.base import Detector, DetectorContext, Score, evenly_spaced
from qa_node.detectors.gaussian import Gaussian
from qa_node.detectors.phase_slices import PhaseSlices
from qa_node.detectors.tiles.detector import MIN_PAIRS, PAIR, SUBTRACTION
from qa_node.quality.anomaly_map import network_file

_SHRINKAGE = 0.003  # as in `Gaussian.of`


@dataclass(frozen=True)
class PhasePatchCoreOptions:
    """The keys of a recipe of the kind "patchcore-phases"."""

    channels: Annotated[int, Field(ge=1)]  # the network's first features, which are those of its finest level
    patch: Annotated[int, Field(ge=1)]  # features are averaged over a square of this many cells
    max_breasts: Annotated[int, Field(ge=1)]  # it learns from no more than these, which bounds time and memory
    max_bank: Annotated[int, Field(ge=1)]  # the most patches that the memory bank keeps
    position_weight: Annotated[float, Field(ge=0)]  # moving across the breast costs this many typical distances
    top_patches: Annotated[int, Field(ge=1)]  # the score is the mean over this many of the most anomalous patches


class _Patches(NamedTuple):
    """The patches of one breast. `features` is (view, patch, feature), and `position` is (patch, 3)."""

    features: np.ndarray
    position: np.ndarray

    def of(self, form: str) -> np.ndarray:
        """Returns (patch, feature): the features of all views side by side, or those of the subtraction."""
        return np.hstack(list(self.features if form == PAIR else self.features[:1]))


class _Bank(NamedTuple):
    """Normal patches of pairs, or of subtractions. `whitening` is scaled so that their typical distance is 1."""

    mean: np.ndarray
    whitening: np.ndarray
    rows: np.ndarray


class PhasePatchCore(Detector):
    """It takes `PhaseSlices`."""

    Options = PhasePatchCoreOptions

    def __init__(self, options: PhasePatchCoreOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        self.network = network_file()
        self.banks: dict[str, _Bank] = {}

    def _patches(self, breast: PhaseSlices) -> _Patches:
        """Returns the patch around each cell in the breast: its features, and the probability of each artefact."""
        features, artefacts = breast.outputs(self.network, self.context.device)
        features = features[..., : self.options.channels]
        # At unit length, a feature tells the kind of texture, and not its contrast, which differs among normal breasts.
        features = features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-6)
        joined = np.concatenate([features, artefacts], axis=-1)
        features = ndimage.uniform_filter(joined, self.options.patch, mode="nearest", axes=(2, 3))
        return _Patches(features[:, breast.inside], breast.position[breast.inside])

    def _patches_by_form(self, breasts: Sequence[PhaseSlices]) -> dict[str, list[_Patches]]:
        """Patches overlap, so every third one is enough to learn from."""
        every = map(self._patches, evenly_spaced(breasts, self.options.max_breasts))
        some = [_Patches(each.features[:, ::3].copy(), each.position[::3]) for each in every]
        return {SUBTRACTION: some, PAIR: [each for each in some if len(each.features) > 1]}

    def _rows(self, breasts: Sequence[_Patches], form: str, bank: _Bank) -> np.ndarray:
        """Returns a row for each patch: its whitened features, and then its position."""
        features = np.concatenate([each.of(form) for each in breasts])
        position = np.concatenate([each.position for each in breasts])
        return np.hstack([(features - bank.mean) @ bank.whitening, self.options.position_weight / 2 * position])

    def fit(self, train: Sequence[PhaseSlices], validation: Sequence[PhaseSlices]) -> None:
        """Fills a memory bank for subtractions and, if there are enough, one for pairs."""
        by_form = self._patches_by_form(train)
        if len(by_form[PAIR]) < min(MIN_PAIRS, len(by_form[SUBTRACTION])):
            del by_form[PAIR]
        self.banks = {form: self._bank(breasts, form) for form, breasts in by_form.items()}

    def _bank(self, breasts: Sequence[_Patches], form: str) -> _Bank:
        """The typical distance is that from the patches of one half of the breasts to those of the other."""
        features = np.concatenate([each.of(form) for each in breasts])
        shrinkage = _SHRINKAGE + 0.1 * features.shape[1] / len(features)  # few patches give imprecise variances
        gaussian = Gaussian.of(features, 0.1 * features.std(axis=0).mean() + 1e-6, shrinkage)
        halves = np.array_split(gaussian.whitened(features), 2)
        first, second = (half[:: len(half) // self.options.max_bank + 1] for half in halves)
        typical = float(np.median(_nearest_distances(first, second))) if len(second) else 0
        bank = _Bank(gaussian.mean, gaussian.whitening / np.float32(typical or 1), np.empty(0))
        return bank._replace(rows=self._chosen(self._rows(breasts, form, bank), self.options.max_bank))

    def _chosen(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Draws rows at random. A coreset would favour the oddest patches, and real training scans have some faults."""
        return rows[np.random.default_rng(self.context.seed).permutation(len(rows))[:count]]

    def extended(self, breasts: Sequence[PhaseSlices]) -> Self:
        """Returns a copy whose memory banks also hold patches of these breasts."""
        other, by_form = copy.copy(self), self._patches_by_form(breasts)
        other.banks = dict(self.banks)
        for form, bank in self.banks.items():
            if by_form[form]:
                added = self._chosen(self._rows(by_form[form], form, bank), self.options.max_bank // 4 + 1)
                other.banks[form] = bank._replace(rows=np.concatenate([bank.rows, added]))
        return other

    def score(self, breast: PhaseSlices) -> Score:
        """Returns the distance of the most anomalous patches from their nearest normal ones. Each is in the map."""
        form = PAIR if breast.is_pair and PAIR in self.banks else SUBTRACTION
        bank = self.banks[form]
        distances = _nearest_distances(bank.rows, self._rows([self._patches(breast)], form, bank))
        heat = np.full(breast.inside.shape, distances.min(), np.float32)
        heat[breast.inside] = distances
        return Score(float(np.sort(distances)[-self.options.top_patches :].mean()), heat, breast.affine)

    def save(self, bundle: Path, name: str) -> None:
        """Writes the network and the memory banks."""
        (bundle / f"{name}.onnx").write_bytes(self.network)
        arrays = {f"{form}.{key}": value for form, bank in self.banks.items() for key, value in bank._asdict().items()}
        save_file(arrays, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        """Reads what `save` wrote."""
        self.network = (bundle / f"{name}.onnx").read_bytes()
        arrays = load_file(bundle / f"{name}.safetensors")
        forms = {key.partition(".")[0] for key in arrays}
        self.banks = {form: _Bank(*(arrays[f"{form}.{key}"] for key in _Bank._fields)) for form in forms}


def _nearest_distances(bank: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Returns the Euclidean distance from each row of `queries` to the nearest row of `bank`."""
    without_query = np.square(bank).sum(axis=1) - 2 * queries @ bank.T
    return np.sqrt(np.maximum(without_query.min(axis=1) + np.square(queries).sum(axis=1), 0))
