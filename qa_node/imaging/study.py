"""The unit that is assessed: a DICOM study, or a case made of volume files."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom.pixels import pixel_array

from qa_node.imaging import part10
from qa_node.imaging.headers import Instance
from qa_node.imaging.series import Series, build_series
from qa_node.runtime.identifiers import file_stamp, opaque_id
from qa_node.taxonomy import Code, Finding, Side


@dataclass(frozen=True, eq=False)
class DicomStudy:
    """`uid` is None for damaged files that belong to no known study."""

    id: str
    source: str
    uid: str | None
    instances: list[Instance]
    sender: str = ""

    @property
    def patient(self) -> str:
        """A key that is equal for studies of one patient."""
        return opaque_id(max(instance.patient_id for instance in self.instances) or self.id)

    @cached_property
    def series(self) -> list[Series]:
        """With each instance once, however many copies of it there are."""
        whole = (instance for instance in self.instances if not instance.damage)
        return build_series({instance.sop_uid or instance.source: instance for instance in whole}.values())

    def problem(self) -> Finding | None:
        """What rules out any assessment, whichever series it touches."""
        by_patient = {
            each.patient_id: each.source.name for each in self.instances if each.patient_id and not each.damage
        }
        if len(by_patient) > 1:
            first, second, *_ = sorted(by_patient.values())
            return Finding(
                Code.CONFLICTING_IDENTITY,
                f"Files {first} and {second} share a study UID but have different patient IDs. "
                "Correct the study at its source.",
            )
        seen: dict[str, Instance] = {}
        for instance in self.instances:
            if instance.sop_uid and not instance.damage:
                earlier = seen.setdefault(instance.sop_uid, instance)
                if earlier is not instance and not _same_content(earlier, instance):
                    return Finding(
                        Code.CONFLICTING_IDENTITY,
                        f"Files {earlier.source.name} and {instance.source.name} share an instance UID but differ in "
                        "content. Keep one version of the study, or give the other new UIDs.",
                    )
        if damaged := [instance for instance in self.instances if instance.damage and instance.sop_uid not in seen]:
            others = f" Damaged files in all: {len(damaged)}." if len(damaged) > 1 else ""
            return Finding(
                Code.UNREADABLE, f"File {damaged[0].source.name} cannot be used: {damaged[0].damage}.{others}"
            )
        return None


def _same_content(a: Instance, b: Instance) -> bool:
    """A copy in another transfer syntax is the same instance."""
    if a.frames != b.frames or a.series.uid != b.series.uid:
        return False
    if not a.frames:
        return True
    return a.source.read() == b.source.read() or np.array_equal(
        pixel_array(part10.read_dataset(a.source)), pixel_array(part10.read_dataset(b.source))
    )


@dataclass(frozen=True, eq=False)
class FileStudy:
    """`phases` maps 0 to the pre-contrast file and n to the nth post-contrast one."""

    id: str
    source: str
    patient: str
    side: Side | None = None
    phases: dict[int, Path] = field(default_factory=dict)
    subtraction: Path | None = None
    others: tuple[Path, ...] = ()
    clash: tuple[Path, ...] = ()  # files that claim the same role
    uid: None = None

    @property
    def files(self) -> list[Path]:
        return [*self.phases.values(), *filter(None, [self.subtraction]), *self.others, *self.clash]

    @property
    def stamp(self) -> str:
        return opaque_id(str([(self.source, str(path), file_stamp(path)) for path in self.files]))

    def read(self) -> "FileStudy":
        """As a lead, it is its own study: its files are opened only when they are subtracted."""
        return self


Study = DicomStudy | FileStudy
