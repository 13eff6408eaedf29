"""The unit that is assessed: a DICOM study, or a case that is made of volume files."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from qa_node.imaging.decoding import read_frames
from qa_node.imaging.frames import Instance
from qa_node.imaging.patients import two_patients
from qa_node.imaging.read_errors import DamagedFileError, blaming_the_file
from qa_node.imaging.series import Series, build_series
from qa_node.imaging.volume_files import VolumeFile
from qa_node.runtime.identifiers import file_stamp, short_hash
from qa_node.taxonomy import Code, Finding, NotAssessable, Side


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
        return two_patients(self._readable) or self._two_versions() or self._damaged_files()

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


@dataclass(frozen=True)
class FilePhase:
    """A phase in a volume file.

    Attributes:
        volume: Which of the file's volumes it is, from 0.
        index: How results.json counts it: 0 for the pre-contrast phase and n for the nth post-contrast phase; or, with
            a `series_number`, the same as `volume`.
        series_number: The number of the DICOM series that the file was converted from, if that is known.
    """

    file: VolumeFile
    volume: int
    index: int
    series_number: int | None = None

    @property
    def label(self) -> str:
        """What messages call it."""
        header = self.file.readable_header
        name = self.file.path.name
        return f"{name} volume {self.volume}" if header and header.volumes > 1 else name

    def to_json(self) -> dict[str, Any]:
        """Returns how results.json names it."""
        return {"series_number": self.series_number, "index": self.index}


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
