"""The ledger's record of what has arrived: each study's origin, and the index of its spool."""

import json
import time
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import NamedTuple

from qa_node.node.ledger.part import LedgerPart
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.spool import Record, verified_record


class Origin(StrEnum):
    """How a study came to the node. Only a live one is routed by itself, or raises alerts."""

    LIVE = "live"
    PULLED = "pulled"
    PULLED_WITH_REPORTS = "pulled_with_reports"
    RECOVERED = "recovered"  # found in a spool that the ledger did not know, so nothing is known of what was sent


class Priority(IntEnum):
    """What a study's headers say it is. A higher value is assessed first."""

    NOT_MR = 0
    OTHER_MR = 1
    MAYBE_BREAST_MR = 2
    BREAST_MR = 3


class Arrival(NamedTuple):
    """What an object says about its study. `is_moved` is true if its C-STORE names a C-MOVE as its cause."""

    study_uid: str
    sender: str
    is_moved: bool
    priority: Priority
    scanner: str | None
    accession: str | None


class StoredObject(NamedTuple):
    """One entry of a spool's index. `offset` is None once retention has deleted the spool."""

    sop_uid: str
    checksum: str
    offset: int | None
    length: int

    def verified_in(self, path: Path) -> Record | None:
        """Returns its record, or None if it is not in the spool `path` as it was received."""
        return None if self.offset is None else verified_record(path, self.offset, self.sop_uid, self.checksum)


@dataclass
class Transfer:
    """What one association has sent of one study. A sequence is named as `identity.sequence_of` does.

    `sop_uids` includes the objects that the node already had. `new_sequences` are those of the other objects.
    """

    sop_uids: set[str] = field(default_factory=set)
    new_sequences: set[str | None] = field(default_factory=set)
    last_sequence: str | None = None


def _channel(sender: str, *, is_moved: bool) -> str:
    return f"{sender} {'C-MOVE' if is_moved else 'C-STORE'}"


class Intake(LedgerPart):
    """Studies and objects as they arrive."""

    def id_of(self, study_uid: str) -> str | None:
        """Returns the id of the study with this UID, or None if the ledger has none."""
        rows = self._run("SELECT id FROM studies WHERE study_uid = ?", study_uid)
        return rows[0][0] if rows else None

    def expect(self, study_uid: str, origin: Origin, study_id: str | None = None) -> str:
        """Returns a study's id. An unknown study is first entered as `expected`, with this origin.

        The entry is on disk before the study's spool is. So a spool without an entry means that the ledger was lost.
        """
        if known := self.id_of(study_uid):
            return known
        study_id = study_id or opaque_id(study_uid)
        with self._transaction(durable=True):
            self._run(
                "INSERT OR IGNORE INTO studies (id, study_uid, state, origin) VALUES (?, ?, 'expected', ?)",
                *(study_id, study_uid, origin),
            )
        return self.id_of(study_uid) or study_id

    def expect_pull(self, study_uid: str, *, send_reports: bool) -> str:
        """Records that a study is about to be pulled, and returns its id. A study that came by itself stays live."""
        origin = Origin.PULLED_WITH_REPORTS if send_reports else Origin.PULLED
        study_id = self.expect(study_uid, origin)
        with self._transaction(durable=True):
            self._run(
                "UPDATE studies SET origin = ?, pull_channel = NULL, assessed_objects = NULL "
                "WHERE id = ? AND (origin != 'live' OR state IN ('expected', 'discarded'))",
                *(origin, study_id),
            )
        return study_id

    def note_failed_pull(self, study_id: str, archive: str) -> None:
        """If a failed pull has brought nothing, only a late C-MOVE from this AE title still counts as that pull."""
        channel = _channel(archive, is_moved=True)
        self._run("UPDATE studies SET pull_channel = coalesce(pull_channel, ?) WHERE id = ?", channel, study_id)

    def announce(self, arrival: Arrival, *, is_from_route: bool = False) -> str:
        """Records what an arriving object says about its study, and returns the study's id.

        All objects of a pull come from one sender in one way. If a pulled study also comes in another way, then
        someone has sent it by themselves, and it becomes live. A route that sends a study back does not count.
        """
        study_id = self.expect(arrival.study_uid, Origin.LIVE)
        channel = _channel(arrival.sender, is_moved=arrival.is_moved)
        with self._transaction():
            self.describe(study_id, arrival)
            self._run("UPDATE studies SET pull_channel = coalesce(pull_channel, ?) WHERE id = ?", channel, study_id)
            if not is_from_route:
                self._run(
                    "UPDATE studies SET origin = 'live', assessed_objects = NULL, last_received = ?, "
                    "state = CASE WHEN state IN ('done', 'assessing') THEN 'receiving' ELSE state END "
                    "WHERE id = ? AND origin IN ('pulled', 'pulled_with_reports') AND pull_channel != ?",
                    *(self._clock(), study_id, channel),
                )
        return study_id

    def describe(self, study_id: str, arrival: Arrival) -> None:
        """Stores the sender of a study's first object, and the details of its object with the highest priority."""
        self._run(
            "UPDATE studies SET sender = ?, received_at = ? WHERE id = ? AND state = 'expected'",
            *(arrival.sender, time.time(), study_id),
        )
        self._run(
            "UPDATE studies SET priority = ?1, scanner = ?2, accession = ?3, has_patient_data = 1 "
            "WHERE id = ?4 AND (priority < ?1 OR state IN ('expected', 'discarded'))",
            *(arrival.priority, arrival.scanner, arrival.accession, study_id),
        )

    def add(self, study_id: str, record: Record) -> None:
        """Indexes an object that has been appended to the study's spool. The study is then `receiving`."""
        with self._transaction():
            self._run(
                "UPDATE studies SET state = 'receiving', reason = NULL, attempts = 0, forced = 0, "
                "has_patient_data = 1, revision = revision + 1, last_received = ?, spooled_bytes = ?, instances = "
                "instances + NOT EXISTS (SELECT 1 FROM instances WHERE study_id = id AND sop_uid = ?) "
                "WHERE id = ?",
                *(self._clock(), record.end, record.label.sop_uid, study_id),
            )
            self._run(
                "INSERT OR REPLACE INTO instances SELECT id, ?, ?, ?, ?, revision FROM studies WHERE id = ?",
                *(record.label.sop_uid, record.label.checksum, record.offset, record.length, study_id),
            )

    def note_resend(self, study_id: str) -> None:
        """Records that a stored object came again. That restarts the idle time, and revives a failed study."""
        self._run(
            "UPDATE studies SET state = 'receiving', reason = NULL, attempts = 0, last_received = ? "
            "WHERE id = ? AND state IN ('receiving', 'waiting', 'failed')",
            *(self._clock(), study_id),
        )

    def note_refusal(self, study_id: str, sop_uid: str) -> None:
        """Records that the node has refused an object of this study. Until that arrives, the study is not whole."""
        with self._transaction():
            if self._change("INSERT OR IGNORE INTO refusals VALUES (?, ?)", study_id, sop_uid):
                self._run(
                    "UPDATE studies SET state = 'receiving', reason = NULL, assessed_objects = NULL, last_received = ? "
                    "WHERE id = ? AND spooled_bytes AND state != 'discarding'",
                    *(self._clock(), study_id),
                )

    def end_transfer(self, study_id: str, transfer: Transfer, *, aborted: bool) -> None:
        """Records that an association has ended. If it has resumed an aborted transfer, the study is judged anew.

        It has if it brought new images of the sequence in which that transfer broke off, or if all of its objects have
        now come again. A PACS may use one association for each series or image.
        """
        with self._transaction():
            for rowid, sop_uids, sequence in self._run(
                "SELECT rowid, sop_uids, sequence FROM aborts WHERE study_id = ?", study_id
            ):
                rest = set(json.loads(sop_uids)) - transfer.sop_uids
                if rest and sequence not in transfer.new_sequences - {None}:
                    self._run("UPDATE aborts SET sop_uids = ? WHERE rowid = ?", json.dumps(list(rest)), rowid)
                else:
                    self._run("DELETE FROM aborts WHERE rowid = ?", rowid)
                    self._run(
                        "UPDATE studies SET assessed_objects = NULL, state = CASE WHEN "
                        "state IN ('done', 'assessing', 'waiting') THEN 'receiving' ELSE state END WHERE id = ?",
                        study_id,
                    )
            if aborted:
                self._run(
                    "INSERT INTO aborts SELECT id, revision, ?, ? FROM studies WHERE id = ? AND state = 'receiving'",
                    *(json.dumps(list(transfer.sop_uids)), transfer.last_sequence, study_id),
                )

    def lacks_purged_objects(self, study_id: str) -> bool:
        """Returns whether retention has deleted an object of this study that has not come again."""
        rows = self._run(
            "SELECT 1 FROM instances WHERE study_id = ? GROUP BY sop_uid HAVING count(offset) = 0 LIMIT 1", study_id
        )
        return bool(rows)

    def forget_purged(self, study_id: str) -> None:
        """Forgets the objects that retention has deleted, because others have replaced them."""
        with self._transaction():
            self._run("DELETE FROM instances WHERE study_id = ? AND offset IS NULL", study_id)
            count = "SELECT count(DISTINCT sop_uid) FROM instances WHERE study_id = id"
            self._run(f"UPDATE studies SET instances = ({count}) WHERE id = ?", study_id)

    def newest_copy(self, study_id: str, sop_uid: str) -> StoredObject | None:
        """Returns the object that last arrived under this UID, or None."""
        rows = self._run(
            "SELECT sop_uid, checksum, offset, length FROM instances WHERE study_id = ? AND sop_uid = ? "
            "ORDER BY revision DESC LIMIT 1",
            *(study_id, sop_uid),
        )
        return StoredObject(*rows[0]) if rows else None

    def objects(self, study_id: str) -> list[StoredObject]:
        """Returns every object that the study has received, in the order of arrival."""
        rows = self._run(
            "SELECT sop_uid, checksum, offset, length FROM instances WHERE study_id = ? ORDER BY revision", study_id
        )
        return [StoredObject(*row) for row in rows]

    def indexed_bytes(self) -> dict[str, int]:
        """Returns, for each study's id, how many bytes of its spool are indexed."""
        return dict(map(tuple, self._run("SELECT id, spooled_bytes FROM studies")))
