"""The unit that is assessed: a DICOM study, or a case that is made of volume files."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from operator import eq
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from qa_node.imaging.decoding import read_frames
from qa_node.imaging.frames import Instance
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.series import Series, build_series
from qa_node.runtime.identifiers import file_stamp, short_hash
from qa_node.taxonomy import Code, Finding, NotAssessable, Side

_MAX_COMPARED_VALUES = 50  # each is compared with all others; one patient's name has far fewer spellings


@dataclass(frozen=True, eq=False)
class DicomStudy:
    """The headers of one DICOM study.

    Attributes:
        id: Its name in results, which reveals nothing about the patient.
        source: Where it was found, for the user.
        uid: Its Study Instance UID; None for damaged files that belong to no known study.
        sender: The calling AE title, if the node received it.
        masks: The volume files that are its masks.
    """

    id: str
    source: str
    uid: str | None
    instances: list[Instance]
    sender: str = ""
    masks: tuple[Path, ...] = ()

    @property
    def patient(self) -> str:
        """A key that is equal for the studies of one patient."""
        return short_hash(max(instance.patient_id for instance in self.instances) or self.id)

    @cached_property
    def series(self) -> list[Series]:
        """Its series. An instance that is stored several times counts once."""
        return build_series({instance.sop_uid or instance.source: instance for instance in self._readable}.values())

    @property
    def _readable(self) -> list[Instance]:
        return [instance for instance in self.instances if not instance.damage]

    def problem(self) -> Finding | None:
        """Returns what rules out any assessment, whichever series it is in; or None."""
        return _two_patients(self._readable) or self._two_versions() or self._damaged_files()

    def _two_versions(self) -> Finding | None:
        first_with_uid: dict[str, Instance] = {}
        for instance in self._readable:
            first = first_with_uid.setdefault(instance.sop_uid, instance)
            if instance.sop_uid and first is not instance and not _same_content(first, instance):
                return Finding(
                    Code.CONFLICTING_IDENTITY,
                    f"Files {first.source.name} and {instance.source.name} share an instance UID but differ in "
                    "content. Keep one version of the study, or give the other new UIDs.",
                )
        return None

    def _damaged_files(self) -> Finding | None:
        """A damaged file does not count if there is a readable copy of it."""
        readable_uids = {instance.sop_uid for instance in self._readable if instance.sop_uid}
        damaged = [each for each in self.instances if each.damage and each.sop_uid not in readable_uids]
        if not damaged:
            return None
        message = f"File {damaged[0].source.name} cannot be used: {damaged[0].damage}."
        if len(damaged) > 1:
            message += f" Damaged files in all: {len(damaged)}."
        return Finding(Code.UNREADABLE, message)


def _two_patients(instances: Sequence[Instance]) -> Finding | None:
    """Returns a finding if the objects of one study name different patients. An empty value contradicts no other.

    Names and birth dates count only in MR images, since the programs that add reports and masks often rewrite them.
    """
    images = [each for each in instances if each.frames and each.series.modality == "MR"]
    comparisons: list[tuple[str, Sequence[Instance], str, Callable[[str, str], bool]]] = [
        ("patient IDs", instances, "patient_id", eq),
        ("patient names", images, "patient_name", _is_one_name),
        ("birth dates", images, "birth_date", _is_one_date),
    ]
    for what, objects, attribute, agree in comparisons:
        file_with = {value: each.source.name for each in objects if (value := getattr(each, attribute))}
        for one, other in combinations(list(file_with)[:_MAX_COMPARED_VALUES], 2):
            if not agree(one, other):
                first, second = sorted((file_with[one], file_with[other]))
                message = f"Files {first} and {second} share a study UID but have different {what}."
                return Finding(Code.CONFLICTING_IDENTITY, f"{message} Correct the study at its source.")
    return None


def _is_one_name(one: str, other: str) -> bool:
    """Letter case, accents, the order of the words, and further words such as a middle name do not count."""
    shorter, longer = sorted(map(_words, (one, other)), key=len)
    return shorter <= longer


def _words(name: str) -> set[str]:
    letters = (each for each in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(each))
    return set(re.findall(r"[^\W_]+", "".join(letters)))


def _is_one_date(one: str, other: str) -> bool:
    """Old scanners put dots between the parts of a date."""
    return one.replace(".", "") == other.replace(".", "")


def _same_content(a: Instance, b: Instance) -> bool:
    """Returns whether two objects hold the same images, even if they are stored in different transfer syntaxes."""
    if a.frames != b.frames or a.series.uid != b.series.uid:
        return False
    with suppress(DamagedFileError), blaming_the_file("it cannot be read"):
        if not a.frames or a.source.read() == b.source.read():
            return True
    try:
        return np.array_equal(read_frames(a.frames), read_frames(b.frames))
    except NotAssessable:
        return False


# named: words such as "pre" and "post". counted: a known scheme of numbers, which does not say when the agent arrived.
# guessed: other names suggest an order. unknown: they do not.
PhaseOrder = Literal["named", "counted", "guessed", "unknown"]
ADVICE_ON_NAMES = "Name the phases <case>_pre, <case>_post_1 and so on, or give your names in the setting file_names."

CompanionRole = Literal["mask", "t2", "t1", "diffusion", "projection", "map"]


class Companion(NamedTuple):
    """A volume file that belongs to a case, and is neither a phase nor a subtraction. It is not assessed."""

    path: Path
    role: CompanionRole


@dataclass(frozen=True, eq=False)
class FileStudy:
    """A case that is made of NIfTI, NRRD or MHA files. It is also its own `StudyRef`.

    Attributes:
        id: Its name in results, which reveals nothing about the patient.
        source: Its folder, or its first file.
        patient: A key that is equal for the cases of one patient.
        side: The side that its name gives.
        phases: The file of each phase: 0 is the pre-contrast phase, and n the nth post-contrast phase.
        order: What gives the order of `phases`.
        subtractions: The stored subtraction of each post-contrast phase that has one.
        single: A file that stands alone. If it is 3D it is taken as a subtraction, and if it is 4D as a whole run.
        converted: The files that dcm2niix made from one DICOM study. The attributes of their series give their roles.
        companions: Masks, T2 images and the like.
        clash: Files that claim the same role, if there are any.
        grouping_doubt: For a file that stands alone, a sentence that says why it may be one phase of a run; or None.
        metadata: JSON files that say what the images are.
    """

    id: str
    source: str
    patient: str
    side: Side | None = None
    phases: dict[int, Path] = field(default_factory=dict)
    order: PhaseOrder = "named"
    subtractions: dict[int, Path] = field(default_factory=dict)
    single: Path | None = None
    converted: tuple[Path, ...] = ()
    companions: tuple[Companion, ...] = ()
    clash: tuple[Path, ...] = ()
    grouping_doubt: str | None = None
    metadata: tuple[Path, ...] = ()
    uid: None = None

    @property
    def files(self) -> list[Path]:
        """All its volume files."""
        companions = [companion.path for companion in self.companions]
        paths = [*self.phases.values(), *self.subtractions.values(), self.single, *self.converted, *companions]
        return list(dict.fromkeys(path for path in (*paths, *self.clash) if path))

    @property
    def stamp(self) -> str:
        """A value that changes when any of its files does, or the role of one."""
        stamps = [(str(path), file_stamp(path)) for path in (*self.files, *self.metadata)]
        roles = [list(self.phases), list(self.subtractions), len(self.converted), self.grouping_doubt]
        return short_hash(str([self.source, stamps, roles]))

    def read(self) -> "FileStudy":
        """Returns the case itself. Its files are opened only when they are needed."""
        return self


Study = DicomStudy | FileStudy
