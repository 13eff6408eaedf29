"""The ledger's record of routing: what each route is owed, what it has acknowledged, and who released what."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from qa_node.node.faults import StudyFault, from_json, to_json
from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.part import LedgerPart, retry_seconds
from qa_node.node.ledger.studies import StudyRow


class Outcome(StrEnum):
    """What becomes of one object on one route."""

    OWED = "owed"  # the study is pending until the destination takes it
    OPTIONAL = "optional"  # the same, but it is left out if the destination refuses it
    SENT = "sent"
    REFUSED = "refused"
    FAULTY = "faulty"  # its run has a fault, or was repeated
    LATE = "late"  # it may be the destination's own result


MEANT_FOR_ROUTE = (Outcome.OWED, Outcome.OPTIONAL, Outcome.SENT, Outcome.REFUSED)
_LEFT_OUT = {
    Outcome.REFUSED: "it refused {} objects that are not of the dynamic run",
    Outcome.FAULTY: "{} objects of a failed run stay behind",
    Outcome.LATE: "{} late objects stay behind, since they may be its own results",
}


class RouteDecision(NamedTuple):
    """What becomes of the objects that a route lacks, by their UIDs. With a `hold_reason`, none is sent.

    `would_hold` is a reason or empty in shadow mode. Otherwise it is None, which keeps what shadow mode has recorded.
    """

    route: str
    objects: Mapping[str, Outcome]
    hold_reason: str | None
    would_hold: str | None = None


class Routing(NamedTuple):
    """A study that is due on a route."""

    study_id: str
    route: str
    attempts: int


class Routings(LedgerPart):
    """For each study and route: held, pending or sent."""

    def decide(self, study: StudyRow, decision: RouteDecision) -> None:
        """Stores a decision about this revision of the study. Call it in a transaction."""
        key = study.id, decision.route
        self._run("DELETE FROM routed_objects WHERE study_id = ? AND route = ? AND outcome != 'sent'", *key)
        self._run(
            "INSERT OR REPLACE INTO routed_objects SELECT ?, ?, key, value, NULL FROM json_each(?)",
            *(*key, json.dumps(decision.objects)),
        )
        self._run(
            "INSERT OR REPLACE INTO routings VALUES (?1, ?2, ?3, ?4, "
            "nullif(coalesce(?5, (SELECT would_hold FROM routings WHERE study_id = ?1 AND route = ?2)), ''), ?6, 0, 0)",
            *key,
            *("held" if decision.hold_reason else "pending", decision.hold_reason, decision.would_hold, study.revision),
        )
        self.finish(*key)

    def keep_decisions(self, study: StudyRow) -> None:
        """Makes the earlier decisions hold for this revision too, since it brought nothing new."""
        self._run("UPDATE routings SET revision = ? WHERE study_id = ?", study.revision, study.id)

    def hold_all(self, study_id: str, reason: str) -> None:
        """Stops what is pending for a study on any route, including routes that are no longer in the settings."""
        self._run(
            "UPDATE routings SET state = 'held', reason = ? WHERE study_id = ? AND +state = 'pending'", reason, study_id
        )

    def hold_unreleased(self, route: str, reason: str) -> list[str]:
        """Holds each study that is pending on a route, unless a release has just let it go. Returns their ids."""
        rows = self._run(
            "SELECT id FROM routings JOIN studies ON id = study_id "
            "WHERE routings.state = 'pending' AND route = ? AND released_revision IS NOT studies.revision",
            route,
        )
        for (study_id,) in rows:
            self._run(
                "UPDATE routings SET state = 'held', reason = ? WHERE study_id = ? AND route = ?",
                *(reason, study_id, route),
            )
        return [study_id for (study_id,) in rows]

    def outcomes(self, study_id: str, route: str) -> dict[str, str]:
        """Returns the `Outcome` for the UID of each object that has one on this route."""
        rows = self._run(
            "SELECT sop_uid, outcome FROM routed_objects WHERE study_id = ? AND route = ?", study_id, route
        )
        return dict(map(tuple, rows))

    def identities_sent(self, study_id: str, route: str) -> dict[str, str]:
        """Returns, for the UID of each object that the route has, the hash of the patient that its copy names."""
        rows = self._run(
            "SELECT sop_uid, identity FROM routed_objects WHERE study_id = ? AND route = ? AND identity NOTNULL",
            *(study_id, route),
        )
        return dict(map(tuple, rows))

    def is_returned(self, study_id: str, route: str, sop_uid: str, sender: str) -> bool:
        """Returns whether this object was meant for the route, and `sender` is not the one that the study came from."""
        rows = self._run(
            "SELECT outcome FROM routed_objects JOIN studies ON id = study_id "
            "WHERE study_id = ? AND route = ? AND sop_uid = ? AND sender != ?",
            *(study_id, route, sop_uid, sender),
        )
        return any(outcome in MEANT_FOR_ROUTE for (outcome,) in rows)

    def earlier_copies(self, route: str, fingerprint: str, study_id: str) -> set[str | None]:
        """Returns the hash of the patient of each earlier study that has these pixels and has been routed there."""
        rows = self._run(
            "SELECT (SELECT identity FROM reports WHERE study_id = id ORDER BY version DESC) "
            "FROM studies JOIN routings ON study_id = id WHERE fingerprint = ? AND route = ? "
            "AND +routings.state != 'held' AND studies.rowid < (SELECT rowid FROM studies WHERE id = ?)",
            *(fingerprint, route, study_id),
        )
        return {identity for (identity,) in rows}

    def next_due(self, route: str) -> Routing | None:
        """Returns the next study to send on a route. One that is still to be assessed waits."""
        rows = self._run(
            "SELECT study_id, route, routings.attempts FROM routings JOIN studies ON id = study_id "
            "WHERE routings.state = 'pending' AND route = ? AND next_attempt <= ? "
            "AND routings.revision = studies.revision "
            "AND (studies.state IN ('done', 'held', 'failed') OR studies.state = 'assessing' AND concluded) "
            "ORDER BY next_attempt LIMIT 1",
            *(route, self._clock()),
        )
        return Routing(*rows[0]) if rows else None

    def owed(self, routing: Routing) -> list[StoredObject]:
        """Returns the newest assessed copy of each object that is still to be sent. The optional ones come last."""
        rows = self._run(
            "SELECT sop_uid, checksum, offset, length, max(instances.revision) AS newest "
            "FROM routings JOIN routed_objects USING (study_id, route) JOIN instances USING (study_id, sop_uid) "
            "WHERE study_id = ? AND route = ? AND state = 'pending' AND outcome IN ('owed', 'optional') "
            "AND instances.revision <= routings.revision GROUP BY sop_uid ORDER BY outcome != 'owed', newest",
            *routing[:2],
        )
        return [StoredObject(*row[:4]) for row in rows]

    def set_outcome(self, routing: Routing, sop_uid: str, outcome: Outcome, identity: str | None = None) -> None:
        """Records that the destination has acknowledged an object (`sent`), or will never take it (`refused`).

        Nothing is recorded of a study that has been discarded meanwhile.
        """
        self._run(
            "INSERT OR REPLACE INTO routed_objects SELECT study_id, route, ?, ?, ? FROM routings "
            "WHERE study_id = ? AND route = ?",
            *(sop_uid, outcome, identity, *routing[:2]),
        )

    def finish(self, study_id: str, route: str) -> bool:
        """Marks a pending study as sent if nothing more is to go. Returns whether it did. Call it in a transaction."""
        counts = Counter(self.outcomes(study_id, route).values())
        if counts[Outcome.OWED] or counts[Outcome.OPTIONAL]:
            return False
        left_out = "; ".join(text.format(counts[outcome]) for outcome, text in _LEFT_OUT.items() if counts[outcome])
        return self._change(
            "UPDATE routings SET state = 'sent', reason = ? WHERE study_id = ? AND route = ? AND +state = 'pending'",
            *(left_out or None, study_id, route),
        )

    def attempt_failed(self, routing: Routing, error: str) -> int:
        """Records a failed attempt. Returns the seconds until the next."""
        pause = retry_seconds(routing.attempts + 1)
        self._run(
            "UPDATE routings SET reason = ?, attempts = attempts + 1, next_attempt = ? "
            "WHERE study_id = ? AND route = ? AND +state = 'pending'",
            *(error, self._clock() + pause, *routing[:2]),
        )
        return pause

    def pending_routes(self) -> dict[str, bool]:
        """Returns the name of each route that is owed a study, and whether an attempt to send on it has failed."""
        rows = self._run("SELECT route, max(attempts) > 0 FROM routings WHERE state = 'pending' GROUP BY route")
        return {route: bool(has_failed) for route, has_failed in rows}

    def release(self, study_id: str, by: str, reason: str, faults: Iterable[StudyFault]) -> None:
        """Records that a person has seen these faults, and lets the study go. Call it in a transaction."""
        self._run("INSERT INTO releases VALUES (?, ?, ?, ?, ?, 0)", study_id, by, reason, time.time(), to_json(faults))
        self._run("UPDATE studies SET released_revision = revision WHERE id = ?", study_id)

    def released_faults(self, study_id: str) -> set[StudyFault]:
        """Returns the faults that the releases of a study have named."""
        rows = self._run("SELECT faults FROM releases WHERE study_id = ? AND NOT is_void", study_id)
        return {fault for (faults,) in rows for fault in from_json(faults)}
