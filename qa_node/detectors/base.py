"""What every detector takes, returns and shares with the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

T = TypeVar("T")

# A crop is the signed subtraction of one breast, with the shape (32, 256, 256). Its axes point to the head, to the
# back, and away from the midline.
Crops = Sequence[np.ndarray]

# Percentiles are estimated from every seventh voxel. Seven divides no side of a crop, so all columns are sampled.
SAMPLE_STEP = 7


@dataclass(frozen=True)
class LazyCrops(Sequence[np.ndarray]):
    """Crops that are read when they are needed, since a thousand of them would fill 8 GB. Each loader returns one."""

    loaders: Sequence[Callable[[], np.ndarray]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        return self.loaders[index]()


class Score(NamedTuple):
    """One detector's result for one crop. A higher `value` is more anomalous.

    `heat` is a coarse anomaly map with the axes of the crop. Both are on the detector's own scale.
    """

    value: float
    heat: np.ndarray


@dataclass(frozen=True)
class DetectorContext:
    """What the detectors of one model share.

    Training keeps its checkpoints in the folder `checkpoints`. If `bundle` is set, pretrained networks are loaded from
    that folder.
    """

    device: str = "cpu"
    seed: int = 0
    checkpoints: Path | None = None
    bundle: Path | None = None
    _networks: dict[object, Any] = field(default_factory=dict)

    def shared(self, key: object, build: Callable[[], T]) -> T:
        """Returns the backbone or VQ-GAN with this key. It is built once, however many detectors use it."""
        if key not in self._networks:
            self._networks[key] = build()
        return self._networks[key]


class Detector(Protocol):
    """An anomaly detector that learns from normal crops only."""

    def fit(self, train: Crops, validation: Crops) -> None:
        """Learns from `train`. `validation` holds crops of other patients, and may be empty."""

    def score(self, crop: np.ndarray) -> Score:
        """Returns how anomalous the crop is. The same crop always gets the same score."""

    def save(self, bundle: Path, name: str) -> None:
        """Writes what it has learned into the folder `bundle`, under `name`."""

    def load(self, bundle: Path, name: str) -> None:
        """Reads what `save` wrote."""


def unit_range(crop: np.ndarray) -> np.ndarray:
    """Clips a crop to its 0.5th and 99.5th percentiles, as ODELIA's models do, and scales it to [0, 1]."""
    low, high = np.percentile(crop.ravel()[::SAMPLE_STEP], [0.5, 99.5])
    width = high - low if high > low else 1
    return np.clip((crop - low) / width, 0, 1).astype(np.float32)
