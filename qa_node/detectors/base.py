"""What every detector takes, returns and shares with the others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from qa_node.detectors.features import BreastFeatures
from qa_node.detectors.phase_slices import PhaseSlices

T = TypeVar("T")

# A crop is the signed subtraction of one breast, with the shape (32, 256, 256). Its axes point to the head, to the
# back, and away from the midline.
Crops = Sequence[np.ndarray]

# Percentiles are estimated from every seventh voxel. Seven divides no side of a crop, so all columns are sampled.
SAMPLE_STEP = 7


class Need(Flag):
    """The parts of a `DetectorInput`. Only those that a model needs are computed."""

    CROP = auto()
    FEATURES = auto()
    COPIES = auto()  # within the features, those of the altered copies that a detector learns from
    SLICES = auto()


class DetectorInput(NamedTuple):
    """One breast as a model takes it. It is made without PyTorch, and can be sent to another process."""

    crop: np.ndarray | None = None
    features: BreastFeatures | None = None
    slices: PhaseSlices | None = None


Inputs = Sequence[DetectorInput]


@dataclass(frozen=True)
class Lazy(Sequence[T]):
    """Values that are read when they are needed, since a thousand crops would fill 8 GB. Each loader returns one."""

    loaders: Sequence[Callable[[], T]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> T:  # type: ignore[override]
        return self.loaders[index]()

    def __iter__(self) -> Iterator[T]:
        """The inherited method would take a loader's IndexError for the end, and drop the remaining values."""
        return (load() for load in self.loaders)


class Score(NamedTuple):
    """One detector's result for one breast. A higher `value` is more anomalous.

    `heat` is a coarse 3D anomaly map. Both are on the detector's own scale. `affine` places the map in the patient,
    as that of a Volume does. If it is None, the map covers the crop, and has its axes.
    """

    value: float
    heat: np.ndarray
    affine: np.ndarray | None = None


@dataclass(frozen=True)
class DetectorContext:
    """What the detectors of one model share.

    Training keeps its checkpoints in the folder `checkpoints`. If `bundle` is set, pretrained networks are loaded from
    that folder, and of other packages only the `allowed_code` may run.
    """

    device: str = "cpu"
    seed: int = 0
    checkpoints: Path | None = None
    bundle: Path | None = None
    allowed_code: Collection[str] = ()
    _networks: dict[object, Any] = field(default_factory=dict)

    def shared(self, key: object, build: Callable[[], T]) -> T:
        """Returns the backbone or VQ-GAN with this key. It is built once, however many detectors use it."""
        if key not in self._networks:
            self._networks[key] = build()
        return self._networks[key]


@dataclass(frozen=True)
class _NoOptions:
    pass


class Detector(ABC):
    """The base class of all anomaly detectors, a user's own too. A detector learns from normal breasts only.

    Each breast is a crop: see `Crops`. Only some of qa-node's own detectors take another part of a `DetectorInput`.
    `Options` is a dataclass with a field for each key of the recipe.
    """

    Options: ClassVar[type] = _NoOptions

    def __init__(self, options: Any, context: DetectorContext) -> None:
        self.options, self.context = options, context

    @abstractmethod
    def fit(self, train: Sequence[Any], validation: Sequence[Any]) -> None:
        """Learns from `train`. `validation` holds breasts of other patients, and may be empty."""

    @abstractmethod
    def score(self, breast: Any, /) -> Score:
        """Returns how anomalous the breast is. The same breast always gets the same score."""

    @abstractmethod
    def save(self, bundle: Path, name: str) -> None:
        """Writes what it has learned into the folder `bundle`, in files whose names start with `name`."""

    @abstractmethod
    def load(self, bundle: Path, name: str) -> None:
        """Reads what `save` wrote."""

    def score_many(self, breasts: Sequence[Any], /) -> list[Score]:
        """As `score`, for each breast. A detector that is quicker in batches overrides it."""
        return [self.score(breast) for breast in breasts]

    def extended(self, breasts: Sequence[Any], /) -> Self:
        """Returns a copy that has also learned from these normal breasts of another site, if it can do that."""
        return self


def evenly_spaced(breasts: Sequence[T], most: int) -> Lazy[T]:
    """Returns all the breasts or, if there are more than `most`, that many."""
    indices = np.linspace(0, len(breasts) - 1, min(len(breasts), most))
    return Lazy([partial(breasts.__getitem__, round(index)) for index in indices])


def unit_range(crop: np.ndarray) -> np.ndarray:
    """Clips a crop to its 0.5th and 99.5th percentiles, as ODELIA's models do, and scales it to [0, 1]."""
    low, high = np.percentile(crop.ravel()[::SAMPLE_STEP], [0.5, 99.5])
    width = high - low if high > low else 1
    return np.clip((crop - low) / width, 0, 1).astype(np.float32)
