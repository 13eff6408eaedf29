"""The scans that a suite is made of, loaded only when they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from qa_node.benchmark.groups import NORMAL
from qa_node.dce.roles import Role, classify_stack
from qa_node.dce.scan import Scan, scan_of_subtraction
from qa_node.imaging.pixels import load_phase
from qa_node.imaging.series import Phase, Stack
from qa_node.imaging.study import FileStudy
from qa_node.imaging.study_refs import StudyRef
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import SUFFIX, read_volume
from qa_node.pipeline.study import Examination
from qa_node.taxonomy import Code, NotAssessable, Side

Part = Literal["train", "validation", "test", "rotating"]


class Material(NamedTuple):
    scan: Scan
    t2: Volume | None = None


@dataclass(frozen=True)
class Subject:
    """`sides` limits which breasts are taken. Normals of the part "rotating" are each tested in a fold of their own."""

    id: str
    patient: str
    source: str
    load: Callable[[], Material]
    group: str = NORMAL
    part: Part = "test"
    sides: tuple[Side, ...] = ("left", "right")


@dataclass(frozen=True)
class Suite:
    """`data` labels every figure: real, simulated on real, or phantom."""

    name: str
    data: str
    subjects: Sequence[Subject]
    faults_per_group: int
    extra_faults: tuple[str, ...] = ()


def split(patients: Sequence[str]) -> dict[str, Part]:
    """By patient, the same for every seed. Under ten patients, each is left out in turn."""
    order = [str(patient) for patient in np.random.default_rng(0).permutation(sorted(set(patients)))]
    if len(order) < 10:
        return dict.fromkeys(order, "rotating")
    test, validation = len(order) // 4, max(len(order) // 10, 2)
    return {p: "test" if i < test else "validation" if i < test + validation else "train" for i, p in enumerate(order)}


def _axial(stacks: Sequence[Stack], min_slices: int) -> Stack | None:
    whole = [s for s in stacks if not s.problem and s.slices >= min_slices and abs(s.grid.direction[2, 2]) > 0.85]
    return max(whole, key=lambda stack: stack.slices, default=None)


def _breast_study(study_ref: StudyRef) -> Material:
    study = study_ref.read()
    examination = Examination(study).plan_phases().subtract()
    if examination.problem:
        raise NotAssessable(examination.problem.code, examination.problem.message)
    if isinstance(study, FileStudy):
        files = [path for path in study.others if SUFFIX.sub("", path.name).lower() == "t2"]
        return Material(examination.scans[0], read_volume(files[0]) if files else None)
    stacks = [stack for series in study.series for stack in series.stacks if classify_stack(stack).role is Role.T2]
    t2 = _axial(stacks, 16)
    return Material(examination.scans[0], load_phase(Phase(t2, 0)) if t2 else None)


def _other_study(study_ref: StudyRef) -> Material:
    """The subtraction if there is one; else the largest regular axial volume, put in a subtraction's place."""
    study = study_ref.read()
    examination = Examination(study).plan_phases().subtract()
    if examination.scans:
        return Material(examination.scans[0])
    stack = None if isinstance(study, FileStudy) else _axial([s for series in study.series for s in series.stacks], 16)
    if stack is None:
        raise NotAssessable(Code.UNREADABLE, "It has no regular axial volume of 16 slices or more.")
    return Material(scan_of_subtraction(load_phase(Phase(stack, 0))))


def loader(study_ref: StudyRef, *, breast: bool) -> Callable[[], Material]:
    return partial(_breast_study if breast else _other_study, study_ref)
