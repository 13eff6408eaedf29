"""What an administrator can see and do in a node's data folder. It works whether the node runs or not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.settings import Settings

# For each action: the states that it applies to, and the state that it leads to.
_ACTIONS = {
    "retry": (("failed", "held", "done"), "queued"),
    "complete": (("receiving", "waiting"), "queued"),
    "discard": (("failed", "held", "waiting"), "discarding"),
}


@dataclass(frozen=True)
class StudyStatus:
    """One study of the node. `verdict` and `findings` are given only while they cover all that has been received."""

    id: str
    study_uid: str
    sender: str
    site: str | None
    state: str
    reason: str | None
    instances: int
    verdict: str | None
    findings: list[str]
    report: Path | None
    delivery: str | None
    delivery_error: str | None


def open_ledger(data: Path) -> Ledger:
    """Opens the ledger of the node whose data folder is `data`. Raises UsageError if there is none."""
    path = DataFolder(data).ledger
    if not path.exists():
        raise UsageError(f"no node has run on the data folder {data}")
    return Ledger(path)


class Worklist:
    """The studies in the data folder `data`. `settings` supplies the sites' labels. Use it in a `with` statement.

    The actions change only the ledger, and the running node does the rest. They take a study's id or its UID, and
    raise UsageError if they do not apply to that study.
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
        studies = []
        for row in self._ledger.overview():
            version = row.pop("version")
            report = self.folder.report(row["id"], version) if version else None
            studies.append(StudyStatus(**row, site=self._settings.site_of(row["sender"]).label, report=report))
        return studies

    def result(self, study_id: str) -> dict[str, Any] | None:
        """Returns the study's latest result in the form of results.json, or None if it has none."""
        report = self._ledger.latest_report(study_id)
        return report.result if report else None

    def images(self, study_id: str) -> StudyRef | None:
        """Returns the study's stored objects, or None if they have been deleted."""
        from qa_node.node.spooled_study import spooled_study

        claim = self._ledger.look_at(study_id)
        return spooled_study(self.folder, claim, self._ledger.instances(claim)) if claim else None

    def retry(self, study: str) -> None:
        """Has a finished or failed study assessed again."""
        self._act("retry", study)

    def complete(self, study: str) -> None:
        """Has a study assessed now, without waiting for more images."""
        self._act("complete", study)

    def discard(self, study: str) -> None:
        """Has a study's images deleted, so that a resend starts afresh."""
        self._act("discard", study)

    def retry_deliveries(self) -> None:
        """Makes every report that waits for its next attempt due now."""
        self._ledger.hurry_deliveries()

    def _act(self, action: str, study: str) -> None:
        states, new_state = _ACTIONS[action]
        if not self._ledger.set_state_by_hand(study, states, new_state):
            raise UsageError(
                f"`{action}` takes the id or UID of a study that is {' or '.join(states)} and still has its images, "
                f"which is not so for {study}; see `qa-node status`"
            )
