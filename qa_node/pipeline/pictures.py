"""One JPEG that shows a study's images side by side, with the patient's directions at their edges."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qa_node.dce.scan import Scan
from qa_node.pipeline.overlays import Overlay

PANELS = ("Pre-contrast", "Post-contrast", "Subtraction", "MIP", "Heat map")
PANEL_PIXELS = 288

_HEAT_COLOUR = np.array([1, 0.25, 0], np.float32)
_HEAT_OPACITY = 0.6
_LETTER_COLOUR = "#ffe066"
_LETTER_PIXELS = 15


def picture(scans: Sequence[Scan], heat_maps: Sequence[Overlay]) -> bytes:
    """A JPEG with one square for each of PANELS. If each breast has its own scan, each square shows both.

    The slice is the one with the most heat of the first finding, or else the middle one. The heat map shows all
    findings, through all slices, over the MIP.
    """
    strip = Image.new("RGB", (PANEL_PIXELS * len(PANELS), PANEL_PIXELS))
    width = PANEL_PIXELS // len(scans)
    right_first = sorted(range(len(scans)), key=lambda number: scans[number].sides != ("right",))
    for place, number in enumerate(right_first):
        scan_heat_maps = [each for each in heat_maps if each.scan == number]
        for name, panel in _panels(scans[number], scan_heat_maps, width).items():
            strip.paste(
                _with_directions(panel, scans[number], width), (PANELS.index(name) * PANEL_PIXELS + place * width, 0)
            )
    content = io.BytesIO()
    strip.save(content, "JPEG", quality=75)
    return content.getvalue()


def is_sagittal(scan: Scan) -> bool:
    """Whether it shows one breast, and was acquired in slices that follow each other from left to right."""
    return len(scan.sides) == 1 and abs(scan.native_direction[0, 2]) > 0.7


def _panels(scan: Scan, heat_maps: Sequence[Overlay], max_width: int) -> dict[str, np.ndarray]:
    """The panels by name, each indexed (row, column, colour), from 0 to 1."""
    sagittal = is_sagittal(scan)

    def as_seen(voxels: np.ndarray) -> np.ndarray:
        """Indexed (slice, row, column) of the picture: axial slices from the feet, sagittal ones from the left."""
        return voxels.transpose(2, 0, 1)[:, ::-1] if sagittal else voxels

    extent_mm = scan.subtraction.grid.extent_mm[1:] if sagittal else scan.subtraction.grid.extent_mm[:2]
    size = np.maximum(np.round(extent_mm / (extent_mm / [max_width, PANEL_PIXELS]).max()), 1).astype(int)
    subtraction = as_seen(scan.subtraction.voxels)
    position = heat_maps[0].hottest_point()[0 if sagittal else 2] if heat_maps else 0.5
    index = int(position * len(subtraction))

    panels = {}
    if scan.pre and scan.post:
        pair = [_resized(as_seen(phase.voxels)[index], size) for phase in (scan.pre, scan.post)]
        panels["Pre-contrast"], panels["Post-contrast"] = _windowed(np.stack(pair))  # one window for both
    panels["Subtraction"] = _windowed(_resized(subtraction[index], size))
    panels["MIP"] = panels["Heat map"] = _windowed(_resized(subtraction.max(axis=0), size))
    if heat_maps:
        heat = np.max([_resized(_projected(as_seen(each.voxels)), size) for each in heat_maps], axis=0)
        alpha = _HEAT_OPACITY * heat[..., None]
        panels["Heat map"] = panels["MIP"] * (1 - alpha) + alpha * _HEAT_COLOUR
    return panels


def _projected(heat: np.ndarray) -> np.ndarray:
    """The heat summed through the slices, from 0 to 1. The square root keeps the lesser of two places visible."""
    total = heat.sum(axis=0, dtype=np.float32)
    return np.sqrt(total / (total.max() or 1))


def _resized(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    """`image` is indexed (row, column), and `size` is (columns, rows)."""
    source = Image.fromarray(np.nan_to_num(np.ascontiguousarray(image, np.float32)))
    return np.asarray(source.resize(tuple(size), Image.Resampling.BILINEAR))


def _windowed(image: np.ndarray) -> np.ndarray:
    """Grey values from 0 to 1, with a last axis for the colour. The few darkest and brightest pixels are clipped."""
    low, high = np.percentile(image, [0.5, 99.7])
    return np.clip((image - low) / (high - low or 1), 0, 1).astype(np.float32)[..., None].repeat(3, axis=-1)


def _with_directions(panel: np.ndarray, scan: Scan, width: int) -> Image.Image:
    """Centres the panel in a black frame, and writes the patient's direction at each edge of that."""
    frame = Image.new("RGB", (width, PANEL_PIXELS))
    rows, columns, _ = panel.shape
    frame.paste(Image.fromarray((255 * panel).astype(np.uint8)), ((width - columns) // 2, (PANEL_PIXELS - rows) // 2))
    draw, font = ImageDraw.Draw(frame), ImageFont.load_default(_LETTER_PIXELS)

    def write(text: str, x: float, y: float, anchor: str) -> None:
        draw.text((x, y), text, _LETTER_COLOUR, font, anchor, stroke_width=1, stroke_fill="black")

    left, right, top, bottom = "????" if scan.geometry_doubt else "APHF" if is_sagittal(scan) else "RLAP"
    write(left, 4, PANEL_PIXELS / 2, "lm")
    write(right, width - 4, PANEL_PIXELS / 2, "rm")
    write(top, width / 2, 3, "mt")
    write(bottom, width / 2, PANEL_PIXELS - 3, "mb")
    if len(scan.sides) == 1 and scan.sides[0]:
        write(scan.sides[0].capitalize(), 4, PANEL_PIXELS - 3, "lb")
    return frame
