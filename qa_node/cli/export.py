"""`qa-node export`"""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from qa_node.cli.common import open_ledger, show
from qa_node.cohort.review import ExportDecision, export_decisions, remarks_on, take_decisions
from qa_node.cohort.store import AuditStore
from qa_node.errors import UsageError
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.node.folder import DataFolder
from qa_node.node.spooled_study import spooled_study
from qa_node.reports.output import RESULTS, SETTINGS
from qa_node.reports.tables import codes_text, read_json, write_rows
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings
from qa_node.workflows.convert import convert_all, read_record

_COLUMNS = ("id", "source", "study_uid", "site", "verdict", "score", "findings", "reason", "note", "decided_at")


def run(arguments: Namespace, settings: Settings) -> int:
    folder, out = arguments.results, arguments.out
    results = read_json(folder / RESULTS)
    studies = {study["id"]: study for study in results["studies"]}
    with closing(AuditStore(folder)) as store:
        decisions = take_decisions(store, folder, arguments.decisions)
        fate = export_decisions(
            results["studies"], results["duplicates"], decisions, reviewed_only=arguments.reviewed_only
        )
        make_folder(out)
        if arguments.layout == "odelia":
            kept = {name: study["fingerprint"] for name, study in studies.items() if fate[name].kept}
            used = json.loads((folder / SETTINGS).read_text())
            _refuse_leftovers(out, kept)
            rules = Settings.model_validate({"rules": used["rules"]}).rules
            entries = convert_all(_images(used, kept, folder, store), out, rules, shift=arguments.shift, expected=kept)
            written = {entry["id"] for entry in entries if entry["folders"]}
            fate |= {name: ExportDecision(False, "unreadable, gone or changed") for name in kept.keys() - written}

    def row(study: dict[str, Any]) -> dict[str, Any]:
        decision = decisions.get(study["id"])
        findings = codes_text(study["findings"])
        return (decision._asdict() if decision else {}) | study | {"findings": findings, **fate[study["id"]]._asdict()}

    rows = [row(study) for study in studies.values()]
    write_rows(out / "manifest.csv", _COLUMNS, (each for each in rows if each["kept"]))
    write_rows(out / "excluded.csv", _COLUMNS, (each for each in rows if not each["kept"]))
    for remark in remarks_on(decisions, {name: study["fingerprint"] for name, study in studies.items()}):
        show(remark)
    for kept_or_not, word in ((False, "Left out"), (True, "Kept")):
        counts = Counter(each.reason.split(" of ")[0] for each in fate.values() if each.kept == kept_or_not)
        show(f"{word}: {counts.total()}" + "".join(f"; {reason}: {count}" for reason, count in counts.most_common()))
    show(f"See {out / 'manifest.csv'}")
    return 0


def _images(used: dict[str, Any], kept: dict[str, str], folder: Path, store: AuditStore) -> Sequence[StudyRef]:
    if "data" not in used:
        return [
            study_ref for study_ref in studies_in(list(map(Path, used["paths"])), folder, store) if study_ref.id in kept
        ]
    data, ledger = DataFolder(Path(used["data"])), open_ledger(Settings.model_validate({"data": used["data"]}))
    return [spooled_study(data, claim, ledger.instances(claim)) for name in kept if (claim := ledger.look_at(name))]


def _refuse_leftovers(out: Path, kept: dict[str, str]) -> None:
    """A study that was exported once and has been rejected since must not stay in the data set unnoticed."""
    for study in (read_record(out) or {}).get("studies", []):
        if study["id"] not in kept and any((out / folder).exists() for folder in study["folders"]):
            raise UsageError(f"{out} holds {study['id']}, which is no longer to be kept; export into a new folder")
