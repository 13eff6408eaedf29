"""`qa-node report`"""

import shutil
from argparse import Namespace
from contextlib import closing
from dataclasses import replace

from qa_node.checks.evidence import THRESHOLD
from qa_node.cli.audits import show_audit
from qa_node.cli.common import open_ledger
from qa_node.cohort.audit import compare, patients_of
from qa_node.cohort.duplicates import find_duplicates
from qa_node.cohort.review import take_decisions
from qa_node.cohort.store import AuditStore, Record
from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.pipeline.details import StudyDetails
from qa_node.reports.output import picture_path, write_audit
from qa_node.results import Assessment, ModelIdentity
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding


def run(arguments: Namespace, settings: Settings) -> int:
    folder, ledger = DataFolder(settings.data_folder()), open_ledger(settings)
    out = arguments.out or folder.root / "report"
    if out.resolve() == folder.root.resolve():
        raise UsageError(f"--out {out} is the node's own folder; choose another")
    records, sites, models, thresholds, pending = [], {}, {}, dict[str, object](), 0
    with closing(AuditStore(folder.root)) as store, closing(AuditStore(make_folder(out))) as reviewed:
        for study in ledger.overview():
            study_id, report = study["id"], ledger.latest_report(study["id"])
            if study["state"] == "failed":
                failure = Finding(Code.UNREADABLE, f"The node gave up on it: {study['reason']}. Try `qa-node retry`.")
                assessment = Assessment(study_id, folder.source(study_id), study["study_uid"], findings=(failure,))
                records.append(Record(assessment, StudyDetails.unknown(assessment)))
            elif report and study["verdict"]:
                assessment, known = Assessment.from_json(report.result), store.record(study_id)
                details = known.details if known else StudyDetails.unknown(assessment, may_quote=True)
                if has_picture := details.has_picture and folder.picture(study_id).exists():
                    make_folder(picture_path(out, study_id).parent)
                    shutil.copyfile(folder.picture(study_id), picture_path(out, study_id))
                records.append(Record(assessment, replace(details, has_picture=has_picture)))
                models[report.result["model"]["digest"]] = report.result["model"]
                thresholds |= report.result["settings"]
            else:
                pending += not study["state"].startswith("discard")
                continue
            label = settings.site_of(study["sender"]).label or (report and report.result["site"])
            sites[study_id] = label or study["sender"]
        if not records:
            raise UsageError(f"the node on {folder.root} has finished no study yet")
        identity = ModelIdentity(
            *("; ".join(dict.fromkeys(model[key] for model in models.values())) for key in ("name", "digest", "device"))
        )
        duplicates = find_duplicates(store, [each.assessment.id for each in records if each.details.has_picture])
        audit = compare(records, store, identity, sites, patients_of(records, sites), duplicates)
        audit.decisions = take_decisions(reviewed, out, arguments.decisions)
    audit.settings = {"score_threshold": THRESHOLD} | thresholds
    audit.remarks += [f"Studies that are still arriving or being assessed, and are not shown: {pending}."] * bool(
        pending
    )
    write_audit(audit, out, settings, {"data": str(folder.root.absolute())})
    show_audit(audit, out)
    return 0
