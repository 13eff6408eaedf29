"""The protocol that every detector follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

T = TypeVar("T")

# Signed subtractions of shape (32, 256, 256): to the head, to the back, away from the midline.
Crops = Sequence[np.ndarray]


@dataclass(frozen=True)
class LazyCrops(Sequence[np.ndarray]):
    """Crops read on demand: a thousand of them would fill 8 GB."""

    loaders: Sequence[Callable[[], np.ndarray]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        return self.loaders[index]()


class Score(NamedTuple):
    """Higher is more anomalous. `heat` is a coarse map over the crop, on the detector's own scale."""

    value: float
    heat: np.ndarray


@dataclass(frozen=True)
class DetectorContext:
    """What the detectors of one model have in common. With `bundle` set, pretrained parts come from that folder."""

    device: str = "cpu"
    seed: int = 0
    checkpoints: Path | None = None
    bundle: Path | None = None
    _parts: dict[object, Any] = field(default_factory=dict)

    def shared(self, key: object, build: Callable[[], T]) -> T:
        """Builds a backbone or a VQ-GAN once, however many detectors use it."""
        if key not in self._parts:
            self._parts[key] = build()
        return self._parts[key]


class Detector(Protocol):
    def fit(self, train: Crops, validation: Crops) -> None:
        """`validation` holds other patients, and may be empty."""

    def score(self, crop: np.ndarray) -> Score:
        """Deterministic."""

    def save(self, bundle: Path, name: str) -> None: ...

    def load(self, bundle: Path, name: str) -> None: ...


def unit_range(crop: np.ndarray) -> np.ndarray:
    """Clipped to the 0.5th and 99.5th percentile, as ODELIA's models do, and scaled to [0, 1]."""
    low, high = np.percentile(crop.ravel()[::7], [0.5, 99.5])
    return np.clip((crop - low) / (high - low or 1), 0, 1).astype(np.float32)
