"""Turn a suite's subjects into stored crops. Normal or faulty, every crop takes the same road."""

import json
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qa_node.benchmark.groups import CONTROL, GROUPS, NORMAL
from qa_node.benchmark.subjects import Material, Subject, Suite
from qa_node.dce.breasts import SPACING_MM, Breast, crop_grids
from qa_node.dce.scan import Scan, scan_of_subtraction
from qa_node.imaging.volume import LPS, Volume
from qa_node.pipeline.scoring import detector_input
from qa_node.runtime.parallel import ParallelMap
from qa_node.simulate.injection import FAULTS, Host, Unavailable
from qa_node.taxonomy import NotAssessable, Side

FORMAT = 1
INJECTED = [group for group in GROUPS if group in FAULTS]
_FAULTS_PER_VALIDATION_BREAST = 2


@dataclass(frozen=True)
class Sample:
    name: str
    patient: str
    source: str
    group: str
    part: str
    side: Side | None

    def scan(self, folder: Path) -> Scan:
        """Read as the node reads a lone, unilateral subtraction."""
        voxels = np.load(folder / f"{self.name}.npy").astype(np.float32)
        return scan_of_subtraction(Volume(voxels, np.diag([*SPACING_MM, 1])), self.side)

    def crop(self, folder: Path) -> np.ndarray:
        return detector_input(Breast(self.side, self.scan(folder).subtraction))


def stored(volume: Volume) -> np.ndarray:
    """Shifted by its minimum into unsigned whole numbers, as ODELIA stores a subtraction."""
    voxels = volume.voxels - volume.voxels.min()
    return np.round(voxels * (4095 / (voxels.max() or 1))).astype(np.uint16)


def _fault_plan(suite: Suite) -> dict[tuple[str, int], list[str]]:
    """Which faults go into each normal subject's first and second breast."""
    plan: dict[tuple[str, int], list[str]] = {}
    normals = [subject for subject in suite.subjects if subject.group == NORMAL]
    hosts = [
        (s.id, (i + turn) % 2) for turn in range(2) for i, s in enumerate(normals) if s.part in ("test", "rotating")
    ]
    for host in hosts[: suite.faults_per_group]:
        plan[host] = [*INJECTED, *suite.extra_faults]
    for host in hosts:
        plan.setdefault(host, []).append(CONTROL)
    # A few more, to choose the ROC threshold without the test split.
    hosts = [(subject.id, breast) for subject in normals if subject.part == "validation" for breast in range(2)]
    for i, host in enumerate(hosts):
        plan[host] = [
            INJECTED[(_FAULTS_PER_VALIDATION_BREAST * i + k) % len(INJECTED)]
            for k in range(_FAULTS_PER_VALIDATION_BREAST)
        ]
    return plan


def _render(
    subject: Subject, material: Material, other_pre: Volume | None, faults: tuple[list[str], list[str]], folder: Path
) -> Iterator[Sample]:
    grids = crop_grids(material.scan)
    for breast, (side, grid) in enumerate(grids.items()):
        if side not in subject.sides and (len(grids) == 2 or subject.group in ("implant", "mastectomy")):
            continue
        host = Host(material.scan, side, grid.reoriented(LPS), material.t2, other_pre)
        for fault in [None, *(faults[breast] if len(grids) == 2 else max(faults, key=len))]:
            name = f"{subject.id}-{breast}-{fault or subject.group}"
            try:
                volume = FAULTS[fault or CONTROL](host, np.random.default_rng(zlib.crc32(name.encode()))).lone()
            except Unavailable:
                continue
            np.save(folder / f"{name}.npy", stored(volume))
            yield Sample(name, subject.patient, subject.source, fault or subject.group, subject.part, side)


class _Task(NamedTuple):
    subject: Subject
    donor: Subject | None  # another patient of the same part, whose pre-contrast image makes the mismatch
    faults: tuple[list[str], list[str]]
    record: Path


def _prepare_one(task: _Task) -> None:
    other_pre = None
    with suppress(NotAssessable):
        other_pre = task.donor.load().scan.pre if task.donor else None
    try:
        rendered = _render(task.subject, task.subject.load(), other_pre, task.faults, task.record.parent)
        made = {"samples": [asdict(each) for each in rendered]}
    except NotAssessable as error:
        made = {"skipped": [{"source": task.subject.source, "reason": error.finding.message}]}
    task.record.with_suffix(".partial").write_text(json.dumps(made))
    task.record.with_suffix(".partial").replace(task.record)


def prepare(suite: Suite, folder: Path, spread: ParallelMap) -> tuple[list[Sample], list[dict[str, str]]]:
    """The samples, and the subjects that could not be used. Subjects done in an earlier run are not loaded again."""
    folder.mkdir(parents=True, exist_ok=True)
    plan, tasks = _fault_plan(suite), []
    for index, subject in enumerate(suite.subjects):
        faults = plan.get((subject.id, 0), []), plan.get((subject.id, 1), [])
        others = [*suite.subjects[index:], *suite.subjects[:index]] if "mismatched" in faults[0] + faults[1] else []
        donors = (
            each
            for each in others
            if (each.group, each.part) == (NORMAL, subject.part) and each.patient != subject.patient
        )
        tasks.append(_Task(subject, next(donors, None), faults, folder / f"{subject.id}-{subject.group}.json"))
    spread("Preparing", _prepare_one, [task for task in tasks if not task.record.exists()], lambda task, result: None)
    records = [
        json.loads(task.record.read_text())
        if task.record.exists()
        else {"skipped": [{"source": task.subject.source, "reason": "The process that prepared it ended."}]}
        for task in tasks
    ]
    samples = [Sample(**each) for record in records for each in record.get("samples", [])]
    return samples, [each for record in records for each in record.get("skipped", [])]
