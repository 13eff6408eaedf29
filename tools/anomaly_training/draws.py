"""Random numbers, fields and shapes on the square of pixels that one training example covers."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import cv2
import numpy as np

from qa_node.quality.artefacts import PIXEL_MM

SIZE = 128
ROWS, COLUMNS = np.indices((SIZE, SIZE), np.float32)
EVERYWHERE = np.ones((SIZE, SIZE), np.float32)

Item = TypeVar("Item")
Point = tuple[float, float]


@cache
def _stored_noise() -> np.ndarray:
    """Cutting a window out of this is much faster than drawing new numbers."""
    return np.random.default_rng(0).standard_normal((2048, 2048), np.float32)


def sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def blurred(image: np.ndarray, row_sigma_mm: float, column_sigma_mm: float | None = None) -> np.ndarray:
    """Applies a Gaussian. With one sigma, it is the same along both axes."""
    column_sigma_mm = row_sigma_mm if column_sigma_mm is None else column_sigma_mm
    return cv2.GaussianBlur(
        image, (0, 0), sigmaX=max(column_sigma_mm / PIXEL_MM, 0.01), sigmaY=max(row_sigma_mm / PIXEL_MM, 0.01)
    )


def displaced(image: np.ndarray, rows_mm: np.ndarray | float, columns_mm: np.ndarray | float) -> np.ndarray:
    """Each pixel takes the value that lies this far from it."""
    rows, columns = ROWS + rows_mm / PIXEL_MM, COLUMNS + columns_mm / PIXEL_MM
    maps = columns.astype(np.float32, copy=False), rows.astype(np.float32, copy=False)
    return cv2.remap(image, *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


class Draws:
    """A seeded source of randomness. Points are (row, column) in pixels, and sizes are in mm."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def log_between(self, low: float, high: float) -> float:
        return low * (high / low) ** self.rng.random()

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(low + (high + 1 - low) * self.rng.random())

    def choice(self, items: Sequence[Item]) -> Item:
        return items[self.integer(0, len(items) - 1)]

    def sign(self) -> int:
        return self.choice((-1, 1))

    def direction(self) -> Point:
        angle = self.between(0, 2 * np.pi)
        return float(np.sin(angle)), float(np.cos(angle))

    def noise(self, shape: tuple[int, ...] = (SIZE, SIZE)) -> np.ndarray:
        """White noise with a standard deviation of 1. Do not write into it."""
        row, column = (self.integer(0, 2048 - size) for size in shape)
        return _stored_noise()[row : row + shape[0], column : column + shape[1]]

    def field(self, row_mm: float, column_mm: float | None = None) -> np.ndarray:
        """Smooth noise with a standard deviation of about 1, whose features have this size."""
        shape = tuple(min(int(SIZE * PIXEL_MM / size) + 2, SIZE) for size in (row_mm, column_mm or row_mm))
        return cv2.resize(self.noise(shape), (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)

    def point_in(self, mask: np.ndarray) -> Point:
        """A point where `mask` is over a half, or anywhere if there is none."""
        places = np.flatnonzero(mask[::2, ::2] > 0.5)
        place = places[self.integer(0, places.size - 1)] if places.size else self.integer(0, SIZE**2 // 4 - 1)
        row, column = divmod(int(place), SIZE // 2)
        return 2 * row + self.between(-1, 1), 2 * column + self.between(-1, 1)

    def ramp(self, origin: Point, direction: Point | None = None) -> np.ndarray:
        """The distance in mm from a line through `origin`, with a sign."""
        down, right = direction or self.direction()
        return (ROWS - origin[0]) * (down * PIXEL_MM) + (COLUMNS - origin[1]) * (right * PIXEL_MM)

    def blob(self, centre: Point, radius_mm: float, roughness: float = 0.0, elongation: float = 1.4) -> np.ndarray:
        """The distance from `centre`, scaled so that it is 1 on the outline of a lobed ellipse."""
        (down, right), stretch = self.direction(), self.between(1, elongation) ** 0.5
        along, across = self.ramp(centre, (down, right)) / stretch, self.ramp(centre, (right, -down)) * stretch
        distance = cv2.magnitude(along, across) / radius_mm
        return distance * np.exp(roughness * self.field(radius_mm * self.between(0.4, 1.2))) if roughness else distance

    def band(self, centre: Point, width_mm: float, axis: int) -> np.ndarray:
        """A mask of whole rows (axis 0) or whole columns (axis 1). It is at least one pixel wide."""
        distance = np.abs((ROWS, COLUMNS)[axis] - centre[axis])
        return np.clip(max(width_mm / PIXEL_MM, 1) / 2 + 0.5 - distance, 0, 1)

    def region(self, centre: Point) -> np.ndarray:
        """A mask of a few cm or more around `centre`: a blob, a rectangle, a band or a half plane."""
        shape = self.rng.random()
        if shape < 0.45:
            distance = self.blob(centre, self.log_between(16, 70), self.between(0, 0.3), 3)
            return sigmoid((1 - distance) / self.log_between(0.01, 0.15))
        if shape < 0.65:
            return self.band(centre, self.log_between(22, 110), 0) * self.band(centre, self.log_between(22, 110), 1)
        if shape < 0.85:
            return self.band(centre, self.log_between(12, 70), self.integer(0, 1))
        direction = self.choice([(1, 0), (-1, 0), (0, 1), (0, -1), None])
        return sigmoid((self.ramp(centre, direction) + 8) / self.log_between(0.2, 5))
