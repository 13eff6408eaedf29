"""Turn a suite's subjects into stored crops. Normal or faulty, every crop takes the same road."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from qa_node.benchmark.groups import CONTROL, GROUPS, NORMAL
from qa_node.benchmark.subjects import Material, Subject, Suite
from qa_node.dce.breasts import SPACING_MM, Breast, crop_grids
from qa_node.dce.scan import Scan, scan_of_subtraction
from qa_node.imaging.volume import LPS, Volume
from qa_node.scoring import detector_input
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
    subject: Subject, material: Material, other_pre: Volume | None, plan: dict, folder: Path
) -> Iterator[Sample]:
    grids = crop_grids(material.scan)
    for breast, (side, grid) in enumerate(grids.items()):
        if side not in subject.sides and (len(grids) == 2 or subject.group in ("implant", "mastectomy")):
            continue
        host = Host(material.scan, side, grid.reoriented(LPS), material.t2, other_pre)
        faults = (
            plan.get((subject.id, breast), [])
            if len(grids) == 2
            else max((plan.get((subject.id, i), []) for i in (0, 1)), key=len)
        )
        for fault in [None, *faults]:
            name = f"{subject.id}-{breast}-{fault or subject.group}"
            try:
                volume = FAULTS[fault or CONTROL](host, np.random.default_rng(zlib.crc32(name.encode()))).lone()
            except Unavailable:
                continue
            np.save(folder / f"{name}.npy", stored(volume))
            yield Sample(name, subject.patient, subject.source, fault or subject.group, subject.part, side)


def prepare(suite: Suite, folder: Path) -> tuple[list[Sample], list[dict[str, str]]]:
    """The samples, and the subjects that could not be used. Subjects done in an earlier run are not loaded again."""
    folder.mkdir(parents=True, exist_ok=True)
    plan, samples, skipped = _fault_plan(suite), [], []
    normals = [subject for subject in suite.subjects if subject.group == NORMAL]
    latest: tuple[Subject, Volume | None] | None = None
    for subject in tqdm(suite.subjects, "Preparing", unit="scan", disable=None, leave=False):
        record = folder / f"{subject.id}-{subject.group}.json"
        if not record.exists():
            try:
                material, other_pre = subject.load(), None
                if any("mismatched" in plan.get((subject.id, breast), []) for breast in (0, 1)):
                    other_pre = _other_pre(subject, normals, latest)
                made = {"samples": [asdict(each) for each in _render(subject, material, other_pre, plan, folder)]}
                latest = subject, material.scan.pre
            except NotAssessable as error:
                made = {"skipped": [{"source": subject.source, "reason": error.finding.message}]}
            record.with_suffix(".partial").write_text(json.dumps(made))
            record.with_suffix(".partial").replace(record)
        made = json.loads(record.read_text())
        samples += [Sample(**each) for each in made.get("samples", [])]
        skipped += made.get("skipped", [])
    return samples, skipped


def _other_pre(subject: Subject, normals: list[Subject], latest: tuple[Subject, Volume | None] | None) -> Volume | None:
    """That of the patient before this one in the same part, which has usually just been loaded."""
    index = normals.index(subject)
    donors = [
        each
        for each in normals[index:] + normals[:index]
        if each.part == subject.part and each.patient != subject.patient
    ]
    if not donors:
        return None
    try:
        return latest[1] if latest and latest[0] is donors[-1] else donors[-1].load().scan.pre
    except NotAssessable:
        return None
