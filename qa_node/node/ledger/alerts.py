"""The ledger's alerts. Each is kept, so that it is sent once although the study is assessed several times."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from qa_node.node.ledger.table import Table, retry_seconds


class Alert(NamedTuple):
    """A message about one study. `subject` is a finding's code, or "withdrawn"."""

    study_id: str
    subject: str
    title: str
    body: str


class DueAlert(NamedTuple):
    """An alert that is to be sent to one target now. `accession` is that of its study."""

    alert: Alert
    target: str
    attempts: int
    accession: str | None


class Alerts(Table):
    """Each alert, once for each target."""

    def add(self, alerts: Iterable[Alert], targets: Collection[str]) -> None:
        """Queues alerts for each target. One whose study and subject have been queued before is dropped."""
        for alert in alerts:
            for target in targets:
                self._run(
                    "INSERT OR IGNORE INTO alerts (study_id, subject, title, body, target) VALUES (?, ?, ?, ?, ?)",
                    *(*alert, target),
                )

    def any_about(self, study_id: str) -> bool:
        """Returns whether an alert about this study has been queued."""
        return bool(self._run("SELECT 1 FROM alerts WHERE study_id = ? LIMIT 1", study_id))

    def next_due(self, target: str) -> DueAlert | None:
        """Returns the next alert for a target. Those about one study go in their order."""
        rows = self._run(
            "SELECT study_id, subject, title, body, alerts.attempts, accession "
            "FROM alerts JOIN studies ON id = study_id "
            "WHERE alerts.rowid IN (SELECT min(rowid) FROM alerts WHERE state = 'pending' AND target = ? "
            "GROUP BY study_id) AND next_attempt <= ? ORDER BY next_attempt LIMIT 1",
            *(target, self._clock()),
        )
        return DueAlert(Alert(*rows[0][:4]), target, *rows[0][4:]) if rows else None

    def record_attempt(self, due: DueAlert, *, sent: bool) -> None:
        """Records that an alert has been sent, or else when to try again."""
        self._run(
            "UPDATE alerts SET state = ?, attempts = attempts + 1, next_attempt = ? "
            "WHERE study_id = ? AND subject = ? AND target = ?",
            *("sent" if sent else "pending", self._clock() + retry_seconds(due.attempts + 1)),
            *(due.alert.study_id, due.alert.subject, due.target),
        )

    def failing_targets(self) -> set[str]:
        """Returns the targets to which an alert could not be sent so far."""
        return {row[0] for row in self._run("SELECT target FROM alerts WHERE state = 'pending' AND attempts > 0")}
