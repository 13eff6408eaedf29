"""The ledger's states of a study, from complete to purged. docs/node.md explains each state."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from qa_node.node.faults import StudyFault, to_json
from qa_node.node.ledger.intake import Origin, Priority
from qa_node.node.ledger.part import LedgerPart
from qa_node.runtime.identifiers import short_hash

MAX_ATTEMPTS = 3
# The further state `expected` is that of a study with no object yet. It is never shown.
STATES = ("receiving", "waiting", "queued", "assessing", "done", "held", "failed", "discarding", "discarded")


class StudyRow(NamedTuple):
    """A study as the ledger held it at one moment. schema.py explains the fields.

    `aborted_at` is the revision at which a sender last aborted, or None if every such transfer has been resumed.
    `refused` joins the UIDs of the objects that the node has refused and still lacks, or is None if there are none.
    """

    id: str
    study_uid: str
    state: str
    origin: str
    sender: str
    priority: int
    last_received: float
    revision: int
    forced: bool
    assessed_objects: str | None
    released_revision: int | None
    aborted_at: int | None
    refused: str | None

    @property
    def is_released(self) -> bool:
        """Whether a person has released it, and nothing has arrived or been assessed since."""
        return self.released_revision == self.revision

    @property
    def gaps(self) -> dict[str, str]:
        """Why the study may lack images: each code of a note, with a name that changes if that happens again."""
        names = {
            "transfer_aborted": self.aborted_at and f"revision {self.aborted_at}",
            "images_refused": self.refused and short_hash(self.refused),
        }
        return {code: name for code, name in names.items() if name}


_ROW = f"""{", ".join(StudyRow._fields[:-2])},
    (SELECT max(aborts.revision) FROM aborts WHERE study_id = id),
    (SELECT group_concat(sop_uid) FROM refusals WHERE study_id = id
     AND NOT EXISTS (SELECT 1 FROM instances WHERE study_id = id AND sop_uid = refusals.sop_uid))"""


class Studies(LedgerPart):
    """The queue of studies, and their retention."""

    def finished(self) -> dict[str, tuple[str, str | None]]:
        """Returns the sender and the scanner of each study that is done or held, by its id."""
        rows = self._run("SELECT id, sender, scanner FROM studies WHERE state IN ('done', 'held')")
        return {study_id: (sender, scanner) for study_id, sender, scanner in rows}

    def get(self, study_id: str) -> StudyRow | None:
        """Returns the study with this id, or None."""
        rows = self._run(f"SELECT {_ROW} FROM studies WHERE id = ?", study_id)
        return StudyRow(*rows[0]) if rows else None

    def unfinished(self, *, for_worker: bool = False) -> list[StudyRow]:
        """Returns the studies that may be breast MR, and are arriving or queued.

        `for_worker` leaves out those that are not live, and those that have ended a worker while they arrived.
        """
        rows = self._run(
            f"SELECT {_ROW} FROM studies WHERE state IN ('receiving', 'waiting', 'queued') AND priority >= ? "
            "AND NOT (? AND (origin != 'live' OR ended_a_worker))",
            *(Priority.MAYBE_BREAST_MR, for_worker),
        )
        return [StudyRow(*row) for row in rows]

    def restart_idle_times(self) -> None:
        """Restarts the idle time of each open study, since nothing could arrive while the node was stopped."""
        self._run("UPDATE studies SET last_received = ? WHERE state IN ('receiving', 'waiting')", self._clock())

    def queue_quiet(self, idle_seconds: float, pair_wait_seconds: float, sending: Collection[str]) -> None:
        """Queues the studies that have been quiet for long enough, except those whose id is in `sending`."""
        for state, seconds in (("receiving", idle_seconds), ("waiting", pair_wait_seconds)):
            self._run(
                "UPDATE studies SET state = 'queued', reason = NULL WHERE state = ? AND last_received <= ? "
                "AND id NOT IN (SELECT value FROM json_each(?))",
                *(state, self._clock() - seconds, json.dumps(list(sending))),
            )

    def queue_now(self, study_id: str, *, assess_anew: bool = False) -> None:
        """Queues a study so that it waits for no more objects. With `assess_anew`, its result is not reused."""
        self._run(
            "UPDATE studies SET state = 'queued', reason = NULL, attempts = 0, forced = 1, "
            "assessed_objects = CASE WHEN NOT ? THEN assessed_objects END WHERE id = ?",
            *(assess_anew, study_id),
        )

    def queue_after_damage(self, study_id: str) -> None:
        """Has a finished study assessed again, because a file of it is damaged. Its routes pause until then."""
        self._run(
            "UPDATE studies SET assessed_objects = NULL, revision = revision + 1, "
            "state = CASE WHEN state IN ('done', 'assessing') THEN 'queued' ELSE state END WHERE id = ?",
            study_id,
        )

    def queue_for_new_rules(self, study_id: str) -> None:
        """Has a study assessed again, because the rules under which it was let through have changed."""
        self._run(
            "UPDATE studies SET assessed_objects = NULL, attempts = 0, "
            "forced = forced OR state IN ('done', 'held', 'failed'), "  # it has waited for its images before
            "state = CASE WHEN state IN ('done', 'held', 'failed') THEN 'queued' ELSE state END WHERE id = ?",
            study_id,
        )

    def claim(self) -> StudyRow | None:
        """Takes the next queued study for assessment. Live breast studies come first, and other modalities last."""
        with self._transaction():
            rows = self._run(
                "SELECT id FROM studies WHERE state = 'queued' "
                "ORDER BY priority < ?, origin != ?, priority DESC, attempts, last_received LIMIT 1",
                *(Priority.MAYBE_BREAST_MR, Origin.LIVE),
            )
            if not rows:
                return None
            self._run(
                "UPDATE studies SET state = 'assessing', attempts = attempts + 1, concluded = 0, changed = ? "
                "WHERE id = ?",
                *(self._clock(), rows[0]["id"]),
            )
            return self.get(rows[0]["id"])

    def conclude(self, claim: StudyRow, faults: Iterable[StudyFault]) -> bool:
        """Stores the study's faults, and lets its report go. Returns False if the study has changed meanwhile."""
        return self._change(
            "UPDATE studies SET concluded = 1, faults = ?, assessed_objects = NULL, released_revision = NULL "
            "WHERE id = ? AND state = 'assessing' AND revision = ?",
            *(to_json(faults), claim.id, claim.revision),
        )

    def settle(self, claim: StudyRow, state: str, reason: str | None = None) -> bool:
        """Ends an assessment with `state`. Returns False, and changes nothing, if the study has changed meanwhile."""
        return self._change(
            "UPDATE studies SET state = ?, reason = ?, attempts = 0, forced = 0, changed = ? "
            "WHERE id = ? AND state = 'assessing' AND revision = ?",
            *(state, reason, self._clock(), claim.id, claim.revision),
        )

    def keep_assessed(
        self, study_id: str, objects: str, fingerprint: str, scanner: str | None, accession: str | None
    ) -> None:
        """Stores the hash of the objects that were assessed, and what the assessed images say about the study."""
        self._run(
            "UPDATE studies SET assessed_objects = ?, fingerprint = ?, scanner = ?, accession = ? WHERE id = ?",
            *(objects, fingerprint, scanner, accession, study_id),
        )

    def fail(self, study_id: str, reason: str) -> None:
        """Marks a study as failed, whatever its state."""
        self._run("UPDATE studies SET state = 'failed', attempts = 0, reason = ? WHERE id = ?", reason, study_id)

    def requeue_unfinished(self, reason: str, *, counts: bool = True) -> None:
        """Queues the study that was being assessed again. After MAX_ATTEMPTS attempts that count, it has failed."""
        self._run(
            "UPDATE studies SET state = CASE WHEN attempts - ?1 < ?2 THEN 'queued' ELSE 'failed' END, "
            "reason = ?3 || ' (attempt ' || attempts || ' of ' || ?2 || ')', attempts = attempts - ?1 "
            "WHERE state = 'assessing'",
            *(0 if counts else 1, MAX_ATTEMPTS, reason),
        )

    def any_failed(self) -> bool:
        """Returns whether a study is in the state `failed`."""
        return bool(self._run("SELECT 1 FROM studies WHERE state = 'failed' LIMIT 1"))

    def confirm_recovered(self, study_id: str) -> None:
        """Lets a recovered study be reported and routed like a live one."""
        self._run("UPDATE studies SET origin = 'live' WHERE id = ? AND origin = 'recovered'", study_id)

    def discard(self, study_id: str) -> None:
        """Has the running node delete a study's images."""
        self._run("UPDATE studies SET state = 'discarding', reason = NULL WHERE id = ?", study_id)

    def purgeable(self, retention_seconds: float | None, hold_seconds: float, only: str | None = None) -> list[str]:
        """Returns the ids of the studies whose images and patient data are to be deleted now.

        These are the discarded ones, and the finished ones that are old enough and have nothing left to send. One
        that waits for a person's decision is kept for at least `hold_seconds`. With `only`, one id is tested.
        """
        now = self._clock()
        rows = self._run(
            """SELECT id FROM studies WHERE state = 'discarding' AND id = coalesce(?1, id) UNION
            SELECT id FROM studies INDEXED BY studies_to_purge
            WHERE state IN ('done', 'discarded') AND has_patient_data AND changed <= ?2 AND id = coalesce(?1, id)
                AND NOT EXISTS (SELECT 1 FROM reports WHERE study_id = id AND +delivery = 'pending')
                AND NOT EXISTS (SELECT 1 FROM routings AS r WHERE study_id = id AND +r.state = 'pending')
                AND (changed <= ?3 OR NOT (origin = 'recovered' OR priority >= ?4
                    AND EXISTS (SELECT 1 FROM routings AS r WHERE study_id = id AND +r.state = 'held')))""",
            only,
            None if retention_seconds is None else now - retention_seconds,
            now - hold_seconds,
            Priority.MAYBE_BREAST_MR,
        )
        return [row["id"] for row in rows]

    def purge(self, study_id: str) -> None:
        """Records that a study's images and patient data have been deleted.

        A discarded study also forgets its objects, and what was routed, released and alerted. A resend starts afresh.
        """
        with self._transaction(durable=True):
            was_discarded = self._change(
                "UPDATE studies SET state = 'discarded', origin = 'live', instances = 0, ended_a_worker = 0, "
                "assessed_objects = NULL, faults = '[]', released_revision = NULL "
                "WHERE id = ? AND state = 'discarding'",
                study_id,
            )
            if was_discarded:
                for table in ("instances", "aborts", "refusals", "routings", "routed_objects"):
                    self._run(f"DELETE FROM {table} WHERE study_id = ?", study_id)
                self._run("UPDATE releases SET is_void = 1 WHERE study_id = ?", study_id)
                self._run("UPDATE alerts SET faults = '[]' WHERE study_id = ?", study_id)
            self._run("UPDATE instances SET offset = NULL WHERE study_id = ?", study_id)
            self._run(
                "UPDATE studies SET spooled_bytes = 0, accession = NULL, has_patient_data = "
                "EXISTS (SELECT 1 FROM reports WHERE study_id = id AND +delivery = 'pending') WHERE id = ?",
                study_id,
            )
