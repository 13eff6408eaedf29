"""A pair of phases of one slice, with the anatomy that later steps need."""

from dataclasses import dataclass

import cv2
import numpy as np

from qa_node.quality.artefacts import PIXEL_MM
from tools.anomaly_training.draws import SIZE, Draws
from tools.anomaly_training.sources import Source

PRE, POST = 0, 1


@dataclass(eq=False)
class Exam:
    """The steps of the simulation change this in place. All arrays have SIZE x SIZE pixels.

    Attributes:
        phases: Pre-contrast and post-contrast. Bright gland has a signal of about 1 before the agent.
        clean: The source's slice without noise.
        neighbour: The slice next to it, without noise.
        lines: Thin bright structures, such as vessels and skin.
        gland: The share of gland or other watery tissue in each pixel.
        slice_mm: The thickness of the slices, if each is a row; otherwise None.
        upside_down: Whether the rows run to the head; None if the slice is not an upright sagittal one.
    """

    source: Source
    phases: list[np.ndarray]
    clean: np.ndarray
    neighbour: np.ndarray
    body: np.ndarray
    breast: np.ndarray
    implant: np.ndarray
    lines: np.ndarray
    gland: np.ndarray
    slice_mm: float | None
    upside_down: bool | None
    suppresses_fat: bool
    noise: float = 0.03
    has_saturation_band: bool = False

    @property
    def chest(self) -> np.ndarray:
        return np.maximum(self.body - self.breast, 0)

    @property
    def fat(self) -> np.ndarray:
        """The share of fat in each pixel of the breast."""
        return self.breast * (1 - self.gland) * (1 - self.implant)

    def add(self, signal: np.ndarray) -> None:
        self.phases = [phase + signal for phase in self.phases]

    def multiply(self, factor: np.ndarray) -> None:
        self.phases = [phase * factor for phase in self.phases]


def cut_exam(source: Source, draws: Draws) -> Exam:
    """Cuts a square around one breast out of `source`, at a random size, angle and place."""
    is_upright = source.across_slices or draws.chance(0.6)
    angle = draws.between(-1, 1) * (0 if source.across_slices else 0.2 if is_upright else 0.9)
    zoom, stretch, flip = draws.log_between(0.75, 1.35), draws.log_between(0.87, 1.15), draws.sign()
    if source.across_slices:
        zoom **= 0.4
    elif draws.chance(0.15):  # the coil presses the breast flat
        zoom, stretch = 1.15 * zoom, draws.between(0.68, 0.85)
    cos, sin = np.cos(angle), np.sin(angle)
    matrix = np.array([[cos, -sin], [sin, cos]]) * [stretch, flip / stretch] * zoom * PIXEL_MM / source.pixel_mm
    centre = _centre_of_a_breast(source, draws) + np.array([draws.between(-18, 25), draws.between(-22, 22)])
    to_source = np.column_stack([matrix, centre - matrix @ [SIZE / 2, SIZE / 2]])
    flags, sharp = (method | cv2.WARP_INVERSE_MAP for method in (cv2.INTER_LINEAR, cv2.INTER_CUBIC))
    border = cv2.BORDER_REFLECT if draws.chance(0.5) else cv2.BORDER_CONSTANT
    image, clean, neighbour, gain = cv2.split(
        cv2.warpAffine(source.signals, to_source, (SIZE, SIZE), None, sharp, border)
    )
    body, breast, implant, lines = cv2.split(
        cv2.warpAffine(source.tissues, to_source, (SIZE, SIZE), None, flags, border)
    )

    if source.enhancement != "real":
        image = clean + draws.choice([0, draws.between(0, 1), 1 if source.enhancement == "simulated" else 0]) * (
            image - clean
        )
    values = clean[breast > 0.9]
    fat_level = min(float(np.percentile(values[::5], 30)), 0.45) if values.size else 0.2
    gland = np.clip((clean - fat_level) / (draws.between(0.65, 1) - fat_level), 0, 1)
    across = source.across_slices or (source.enhancement != "real" and draws.chance(0.42))
    return Exam(
        source,
        phases=[image, image + gain],
        clean=clean,
        neighbour=neighbour,
        body=body,
        breast=breast,
        implant=implant,
        lines=lines,
        gland=gland if source.suppresses_fat else 1 - np.clip(clean, 0, 1),
        slice_mm=draws.log_between(1, 5.2) if across else None,
        upside_down=flip < 0 if source.is_sagittal and is_upright else None,
        suppresses_fat=source.suppresses_fat,
    )


def _centre_of_a_breast(source: Source, draws: Draws) -> np.ndarray:
    """Returns (column, row) in the source. A wide axial slice holds two breasts."""
    rows, columns = np.nonzero(source.tissues[::4, ::4, 1] > 0.5)
    if not source.is_sagittal and len(source.tissues) * source.pixel_mm > 280:
        on_one_side = (rows > rows.mean()) == draws.chance(0.5)
        rows, columns = rows[on_one_side], columns[on_one_side]
    return 4 * np.array([columns.mean(), rows.mean()])
