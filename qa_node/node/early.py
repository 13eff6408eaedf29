"""Work on a study that is still arriving: read its headers, and assess its first two phases for an early alert.

The report and the routing wait for the complete study.
"""

import logging
from dataclasses import dataclass, field, replace

from qa_node.imaging.frames import Instance
from qa_node.node.alerts import leading_header, queue_alerts
from qa_node.node.folder import DataFolder
from qa_node.node.identity import scanner_name
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.studies import StudyRow
from qa_node.node.models import Models
from qa_node.node.spooled_study import instance_of, intact_records, newest_copies, study_of
from qa_node.pipeline.study import StudyCheck, assess, load_scans, plan_phases
from qa_node.quality.requirements import NEED_WHOLE_STUDY
from qa_node.runtime.failures import log_failure
from qa_node.settings import Settings

log = logging.getLogger(__name__)

# Slices may arrive in any order, so that half of each phase can look like a whole pair. A pair that has not changed
# for this long, nor while it was assessed, is taken as whole.
SETTLE_SECONDS = 1.5
_LOOK_SECONDS = 0.1


@dataclass
class _Progress:
    """What is known of one arriving study. `pair` holds the UIDs of its pre-contrast and first post-contrast phase."""

    revision: int = -1
    instances: dict[StoredObject, Instance] = field(default_factory=dict)
    planned: StudyCheck | None = None
    pair: frozenset[str] = frozenset()
    pair_since: float = 0
    assessed_pair: frozenset[str] = frozenset()
    has_failed: bool = False


class EarlyAssessor:
    """Follows the studies that are arriving. It reads each header once."""

    def __init__(self, settings: Settings, ledger: Ledger, models: Models) -> None:
        self._settings, self._ledger, self._models = settings, ledger, models
        self._folder = DataFolder(settings.data_folder())
        self._next_look = 0.0
        self._progress: dict[str, _Progress] = {}
        self._just_completed: dict[str, _Progress] = {}

    def assess_due(self) -> None:
        """Reads the new headers. If alerts are wanted, it assesses each pair that has become whole."""
        if self._ledger.clock() < self._next_look:
            return
        rows, earlier = self._ledger.studies.arriving(), self._progress
        self._progress = {row.id: earlier.get(row.id) or _Progress() for row in rows}
        self._just_completed = {study: each for study, each in earlier.items() if study not in self._progress}
        for row in rows:
            progress = self._progress[row.id]
            # Reading would slow a fast transfer by an eighth. So it waits for a pause, unless an alert may be due.
            has_paused = self._ledger.clock() >= row.last_received + _LOOK_SECONDS
            if progress.has_failed or not (has_paused or self._settings.notify):
                continue
            try:
                if row.revision != progress.revision:
                    with self._ledger.early_work(row.id):
                        self._update(row, progress)
                has_settled = self._ledger.clock() >= progress.pair_since + SETTLE_SECONDS
                if progress.pair and progress.pair != progress.assessed_pair and has_settled:
                    with self._ledger.early_work(row.id):
                        self._assess(row, progress)
            except Exception as error:  # the complete study gets its own attempts
                log_failure(f"study {row.id}: early assessment", error)
                progress.has_failed = True
        self._next_look = self._ledger.clock() + _LOOK_SECONDS

    def headers_of(self, study_id: str) -> dict[StoredObject, Instance]:
        """Returns the headers that were read while a study arrived. Those of a study that had to queue are gone."""
        progress = self._progress.get(study_id) or self._just_completed.get(study_id)
        return progress.instances if progress else {}

    def _update(self, row: StudyRow, progress: _Progress) -> None:
        """Reads the headers of the new objects, and plans the phases again if alerts are wanted."""
        if row.revision == progress.revision:
            return
        path = self._folder.spool(row.id)
        objects = newest_copies(self._ledger.intake.objects(row.id))
        new = [stored for stored in objects if stored not in progress.instances]
        for stored, record in intact_records(path, new).items():
            progress.instances[stored] = instance_of(path, record)
        pair: frozenset[str] = frozenset()
        has_all = all(stored in progress.instances for stored in objects)  # not so for the remnant of a purged study
        if has_all and self._settings.notify:
            study = study_of(self._folder, row, (progress.instances[stored] for stored in objects))
            progress.planned = plan_phases(study, self._settings.rules)
            pair = _whole_pair(progress.planned)
        if pair != progress.pair:
            progress.pair, progress.pair_since = pair, self._ledger.clock()
        progress.revision = row.revision

    def _assess(self, row: StudyRow, progress: _Progress) -> None:
        assert progress.planned
        pair, header = progress.pair, leading_header(progress.planned)
        loaded = load_scans(progress.planned)
        scans = tuple(replace(scan, later_posts=(), stored_subtractions=()) for scan in loaded.scans)
        model = self._models.for_study(row.sender, scanner_name(header) if header else None)
        assessed = assess(replace(loaded, scans=scans), model)
        self._update(self._ledger.studies.get(row.id) or row, progress)
        if progress.pair != pair:
            return
        progress.assessed_pair = pair
        findings = [each for each in assessed.assessment.findings if each.measurement not in NEED_WHOLE_STUDY]
        log.info("study %s: its first two phases show %s", row.id, " ".join(f.code for f in findings) or "no fault")
        if findings and not assessed.problem:
            with self._ledger.transaction():
                queue_alerts(row, assessed, findings, self._settings, self._ledger, is_early=True)


def _whole_pair(planned: StudyCheck) -> frozenset[str]:
    """Returns the UIDs of the first two phases, or none if they are not whole yet."""
    if not planned.plan.pair_is_whole:
        return frozenset()
    return frozenset(frame.source.name for phase in planned.plan.used for frame in phase.frames)
