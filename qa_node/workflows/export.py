"""`export`: write the list of the studies to keep and, if asked, their images."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from qa_node.cohort.decision_log import take_decisions
from qa_node.cohort.review import ExportDecision, export_decisions, remarks_on
from qa_node.cohort.store import AuditStore
from qa_node.errors import UsageError
from qa_node.reports.output import RESULTS
from qa_node.reports.tables import codes_text, read_json, write_rows
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings
from qa_node.workflows.convert import convert_studies, read_record
from qa_node.workflows.results_folder import find_checked_studies, settings_used

Layout = Literal["manifest", "odelia"]

MANIFEST, EXCLUDED = "manifest.csv", "excluded.csv"
_COLUMNS = ("id", "source", "study_uid", "site", "verdict", "score", "findings", "reason", "note", "decided_at")


@dataclass(frozen=True)
class Export:
    """The rows of manifest.csv and of excluded.csv, and remarks on decisions that could not be applied."""

    kept: list[dict[str, Any]]
    excluded: list[dict[str, Any]]
    remarks: list[str]


def export_results(
    results_folder: Path,
    out: Path,
    *,
    layout: Layout = "manifest",
    decisions_file: Path | None = None,
    reviewed_only: bool = False,
    shift: bool = False,
) -> Export:
    """Writes manifest.csv and excluded.csv into `out`. With the layout "odelia" it also writes the kept images."""
    results = read_json(results_folder / RESULTS)
    studies = results["studies"]
    fingerprints = {study["id"]: study["fingerprint"] for study in studies}
    with closing(AuditStore(results_folder)) as store:
        decisions = take_decisions(store, results_folder, decisions_file)
        choices = export_decisions(
            studies, results["duplicates"], results["leaks"], decisions, reviewed_only=reviewed_only
        )
        make_folder(out)
        if layout == "odelia":
            kept = {study: fingerprint for study, fingerprint in fingerprints.items() if choices[study].kept}
            written = _write_images(results_folder, store, kept, out, shift=shift)
            choices |= dict.fromkeys(kept.keys() - written, ExportDecision(False, "unreadable, gone or changed"))

    export = Export([], [], remarks_on(decisions, studies))
    for study in studies:
        choice = choices[study["id"]]
        cells = study | {"findings": codes_text(study["findings"])} | choice._asdict()
        (export.kept if choice.kept else export.excluded).append({column: cells.get(column) for column in _COLUMNS})
    write_rows(out / MANIFEST, _COLUMNS, export.kept)
    write_rows(out / EXCLUDED, _COLUMNS, export.excluded)
    return export


def _write_images(
    results_folder: Path, store: AuditStore, fingerprints: Mapping[str, str], out: Path, *, shift: bool
) -> set[str]:
    """Converts the studies whose ids `fingerprints` has. Returns the ids of those that were written."""
    for entry in (read_record(out) or {}).get("studies", []):
        if entry["id"] not in fingerprints and any((out / folder).exists() for folder in entry["folders"]):
            raise UsageError(f"{out} holds {entry['id']}, which is no longer to be kept; export into a new folder")
    settings = Settings.model_validate({"rules": settings_used(results_folder)["rules"]})
    study_refs = find_checked_studies(results_folder, store, fingerprints)
    entries = convert_studies(study_refs, out, settings, shift=shift, fingerprints=fingerprints)
    return {entry["id"] for entry in entries if entry["folders"]}
