"""The measurements that can be made on the 532 patients' tumour crops. It writes worst-crops.png.

A crop is one slice of 80 mm. It is repeated to make a volume, so only in-plane motion shows. It has no anatomy for the
tissue network to find, so all of it counts as breast, and its darker 60 % as fat.
"""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

from qa_node.dce.scan import scan_of_pair
from qa_node.imaging.volume import Volume
from qa_node.quality.assess import assess_quality
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import load_profile
from qa_node.quality.tissue_map import TissueMap
from qa_node.quality.tissues import Content, Region, Tissue, View

NAMES = ("snr", "motion_mm", "phase_correlation", "peak_enhancement_percent", "stripe_strength_percent")
_AFFINE = np.array([[80 / 112, 0, 0, 50], [0, 80 / 112, 0, 1], [0, 0, 3, 1], [0, 0, 0, 1]])


def _all_breast(image: np.ndarray, deviation: np.ndarray, subtraction: np.ndarray | None) -> TissueMap:
    labels = np.where(image > np.percentile(image, 60), Tissue.GLAND, Tissue.FAT).astype(np.uint8)
    return TissueMap(labels, np.eye(len(View))[0], np.eye(len(Content))[0], np.full((len(Region), *image.shape), -9.0))


def _measure(phases: np.ndarray) -> dict[str, float | None]:
    pre, post = (Volume(np.repeat(phase[None].astype(np.float32), 7, axis=0), _AFFINE) for phase in phases)
    quality = assess_quality(scan_of_pair(pre, post), load_profile())
    values = quality.measurements(quality.prepared.breasts[0])[0]
    return {name: values[name] for name in NAMES}


def distributions(samples: Path, seed: int) -> None:
    stored = np.load(samples / "tumour-crops.npz")
    images, patients, limits = stored["images"][:, :2, 1], stored["patients"], load_profile().limits
    with mock.patch("qa_node.quality.prepared.map_tissues", _all_breast):
        table = pd.DataFrame([_measure(each) for each in images], dtype=float)
    rows = []
    for name in NAMES:
        values = table[name].dropna()
        beyond = values[[limits[name].level(value) == "major" for value in values]]
        percentiles = ", ".join(f"{value:.3g}" for value in np.percentile(values, [0, 1, 5, 50, 95, 99, 100]))
        print(f"{name}: n {len(values)}; 0, 1, 5, 50, 95, 99 and 100 %: {percentiles}")
        print(f"  beyond the major limit: {len(beyond)}, of which set aside {sum(beyond.index % 3 == 2)}")
        worst = values.sort_values(ascending=not MEASUREMENTS[name].higher_is_worse).index[:10]
        print("  worst ten:", ", ".join(f"{patients[index]} {values[index]:.3g}" for index in worst))
        pre, post = images[worst].astype(float).transpose(1, 0, 2, 3)
        rows += [
            np.hstack(pre * 255 / pre.max(axis=(1, 2), keepdims=True)),
            np.hstack(np.clip(128 + post - pre, 0, 255)),
        ]
    Image.fromarray(np.vstack(rows).astype(np.uint8)).save("worst-crops.png")
