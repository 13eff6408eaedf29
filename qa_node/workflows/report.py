"""`report`: audit all the studies that a node has received, from what it has stored about them."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from qa_node.cohort.audit import Audit, compare
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.patients import patients_of
from qa_node.cohort.store import AuditStore, StudyRecord
from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.worklist import StudyStatus, Worklist
from qa_node.pipeline.details import StudyDetails
from qa_node.pipeline.model import Model
from qa_node.pipeline.stored_readings import judge_again
from qa_node.pipeline.study import PROCESSING_FAILED
from qa_node.quality.profile import load_profile
from qa_node.quality.score import THRESHOLD
from qa_node.reports.output import picture_path, shown_settings
from qa_node.results import Assessment, ModelIdentity, Verdict
from qa_node.review.decision_log import take_decisions
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.locks import locked_folder
from qa_node.settings import Settings
from qa_node.taxonomy import Note
from qa_node.workflows.results_folder import open_store, write_results


def default_report_folder(settings: Settings) -> Path:
    """Returns where the report goes if the user names no folder."""
    return settings.data_folder() / "report"


def report_node(settings: Settings, out: Path, decisions_file: Path | None = None, profile: str | None = None) -> Audit:
    """Writes the results folder `out` for the node on `settings.data`, and returns the audit. It reads no images.

    With a `profile`, the studies are judged again by its limits. That changes nothing in the node.
    """
    model = Model(profile=load_profile(profile)) if profile else None
    with Worklist(settings.data_folder(), settings) as worklist:
        folder, studies = worklist.folder, worklist.studies()
        results = {study.id: result for study in studies if (result := worklist.result(study.id))}
    if out.resolve() == folder.root.resolve():
        raise UsageError(f"--out {out} is the node's own folder; choose another")
    shown = [study for study in studies if study.state == "failed" or study.verdict]
    if not shown:
        raise UsageError(f"the node on {folder.root} has finished no study yet")

    with locked_folder(out), open_store(out), closing(AuditStore(folder.root)) as store:
        finished = {study.id: results[study.id] for study in shown if study.state != "failed"}
        judged = _judged_again(finished, store, model, settings) if model else {}
        results, used = results | judged, list((finished | judged).values())
        records, sites = [], {}
        for study in shown:
            if study.state == "failed":
                records.append(_failed_record(study, folder))
            else:
                records.append(_copy_record(results[study.id], store, folder, out))
            sites[study.id] = study.site or results.get(study.id, {}).get("site") or study.sender
        duplicates = find_duplicates(store, [record.id for record in records if record.details.has_picture])
        audit = compare(records, store, _joint_identity(used), sites, patients_of(records, sites), duplicates)
        audit.decisions = take_decisions(out, decisions_file)

        audit.settings = {"score_threshold": THRESHOLD}
        for result in (*used, *judged.values()):
            audit.settings |= result["settings"]
        audit.judged_again = len(judged)
        audit.earlier_verdicts = {study: Verdict(finished[study]["verdict"]) for study in judged}
        if profile:
            settings = settings.model_copy(update={"profile": profile})
            audit.remarks.append("These verdicts are a trial of other limits. The node's own have not changed.")
        if profile and len(judged) < len(finished):
            audit.remarks.append(
                f"Studies that keep the node's verdict: {len(finished) - len(judged)}. An earlier release or a fitted "
                "model assessed them, or the profile differs from the node's in more than its limits."
            )
        if pending := sum(study.id not in sites and not study.state.startswith("discard") for study in studies):
            audit.remarks.append(f"Studies that are still arriving or being assessed, and are not shown: {pending}.")
        write_results(audit, out, settings, {"data": str(folder.root.absolute())})
    return audit


def _judged_again(
    results: Mapping[str, dict[str, Any]], store: AuditStore, model: Model, settings: Settings
) -> dict[str, dict[str, Any]]:
    """Returns the node's `results` as `model` would have given them, for the studies whose readings allow that."""
    about = {"model": asdict(model.identity), "settings": shown_settings(settings, model)}
    return {
        study: result | assessment.to_json() | about
        for study, result in results.items()
        if (assessment := judge_again(Assessment.from_json(result), store.readings(study), model.profile))
    }


def _failed_record(study: StudyStatus, folder: DataFolder) -> StudyRecord:
    note = Note(PROCESSING_FAILED, f"The node gave up on it: {study.reason}. Try `qa-node retry`.")
    assessment = Assessment(study.id, folder.source(study.id), study.study_uid, notes=(note,))
    return StudyRecord(assessment, StudyDetails.unknown(assessment))


def _copy_record(result: dict[str, Any], store: AuditStore, folder: DataFolder, out: Path) -> StudyRecord:
    """Returns the record of a finished study, and copies its picture into `out`."""
    assessment = Assessment.from_json(result)
    stored = store.record(assessment.id)
    details = stored.details if stored else StudyDetails.unknown(assessment, may_quote=True)
    picture, copy = folder.picture(assessment.id), picture_path(out, assessment.id)
    has_picture = details.has_picture and picture.exists()
    if has_picture:
        make_folder(copy.parent)
        replace_file(copy, picture.read_bytes())
    return StudyRecord(assessment, replace(details, has_picture=has_picture))


def _joint_identity(results: Iterable[Mapping[str, Any]]) -> ModelIdentity:
    """Names all the models behind the results, since senders may have their own and models may have changed."""
    models = [result["model"] for result in results]
    name, digest, device = (
        "; ".join(dict.fromkeys(model[key] for model in models)) for key in ("name", "digest", "device")
    )
    return ModelIdentity(name, digest, device)
