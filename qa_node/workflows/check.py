"""`check` on a cohort: assess what is new or changed, learn its normal if asked, and compare."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from qa_node.checks.evidence import THRESHOLD
from qa_node.cohort.audit import Audit, compare, patients_of
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.lookup import Table
from qa_node.cohort.review import take_decisions
from qa_node.cohort.sites import Sites
from qa_node.cohort.store import AuditStore, Record
from qa_node.flows.launch import parallel_map_for
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import StudyDetails
from qa_node.pipeline.scoring import DetectorResult, Model, with_detector_results
from qa_node.pipeline.study import assessment_of_lost_study
from qa_node.reports.assets import ReportAssets
from qa_node.reports.output import picture_path, shown_settings, write_audit
from qa_node.results import ModelIdentity, Verdict
from qa_node.runtime.folders import check_inputs, make_folder
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.parallel import ParallelMap, map_on_threads
from qa_node.settings import Settings
from qa_node.taxonomy import Code
from qa_node.workflows.check_study import Checked, check_again, check_study, cohort_detector, model_for

MIN_PATIENTS_TO_LEARN = 20


@dataclass(frozen=True)
class Request:
    paths: Sequence[Path]
    out: Path
    learn: bool = False
    site_level: int | None = None
    site_header: str | None = None
    sites: Path | None = None
    split: Path | None = None
    decisions: Path | None = None


def check_cohort(request: Request, settings: Settings) -> Audit:
    """Writes all results into `request.out`."""
    sites = Sites(request.paths, request.site_level, request.site_header, request.sites)
    split = Table(request.split, "split", ("set", "subset", "partition"), ["fold"]) if request.split else None
    model = model_for(settings)
    device = cohort_detector(settings.device).context.device if request.learn else model.identity.device
    check_inputs(request.paths, request.out)
    with closing(AuditStore(make_folder(request.out))) as store, parallel_map_for(settings) as spread:
        decisions = take_decisions(store, request.out, request.decisions)
        one_gpu = device != "cpu" and not settings.dask_scheduler
        run = _Run(request, settings, store, map_on_threads if one_gpu else spread)
        reused = run.assess()
        site_of = sites.of(list(run.records.values()))
        patients = patients_of(list(run.records.values()), site_of if sites.are_named else None)
        duplicates = find_duplicates(store, list(run.records))
        # A patient must not be judged by her own copy.
        persons = patients | {study: patients[group[0]] for group in duplicates for study in group}
        records = run.learn(persons, site_of)
        audit = compare(records, store, run.identity, site_of, patients, duplicates, split)
    audit.decisions, audit.settings = decisions, shown_settings(settings, model) | run.thresholds
    audit.remarks += [note.message for note in model.notes()] + run.remarks
    audit.reused = reused
    inputs = {"paths": [str(path.absolute()) for path in request.paths]}
    write_audit(audit, request.out, settings, inputs)
    return audit


class _Run:
    def __init__(self, request: Request, settings: Settings, store: AuditStore, spread: ParallelMap) -> None:
        self._request, self._settings, self._store, self._spread = request, settings, store, spread
        self._study_refs = {study_ref.id: study_ref for study_ref in studies_in(request.paths, request.out, store)}
        self.identity = model_for(settings).identity
        assessor = [Model().identity.digest, self.identity.digest]
        basis = f"{assessor} {settings.model_dump_json(include={'false_alarm_rate', 'rules'})}"
        self._stamps = {study: opaque_id(basis + study_ref.stamp) for study, study_ref in self._study_refs.items()}
        self.records: dict[str, Record] = {}
        self.thresholds: dict[str, float] = {}
        self.remarks: list[str] = []

    def _files(self, study_id: str) -> tuple[Path, Path]:
        return self._request.out / "sr" / f"{study_id}.dcm", picture_path(self._request.out, study_id)

    def _is_current(self, study_ref: StudyRef, record: Record) -> bool:
        """An unreadable study is tried again: its disk may have been away."""
        (report, picture), assessment = self._files(study_ref.id), record.assessment
        to_learn = self._request.learn and assessment.verdict is Verdict.PASS
        return (
            record.stamp == self._stamps[study_ref.id]
            and Code.UNREADABLE not in assessment.codes
            and (not study_ref.uid or report.exists())
            and (not record.details.has_picture or picture.exists())
            and (not to_learn or self._store.has_array(study_ref.id, "appearance"))
        )

    def _write(self, study_id: str, checked: Checked) -> None:
        for path, content in zip(self._files(study_id), (checked.report, checked.assets.picture), strict=True):
            path.unlink(missing_ok=True)
            if content:
                make_folder(path.parent)
                path.write_bytes(content)

    def assess(self) -> int:
        """Returns how many studies were unchanged."""
        known = {study: self._store.record(study) for study in self._study_refs}
        due = [
            study_ref
            for study, study_ref in self._study_refs.items()
            if not ((old := known[study]) and self._is_current(study_ref, old))
        ]

        def keep(study_ref: StudyRef, checked: Checked | None) -> None:
            checked = checked or Checked(
                assessment_of_lost_study(study_ref),
                ReportAssets(StudyDetails.unknown(assessment_of_lost_study(study_ref))),
            )
            self._write(study_ref.id, checked)
            known[study_ref.id] = record = Record(
                checked.assessment, checked.assets.details, self._stamps[study_ref.id]
            )
            self._store.keep(record, checked.assets.descriptors, checked.appearance)

        self._spread("Assessing", partial(check_study, settings=self._settings, learn=self._request.learn), due, keep)
        self.records = {study: record for study, record in known.items() if record}
        return len(known) - len(due)

    def learn(self, patients: dict[str, str], sites: dict[str, str]) -> list[Record]:
        """The records, with the cohort's opinion if that was asked for and can be had."""
        passing = [record for record in self.records.values() if record.assessment.verdict is Verdict.PASS]
        count, detector_results = (
            len({patients[record.assessment.id] for record in passing}),
            dict[str, list[DetectorResult]](),
        )
        if self._request.learn and count >= MIN_PATIENTS_TO_LEARN:
            from qa_node.cohort.learning import DETECTOR, learn

            detector, rate = cohort_detector(self._settings.device), self._settings.false_discovery_rate
            digest, limit, detector_results = learn(passing, self._store, detector, patients, sites, rate)
            digest = hashlib.sha256((self.identity.digest + digest).encode()).hexdigest()
            self.identity = ModelIdentity(f"{self.identity.name}+{DETECTOR}", digest, detector.context.device)
            self.thresholds = {"false_discovery_rate": rate, "cohort_p_value_limit": float(f"{limit:.3g}")}
        elif self._request.learn:
            self.remarks.append(
                f"Nothing was learned: that needs {MIN_PATIENTS_TO_LEARN} patients who pass, not {count}."
            )
        elif count >= MIN_PATIENTS_TO_LEARN:
            self.remarks.append("There are enough studies for --learn, which also finds faults that no check knows.")
        self._redraw(detector_results)
        return [
            record._replace(assessment=with_detector_results(record.assessment, detector_results[study]))
            if study in detector_results
            else record
            for study, record in self.records.items()
        ]

    def _redraw(self, detector_results: dict[str, list[DetectorResult]]) -> None:
        """Writes the report and the picture anew where the cohort's opinion changes the verdict, or has ceased to."""
        flagged = {
            study: own for study, own in detector_results.items() if max(each.strength for each in own) >= THRESHOLD
        }
        overlays = {
            study: str([self.identity.digest, *(each.strength for each in own)]) for study, own in flagged.items()
        }
        jobs = [
            (self._study_refs[study], flagged.get(study, []))
            for study, record in self.records.items()
            if record.overlay != overlays.get(study, "")
        ]

        def keep(job: tuple[StudyRef, list[DetectorResult]], checked: Checked | None) -> None:
            study = job[0].id
            self._write(
                study, checked or Checked(assessment_of_lost_study(job[0]), ReportAssets(self.records[study].details))
            )
            self._store.keep_overlay(study, overlays.get(study, ""))

        self._spread("Marking", partial(check_again, settings=self._settings, learned=self.identity), jobs, keep)
