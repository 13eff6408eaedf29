"""The ledger, which alone decides what is pending.

A study goes receiving -> queued -> assessing -> done. It is waiting while it lacks its DCE pair, held if it has two
identities, and failed after too many attempts. Any new instance takes it back to receiving.
"""

import json
import sqlite3
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from qa_node.node.schema import FORMAT, SCHEMA
from qa_node.node.spool import Label, Record
from qa_node.runtime.database import Database

MAX_ATTEMPTS = 3
STATES = ("receiving", "waiting", "queued", "assessing", "done", "held", "failed", "discarding", "discarded")


class Claim(NamedTuple):
    """A study taken for assessment, as it was at that moment."""

    id: str
    study_uid: str
    sender: str
    last_received: float
    spooled_bytes: int
    forced: bool


class Report(NamedTuple):
    """One version of a study's report. `result` is the study as results.json holds it, with its model."""

    study_id: str
    version: int
    result: dict[str, Any]


class Ledger(Database):
    """The ledger's SQLite file. `clock` returns the time in seconds."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.time) -> None:
        super().__init__(path, SCHEMA, FORMAT)
        self.clock = clock

    # Receiving

    def note_resend(self, study_id: str, label: Label) -> bool:
        """Returns whether the object is stored already, or is the node's own report. A failed study starts anew."""
        if self._run("SELECT 1 FROM reports WHERE sop_uid = ?1 OR capture_uid = ?1", label.sop_uid):
            return True
        same = "SELECT 1 FROM instances WHERE study_id = ? AND sop_uid = ? AND checksum = ? AND offset IS NOT NULL"
        if not self._run(same, study_id, label.sop_uid, label.checksum):
            return False
        self._run(
            "UPDATE studies SET state = 'receiving', reason = NULL, attempts = 0, last_received = ? "
            "WHERE id = ? AND state IN ('receiving', 'waiting', 'failed')",
            *(self.clock(), study_id),
        )
        return True

    def add(self, study_id: str, record: Record) -> None:
        """Indexes an object that has been appended to the study's spool. The study is then `receiving`."""
        label = record.label
        with self._transaction():
            self._run(
                "INSERT OR REPLACE INTO instances VALUES (?, ?, ?, ?, ?)",
                study_id,
                label.sop_uid,
                label.checksum,
                record.offset,
                record.length,
            )
            self._run(
                "INSERT INTO studies (id, study_uid, sender, state, last_received, changed, spooled_bytes) "
                "VALUES (?1, ?2, ?3, 'receiving', ?4, ?4, ?5) ON CONFLICT DO UPDATE SET state = 'receiving', "
                "reason = NULL, attempts = 0, forced = 0, last_received = ?4, spooled_bytes = ?5",
                *(study_id, label.study_uid, label.sender, self.clock(), record.end),
            )

    def spooled_bytes(self) -> dict[str, int]:
        """Returns how many bytes of each study's spool are indexed."""
        return dict(map(tuple, self._run("SELECT id, spooled_bytes FROM studies WHERE spooled_bytes > 0")))

    def restart_clocks(self) -> None:
        """Restarts the idle time of each open study, since nothing could arrive while the node was stopped."""
        self._run("UPDATE studies SET last_received = ? WHERE state IN ('receiving', 'waiting')", self.clock())

    def queue_quiet(self, idle_seconds: float, pair_wait_seconds: float, sending: Collection[str | None]) -> None:
        """Queues the studies that have been quiet for long enough, except those in `sending`."""
        for state, seconds in (("receiving", idle_seconds), ("waiting", pair_wait_seconds)):
            self._run(
                "UPDATE studies SET state = 'queued', reason = NULL WHERE state = ? AND last_received <= ? "
                "AND id NOT IN (SELECT value FROM json_each(?))",
                *(state, self.clock() - seconds, json.dumps(list(filter(None, sending)))),
            )

    # Assessing

    def claim(self) -> Claim | None:
        """Takes the next queued study for assessment. Pulled studies come last."""
        rows = self._run(
            "UPDATE studies SET state = 'assessing', attempts = attempts + 1, changed = ? WHERE id = "
            "(SELECT id FROM studies WHERE state = 'queued' "
            "ORDER BY id IN (SELECT study_id FROM pulls), attempts, last_received LIMIT 1) "
            f"RETURNING {', '.join(Claim._fields)}",
            self.clock(),
        )
        return Claim(*rows[0]) if rows else None

    def look_at(self, study_id: str) -> Claim | None:
        """Returns a study without claiming it, or None if its images have been deleted."""
        rows = self._run(f"SELECT {', '.join(Claim._fields)} FROM studies WHERE id = ? AND spooled_bytes > 0", study_id)
        return Claim(*rows[0]) if rows else None

    def instances(self, claim: Claim) -> list[sqlite3.Row]:
        """Returns the instances that the study had when it was claimed. Those that were purged have no offset."""
        return self._run(
            "SELECT * FROM instances WHERE study_id = ? AND coalesce(offset, 0) < ? ORDER BY offset",
            claim.id,
            claim.spooled_bytes,
        )

    def settle(self, claim: Claim, state: str, reason: str | None = None) -> bool:
        """Ends an assessment with `state`. Returns False, and changes nothing, if more of the study has arrived."""
        return bool(
            self._run(
                "UPDATE studies SET state = ?, reason = ?, attempts = 0, forced = 0, changed = ? "
                "WHERE id = ? AND state = 'assessing' AND spooled_bytes = ? RETURNING id",
                *(state, reason, self.clock(), claim.id, claim.spooled_bytes),
            )
        )

    def requeue_unfinished(self, reason: str, *, counts: bool = True) -> None:
        """Queues the study that was being assessed again. After MAX_ATTEMPTS that count, it has failed."""
        self._run(
            "UPDATE studies SET state = CASE WHEN attempts - ?1 < ?2 THEN 'queued' ELSE 'failed' END, "
            "reason = ?3 || ' (attempt ' || attempts || ' of ' || ?2 || ')', attempts = attempts - ?1 "
            "WHERE state = 'assessing'",
            *(not counts, MAX_ATTEMPTS, reason),
        )

    def seconds_assessing(self) -> float:
        """Returns how long the current assessment has taken, or 0."""
        since = self._run("SELECT min(changed) FROM studies WHERE state = 'assessing'")[0][0]
        return 0 if since is None else self.clock() - since

    # Reporting

    def latest_report(self, study_id: str) -> Report | None:
        """Returns the study's newest report, or None."""
        rows = self._run(
            "SELECT version, result FROM reports WHERE study_id = ? ORDER BY version DESC LIMIT 1", study_id
        )
        return Report(study_id, rows[0]["version"], json.loads(rows[0]["result"])) if rows else None

    def add_report(
        self, claim: Claim, state: str, report: Report, uids: tuple[str, str | None], *, forward: bool
    ) -> bool:
        """Finishes the study with a report. Returns False, and adds none, if more of the study has arrived."""
        with self._transaction(durable=True):
            if not self.settle(claim, state):
                return False
            self._run(
                "UPDATE reports SET delivery = 'superseded' WHERE study_id = ? AND delivery = 'pending'", claim.id
            )
            self._run(
                "INSERT INTO reports (study_id, version, sop_uid, capture_uid, created, verdict, result, delivery) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(claim.id, report.version, *uids, self.clock(), report.result["verdict"], json.dumps(report.result)),
                "pending" if forward else "kept",
            )
        return True

    def claim_delivery(self, lease_seconds: float, study_id: str | None = None) -> sqlite3.Row | None:
        """Returns the next report that is due. It is not due again for `lease_seconds`."""
        rows = self._run(
            "UPDATE reports SET next_attempt = ?1 + ?2, "
            "attempts = attempts + 1 WHERE rowid = (SELECT rowid FROM reports "
            "WHERE delivery = 'pending' AND next_attempt <= ?1 AND study_id = coalesce(?3, study_id) "
            "ORDER BY next_attempt LIMIT 1) RETURNING study_id, version, sop_uid, capture_uid, attempts",
            *(self.clock(), lease_seconds, study_id),
        )
        return rows[0] if rows else None

    def delivered(self, sop_uid: str) -> None:
        """Records that the PACS has stored a report."""
        self._run("UPDATE reports SET delivery = 'sent', delivery_error = NULL WHERE sop_uid = ?", sop_uid)

    def delivery_failed(self, sop_uid: str, error: str, retry_seconds: float) -> None:
        """Records a failed attempt, and when to try again."""
        self._run(
            "UPDATE reports SET delivery_error = ?, next_attempt = ? WHERE sop_uid = ?",
            error,
            self.clock() + retry_seconds,
            sop_uid,
        )

    def mark_pulled(self, study_id: str, *, forward: bool) -> None:
        """Records that a study is being pulled, and whether its reports may be sent."""
        with self._transaction(durable=True):
            self._run("INSERT OR REPLACE INTO pulls VALUES (?, ?)", study_id, forward)

    def may_forward(self, study_id: str) -> bool:
        """Returns False for a pulled study whose reports are only kept."""
        return not self._run("SELECT 1 FROM pulls WHERE study_id = ? AND NOT forward", study_id)

    # Housekeeping

    def purgeable(self, retention_seconds: float | None, study_id: str | None = None) -> list[str]:
        """Returns the ids of the discarded studies, and of those that have been finished and delivered long enough."""
        rows = self._run(
            "SELECT id FROM studies WHERE state = 'discarding' AND id = coalesce(?2, id) UNION "
            "SELECT id FROM studies WHERE state = 'done' AND spooled_bytes > 0 AND changed <= ?1 AND id = "
            "coalesce(?2, id) "
            "AND NOT EXISTS (SELECT 1 FROM reports WHERE study_id = id AND delivery = 'pending')",
            *(None if retention_seconds is None else self.clock() - retention_seconds, study_id),
        )
        return [row["id"] for row in rows]

    def purge(self, study_id: str) -> None:
        """Records that a study's images are deleted. A discarded study also forgets its instances."""
        with self._transaction(durable=True):
            self._run(
                "DELETE FROM instances WHERE study_id = (SELECT id FROM studies WHERE id = ? AND state = 'discarding')",
                study_id,
            )
            self._run("UPDATE instances SET offset = NULL WHERE study_id = ?", study_id)
            self._run(
                "UPDATE studies SET spooled_bytes = 0, state = replace(state, 'discarding', 'discarded') WHERE id = ?",
                study_id,
            )

    def set_state_by_hand(self, study: str, states: Collection[str], new_state: str) -> bool:
        """Moves a study, named by id or UID, to `new_state`. Returns False unless it is in `states` and has images."""
        rows = self._run(
            "UPDATE studies SET state = ?, reason = NULL, attempts = 0, forced = 1 WHERE ? IN (id, study_uid) "
            "AND spooled_bytes > 0 AND state IN (SELECT value FROM json_each(?)) RETURNING id",
            *(new_state, study, json.dumps(list(states))),
        )
        return bool(rows)

    def hurry_deliveries(self) -> None:
        """Makes every pending report due now."""
        self._run("UPDATE reports SET next_attempt = 0 WHERE delivery = 'pending'")

    # Looking

    def overview(self) -> list[dict[str, Any]]:
        """Returns each study, oldest first. A verdict is given only while it covers all that has been received."""
        rows = self._run(
            "SELECT id, study_uid, sender, state, reason, result, version, delivery, delivery_error, "
            "(SELECT count(DISTINCT sop_uid) FROM instances WHERE instances.study_id = id) AS instances, "
            "CASE WHEN state IN ('done', 'held') THEN verdict END AS verdict FROM studies LEFT JOIN reports "
            "ON study_id = id AND version = (SELECT max(version) FROM reports WHERE study_id = id) ORDER BY "
            "last_received"
        )
        studies = [dict(row) for row in rows]
        for study in studies:
            result = study.pop("result")
            study["findings"] = (
                [finding["code"] for finding in json.loads(result)["findings"]] if study["verdict"] else []
            )
        return studies

    def tallies(self) -> dict[str, dict[str, int]]:
        """Returns the number of studies by state, and the numbers of reports by verdict and by delivery."""
        queries = {"state": "studies", "verdict": "reports", "delivery": "reports"}
        return {
            by: dict(map(tuple, self._run(f"SELECT {by}, count(*) FROM {table} GROUP BY 1")))
            for by, table in queries.items()
        }
