"""Read a study from the node's spool. Each object's checksum is verified first."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from qa_node.imaging.attributes import Attributes
from qa_node.imaging.frames import Instance
from qa_node.imaging.headers import attributes_of, read_instance
from qa_node.imaging.sources import ByteRange
from qa_node.imaging.study import DicomStudy
from qa_node.node import identity
from qa_node.node.folder import DataFolder
from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.studies import StudyRow
from qa_node.pipeline.study import StudyCheck, plan_phases
from qa_node.runtime import spool
from qa_node.runtime.identifiers import short_hash
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding


def _newest_copies(objects: Iterable[StoredObject]) -> list[StoredObject]:
    """Returns the last object under each SOP Instance UID. `objects` is in the order of arrival."""
    return list({each.sop_uid: each for each in objects}.values())


def _instance(path: Path, record: spool.Record) -> Instance:
    """Reads the header of an intact record. The name of its source is its SOP Instance UID in the ledger."""
    source = ByteRange(path, record.offset, record.length, record.label.sop_uid)
    return read_instance(source) or Instance(source, damage="it is not an object of a study")


def dicom_study(check: StudyCheck) -> DicomStudy:
    """Returns the study of a check. On the node it is always DICOM."""
    assert isinstance(check.study, DicomStudy)
    return check.study


def has_conflict(check: StudyCheck) -> bool:
    """Returns whether a study has two identities. Such a study is not reported to the PACS, and cannot be released."""
    return check.problem is not None and check.problem.code is Code.CONFLICTING_IDENTITY


class ReceivedStudy:
    """What a study had received at one moment. `objects` has every copy of each object, in the order of arrival.

    The headers that an `earlier` one has read are not read again. Their checksums are verified again with `verify_all`.

    Attributes:
        newest: The last copy of each object.
        senders: The AE title that sent each intact object, by its UID.
        lost: How many of `newest` are damaged or gone.
        purged: How many of `newest` retention has deleted.
    """

    def __init__(
        self,
        row: StudyRow,
        objects: list[StoredObject],
        settings: Settings,
        earlier: "ReceivedStudy | None" = None,
        *,
        verify_all: bool = False,
    ) -> None:
        self.row, self.objects, self.newest = row, objects, _newest_copies(objects)
        self._folder, self._rules = DataFolder(settings.data_folder()), settings.rules
        self.spool_bytes, path = self._folder.spool_bytes(row.id), self._folder.spool(row.id)
        known = earlier._intact if earlier else {}
        self._intact: dict[StoredObject, tuple[Instance, str]] = {}  # with its sender
        for stored in objects:
            if stored in known and not verify_all:
                self._intact[stored] = known[stored]
            elif record := stored.verified_in(path):
                self._intact[stored] = known.get(stored) or (_instance(path, record), record.label.sender)
        self.senders = {stored.sop_uid: sender for stored, (_, sender) in self._intact.items()}
        self.purged = sum(stored.offset is None for stored in self.newest)
        self.lost = sum(stored not in self._intact for stored in self.newest) - self.purged

    @property
    def content_hash(self) -> str:
        """It is the same after a resend of the same objects."""
        return short_hash(str(sorted((stored.sop_uid, stored.checksum) for stored in self.newest)))

    @cached_property
    def planned(self) -> StudyCheck:
        """The plan for the newest copy of each object. An older copy counts only if it contradicts the newer one."""
        newest = {stored: self._intact[stored][0] for stored in self.newest if stored in self._intact}
        older = [  # a name or a birth date may have been corrected
            replace(instance, patient_name="", birth_date="")
            for stored, (instance, _) in self._intact.items()
            if stored not in newest
        ]
        if older and has_conflict(all_copies := self._plan([*older, *newest.values()])):
            return all_copies
        planned = self._plan(list(newest.values()))
        if keyword := self._half_corrected_attribute(planned):
            message = f"The images of its dynamic run differ in {keyword}. Correct the study at its source."
            return replace(planned, problem=Finding(Code.CONFLICTING_IDENTITY, message))
        return planned

    def _plan(self, instances: list[Instance]) -> StudyCheck:
        row = self.row
        study = DicomStudy(row.id, self._folder.source(row.id), row.study_uid, instances, row.sender)
        return plan_phases(study, self._rules)

    def _half_corrected_attribute(self, planned: StudyCheck) -> str | None:
        """If the run's images have come more than once, returns a patient attribute in which they now differ.

        That is so if half of a correction has arrived, or if it came under new UIDs beside the old images.
        """
        used_series = {phase.stack.header.number for phase in planned.plan.used}
        images = [each for each in dicom_study(planned).instances if each.frames and each.series.number in used_series]
        has_surplus_copies = not {each.source for each in images} <= set(planned.plan.run_sources)
        if len(self.objects) == len(self.newest) and not has_surplus_copies:
            return None
        return identity.conflicting_attribute(attributes_of(each.source) for each in images)

    @cached_property
    def header(self) -> Attributes:
        """The header that speaks for the study: that of its post-contrast phase, or else of its first image."""
        if used := self.planned.plan.used:
            return attributes_of(used[-1].frames[0].source)
        readable = [instance for instance in dicom_study(self.planned).instances if instance.study_uid]
        images = [instance for instance in readable if instance.frames]
        return attributes_of((images or readable)[0].source) if readable else Attributes([])

    @property
    def patient(self) -> str:
        """The hash of the study's patient."""
        return identity.patient_hash(self.header)

    @property
    def scanner(self) -> str | None:
        """The name of the study's scanner."""
        return identity.scanner_name(self.header)

    @cached_property
    def patients_of_changed_objects(self) -> dict[str, str]:
        """The hash of the patient that the newest copy names, for each UID that has several copies."""
        copies = Counter(stored.sop_uid for stored in self.objects)
        return {
            stored.sop_uid: identity.patient_hash(identity.stored_attributes(self._intact[stored][0].source))
            for stored in self.newest
            if copies[stored.sop_uid] > 1 and stored in self._intact
        }


@dataclass(frozen=True)
class SpooledStudyRef:
    """A StudyRef into the spool `path`, for commands that read the node's images."""

    id: str
    source: str
    uid: str
    stamp: str
    sender: str
    path: Path
    objects: list[StoredObject]

    def read(self) -> DicomStudy:
        """Reads the header of each object. One that is not intact makes the study unreadable."""
        instances = [
            _instance(self.path, record)
            if (record := stored.verified_in(self.path))
            else Instance(
                ByteRange(self.path, 0, 0, stored.sop_uid), damage="it is damaged in the node's spool, or gone"
            )
            for stored in self.objects
        ]
        return DicomStudy(self.id, self.source, self.uid, instances, self.sender)


def reference_to(folder: DataFolder, row: StudyRow, objects: Iterable[StoredObject]) -> SpooledStudyRef:
    """Returns a StudyRef to the newest copy of each of a study's objects."""
    newest, path = _newest_copies(objects), folder.spool(row.id)
    stamp = short_hash(str(newest))
    return SpooledStudyRef(row.id, folder.source(row.id), row.study_uid, stamp, row.sender, path, newest)
