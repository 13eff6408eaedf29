"""Turn a suite's subjects into stored crops, with and without simulated faults.

A normal crop is cut as `check` cuts it. A faulty crop comes from the fault simulator, and so does the control, which
has no fault. If a detector can tell the control from the normal crops, the simulator leaves traces of its own.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from qa_node.benchmark.groups import CONTROL, GROUPS, NORMAL, PAPER_GROUPING, SURGERY, Grouping
from qa_node.benchmark.subjects import Subject, Suite
from qa_node.dce.breasts import SPACING_MM, Breast, cut_breasts
from qa_node.dce.scan import Scan, scan_of_subtraction
from qa_node.detectors.base import DetectorInput, Need
from qa_node.detectors.recipes import Recipe
from qa_node.imaging.volume import Volume
from qa_node.pipeline.detector_inputs import crop_of, inputs_of_scan
from qa_node.quality.assess import assess_quality
from qa_node.quality.profile import default_profile
from qa_node.runtime.files import replace_file
from qa_node.runtime.parallel import ParallelMap
from qa_node.simulate.injection import FAULTS, Host, Unavailable
from qa_node.taxonomy import NotAssessable, Side

INJECTED = [group for group in GROUPS if group in FAULTS]
_FAULTS_PER_VALIDATION_BREAST = 2
_MAX_CONTROL_SHIFT_VOXELS = 3
_MAX_STORED_VALUE = 4095

Skipped = dict[str, str]  # the `source` of a study that could not be used, and the `reason`


@dataclass(frozen=True)
class Sample:
    """One stored crop, as manifest.json lists it. `part` is its split."""

    name: str
    patient: str
    source: str
    group: str
    part: str
    side: Side | None

    def scan(self, folder: Path) -> Scan:
        """Reads the crop from `folder`, as `check` reads the subtraction of one breast."""
        voxels = np.load(folder / f"{self.name}.npy").astype(np.float32)
        affine = np.diag([*SPACING_MM, 1])
        affine[:3, 3] = -SPACING_MM * voxels.shape[::-1] / 2  # an origin of zero would count as unknown geometry
        return scan_of_subtraction(Volume(voxels, affine), self.side)

    def crop(self, folder: Path) -> np.ndarray:
        """Reads the crop from `folder`, as a detector takes it."""
        return crop_of(Breast(self.side, self.scan(folder).subtraction))


class SampleSource(Protocol):
    """A suite as an experiment uses it.

    `data` labels every figure. `content` has the same `repr` only for suites with the same samples. Only a model that
    has learned from whole breasts can score studies, so only such a model is saved.
    """

    name: str
    data: str
    content: object
    grouping: Grouping
    has_whole_breasts: bool

    def adjusted(self, recipe: Recipe) -> Recipe:
        """Returns the recipe as it runs on these samples."""

    def store(self, folder: Path, parallel_map: ParallelMap) -> tuple[list[Sample], list[Skipped]]:
        """Writes the samples into `folder`, and returns them with the studies that could not be used."""

    def detector_input(self, sample: Sample, folder: Path, needs: Need) -> DetectorInput:
        """Reads a sample from `folder`. It has the parts that `needs` names."""


class BreastCrops:
    """The `SampleSource` of a suite of whole studies. Each sample is the subtraction of one breast."""

    grouping = PAPER_GROUPING
    has_whole_breasts = True

    def __init__(self, suite: Suite) -> None:
        self.suite, self.name, self.data = suite, suite.name, suite.data
        subjects = [(each.id, each.source, each.group, each.part, each.sides) for each in suite.subjects]
        self.content: object = (subjects, suite.faults_per_group, suite.extra_faults)

    def adjusted(self, recipe: Recipe) -> Recipe:
        """Every recipe takes crops as it is."""
        return recipe

    def store(self, folder: Path, parallel_map: ParallelMap) -> tuple[list[Sample], list[Skipped]]:
        """Does what `prepare` does."""
        return prepare(self.suite, folder, parallel_map)

    def detector_input(self, sample: Sample, folder: Path, needs: Need) -> DetectorInput:
        """Reads a crop, or measures it as `check` measures a lone subtraction."""
        breast = DetectorInput()
        if measured := needs & ~Need.CROP:
            breast = inputs_of_scan(assess_quality(sample.scan(folder), default_profile()), measured)[0]
        return breast._replace(crop=sample.crop(folder)) if Need.CROP in needs else breast


class _SubjectWork(NamedTuple):
    """The work on one subject. `faults` lists those for its first and for its second breast.

    The pre-contrast image of `donor` makes the fault "mismatched". The file `record` lists what has been made.
    """

    subject: Subject
    donor: Subject | None
    faults: tuple[list[str], list[str]]
    record: Path


def stored(volume: Volume) -> np.ndarray:
    """Returns the voxels as ODELIA stores a subtraction: shifted by their minimum, in unsigned integers."""
    voxels = volume.voxels - volume.voxels.min()
    return np.round(voxels * (_MAX_STORED_VALUE / (voxels.max() or 1))).astype(np.uint16)


def prepare(suite: Suite, folder: Path, parallel_map: ParallelMap) -> tuple[list[Sample], list[Skipped]]:
    """Stores the suite's crops in `folder`. Subjects that an earlier run has stored are not loaded again.

    Returns the samples, and the source and the reason of each subject that could not be used.
    """
    folder.mkdir(parents=True, exist_ok=True)
    faults_by_breast = _assign_faults(suite)
    jobs = []
    for index, subject in enumerate(suite.subjects):
        faults = faults_by_breast[subject.id, 0], faults_by_breast[subject.id, 1]
        donor = _donor(suite, index) if "mismatched" in faults[0] + faults[1] else None
        jobs.append(_SubjectWork(subject, donor, faults, folder / f"{subject.id}-{subject.group}.json"))
    parallel_map("Preparing", _run_job, [job for job in jobs if not job.record.exists()], lambda job, result: None)

    samples, skipped = [], []
    for job in jobs:
        if not job.record.exists():
            skipped.append({"source": job.subject.source, "reason": "The process that prepared it ended."})
            continue
        record = json.loads(job.record.read_bytes())
        samples += [Sample(**each) for each in record.get("samples", [])]
        skipped += record.get("skipped", [])
    return samples, skipped


def _assign_faults(suite: Suite) -> defaultdict[tuple[str, int], list[str]]:
    """Maps a normal subject's id and breast (0 or 1) to the faults that are simulated in that breast."""
    faults: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    normals = [subject for subject in suite.subjects if subject.group == NORMAL]
    # One breast of every test patient comes first, on alternating sides, so that the faults spread over the patients.
    test_breasts = [
        (subject.id, (index + turn) % 2)
        for turn in range(2)
        for index, subject in enumerate(normals)
        if subject.part in ("test", "rotating")
    ]
    for breast in test_breasts[: suite.faults_per_group]:
        faults[breast] += [*INJECTED, *suite.extra_faults]
    for breast in test_breasts:
        faults[breast].append(CONTROL)
    # The validation split gets a few faults too, so that the ROC threshold is chosen without the test split.
    faults_in_turn = cycle(INJECTED)
    for subject in normals:
        if subject.part == "validation":
            for index in range(2):
                faults[subject.id, index] = list(islice(faults_in_turn, _FAULTS_PER_VALIDATION_BREAST))
    return faults


def _donor(suite: Suite, index: int) -> Subject | None:
    """Returns the next normal subject after `index` who is another patient of the same split."""
    subject = suite.subjects[index]
    for other in [*suite.subjects[index:], *suite.subjects[:index]]:
        if other.group == NORMAL and other.part == subject.part and other.patient != subject.patient:
            return other
    return None


def _run_job(job: _SubjectWork) -> None:
    try:
        record = {"samples": [asdict(sample) for sample in _store_crops(job)]}
    except NotAssessable as error:
        record = {"skipped": [{"source": job.subject.source, "reason": error.finding.message}]}
    replace_file(job.record, json.dumps(record), private=True)


def _store_crops(job: _SubjectWork) -> Iterator[Sample]:
    subject, images = job.subject, job.subject.load()
    donor_pre = None
    if job.donor:
        with suppress(NotAssessable):
            donor_pre = job.donor.load().scan.pre
    breasts = cut_breasts(images.scan)
    is_bilateral = len(breasts) == 2
    for index, (side, crop) in enumerate(breasts):
        # The only crop of a one-breast scan is always used, unless the surgery is on the other side.
        if side not in subject.sides and (is_bilateral or subject.group in SURGERY):
            continue
        host = Host(images.scan, side, crop.grid, images.t2, donor_pre)
        faults = job.faults[index] if is_bilateral else max(job.faults, key=len)
        for group in [subject.group, *faults]:
            name = f"{subject.id}-{index}-{group}"
            try:
                volume = crop if group == subject.group else _simulate(group, host, seed=zlib.crc32(name.encode()))
            except Unavailable:
                continue
            np.save(job.record.with_name(f"{name}.npy"), stored(volume))
            yield Sample(name, subject.patient, subject.source, group, subject.part, side)


def _simulate(fault: str, host: Host, seed: int) -> Volume:
    """Returns the host's crop with a fault. The control is cut a few voxels aside, so it is no copy of the normal."""
    rng = np.random.default_rng(seed)
    if fault == CONTROL:
        column, row = rng.integers(1, _MAX_CONTROL_SHIFT_VOXELS, 2, endpoint=True) * rng.choice([-1, 1], 2)
        host = replace(host, frame=host.frame.window(np.array([column, row, 0]), host.frame.size))
    return FAULTS[fault](host, rng).lone()
