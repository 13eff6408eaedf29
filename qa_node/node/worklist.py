"""What an administrator can see and do in a node's data folder. It works whether the node runs or not."""

import json
import sqlite3
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from qa_node.errors import UsageError
from qa_node.node.faults import StudyFault, from_json, to_json
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import open_ledger
from qa_node.runtime.identifiers import short_hash
from qa_node.settings import Settings

if TYPE_CHECKING:
    from qa_node.imaging.study_refs import StudyRef

ACTIONS = ("release", "retry", "complete", "discard")
MAX_TEXT = 1000  # characters of a name or a reason

# Each study with its last report, oldest first; or only the one with a given id.
_STUDIES = """
SELECT id, study_uid, sender, scanner, accession, received_at, state, reason, version, delivery, delivery_error,
    instances, faults, studies.attempts, spooled_bytes, json_extract(result, '$.site') AS label,
    CASE WHEN state IN ('done', 'held') THEN verdict END AS verdict,
    (SELECT json_group_array(json_extract(value, '$.code')) FROM json_each(result, '$.findings')
     WHERE state IN ('done', 'held')) AS findings,
    (SELECT json_group_array(json_array(route, state, reason, would_hold)) FROM routings
     WHERE study_id = studies.id) AS routes,
    (SELECT json_group_array(json_array(released_by, reason, released_at, faults)) FROM releases
     WHERE study_id = studies.id) AS releases
FROM (SELECT * FROM studies WHERE state != 'expected' AND id = coalesce(?, id)) AS studies
LEFT JOIN reports ON study_id = id AND version = (SELECT max(version) FROM reports WHERE study_id = id)
ORDER BY last_received
"""


@dataclass(frozen=True)
class RouteStatus:
    """Where a study stands on one route. `state` is held, pending or sent.

    `reason` says why it is not yet sent, or what was left out. `would_hold` says why it went only in shadow mode.
    """

    route: str
    state: str
    reason: str | None
    would_hold: str | None


@dataclass(frozen=True)
class Release:
    """Who released a study, why, when, and with which faults."""

    by: str
    reason: str
    at: str
    faults: list[StudyFault]


@dataclass(frozen=True)
class StudyStatus:
    """One study of the node. Times are in ISO 8601, with the offset of the local time zone.

    `verdict` and `findings` are given only while they cover all that has been received. `site` is a label from the
    settings, or else the scanner. `accession` is None after retention. `actions` are those of ACTIONS that apply now.
    `faults` are those that a release would name, and `seen` is a text that changes when they do.
    """

    id: str
    study_uid: str
    sender: str
    scanner: str | None
    site: str | None
    accession: str | None
    received_at: str | None
    state: str
    reason: str | None
    instances: int
    has_images: bool
    verdict: str | None
    findings: list[str]
    faults: list[StudyFault]
    seen: str
    report: Path | None
    delivery: str | None
    delivery_error: str | None
    routes: list[RouteStatus]
    releases: list[Release]
    actions: list[str]


class Worklist:
    """The studies in the data folder `data`. `settings` supplies the sites' labels. Use it in a `with` statement.

    A study is named by its id or its UID. The actions change only the ledger, and the running node does the rest. They
    return what happened in words for the user, or raise UsageError with the reason why they do not apply.
    """

    def __init__(self, data: Path, settings: Settings | None = None) -> None:
        self.folder = DataFolder(data)
        self._settings = settings or Settings.model_construct()
        self._ledger = open_ledger(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.close()

    def studies(self) -> list[StudyStatus]:
        """Returns every study, oldest first."""
        routes = self._routes()
        return [self._status(row, routes) for row in self._ledger.run(_STUDIES, None)]

    def status(self, study: str) -> StudyStatus:
        """Returns one study. Raises UsageError if there is none of that name."""
        return self._status(self._row(study), self._routes())

    def is_running(self) -> bool:
        """Returns whether a node is running on the data folder."""
        return self.folder.is_in_use()

    def node_settings(self) -> dict[str, Any]:
        """Returns the settings with which the node last started, without those that may hold a secret."""
        return json.loads(self._ledger.recall("settings") or "{}")

    def node_working_folder(self) -> Path:
        """Returns the folder in which the node last started. Relative paths in its settings begin there."""
        return Path(self._ledger.recall("working_folder") or ".")

    def is_shadow(self) -> bool:
        """Returns whether the node last started in shadow mode."""
        return bool(self.node_settings().get("shadow"))

    def result(self, study: str) -> dict[str, Any] | None:
        """Returns the study's latest result in the form of results.json, or None if it has none."""
        reports = self._ledger.reports.of(self._id_of(study))
        return reports[-1].result if reports else None

    def images(self, study: str) -> "StudyRef | None":
        """Returns the study's stored objects, or None if they have been deleted."""
        from qa_node.node.spooled_study import reference_to

        row = self._ledger.studies.get(self._id_of(study))
        if row is None or not self.folder.spool(row.id).exists():
            return None
        return reference_to(self.folder, row, self._ledger.intake.objects(row.id))

    def release(self, study: str, *, by: str, reason: str = "", seen: str | None = None) -> str:
        """Has a study sent on every route that holds it, and records who released it, why, and with which faults.

        `seen` is that of the status which the person looked at. If the faults have changed since, it is refused.
        """
        if not by.strip() or max(len(by), len(reason)) > MAX_TEXT:
            raise UsageError(f"a release needs a name; the name and the reason may have {MAX_TEXT} characters each")
        with self._ledger.transaction(durable=True):
            status = self._ready_for("release", study)
            faults = ", ".join(map(str, status.faults)) or "no known fault"
            if seen is not None and seen != status.seen:
                raise UsageError(f"cannot release {study}: it has changed since you looked, and now has {faults}")
            if self._ledger.intake.lacks_purged_objects(status.id):
                raise UsageError(f"cannot release {study}: retention has deleted a part of it; send it again")
            self._ledger.routings.release(status.id, by.strip(), reason.strip(), status.faults)
            has_new_route = not {each.route for each in status.routes}.issuperset(self._routes())
            is_unjudged = has_new_route or status.state == "failed"
            self._ledger.studies.queue_now(status.id, assess_anew=is_unjudged)
        if "release" not in status.actions:
            return f"Released with {faults}. No route was holding it."
        what_follows = "It is assessed again, and sent unless that finds another fault" if is_unjudged else "It is sent"
        return f"Released with {faults}. {what_follows} {self._when()}."

    def retry(self, study: str) -> str:
        """Has a finished or failed study assessed again, and hurries all that waits to be sent.

        A study that was found after a lost ledger may then be sent.
        """
        with self._ledger.transaction(durable=True):
            status = self._ready_for("retry", study)
            self._ledger.studies.confirm_recovered(status.id)
            self._ledger.studies.queue_now(status.id, assess_anew=True)
            self.retry_deliveries()
        return f"Queued. It is assessed again {self._when()}, and what waits to be sent is then tried again."

    def complete(self, study: str) -> str:
        """Has a study assessed now, without waiting for more images."""
        with self._ledger.transaction(durable=True):
            self._ledger.studies.queue_now(self._ready_for("complete", study).id)
        return f"Queued. It is assessed {self._when()}."

    def discard(self, study: str) -> str:
        """Has a study's images deleted, so that nothing more of it is sent and a resend starts afresh."""
        with self._ledger.transaction(durable=True):
            study_id = self._ready_for("discard", study).id
            self._ledger.studies.discard(study_id)
            had_report = self._ledger.reports.withdraw(study_id)
        return f"Discarded{', with its unsent report' if had_report else ''}. Its images are deleted {self._when()}."

    def _when(self) -> str:
        return "now" if self.is_running() else "when the node starts (it is not running)"

    def retry_deliveries(self) -> None:
        """Makes all that waits for its next attempt due now, and clears the warning about damaged reports."""
        self._ledger.hurry_deliveries()
        self._ledger.reports.acknowledge_damage()

    def _routes(self) -> list[str]:
        """Returns the names of the routes with which the node last started."""
        return json.loads(self._ledger.recall("routes") or "[]")

    def _id_of(self, study: str) -> str:
        return self._ledger.intake.id_of(study) or study

    def _row(self, study: str) -> sqlite3.Row:
        if not (rows := self._ledger.run(_STUDIES, self._id_of(study))):
            raise UsageError(f"no study has the id or UID {study}; see `qa-node status`")
        return rows[0]

    def _ready_for(self, action: str, study: str) -> StudyStatus:
        row, routes = self._row(study), self._routes()
        status = self._status(row, routes)
        if obstacle := _obstacle(action, row, status.has_images, status.routes, routes):
            raise UsageError(f"cannot {action} {study}: {obstacle}")
        return status

    def _status(self, row: sqlite3.Row, all_routes: list[str]) -> StudyStatus:
        routes = [RouteStatus(*each) for each in json.loads(row["routes"])]
        has_images = bool(row["spooled_bytes"]) and self.folder.spool(row["id"]).exists()
        actions = [each for each in ACTIONS if not _obstacle(each, row, has_images, routes, all_routes)]
        faults = from_json(row["faults"]) if row["state"] in ("done", "held", "failed") else []
        on_their_way = {each.route for each in routes if each.state != "held" and row["state"] != "failed"}
        if "release" in actions and on_their_way.issuperset(all_routes):  # allowed, but it would change nothing
            actions.remove("release")
        as_stored = ("id", "study_uid", "sender", "scanner", "accession", "state", "reason", "instances", "verdict")
        return StudyStatus(
            **{name: row[name] for name in (*as_stored, "delivery", "delivery_error")},
            findings=json.loads(row["findings"]),
            site=self._settings.site_of(row["sender"], row["scanner"]).label or row["label"] or row["scanner"],
            received_at=_iso_time(row["received_at"]) if row["received_at"] else None,
            has_images=has_images,
            faults=faults,
            seen=short_hash(row["state"] + to_json(faults)),
            report=self.folder.report_files(row["id"], row["version"])[0] if row["version"] else None,
            routes=routes,
            releases=[
                Release(by, reason, _iso_time(at), from_json(named))
                for by, reason, at, named in json.loads(row["releases"])
            ],
            actions=actions,
        )


def _obstacle(
    action: str, row: sqlite3.Row, has_images: bool, routes: list[RouteStatus], all_routes: list[str]
) -> str | None:
    """Returns why an action does not apply to a study, or None if it does."""
    state = row["state"]
    if action == "discard":
        is_stopped_on_a_route = state == "done" and has_images and any(each.state != "sent" for each in routes)
        if state in ("failed", "held", "waiting") or is_stopped_on_a_route:
            return None
        return f"it is {state}, and only a failed, held or waiting study, or one that is not yet routed, is discarded"
    if not has_images or state == "discarding":
        return "its images have been deleted; send it again"
    if action == "release":
        if state == "held":
            return "it has conflicting identities; correct it at its source, discard it, and send it again"
        if state == "failed" and not row["attempts"]:  # it is not the assessment that failed, but the stored objects
            return str(row["reason"])
        if state in ("receiving", "waiting"):
            return f"it is {state}, and has no verdict yet; `qa-node complete` has it assessed now"
        if state not in ("done", "failed"):
            return f"it is {state}; wait until `qa-node status` shows its verdict"
        return None if all_routes else "the node has no route; start it with --route"
    states = ("failed", "held", "done") if action == "retry" else ("receiving", "waiting")
    return None if state in states else f"it is {state}, and not {' or '.join(states)}"


def _iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
