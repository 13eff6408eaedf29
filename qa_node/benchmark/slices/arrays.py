"""Read an .npz file of real multi-phase slices, and split it by patient (docs/benchmark.md)."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.benchmark.subjects import ADAPTATION_PATIENTS, MIN_PATIENTS_FOR_FIXED_SPLIT, split
from qa_node.errors import UsageError

MAX_STORED_VALUE = 255
MAX_UNPACKED_BYTES = 4 * 10**9
_MIN_SIDE_PIXELS = 64


class SliceArrays(NamedTuple):
    """`images` is uint8, with the axes (study, phase, slice, row, column). `patients` names each study's patient."""

    images: np.ndarray
    patients: list[str]


class SliceSplit(NamedTuple):
    """Indices of studies. No patient is in two of the lists.

    `adaptation` and `external` hold the external site: the studies that a model may be adapted with, and those that
    it is tested on.
    """

    train: list[int]
    validation: list[int]
    test: list[int]
    adaptation: list[int]
    external: list[int]


def read_slices(path: Path) -> SliceArrays:
    """Reads the arrays `images` and `patients`. Images of another type than uint8 are scaled to 8 bits, by study."""
    images, patients = _read_arrays(path)
    if images.ndim != 5 or images.shape[1] < 2 or images.size == 0 or min(images.shape[3:]) < _MIN_SIDE_PIXELS:
        raise UsageError(
            f"{path}: `images` has the shape {images.shape}; it needs the axes (study, phase, slice, row, column), "
            f"with at least 2 phases, and at least {_MIN_SIDE_PIXELS} rows and columns"
        )
    if patients.shape != images.shape[:1]:
        raise UsageError(f"{path}: `patients` needs one name for each of the {len(images)} studies in `images`")
    if images.dtype.kind not in "uif" or not np.isfinite(images).all() or images.min() < 0:
        raise UsageError(f"{path}: `images` must hold magnitude images, whose values are finite and not negative")
    blank = np.flatnonzero(images[:, :2].max(axis=(2, 3, 4)).min(axis=1) == 0)
    if blank.size:
        raise UsageError(
            f"{path}: the study at index {blank[0]} has a blank phase; the file may hold only normal scans"
        )
    if images.dtype != np.uint8:
        images = np.stack([np.round(study * (MAX_STORED_VALUE / study.max())).astype(np.uint8) for study in images])
    return SliceArrays(images, [name.strip() for name in patients.astype(str).tolist()])


def _read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UsageError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES / 1e9:.0f} GB, which is the limit")
        with np.load(path) as arrays:
            return arrays["images"], arrays["patients"]
    except (OSError, ValueError, KeyError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"cannot read {path}; save it with numpy.savez(file, images=..., patients=...), "
            f"with the patients as a list of strings ({error})"
        ) from None


def is_known_to_the_network(patient: str) -> bool:
    """Whether the shipped image network was trained on this patient of I-SPY1."""
    return re.sub(r"[\W_]", "", patient.upper()) in _network_patients()


@cache
def _network_patients() -> set[str]:
    names = (resources.files("qa_node.models") / "image-patients.txt").read_text(encoding="utf-8")
    return set(names.replace("_", "").split())


def split_slices(patients: Sequence[str], external_prefixes: Sequence[str] = ()) -> SliceSplit:
    """Splits the studies by patient, in the same way for every seed.

    A patient whose name starts with one of `external_prefixes`, in any letter case, belongs to the external site.
    A third of those, and at least ten, are kept for adapting, if that leaves at least ten to test on. A patient whom
    the shipped image network has learned from is in no part.
    """
    unseen = {name for name in patients if not is_known_to_the_network(name)}
    external: set[str] = set()
    for prefix in external_prefixes:
        matching = {name for name in patients if name.lower().startswith(prefix.lower())}
        if not matching:
            raise UsageError(f"--external {prefix}: no patient's name starts with that")
        external |= matching & unseen
    own = unseen - external
    if len(own) < MIN_PATIENTS_FOR_FIXED_SPLIT:
        raise UsageError(
            f"the slices suite needs at least {MIN_PATIENTS_FOR_FIXED_SPLIT} patients who are not external; "
            f"found {len(own)}"
        )
    part_of: dict[str, str] = dict(split(own))
    shuffled = np.random.default_rng(0).permutation(sorted(external)).tolist()
    for_adapting = max(len(external) // 3, ADAPTATION_PATIENTS) if len(external) >= 2 * ADAPTATION_PATIENTS else 0
    part_of |= dict.fromkeys(shuffled[:for_adapting], "adaptation") | dict.fromkeys(shuffled[for_adapting:], "external")
    return SliceSplit(
        *([index for index, name in enumerate(patients) if part_of.get(name) == part] for part in SliceSplit._fields)
    )
