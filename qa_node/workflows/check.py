"""`check`: assess the studies of a cohort, compare them with each other, and write the results folder."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from qa_node.cohort.audit import Audit, compare
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.leaks import read_splits
from qa_node.cohort.lookup import StudyTable
from qa_node.cohort.patients import patients_of
from qa_node.cohort.sites import Sites
from qa_node.cohort.store import StudyRecord
from qa_node.flows.launch import parallel_map_for
from qa_node.imaging.discover import studies_in
from qa_node.pipeline.study import has_failed
from qa_node.reports.output import shown_settings
from qa_node.results import Verdict
from qa_node.review.decision_log import take_decisions
from qa_node.runtime.folders import check_inputs
from qa_node.runtime.locks import locked_folder
from qa_node.settings import Settings
from qa_node.workflows.check_batched import BatchedModel, wants_batches
from qa_node.workflows.check_learn import learn_cohort, update_learned_files
from qa_node.workflows.check_run import CheckRun
from qa_node.workflows.loaded_models import model_for
from qa_node.workflows.results_folder import open_store, with_known_ids, write_results


@dataclass(frozen=True)
class CheckRequest:
    """The arguments of `qa-node check` that are not settings, under the names of its flags."""

    paths: Sequence[Path]
    out: Path
    learn: bool = False
    site_level: int | None = None
    site_header: str | None = None
    sites: Path | None = None
    split: Path | None = None
    decisions: Path | None = None


def check_cohort(request: CheckRequest, settings: Settings) -> Audit:
    """Audits the studies under `request.paths`, writes all results into `request.out`, and returns the audit."""
    # Tables and models are read first, so that a mistake in one shows before the long work starts.
    out = request.out
    sites = Sites(request.paths, request.site_level, request.site_header, request.sites)
    split = read_splits(request.split) if request.split else None
    check_inputs(request.paths, out)

    with (
        _loading_model(settings) as batched,
        locked_folder(out),
        open_store(out) as store,
        parallel_map_for(settings) as parallel_map,
    ):
        decisions, stored = take_decisions(out, request.decisions), store.records()
        with store.grouping_writes():
            found = studies_in(request.paths, out, store, settings.file_names)
        found = with_known_ids(found, {study: record.assessment for study, record in stored.items()})
        study_refs = {study_ref.id: study_ref for study_ref in found}
        run = CheckRun(study_refs, out, settings, store, parallel_map, batched)
        updated = run.update_records(stored, learn=request.learn)

        audit = _compare(run, updated.records, sites, split, learn=request.learn)
        audit.decisions, audit.reused, audit.judged_again = decisions, updated.reused, updated.judged_again
        audit.earlier_verdicts = {
            record.id: Verdict.FLAG if earlier.learned_stamp else earlier.assessment.verdict
            for record in updated.records
            if (earlier := stored.get(record.id)) and earlier.is_about(study_refs[record.id])
        }
        write_results(audit, out, settings, {"paths": [str(path.absolute()) for path in request.paths]})
        store.forget_all_but(study_refs)
    return audit


def _loading_model(settings: Settings) -> AbstractContextManager[BatchedModel | None]:
    """Loads the model in this process, or gives a batched one that has started to load."""
    if settings.model and wants_batches(settings):
        return closing(BatchedModel(settings.model, settings))
    model_for(settings)
    return nullcontext()


def _compare(
    run: CheckRun, records: list[StudyRecord], sites: Sites, split: StudyTable | None, *, learn: bool
) -> Audit:
    """Does all that needs the whole cohort: sites, duplicates, learning, leaks and trends."""
    site_of = sites.of(records)
    patients = patients_of(records, site_of if sites.are_named else None)
    duplicates = find_duplicates(run.store, list(run.study_refs))
    # For learning, copies of one scan are one patient, so that no scan is scored against its own copy.
    patients_of_copies = {study: patients[group[0]] for group in duplicates for study in group}
    learning = learn_cohort(run, records, patients | patients_of_copies, site_of, asked=learn)
    failed = update_learned_files(run, records, learning)
    records = [learning.applied_to(record) for record in records]

    model = run.model
    audit = compare(records, run.store, learning.identity, site_of, patients, duplicates, split)
    audit.settings = {**shown_settings(run.settings, model), **learning.thresholds}
    audit.remarks += [*(note.message for note in model.notes()), *learning.remarks]
    audit.failed = len(failed | {record.id for record in records if has_failed(record.assessment)})
    audit.personal_sites = sites.possibly_personal(records, site_of)
    if audit.personal_sites:
        audit.remarks.append(
            "Sites that report.html shows under a pseudonym, since each may be one patient's folder: "
            f"{len(audit.personal_sites)}. results.csv has their names. Names from a table (--sites) are always shown."
        )
    return audit
