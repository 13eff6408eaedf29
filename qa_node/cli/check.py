"""`qa-node check`"""

from argparse import Namespace
from collections import Counter
from functools import partial

from qa_node.assess import lost
from qa_node.batch import Checked, check_study, model_for
from qa_node.cli.common import make_folder, show, studies_in
from qa_node.flows.launch import spreading
from qa_node.imaging.study import Study
from qa_node.reports.tables import write_csv, write_json
from qa_node.results import Assessment, Verdict
from qa_node.settings import Settings
from qa_node.spread import one_by_one

_LISTED = 20


def run(arguments: Namespace, settings: Settings) -> int:
    model = model_for(settings)
    studies = studies_in(arguments.paths, arguments.out)
    out, assessments = make_folder(arguments.out), list[Assessment]()

    def keep(study: Study, checked: Checked | None) -> None:
        assessment, report, heat_map = checked or Checked(lost(study))
        assessments.append(assessment)
        for path, content in ((out / f"sr/{study.id}.dcm", report), (out / f"heat-maps/{study.id}.png", heat_map)):
            path.unlink(missing_ok=True)
            if content:
                make_folder(path.parent)
                path.write_bytes(content)

    with spreading(settings) as spread:
        one_gpu = model.identity.device != "cpu" and not settings.dask_scheduler
        (one_by_one if one_gpu else spread)("Assessing", partial(check_study, settings=settings), studies, keep)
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
