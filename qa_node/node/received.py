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
from qa_node.runtime.identifiers import opaque_id


@dataclass(frozen=True)
class SpooledStudyRef:
    """`objects` holds the instance UID, offset and length of each object that has not been purged."""

    id: str
    source: str
    uid: str
    sender: str
    spool: Path
    objects: list[tuple[str, int, int]]

    @property
    def stamp(self) -> str:
        return opaque_id(str(self.objects))

    def read(self) -> DicomStudy:
        sources = (ByteRange(self.spool, offset, length, sop_uid) for sop_uid, offset, length in self.objects)
        instances = [read_instance(each) or Instance(each, damage="it is not an object of a study") for each in sources]
        return DicomStudy(self.id, self.source, self.uid, instances, self.sender)


def received(folder: DataFolder, claim: Claim, rows: Iterable[sqlite3.Row]) -> SpooledStudyRef:
    """`rows` are the ledger's instances of the claim."""
    objects = [(row["sop_uid"], row["offset"], row["length"]) for row in rows if row["offset"]]
    return SpooledStudyRef(
        claim.id, folder.source(claim.id), claim.study_uid, claim.sender, folder.spool(claim.id), objects
    )
