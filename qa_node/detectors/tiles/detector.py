"""The detector `tiles`. It learns from the features of normal breasts, and of corrupted copies of their tiles."""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import special

from qa_node.detectors.base import Detector, DetectorContext, Score, evenly_spaced
from qa_node.detectors.calibration import Scale
from qa_node.detectors.features import BreastFeatures, CopyFeatures
from qa_node.detectors.gaussian import Gaussian
from qa_node.detectors.tiles import network, signals
from qa_node.detectors.tiles.images import CELLS
from qa_node.detectors.tiles.signals import DISTANCE, NETWORK, WHOLE, Scales, Signals
from qa_node.detectors.tiles.statistics import LEAST_SPREAD, TileFeatures

PAIR, SUBTRACTION = "pair", "subtraction"
_LOG_ODDS_UNIT, _LOG_DISTANCE_UNIT = 1.1, 0.05  # smaller differences mean nothing
_SHRINKAGE = 0.005  # as in `Gaussian.of`
_COPY_WEIGHT = 0.15  # of the harmless copies together. They widen what is normal, but the real tiles decide.
MIN_PAIRS = 10  # among lone subtractions, fewer pairs than this are judged by their subtraction too
_MIN_STEPS, _EXAMPLES_PER_STEP = 100, 12
_SITE_PRIOR_BREASTS = 3  # in `extended`, the first site's centres count as much as this many new breasts


@dataclass(frozen=True)
class TileOptions:
    """The keys of a recipe of the kind "tiles"."""

    max_steps: Annotated[int, Field(ge=10)]  # of the network's training; few breasts need fewer
    max_breasts: Annotated[int, Field(ge=1)]  # it learns from no more than these, which bounds time and memory


@dataclass(frozen=True)
class _Normal:
    """What is normal for pairs, or for lone subtractions: the tiles, each signal, and each part of the score."""

    tiles: Gaussian
    signals: Scales
    parts: Scales


class TileDetector(Detector):
    """It takes `BreastFeatures`."""

    Options = TileOptions

    def __init__(self, options: TileOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        self.weights: network.Weights = {}
        self.normal: dict[str, _Normal] = {}

    def fit(self, train: Sequence[BreastFeatures], validation: Sequence[BreastFeatures]) -> None:
        """Trains the network, and measures what is normal. `train` must have its copies."""
        from qa_node.detectors.tiles import training  # it needs PyTorch, and scoring does not

        breasts, held_out = (list(evenly_spaced(each, self.options.max_breasts)) for each in (train, validation))
        examples = _examples(breasts)
        steps = min(_MIN_STEPS + len(examples.kinds) // _EXAMPLES_PER_STEP, self.options.max_steps)
        self.weights = training.train(examples, steps, self.context.seed, self.context.device)
        self.normal = {SUBTRACTION: self._normal(SUBTRACTION, breasts, held_out)}
        pairs = [each for each in breasts if each.tiles.is_pair]
        if len(pairs) == len(breasts):
            # A stored subtraction gets another tissue map and zero level than a pair, which the distance would show.
            del self.normal[SUBTRACTION].parts[DISTANCE]
        if len(pairs) >= min(MIN_PAIRS, len(breasts)):
            self.normal[PAIR] = self._normal(PAIR, pairs, [each for each in held_out if each.tiles.is_pair])

    def _normal(self, form: str, train: Sequence[BreastFeatures], held_out: Sequence[BreastFeatures]) -> _Normal:
        real = np.concatenate([_in_form(form, each.tiles).summary() for each in train])
        copies = TileFeatures.joined([_in_form(form, each.tiles.take(each.kinds == 0)) for each in map(_copies, train)])
        harmless = copies.summary()
        counts = [len(real), len(harmless)]
        weights = np.repeat(np.divide([1 - _COPY_WEIGHT, _COPY_WEIGHT], counts), counts)
        tiles = Gaussian.of(np.concatenate([real, harmless]), LEAST_SPREAD, _SHRINKAGE, weights)
        of_train, of_held_out = ([self._signals(each, form, tiles)[0] for each in part] for part in (train, held_out))
        scales = signals.scales_of(of_train)
        # The network and the Gaussian know the training breasts, so others show how the parts compare.
        parts = [signals.by_part(signals.standardised(each, scales)) for each in of_held_out or of_train]
        return _Normal(tiles, scales, signals.scales_of(parts, robust=False))

    def form_of(self, breast: BreastFeatures) -> str:
        """Returns PAIR or SUBTRACTION: as which of them the breast is judged."""
        return PAIR if breast.tiles.is_pair and PAIR in self.normal else SUBTRACTION

    def _signals(self, breast: BreastFeatures, form: str, gaussian: Gaussian) -> tuple[Signals, np.ndarray]:
        """Returns the breast's signals, and the log odds that each cell of each tile is corrupted."""
        tiles = _in_form(form, breast.tiles)
        of_kinds, of_cells = network.predict(self.weights, tiles)
        distances = gaussian.log_distances(tiles.summary())
        by_tile = np.column_stack([of_kinds / _LOG_ODDS_UNIT, distances / _LOG_DISTANCE_UNIT])
        names = [f"{NETWORK}/{kind}" for kind in range(of_kinds.shape[1])] + [f"{DISTANCE}/tiles"]
        found = {}
        # The values of a pair cannot be compared with those of lone subtractions, which are measured in other ways.
        if breast.tiles.is_pair == (form == PAIR):
            found = {f"{WHOLE}/{name}": value for name, value in breast.values.items()}
        for pooling, values in (("mean", by_tile.mean(axis=0)), ("worst", signals.of_worst_tiles(by_tile))):
            found |= {f"{name} {pooling}": float(value) for name, value in zip(names, values, strict=True)}
        return found, of_cells

    def z_scores(self, breast: BreastFeatures) -> tuple[Signals, np.ndarray]:
        """Returns the z-score of each signal among the training breasts, and the heat map."""
        form = self.form_of(breast)
        found, of_cells = self._signals(breast, form, self.normal[form].tiles)
        return signals.standardised(found, self.normal[form].signals), _heat_map(breast, of_cells)

    def score(self, breast: BreastFeatures) -> Score:
        """Returns about the highest z-score of the parts. The map holds the probability that a cell is corrupted."""
        z_scores, heat = self.z_scores(breast)
        value = signals.joined(signals.by_part(z_scores), self.normal[self.form_of(breast)].parts)
        return Score(value, heat, breast.affine)

    def extended(self, breasts: Sequence[BreastFeatures]) -> Self:
        """Returns a copy for the site of these normal breasts. Each signal's centre moves towards theirs."""
        other = copy.copy(self)
        other.normal = dict(self.normal)
        for form, normal in self.normal.items():
            suitable = [each for each in breasts if each.tiles.is_pair or form == SUBTRACTION]
            at_site = signals.scales_of([self._signals(each, form, normal.tiles)[0] for each in suitable])
            share = len(suitable) / (len(suitable) + _SITE_PRIOR_BREASTS)
            moved = {
                name: old._replace(centre=old.centre + share * (at_site.get(name, old).centre - old.centre))
                for name, old in normal.signals.items()
            }
            other.normal[form] = replace(normal, signals=moved)
        return other

    def save(self, bundle: Path, name: str) -> None:
        """Writes the network, the Gaussians and the scales. No feature of a single patient is stored."""
        arrays = {f"network.{key}": value for key, value in self.weights.items()}
        for form, normal in self.normal.items():
            arrays |= {f"{form}.{key}": value for key, value in normal.tiles._asdict().items()}
        scales = json.dumps({form: [normal.signals, normal.parts] for form, normal in self.normal.items()})
        save_file(arrays | {"scales": np.frombuffer(scales.encode(), np.uint8)}, bundle / f"{name}.safetensors")

    def load(self, bundle: Path, name: str) -> None:
        """Reads what `save` wrote."""
        arrays = load_file(bundle / f"{name}.safetensors")
        self.weights = {key.partition(".")[2]: value for key, value in arrays.items() if key.startswith("network.")}
        for form, tables in json.loads(arrays["scales"].tobytes()).items():
            scales = ({key: Scale(*scale) for key, scale in table.items()} for table in tables)
            self.normal[form] = _Normal(Gaussian(arrays[f"{form}.mean"], arrays[f"{form}.whitening"]), *scales)


def _in_form(form: str, tiles: TileFeatures) -> TileFeatures:
    return tiles if form == PAIR else tiles.of_the_subtraction()


def _copies(breast: BreastFeatures) -> CopyFeatures:
    assert breast.copies, "a breast to learn from needs its copies"
    return breast.copies


def _examples(breasts: Sequence[BreastFeatures]) -> network.Examples:
    """Returns the real tiles and their copies, without those in which the corruption has missed the breast."""
    tiles, corrupted, kinds = [], [], []
    for breast in breasts:
        copies = _copies(breast)
        useful = (copies.kinds == 0) | copies.corrupted.any(axis=1)
        tiles += [breast.tiles.widened(), copies.tiles.take(useful).widened()]
        corrupted += [np.zeros_like(breast.tiles.inside), copies.corrupted[useful]]
        kinds += [np.zeros(len(breast.places), np.uint8), copies.kinds[useful]]
    return network.Examples(TileFeatures.joined(tiles), np.concatenate(corrupted), np.concatenate(kinds))


def _heat_map(breast: BreastFeatures, log_odds: np.ndarray) -> np.ndarray:
    """Lays the tiles' cells side by side. Where tiles overlap, the higher value counts."""
    heat = np.zeros(breast.places.max(axis=0) + np.array([1, CELLS, CELLS]), np.float32)
    probabilities = (special.expit(log_odds) * breast.tiles.inside).reshape(-1, CELLS, CELLS)
    for (number, row, column), cells in zip(breast.places, probabilities, strict=True):
        part = heat[number, row : row + CELLS, column : column + CELLS]
        np.maximum(part, cells, out=part)
    return heat
