"""`qa-node check`"""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path

from qa_node.assess import Examination
from qa_node.cli.common import make_folder, progress, show, studies_in
from qa_node.imaging.study import DicomStudy
from qa_node.reports.tables import write_csv, write_json
from qa_node.results import Assessment, Verdict
from qa_node.scoring import Model
from qa_node.settings import Settings
from qa_node.taxonomy import Note

_LISTED = 20


def run(arguments: Namespace, settings: Settings) -> int:
    model = Model.from_settings(settings)
    studies = studies_in(arguments.paths, arguments.out)
    out = make_folder(arguments.out)
    assessments = []
    for study in progress(studies, "Assessing"):
        examination = Examination(study, settings.rules).plan_phases().subtract()
        assessments.append(_with_report(examination, examination.score(model), model, out))
    write_json(assessments, model.identity, out / "results.json")
    write_csv(assessments, out / "results.csv")
    (out / "settings.json").write_text(
        settings.model_dump_json(indent=1, include={"model", "device", "false_alarm_rate", "rules"})
    )

    failed = [assessment for assessment in assessments if assessment.verdict is not Verdict.PASS]
    for assessment in failed[:_LISTED]:
        show(f"{assessment.verdict}: {assessment.source}")
        for finding in assessment.findings:
            show(f"  {finding.code}{f' ({finding.side})' if finding.side else ''}: {finding.message}")
    if len(failed) > _LISTED:
        show(f"... and {len(failed) - _LISTED} more")
    for note in model.notes():
        show(note.message)
    counts = Counter(assessment.verdict for assessment in assessments)
    show(", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict) + f". Results are in {out}")
    return 1 if arguments.strict and failed else 0


def _with_report(examination: Examination, assessment: Assessment, model: Model, out: Path) -> Assessment:
    study, plan = examination.study, examination.plan
    if not isinstance(study, DicomStudy):
        return assessment
    from qa_node.reports.sr import build_report, can_report

    if not can_report(study):
        return assessment
    path = make_folder(out / "sr") / f"{study.id}.dcm"
    try:
        build_report(study, plan.used if plan else [], assessment, model.identity).save_as(
            path, enforce_file_format=True
        )
    except Exception as error:  # the study boundary
        path.unlink(missing_ok=True)
        note = Note("no_report", f"No Structured Report could be written for this study ({type(error).__name__}).")
        return replace(assessment, notes=(*assessment.notes, note))
    return assessment
