"""Read a study from the node's spool. Each object's checksum is verified first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from qa_node.imaging.frames import Instance
from qa_node.imaging.headers import read_instance
from qa_node.imaging.sources import ByteRange
from qa_node.imaging.study import DicomStudy
from qa_node.node.folder import DataFolder
from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.studies import StudyRow
from qa_node.pipeline.study import StudyCheck
from qa_node.runtime import spool
from qa_node.runtime.identifiers import short_hash


def newest_copies(objects: Iterable[StoredObject]) -> list[StoredObject]:
    """Returns the last object under each SOP Instance UID. `objects` is in the order of arrival."""
    return list({each.sop_uid: each for each in objects}.values())


def intact_records(path: Path, objects: Sequence[StoredObject]) -> dict[StoredObject, spool.Record]:
    """Returns the record of each object that is in the spool as it was received."""
    return {stored: record for stored in objects if (record := _verified(path, stored))}


def _verified(path: Path, stored: StoredObject) -> spool.Record | None:
    return (
        None if stored.offset is None else spool.verified_record(path, stored.offset, stored.sop_uid, stored.checksum)
    )


def instance_of(path: Path, record: spool.Record) -> Instance:
    """Reads the header of an intact record. The name of its source is its SOP Instance UID in the ledger."""
    source = ByteRange(path, record.offset, record.length, record.label.sop_uid)
    return read_instance(source) or Instance(source, damage="it is not an object of a study")


def study_of(folder: DataFolder, row: StudyRow, instances: Iterable[Instance]) -> DicomStudy:
    """Returns the study that these instances make."""
    return DicomStudy(row.id, folder.source(row.id), row.study_uid, list(instances), row.sender)


def dicom_study(planned: StudyCheck) -> DicomStudy:
    """Returns the study of a plan. On the node it is always DICOM."""
    assert isinstance(planned.study, DicomStudy)
    return planned.study


@dataclass(frozen=True)
class SpooledStudyRef:
    """A StudyRef into a spool, for commands that read the node's images."""

    folder: DataFolder
    row: StudyRow
    objects: list[StoredObject]

    @property
    def id(self) -> str:
        """The study's id."""
        return self.row.id

    @property
    def source(self) -> str:
        """The path of the spool inside the data folder."""
        return self.folder.source(self.id)

    @property
    def uid(self) -> str:
        """The Study Instance UID."""
        return self.row.study_uid

    @property
    def stamp(self) -> str:
        """A text that changes when an object is added."""
        return short_hash(str(self.objects))

    def read(self) -> DicomStudy:
        """Reads the header of each object. One that is not intact makes the study unreadable."""
        path = self.folder.spool(self.id)
        intact = intact_records(path, self.objects)
        instances = [instance_of(path, record) for record in intact.values()]
        for stored in self.objects:
            if stored not in intact:
                source = ByteRange(path, 0, 0, stored.sop_uid)
                instances.append(Instance(source, damage="it is damaged in the node's spool, or gone"))
        return study_of(self.folder, self.row, instances)
