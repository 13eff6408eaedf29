"""`export`: write the list of the studies to keep and, if asked, their images."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from qa_node.cohort.decision_log import take_decisions
from qa_node.cohort.review import ExportDecision, export_decisions, remarks_on
from qa_node.cohort.store import AuditStore
from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.reports.tables import codes_text, write_rows
from qa_node.runtime.locks import locked_folder
from qa_node.workflows.data_set import RECORD, DataSet
from qa_node.workflows.export_images import (
    CHANGED,
    FAILED,
    GONE,
    Checked,
    deliver,
    refuse_last_copies,
    refuse_other_studies,
    remove_unwanted,
)
from qa_node.workflows.results_folder import as_settings, find_checked_studies, open_store, read_results, settings_used

Layout = Literal["manifest", "odelia"]

MANIFEST, EXCLUDED = "manifest.csv", "excluded.csv"
_COLUMNS = (
    *("id", "source", "study_uid", "site", "verdict", "score", "findings", "reason", "note", "decided_at"),
    *("reviewer", "patient", "breasts", "folders"),
)
_NOT_REACHED = "the export stopped before it"


@dataclass(frozen=True)
class Export:
    """The rows of manifest.csv and of excluded.csv, and remarks on decisions that could not be applied.

    `failed` counts the studies that met a fault of the machine or of qa-node.
    """

    kept: list[dict[str, Any]] = field(default_factory=list)
    excluded: list[dict[str, Any]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failed: int = 0


def export_results(
    results_folder: Path,
    out: Path,
    *,
    layout: Layout = "manifest",
    decisions_file: Path | None = None,
    reviewed_only: bool = False,
    shift: bool = False,
) -> Export:
    """Writes manifest.csv and excluded.csv into `out`.

    With the layout "odelia" it also writes the images, and `out` then holds exactly those that the manifest lists.
    """
    results = read_results(results_folder)
    studies = results["studies"]
    with open_store(results_folder) as store, locked_folder(out):
        decisions = take_decisions(store, results_folder, decisions_file)
        choices = export_decisions(
            studies, results["duplicates"], results["leaks"], decisions, reviewed_only=reviewed_only
        )
        exporter = _Exporter(results_folder, results, store, choices, out)
        reasons = exporter.write_images(shift=shift) if layout == "odelia" else exporter.write_list()
    failed = sum(reason == FAILED for reason in reasons.values())
    return Export(exporter.kept_rows, exporter.excluded_rows, remarks_on(decisions, studies), failed)


class _Exporter:
    """Carries out `choices`. Both ways to do so return why some chosen studies could not be read, by study id."""

    def __init__(
        self,
        results_folder: Path,
        results: Mapping[str, Any],
        store: AuditStore,
        choices: Mapping[str, ExportDecision],
        out: Path,
    ) -> None:
        self._folder, self._store, self._choices, self._out = results_folder, store, choices, out
        self._studies, self._from_first_release = results["studies"], results["format"] == 1
        self._records = store.records()
        self._kept = {study["id"]: self._checked(study) for study in self._studies if choices[study["id"]].kept}
        self.kept_rows: list[dict[str, Any]] = []
        self.excluded_rows: list[dict[str, Any]] = []

    def _checked(self, study: Mapping[str, Any]) -> Checked:
        choice = self._choices[study["id"]]
        # Today's checks find more than those of release 0.1.0 did. An acceptance from that time still holds.
        any_finding = choice.accepted and self._from_first_release
        codes = None if any_finding else [finding["code"] for finding in study["findings"]]
        return Checked(study["fingerprint"], codes, choice.sides)

    def write_list(self) -> dict[str, str]:
        """Writes only the tables. They point to the source files, so a study with newer files is read again."""
        if (self._out / RECORD).exists():
            raise UsageError(f"{self._out} holds images, which a new list may not match; add --layout odelia")
        # A node's results stay valid after it has purged their images.
        reasons = self._verify_sources() if "paths" in settings_used(self._folder) else {}
        self._write_tables(reasons, {})
        return reasons

    def _verify_sources(self) -> dict[str, str]:
        """Returns the reason for each chosen study whose files are gone, or are no longer those that were checked."""
        found, gone = self._find_kept()
        touched = [each for each in found if not (each.id in self._records and self._records[each.id].is_about(each))]
        return gone | deliver(touched, self._kept, as_settings(settings_used(self._folder)))

    def _find_kept(self) -> tuple[list[StudyRef], dict[str, str]]:
        """Returns the chosen studies that can still be found, and the reason GONE for each of the others."""
        found = find_checked_studies(self._folder, self._store, self._kept)
        return found, dict.fromkeys(self._kept.keys() - {study_ref.id for study_ref in found}, GONE)

    def write_images(self, *, shift: bool) -> dict[str, str]:
        """Writes the images and the tables. Images from an earlier export stay listed if their source has gone."""
        data_set, settings = DataSet(self._out, shift=shift), as_settings(settings_used(self._folder))
        refuse_other_studies(data_set, self._folder, self._choices)
        found, reasons = self._find_kept()
        refuse_last_copies(data_set, reasons)
        try:
            with data_set.writing():
                remove_unwanted(data_set, self._kept)
                reasons |= deliver(found, self._kept, settings, data_set)
                for study in (study for study, reason in reasons.items() if reason == CHANGED):
                    if "fingerprint" not in (data_set.entry(study) or {}):  # nothing shows that its files are sound
                        data_set.remove(study)
        finally:
            folders = {study: entry["folders"] for study in self._kept if (entry := data_set.entry(study))}
            absent = self._kept.keys() - folders.keys()
            self._write_tables({study: reasons.get(study, _NOT_REACHED) for study in absent}, folders)
        return reasons

    def _write_tables(self, not_delivered: Mapping[str, str], folders: Mapping[str, list[str]]) -> None:
        for study in self._studies:
            choice, record = self._choices[study["id"]], self._records.get(study["id"])
            if study["id"] in not_delivered:
                choice = choice._replace(kept=False, reason=not_delivered[study["id"]])
            sides = choice.sides or [breast["side"] or "unknown" for breast in study["breasts"]]
            cells = study | choice._asdict()
            cells["findings"] = codes_text(study["findings"])
            cells["patient"] = record.details.patient if record else ""
            cells["breasts"] = " ".join(sides) if choice.kept else ""
            cells["folders"] = " ".join(folders.get(study["id"], []))
            (self.kept_rows if choice.kept else self.excluded_rows).append({name: cells[name] for name in _COLUMNS})
        write_rows(self._out / MANIFEST, _COLUMNS, self.kept_rows)
        write_rows(self._out / EXCLUDED, _COLUMNS, self.excluded_rows)
