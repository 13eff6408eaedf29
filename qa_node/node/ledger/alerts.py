"""The ledger's alerts. Each is kept, so that a fault is told once although its study is assessed several times."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from qa_node.node.faults import StudyFault, from_json, to_json
from qa_node.node.ledger.part import LedgerPart, retry_seconds

WITHDRAWN = "withdrawn"
NO_STUDY = "(none)"  # the `study_id` of an alert about a scanner


class Alert(NamedTuple):
    """A message about one study. `subject` is the code of its `faults`, WITHDRAWN, or "trend"."""

    study_id: str
    subject: str
    title: str
    body: str
    faults: Sequence[StudyFault] = ()


class DueAlert(NamedTuple):
    """An alert that is to be sent to one target now. `accession` is that of its study."""

    alert: Alert
    rowid: int
    attempts: int
    accession: str | None


class Alerts(LedgerPart):
    """Each alert, once for each target."""

    def add(self, alerts: Iterable[Alert], targets: Collection[str]) -> None:
        """Queues alerts for each target. Call it in a transaction."""
        for alert in alerts:
            for target in targets:
                self._run(
                    "INSERT INTO alerts (study_id, subject, title, body, faults, target) VALUES (?, ?, ?, ?, ?, ?)",
                    *(*alert[:4], to_json(alert.faults), target),
                )

    def told(self, study_id: str, *, also_withdrawn: bool) -> list[list[StudyFault]]:
        """Returns the faults of each alert about this study since the last withdrawal, or else of all its alerts."""
        rows = self._run(
            "SELECT faults FROM alerts WHERE study_id = ?1 AND (?3 OR rowid > "
            "(SELECT coalesce(max(rowid), 0) FROM alerts WHERE study_id = ?1 AND subject = ?2))",
            *(study_id, WITHDRAWN, also_withdrawn),
        )
        return [from_json(faults) for (faults,) in rows]

    def next_due(self, target: str) -> DueAlert | None:
        """Returns the next alert for a target. Those about one study go in their order."""
        rows = self._run(
            "SELECT study_id, subject, title, body, alerts.rowid, alerts.attempts, accession "
            "FROM alerts LEFT JOIN studies ON id = study_id "
            "WHERE alerts.rowid IN (SELECT min(rowid) FROM alerts WHERE state = 'pending' AND target = ? "
            "GROUP BY study_id) AND next_attempt <= ? ORDER BY next_attempt LIMIT 1",
            *(target, self._clock()),
        )
        return DueAlert(Alert(*rows[0][:4]), *rows[0][4:]) if rows else None

    def record_attempt(self, due: DueAlert, *, sent: bool) -> None:
        """Records that an alert has been sent, or else when to try again."""
        self._run(
            "UPDATE alerts SET state = ?, attempts = attempts + 1, next_attempt = ? WHERE rowid = ?",
            *("sent" if sent else "pending", self._clock() + retry_seconds(due.attempts + 1), due.rowid),
        )

    def follow_targets(self, targets: Sequence[str]) -> None:
        """Gives each alert that waits for a former target to one of `targets` that lacks it, as after a mended URL."""
        with self._transaction():
            for rowid, target, *alert in self._run(
                "SELECT rowid, target, study_id, body, faults FROM alerts WHERE state = 'pending' ORDER BY rowid"
            ):
                if not targets or target in targets:
                    continue
                rows = self._run("SELECT target FROM alerts WHERE study_id = ? AND body = ? AND faults = ?", *alert)
                if lacking := [each for each in targets if each not in {row["target"] for row in rows}]:
                    self._run("UPDATE alerts SET target = ?, attempts = 0 WHERE rowid = ?", lacking[0], rowid)
                else:
                    self._run("DELETE FROM alerts WHERE rowid = ?", rowid)

    def failing_targets(self) -> set[str]:
        """Returns the targets to which an alert could not be sent so far."""
        return {row[0] for row in self._run("SELECT target FROM alerts WHERE state = 'pending' AND attempts > 0")}
