"""A study as it lies in the node's spool."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from qa_node.imaging.headers import Instance, read_instance
from qa_node.imaging.sources import ByteRange
from qa_node.imaging.study import DicomStudy
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Claim
from qa_node.runtime.identifiers import short_hash


@dataclass(frozen=True)
class SpooledStudyRef:
    """A StudyRef into a spool. `objects` holds the SOP Instance UID, offset and length of each stored object."""

    id: str
    source: str
    uid: str
    sender: str
    spool: Path
    objects: list[tuple[str, int, int]]

    @property
    def stamp(self) -> str:
        """A text that changes when an object is added."""
        return short_hash(str(self.objects))

    def read(self) -> DicomStudy:
        """Reads the header of each object."""
        sources = (ByteRange(self.spool, offset, length, sop_uid) for sop_uid, offset, length in self.objects)
        instances = [read_instance(each) or Instance(each, damage="it is not an object of a study") for each in sources]
        return DicomStudy(self.id, self.source, self.uid, instances, self.sender)


def spooled_study(folder: DataFolder, claim: Claim, rows: Iterable[sqlite3.Row]) -> SpooledStudyRef:
    """Returns the study of a claim. `rows` are its instances in the ledger."""
    objects = [(row["sop_uid"], row["offset"], row["length"]) for row in rows if row["offset"]]
    return SpooledStudyRef(
        claim.id, folder.source(claim.id), claim.study_uid, claim.sender, folder.spool(claim.id), objects
    )
