"""The studies that a benchmark suite consists of. Their images are loaded only when they are needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from qa_node.benchmark.groups import NORMAL
from qa_node.dce.roles import Role, classify_stack
from qa_node.dce.scan import Scan, scan_of_subtraction
from qa_node.imaging.series import Stack, StoredPhase
from qa_node.imaging.study import DicomStudy, FileStudy, Study
from qa_node.imaging.study_refs import StudyRef
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume
from qa_node.pipeline.study import load_study
from qa_node.taxonomy import Code, NotAssessable, Side

# "rotating" stands for leave-one-out cross-validation: each of these patients is tested in a fold of her own.
SplitName = Literal["train", "validation", "test", "rotating"]
BOTH_SIDES: tuple[Side, ...] = ("left", "right")

MIN_PATIENTS_FOR_FIXED_SPLIT = 10
ADAPTATION_PATIENTS = 10  # as many as the manual asks for in `qa-node calibrate`
_MIN_SLICES = 16
_MIN_AXIAL_COSINE = 0.85  # of the angle between the slice normal and the patient's long axis


class SubjectImages(NamedTuple):
    """A study's subtraction with its phases, and its T2-weighted volume if it has one."""

    scan: Scan
    t2: Volume | None = None


@dataclass(frozen=True)
class Subject:
    """One study of a suite. `part` is the split that it belongs to, and `sides` are the breasts to use."""

    id: str
    patient: str
    source: str
    load: Callable[[], SubjectImages]
    group: str = NORMAL
    part: SplitName = "test"
    sides: tuple[Side, ...] = BOTH_SIDES


@dataclass(frozen=True)
class Suite:
    """The studies of a benchmark, and the faults to simulate in them.

    `data` labels every figure: real, simulated on real, or phantom. Each of the paper's faults, and each of
    `extra_faults`, is simulated in `faults_per_group` normal test breasts.
    """

    name: str
    data: str
    subjects: Sequence[Subject]
    faults_per_group: int
    extra_faults: tuple[str, ...] = ()


def split(patients: Iterable[str]) -> dict[str, SplitName]:
    """Assigns a quarter of the patients to the test, a tenth to validation, and the rest to training.

    The split is the same for every seed. With fewer than ten patients, each is left out in turn.
    """
    shuffled = [str(patient) for patient in np.random.default_rng(0).permutation(sorted(set(patients)))]
    if len(shuffled) < MIN_PATIENTS_FOR_FIXED_SPLIT:
        return dict.fromkeys(shuffled, "rotating")
    test, validation = len(shuffled) // 4, max(len(shuffled) // 10, 2)
    parts: dict[str, SplitName] = dict.fromkeys(shuffled, "train")
    parts.update(dict.fromkeys(shuffled[:test], "test"))
    parts.update(dict.fromkeys(shuffled[test : test + validation], "validation"))
    return parts


def loader(study_ref: StudyRef, *, breast: bool) -> Callable[[], SubjectImages]:
    """Returns a function that loads a breast study, or a study of other anatomy. It raises NotAssessable."""
    return partial(_load_breast_study if breast else _load_other_anatomy, study_ref)


def _load_breast_study(study_ref: StudyRef) -> SubjectImages:
    loaded = load_study(study_ref.read())
    if loaded.problem:
        raise NotAssessable(loaded.problem.code, loaded.problem.message)
    return SubjectImages(loaded.scans[0], _load_t2(loaded.study))


def _load_t2(study: Study) -> Volume | None:
    if isinstance(study, FileStudy):
        files = [companion.path for companion in study.companions if companion.role == Role.T2]
        return read_volume(files[0]) if files else None
    return _load_largest_axial(stack for stack in _stacks(study) if classify_stack(stack).role is Role.T2)


def _load_other_anatomy(study_ref: StudyRef) -> SubjectImages:
    """Loads the subtraction if there is one. Otherwise the largest axial volume takes the place of a subtraction."""
    loaded = load_study(study_ref.read())
    if loaded.scans:
        return SubjectImages(loaded.scans[0])
    volume = _load_largest_axial(_stacks(loaded.study)) if isinstance(loaded.study, DicomStudy) else None
    if volume is None:
        raise NotAssessable(Code.UNREADABLE, f"It has no regular axial volume of {_MIN_SLICES} slices or more.")
    return SubjectImages(scan_of_subtraction(volume))


def _stacks(study: DicomStudy) -> list[Stack]:
    return [stack for series in study.series for stack in series.stacks]


def _load_largest_axial(stacks: Iterable[Stack]) -> Volume | None:
    usable = [
        stack
        for stack in stacks
        if not stack.problem and stack.slices >= _MIN_SLICES and abs(stack.grid.direction[2, 2]) > _MIN_AXIAL_COSINE
    ]
    if not usable:
        return None
    return StoredPhase(max(usable, key=lambda stack: stack.slices), 0).load()
