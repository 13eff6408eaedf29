"""The real sample scans under faults and under harmless changes, each in the three forms that users bring.

A form is both phases, their lone subtraction, or that of one breast as ODELIA stores it.
"""

import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from qa_node.benchmark.groups import GROUPS
from qa_node.benchmark.samples import INJECTED, stored
from qa_node.benchmark.subjects import loader
from qa_node.dce.breasts import crop_grids
from qa_node.dce.scan import Scan, scan_of_pair, scan_of_subtraction
from qa_node.imaging.discover import find_studies
from qa_node.imaging.volume import LPS, Volume
from qa_node.imaging.volume_files import read_volume
from qa_node.pipeline.scoring import Model, score_scans
from qa_node.simulate.faults import failed_injection, noise_level, shifted
from qa_node.simulate.injection import FAULTS, Faulty, Host, Unavailable

PATIENTS = {
    "hff-13": "dce/hff-13",
    "duke-001": "dce/duke-001",
    "nact-06": "dce/nact-06",
    "hff-16": "scanner-subtraction",
}
FORMS = ("pair", "lone", "crop")
OTHER = {
    "abdomen-mr.nii": "wrong_anatomy",
    "prostate-mr.nii": "wrong_anatomy",
    "thigh-mr.nii": "wrong_anatomy",
    "prostate-dce": "wrong_anatomy",
    "chest-ct.nii": "wrong_modality",
    "liver-ct.nii": "wrong_modality",
}


class Case(NamedTuple):
    patient: str
    group: str
    form: str
    expected: str | None
    scan: Scan


@cache
def load(path):
    return loader(*find_studies([path]), breast=False)().scan


@cache
def patient_scan(samples, patient):
    """A whole patient. Of slices thinner than 1.5 mm only every second is kept, which halves the time of each case."""
    scan = load(samples / PATIENTS[patient])
    return scan_of([_every_second_slice(image.reoriented(scan.native_direction)) for image in images_of(scan)])


def _every_second_slice(volume):
    step = 2 if volume.grid.spacing_mm[2] < 1.5 else 1
    grid = volume.grid.window(np.zeros(3), volume.grid.size, np.array([1, 1, step]))
    return Volume(np.ascontiguousarray(volume.voxels[::step]), grid.affine)


def images_of(scan):
    return [scan.pre, scan.post] if scan.pre else [scan.subtraction]


def scan_of(images, side=None):
    return scan_of_pair(*images, side) if len(images) == 2 else scan_of_subtraction(images[0], side)


def split(paths):
    """The two thirds that were looked at during development, and the third that was set aside."""
    paths = sorted(paths)
    return [path for index, path in enumerate(paths) if index % 3 != 2], paths[2::3]


def found(scan):
    """The codes of a scan's findings, by the default profile."""
    return sorted({finding.code.value for finding in score_scans([scan], Model()).findings})


def normal_forms(scan):
    """Yields a name and a scan for each form in which users bring a normal study."""

    def with_subtraction(name, images, side=None):
        if len(images) == 2:
            yield f"{name}, both phases", scan_of(images, side)
            images = [images[0].with_voxels(images[1].voxels - images[0].voxels)]
        yield f"{name}, subtraction", scan_of(images, side)

    images = images_of(scan)
    yield from with_subtraction("whole", images)
    low, high = min(each.voxels.min() for each in images), max(each.voxels.max() for each in images)
    yield from with_subtraction(
        "8 bits", [each.with_voxels(((each.voxels - low) * 255 / (high - low)).round()) for each in images]
    )
    for side, grid in crop_grids(scan).items():
        crops = [each.resampled(grid.reoriented(LPS)) for each in images]
        yield from with_subtraction(f"{side} breast", crops, side)
        if len(scan.sides) == 2:
            base = Host(scan, side, grid).landmarks.base
            chest = crops[0].grid.to_index(scan.subtraction.grid.to_patient(np.array([0, base, 0])))[1]
            rows = np.s_[0:, 0 : round(chest + 10 / grid.spacing_mm[1]), 0:]
            yield from with_subtraction(
                f"{side} breast, no heart", [_blanked_outside(each, rows) for each in crops], side
            )


def _blanked_outside(volume, box):
    voxels = np.zeros_like(volume.voxels)
    voxels[box] = volume.voxels[box]
    return volume.with_voxels(voxels)


def _forms(host, make, rng_seed, forms=FORMS):
    """`make` is a fault."""
    whole = make(host, np.random.default_rng(rng_seed))
    if len(whole.images) == 2 and "pair" in forms:
        yield "pair", scan_of_pair(*whole.volumes())
    if "lone" in forms:
        yield "lone", scan_of_subtraction(whole.lone())
    if "crop" not in forms:
        return
    side = host.side
    grids = crop_grids(host.scan)
    crop = make(
        Host(host.scan, side, grids[side].reoriented(LPS), host.t2, host.other_pre), np.random.default_rng(rng_seed)
    ).lone()
    yield "crop", scan_of_subtraction(crop.with_voxels(stored(crop)), side)


def _failed(host, rng):
    return Faulty([host.pair[0], failed_injection(host.pair[0], rng)], host.frame)


FIRST_SET = {name: (FAULTS[name], GROUPS[name]) for name in INJECTED}
FIRST_SET |= {"failed_injection": (_failed, "no_enhancement")}
FIRST_SET |= {f"{name}_simulated": (FAULTS[f"{name}_simulated"], name) for name in ("implant", "mastectomy")}


def faulty(samples, patient, faults=FIRST_SET, forms=FORMS):
    scan = patient_scan(samples, patient)
    t2 = read_volume(samples / "single-phase/hff-13-t2.nii").reoriented() if patient == "hff-13" else None
    other = (
        None if patient == "duke-001" else patient_scan(samples, "duke-001" if patient == "hff-13" else "hff-13").pre
    )
    return faults_in(patient, scan, faults, forms, t2=t2, other_pre=other)


def faults_in(patient, scan, faults=FIRST_SET, forms=FORMS, *, seed="", t2=None, other_pre=None):
    for index, (group, (make, code)) in enumerate(faults.items()):
        for side in scan.sides if "simulated" in group else [scan.sides[index % len(scan.sides)]]:
            host = Host(scan, side, scan.subtraction.grid, t2, other_pre)
            try:
                for form, each in _forms(host, make, zlib.crc32(f"{patient}{group}{side}{seed}".encode()), forms):
                    yield Case(patient, group, form, code, each)
            except Unavailable:
                continue


def _each(change):
    return lambda host, rng: [image.with_voxels(change(image, rng)) for image in host.images]


def _noisier(host, rng):
    """Half as much noise again."""
    sigma = 1.1 * max(noise_level(host.images[0]), 1)
    noisy = [image.voxels + sigma * rng.standard_normal(image.voxels.shape, np.float32) for image in host.images]
    return [image.with_voxels(np.abs(v) if len(noisy) == 2 else v) for image, v in zip(host.images, noisy, strict=True)]


def _shaded(image, rng):
    _, y, x = np.ogrid[tuple(slice(-1, 1, n * 1j) for n in image.voxels.shape)]
    return image.voxels * np.exp(0.5 * x - 0.5 * y).astype(np.float32)


def _resized(factor):
    """The breasts alone grow or shrink, from the chest wall forwards."""

    def change(host, rng):
        base, rows = host.landmarks.base, host.images[0].voxels.shape[1]
        source = (
            np.r_[np.linspace(0, base, round(base * factor), endpoint=False), np.arange(base, rows)].round().astype(int)
        )
        return [Volume(image.voxels[:, source], image.affine) for image in host.images]

    return change


def _tumour(host, rng):
    """5 cm, enhancing as much as the brightest vessels."""
    where, last = host.landmarks, host.images[-1]
    centre = (where.centre[0], (where.tip + where.base) / 2, where.centre[1])
    axes = np.ogrid[tuple(slice(n) for n in last.voxels.shape)]
    ball = (
        sum(
            (((i - c) * s) ** 2).astype(np.float32)
            for i, c, s in zip(axes, centre, last.grid.spacing_mm[::-1], strict=True)
        )
        < 25**2
    )
    gain = np.percentile(host.scan.subtraction.voxels[::2, ::2, ::2], 99.9)
    return [
        *host.images[:-1],
        last.with_voxels(last.voxels + gain * ndimage.uniform_filter(ball.astype(np.float32), 3)),
    ]


HARMLESS = {
    "unchanged": lambda host, rng: host.images,
    "intensity x 1000": _each(lambda image, rng: image.voxels * 1000),
    "intensity / 400": _each(lambda image, rng: image.voxels / 400),
    "zero level": _each(lambda image, rng: image.voxels + 500),
    "noise": _noisier,
    "resolution": lambda host, rng: [image.coarsened(2.2) for image in host.images],
    "coil shading": _each(_shaded),
    "2 mm sideways": lambda host, rng: [host.pair[0], shifted(host.pair[1], np.array([2.0, 0, 0]))],
    "2 mm forwards": lambda host, rng: [host.pair[0], shifted(host.pair[1], np.array([0, -1.7, 1]))],
    "small breasts": _resized(0.4),
    "very large breasts": _resized(1.5),
    "large tumour": _tumour,
}


def harmless(samples, patient, changes=HARMLESS):
    scan = patient_scan(samples, patient)
    for index, (name, change) in enumerate(changes.items()):
        side = scan.sides[index % len(scan.sides)]
        try:
            images = change(Host(scan, side, scan.subtraction.grid), np.random.default_rng(0))
        except Unavailable:
            continue
        changed = scan_of_pair(*images) if len(images) == 2 else scan_of_subtraction(images[0])
        for form, each in _forms(Host(changed, side, changed.subtraction.grid), FAULTS["do_nothing"], 0):
            yield Case(patient, name, form, None, each)
