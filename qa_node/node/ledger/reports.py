"""The ledger's reports, and the outbox that holds them until the PACS has taken them."""

import json
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from qa_node.node.folder import DataFolder
from qa_node.node.ledger.part import LedgerPart, retry_seconds


class Report(NamedTuple):
    """One version of a study's report. schema.py explains the fields."""

    study_id: str
    version: int
    sop_uid: str
    capture_uid: str | None
    series_uid: str | None
    checksum: int | None
    identity: str | None
    result: dict[str, Any]
    delivery: str
    sop_class: str | None = None
    attempts: int = 0

    def files(self, folder: DataFolder) -> list[Path]:
        """Returns the file of its Structured Report, and then that of its Secondary Capture if it has one."""
        return folder.report_files(self.study_id, self.version, with_capture=bool(self.capture_uid))


def checksum(contents: Iterable[bytes]) -> int:
    """Returns the checksum that the ledger keeps of a report's files."""
    return zlib.crc32(b"".join(contents))


# A report that no PACS has seen waits while newer objects of its study are arriving or being assessed. So the list of
# reports that may be at the PACS cannot change while the worker writes one that cites them.
_MAY_BE_OFFERED = """delivery = 'pending' AND (sop_class IS NOT NULL OR
    (SELECT CASE state WHEN 'assessing' THEN concluded ELSE state NOT IN ('receiving', 'waiting', 'queued') END
     FROM studies WHERE id = study_id))"""


class Reports(LedgerPart):
    """Every report that the node has written."""

    def _select(self, condition: str, *values: object) -> list[Report]:
        rows = self._run(f"SELECT {', '.join(Report._fields)} FROM reports WHERE {condition}", *values)
        return [Report(*row)._replace(result=json.loads(row["result"])) for row in rows]

    def of(self, study_id: str) -> list[Report]:
        """Returns a study's reports, oldest first."""
        return self._select("study_id = ? ORDER BY version", study_id)

    def is_own(self, sop_uid: str) -> bool:
        """Returns whether this is the UID of a report or Secondary Capture that the node has written."""
        return bool(self._run("SELECT 1 FROM reports WHERE sop_uid = ?1 OR capture_uid = ?1", sop_uid))

    def add(self, report: Report) -> None:
        """Adds a report. Earlier ones that no PACS has seen are no longer sent."""
        self._run(
            "UPDATE reports SET delivery = 'superseded', delivery_error = NULL "
            "WHERE study_id = ? AND +delivery = 'pending' AND sop_class IS NULL",
            report.study_id,
        )
        self._run(
            f"INSERT INTO reports ({', '.join(Report._fields)}, created, verdict) "
            f"VALUES ({'?, ' * len(Report._fields)} ?, ?)",
            *report._replace(result=json.dumps(report.result)),  # type: ignore[arg-type]
            *(time.time(), report.result["verdict"]),
        )

    def next_due(self) -> Report | None:
        """Returns the next report to send, or None. A study's reports go in their order."""
        due = self._select(
            f"{_MAY_BE_OFFERED} AND next_attempt <= ? AND NOT EXISTS (SELECT 1 FROM reports AS earlier "
            "WHERE earlier.study_id = reports.study_id AND earlier.version < reports.version "
            "AND +earlier.delivery = 'pending') ORDER BY next_attempt LIMIT 1",
            self._clock(),
        )
        return due[0] if due else None

    def offer(self, report: Report, sop_class: str | None) -> bool:
        """Records, before its C-STORE, that the PACS may get this report. Returns False if it is no longer due.

        `sop_class` is the class that it is sent as, or None if the PACS has said that it did not store it.
        """
        with self._transaction(durable=True):
            return self._change(
                f"UPDATE reports SET sop_class = ? WHERE sop_uid = ? AND {_MAY_BE_OFFERED}", sop_class, report.sop_uid
            )

    def withdraw(self, study_id: str) -> bool:
        """Ends the attempts to send a study's reports. Returns whether one was waiting."""
        return self._change(
            "UPDATE reports SET delivery = 'superseded', delivery_error = NULL "
            "WHERE study_id = ? AND +delivery = 'pending'",
            study_id,
        )

    def set_delivery(self, report: Report, delivery: str, remark: str | None = None) -> None:
        """Ends the attempts to send a report."""
        self._run(
            "UPDATE reports SET delivery = ?, delivery_error = ? WHERE sop_uid = ?", delivery, remark, report.sop_uid
        )

    def attempt_failed(self, report: Report, error: str) -> int:
        """Records a failed attempt. Returns the seconds until the next."""
        pause = retry_seconds(report.attempts + 1)
        self._run(
            "UPDATE reports SET delivery_error = ?, attempts = attempts + 1, next_attempt = ? WHERE sop_uid = ?",
            *(error, self._clock() + pause, report.sop_uid),
        )
        return pause

    def any_in_trouble(self) -> bool:
        """Returns whether a report could not be sent, or was found damaged."""
        return bool(
            self._run(
                "SELECT 1 FROM reports WHERE delivery IN ('pending', 'damaged') AND delivery_error IS NOT NULL LIMIT 1"
            )
        )

    def acknowledge_damage(self) -> None:
        """Stops showing damaged reports as a problem."""
        self._run("UPDATE reports SET delivery = 'superseded' WHERE delivery = 'damaged'")
