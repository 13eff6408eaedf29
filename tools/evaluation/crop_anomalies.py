"""What the anomaly network says of the 532 patients' tumour crops. It writes flagged-crops.png.

A crop has three slices of 80 mm and no geometry, so it cannot go through `check`. The network is run on it directly.
Its score is that of its two worst slices. That is stricter than a verdict, which leaves the worst slice out.
"""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import special

from qa_node.quality.anomaly_map import network_file
from qa_node.quality.artefacts import PIXEL_MM, Artefact, network_input
from qa_node.quality.profile import default_profile
from qa_node.quality.resampling import overlaps
from qa_node.runtime.onnx import session

_SIZE, _CROP_MM, _CROP_PIXELS = 64, 80, 112
# As in a verdict on both phases, these do not count in the subtraction.
_MEASURED = [Artefact.MOTION, Artefact.MISMATCH, Artefact.NOISE, Artefact.SIGNAL_LOSS, Artefact.METAL, Artefact.IMPLANT]

_Score = tuple[float, Artefact]


class _Result(NamedTuple):
    """One patient's scores from both phases and from the subtraction alone. `number` is her place in the file."""

    paired: _Score
    lone: _Score
    number: int
    patient: str
    pre: np.ndarray
    post: np.ndarray


def _score(slices: np.ndarray, output: str, ignored: Sequence[Artefact] = ()) -> _Score:
    """Returns the score, and the likeliest artefact."""
    step = PIXEL_MM * _CROP_PIXELS / _CROP_MM
    centres = np.abs((_CROP_PIXELS - 1) / 2 + (np.arange(_SIZE) - (_SIZE - 1) / 2) * step)
    weights = overlaps(_CROP_PIXELS, np.minimum(centres, 2 * (_CROP_PIXELS - 1) - centres), step)
    slices = weights @ slices @ weights.T
    inputs = network_input(slices, np.ones(slices.shape, bool), across_slices=False)
    logits = session(network_file()).run([output], {"inputs": inputs})[0].reshape(len(slices), len(Artefact), -1)
    ignored = [Artefact.NONE, Artefact.WRAP, *ignored]
    counted = [each for each in Artefact if each not in ignored]
    odds = special.logsumexp(logits[:, counted], 1) - special.logsumexp(logits[:, ignored], 1)
    worst_cells = np.sort(odds)[:, -round(default_profile().parameters["anomaly_cell_count"]) :]
    return float(np.sort(worst_cells.mean(axis=1))[-2:].mean()), counted[logits[:, counted].max(axis=(0, 2)).argmax()]


def false_alarms(samples: Path, seed: int) -> None:
    stored = np.load(samples / "tumour-crops.npz")
    trained_on = (resources.files("qa_node.models") / "image-patients.txt").read_text().split()
    limit, results = default_profile().limits["anomaly_score"].major, []
    for index, (patient, images) in enumerate(zip(stored["patients"], stored["images"], strict=True)):
        if patient not in trained_on:
            pre, post = images[:2].astype(np.float32)
            of_phases = max(_score(each, "artefacts", _MEASURED[:2]) for each in (pre, post))
            paired = max(of_phases, _score(post - pre, "artefacts_of_subtraction", _MEASURED))
            results.append(_Result(paired, _score(post - pre, "artefacts_of_subtraction"), index, patient, pre, post))
    set_aside = np.array([each.number % 3 == 2 for each in results])
    for form, scores in (
        ("both phases", np.array([each.paired[0] for each in results])),
        ("the subtraction alone", np.array([each.lone[0] for each in results])),
    ):
        print(f"{form}: {(scores >= limit).sum()} of {len(scores)} flagged", end="; ")
        print(f"set aside {(scores >= limit)[set_aside].sum()} of {set_aside.sum()}", end="; ")
        print("50, 95 and 99 %:", np.percentile(scores, [50, 95, 99]).round(1))
    _draw(sorted(results, key=lambda each: -max(each.paired[0], each.lone[0]))[:30])


def _draw(results: Sequence[_Result]) -> None:
    sheet = Image.new("L", (3 * 4 * _CROP_PIXELS, 10 * _CROP_PIXELS))
    for number, (paired, lone, _, patient, pre, post) in enumerate(results):
        phases = 255 * (np.stack([pre[1], post[1]]) / np.percentile(post, 99.5)) ** 0.7
        differences = 100 + 150 * (post - pre)[:2] / np.percentile(np.abs(post - pre), 99)
        tile = Image.fromarray(np.hstack([*phases, *differences]).clip(0, 255).astype(np.uint8))
        ImageDraw.Draw(tile).text(
            (2, 2), f"{patient} {paired[0]:.1f} {paired[1].name} / {lone[0]:.1f} {lone[1].name}", 255
        )
        sheet.paste(tile, (number % 3 * tile.width, number // 3 * tile.height))
    sheet.save("flagged-crops.png")
