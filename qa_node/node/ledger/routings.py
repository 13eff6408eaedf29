"""The ledger's record of routing: what each route is owed, what it has acknowledged, and who released what."""

import json
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.ledger.table import Table, retry_seconds


class RouteDecision(NamedTuple):
    """The UIDs of the objects that a route should have of a study. With a `hold_reason`, none is sent for now."""

    route: str
    sop_uids: Sequence[str]
    hold_reason: str | None


class Routing(NamedTuple):
    """A study that is due on a route."""

    study_id: str
    route: str
    attempts: int


class Routings(Table):
    """For each study and route: held, pending or sent."""

    def decide(self, study: StudyRow, decision: RouteDecision) -> None:
        """Stores a decision about this revision of the study. Call it in a transaction."""
        key = study.id, decision.route
        self._run("DELETE FROM routed_objects WHERE study_id = ? AND route = ? AND outcome = 'owed'", *key)
        unsent = set(decision.sop_uids) - self.outcomes(*key).keys()
        if decision.sop_uids and not unsent:
            state, reason = "sent", None
        elif decision.hold_reason:
            state, reason = "held", decision.hold_reason
        else:
            state, reason = "pending", None
            self._run(
                "INSERT INTO routed_objects SELECT ?, ?, value, 'owed' FROM json_each(?)",
                *key,
                json.dumps(list(unsent)),
            )
        self._run("INSERT OR REPLACE INTO routings VALUES (?, ?, ?, ?, ?, 0, 0)", *key, state, reason, study.revision)

    def keep_decisions(self, study: StudyRow) -> None:
        """Makes the earlier decisions hold for this revision too, since it brought nothing new."""
        self._run("UPDATE routings SET revision = ? WHERE study_id = ?", study.revision, study.id)

    def hold_all(self, study_id: str, reason: str) -> None:
        """Stops what is pending for a study on any route, including routes that are no longer in the settings."""
        self._run(
            "UPDATE routings SET state = 'held', reason = ? WHERE study_id = ? AND +state = 'pending'", reason, study_id
        )

    def outcomes(self, study_id: str, route: str) -> dict[str, str]:
        """Returns, for the UID of each object that was meant for a route: owed, sent or refused."""
        rows = self._run(
            "SELECT sop_uid, outcome FROM routed_objects WHERE study_id = ? AND route = ?", study_id, route
        )
        return dict(map(tuple, rows))

    def is_returned(self, study_id: str, route: str, sop_uid: str, sender: str) -> bool:
        """Returns whether this object was meant for the route, and `sender` is not the one that the study came from."""
        rows = self._run(
            "SELECT 1 FROM routed_objects JOIN studies ON id = study_id "
            "WHERE study_id = ? AND route = ? AND sop_uid = ? AND sender != ?",
            *(study_id, route, sop_uid, sender),
        )
        return bool(rows)

    def has_same_images(self, route: str, fingerprint: str, study_id: str) -> bool:
        """Returns whether another study with this fingerprint of its pixels has been routed there."""
        rows = self._run(
            "SELECT 1 FROM studies JOIN routings ON study_id = id "
            "WHERE fingerprint = ? AND id != ? AND route = ? AND +routings.state != 'held'",
            *(fingerprint, study_id, route),
        )
        return bool(rows)

    def next_due(self, route: str) -> Routing | None:
        """Returns the next study to send on a route. One with objects that are not yet assessed waits."""
        rows = self._run(
            "SELECT study_id, route, routings.attempts FROM routings JOIN studies ON id = study_id "
            "WHERE routings.state = 'pending' AND route = ? AND next_attempt <= ? "
            "AND routings.revision = studies.revision AND studies.state != 'discarding' ORDER BY next_attempt LIMIT 1",
            *(route, self._clock()),
        )
        return Routing(*rows[0]) if rows else None

    def owed(self, routing: Routing) -> list[StoredObject]:
        """Returns the newest assessed copy of each object that is still to be sent, in the order of arrival."""
        rows = self._run(
            "SELECT sop_uid, checksum, offset, length, max(instances.revision) AS newest "
            "FROM routings JOIN routed_objects USING (study_id, route) JOIN instances USING (study_id, sop_uid) "
            "WHERE study_id = ? AND route = ? AND state = 'pending' AND outcome = 'owed' "
            "AND instances.revision <= routings.revision GROUP BY sop_uid ORDER BY newest",
            *routing[:2],
        )
        return [StoredObject(*row[:4]) for row in rows]

    def set_outcome(self, routing: Routing, sop_uid: str, outcome: str) -> None:
        """Records that the destination has acknowledged an object (`sent`), or will never take it (`refused`)."""
        self._run(
            "INSERT OR REPLACE INTO routed_objects VALUES (?, ?, ?, ?)",
            routing.study_id,
            routing.route,
            sop_uid,
            outcome,
        )

    def finish(self, routing: Routing) -> bool:
        """Marks the study as sent on this route if nothing more is owed. Returns whether that is so."""
        outcomes = list(self.outcomes(*routing[:2]).values())
        refused = outcomes.count("refused")
        with self._transaction(durable=True):
            rows = self._run(
                "UPDATE routings SET state = 'sent', reason = ?3 WHERE study_id = ?1 AND route = ?2 "
                "AND +state = 'pending' AND NOT EXISTS "
                "(SELECT 1 FROM routed_objects WHERE study_id = ?1 AND route = ?2 AND outcome = 'owed') RETURNING 1",
                *routing[:2],
                f"it refused {refused} objects that are no MR images" if refused else None,
            )
        return bool(rows)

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

    def release(self, study_id: str, by: str, reason: str, codes: Collection[str]) -> None:
        """Records a release of the study as it is now. `codes` are its findings. Call it in a transaction."""
        self._run("INSERT INTO releases VALUES (?, ?, ?, ?)", study_id, by, reason, time.time())
        self._run(
            "UPDATE studies SET released_revision = revision, released_codes = ? WHERE id = ?",
            *(json.dumps(list(codes)), study_id),
        )
