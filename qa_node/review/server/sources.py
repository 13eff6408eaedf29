"""Where the served page gets its studies from: a results folder, or a node's data folder."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from qa_node.cohort.audit import Audit, AuditEntry
from qa_node.cohort.store import AuditStore
from qa_node.dataset.fates import sound_sides
from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.pipeline.details import StudyDetails, fingerprint
from qa_node.pipeline.overlays import unpack_overlays
from qa_node.pipeline.repair import repair_study
from qa_node.pipeline.study import StudyCheck, assess, load_study
from qa_node.reports.output import PAGE, picture_path
from qa_node.results import Assessment, ModelIdentity
from qa_node.review.decision_log import DecisionLog, take_decisions
from qa_node.review.server.images import StudyImages, ViewerSeries
from qa_node.review.server.repaired import before_and_after
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import file_stamp
from qa_node.settings import Settings
from qa_node.taxonomy import Note
from qa_node.workflows.loaded_models import built_in_model
from qa_node.workflows.report import default_report_folder, report_node
from qa_node.workflows.results_folder import (
    as_settings,
    find_checked_studies,
    open_records,
    open_store,
    read_audit,
    read_results,
    settings_used,
)
from qa_node.workflows.upgrade import pictures_in


class NotServable(Exception):
    """What was asked for cannot be had. The message says why, in a sentence for the user."""


class ReviewSource(ABC):
    """The studies under review. `folder` is the results folder that gets the decisions. Close it after use."""

    worklist: Worklist | None = None

    def __init__(self, folder: Path, store: AbstractContextManager[AuditStore]) -> None:
        self._open = ExitStack()
        self._store = self._open.enter_context(store)
        take_decisions(folder)  # a faulty decisions.csv shows at the start
        self.folder, self.decisions = folder, self._open.enter_context(closing(DecisionLog(folder)))

    def close(self) -> None:
        """Closes the databases."""
        self._open.close()

    def stamp(self) -> str:
        """Changes when another program writes the results again. An open page is then out of date."""
        return ""

    @abstractmethod
    def audit(self) -> Audit:
        """All studies as they are now, without the decisions."""

    @abstractmethod
    def entry(self, study_id: str) -> AuditEntry:
        """One study. Raises NotServable if there is none with this id."""

    @abstractmethod
    def picture(self, study_id: str) -> Path:
        """Where the study's stored picture should be."""

    @abstractmethod
    def _find(self, study_id: str) -> tuple[StudyRef, Settings]:
        """The study's files, and the settings with which it was assessed. Raises NotServable if they are gone."""

    def load(self, study_id: str) -> tuple[StudyCheck, Settings]:
        """Reads the study, as it was assessed. Raises NotServable unless its images are still the same."""
        assessed = self.entry(study_id).details.fingerprint
        study_ref, settings = self._find(study_id)
        loaded = load_study(study_ref.read(), settings.rules)
        if assessed and fingerprint(loaded) != assessed:
            raise NotServable("Its files have changed since they were assessed. Assess them again to view them.")
        return loaded, settings

    def images(self, study_id: str) -> StudyImages:
        """The study's images with its findings and maps. Raises NotServable if there are none."""
        entry, (loaded, settings) = self.entry(study_id), self.load(study_id)
        overlays = self._store.overlays(study_id)
        repair = partial(_repaired_series, loaded, settings) if entry.assessment.repairable else None
        images = StudyImages(loaded, entry.assessment, unpack_overlays(overlays) if overlays else [], repair)
        if not images.series:
            raise NotServable("This study holds no image that can be shown.")
        return images


def _repaired_series(loaded: StudyCheck, settings: Settings) -> list[ViewerSeries]:
    """Repairs the study as `export --repair` would. Nothing is stored."""
    model = built_in_model(settings)
    repaired = repair_study(assess(loaded, model), model, settings)
    if not repaired.repairs or not sound_sides(repaired.assessment.to_json()):
        raise NotServable(f"It cannot be repaired. {repaired.not_repaired or ''}".strip())
    return before_and_after(loaded, repaired)


class ResultsSource(ReviewSource):
    """A folder that `check` or `report` wrote. If it is written again meanwhile, the next page shows that."""

    def __init__(self, folder: Path) -> None:
        read_results(folder)  # it refuses any other folder, before a database is made there
        super().__init__(folder, open_records(folder))
        self._stamp: str | None = None
        self.audit()

    def stamp(self) -> str:
        return file_stamp(self.folder / PAGE)  # it is written last

    def audit(self) -> Audit:
        stamp = self.stamp()
        if stamp != self._stamp:
            self._audit, self._pictures = read_audit(self.folder, self._store), pictures_in(self.folder)
            self._entries = {entry.assessment.id: entry for entry in self._audit.entries}
            self._stamp = stamp
        return self._audit

    def entry(self, study_id: str) -> AuditEntry:
        if study_id not in self._entries:
            raise NotServable("This study is not among the results. Reload the page.")
        return self._entries[study_id]

    def picture(self, study_id: str) -> Path:
        return self._pictures.get(study_id) or picture_path(self.folder, study_id)

    def _find(self, study_id: str) -> tuple[StudyRef, Settings]:
        with suppress(UsageError):  # the node's data folder is gone
            for study_ref in find_checked_studies(self.folder, self._store, [study_id]):
                return study_ref, as_settings(settings_used(self.folder))
        raise NotServable("Its files are no longer where they were assessed, so only the stored pictures can be shown.")


def is_finished(study: StudyStatus) -> bool:
    """Whether the node's report has this study."""
    return bool(study.verdict) or study.state == "failed"


class NodeSource(ReviewSource):
    """A node's data folder. The decisions go to the folder that `qa-node report` writes by default."""

    worklist: Worklist

    def __init__(self, settings: Settings) -> None:
        worklist = Worklist(settings.data_folder(), settings)
        super().__init__(make_folder(default_report_folder(settings)), open_store(worklist.folder.root))
        self.worklist, self._settings = self._open.enter_context(worklist), settings
        self._audit = Audit(ModelIdentity("none yet", ""), [], [], [], [])
        self._reported: list[object] = []

    def audit(self) -> Audit:
        """Writes the report again if the node has finished a study since the last time."""
        finished: list[object] = [
            (each.id, each.report, each.verdict) for each in filter(is_finished, self.worklist.studies())
        ]
        if finished and finished != self._reported:
            self._audit, self._reported = report_node(self._settings, self.folder), finished
        return self._audit

    def entry(self, study_id: str) -> AuditEntry:
        status = self.worklist.status(study_id)
        result, record = self.worklist.result(status.id), self._store.record(status.id)
        note = Note(status.state, f"The node has no result for it: {status.reason or 'it is not yet assessed'}.")
        unassessed = Assessment(status.id, self.worklist.folder.source(status.id), status.study_uid, notes=(note,))
        assessment = Assessment.from_json(result) if result else unassessed
        details = record.details if record else StudyDetails.unknown(assessment)
        return AuditEntry(assessment, details, status.site or status.sender)

    def picture(self, study_id: str) -> Path:
        return self.worklist.folder.picture(study_id)

    def _find(self, study_id: str) -> tuple[StudyRef, Settings]:
        study_ref, result = self.worklist.images(study_id), self.worklist.result(study_id)
        if study_ref is None:
            raise NotServable("The node has deleted its images, so only the stored pictures can be shown.")
        rules = as_settings({"rules": result["settings"]["rules"]}).rules if result else self._settings.rules
        return study_ref, self._settings.model_copy(update={"rules": rules})
