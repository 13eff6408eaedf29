"""The tables that `export` writes for every layout. manifest.csv and excluded.csv are private, and cases.csv is not."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from qa_node.cohort.protocol import PARAMETERS
from qa_node.dataset.images import breast_name
from qa_node.dataset.labels import Labels
from qa_node.dataset.outcomes import StudyOutcome
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.reports.tables import codes_text, write_rows

MANIFEST, EXCLUDED, CASES, DATA_SHEET = TABLES = ("manifest.csv", "excluded.csv", "cases.csv", "datasheet.html")
PRIVATE_COLUMNS = (
    *("id", "source", "study_uid", "site", "verdict", "score", "findings", "reason", "note", "decided_at"),
    *("reviewer", "patient", "breasts", "folders", "split", "fold", "repairs", "not_repaired"),
)
_CASE_COLUMNS = (
    *("case", "id", "side", "patient", "split", "fold", "site", "scanner", "age_years"),
    *("findings", "notes", "repairs", *PARAMETERS, *MEASUREMENTS),
)


def private_row(study: StudyOutcome) -> dict[str, Any]:
    """Returns the study's row in manifest.csv or excluded.csv."""
    cells = {**study.checked, **vars(study.standing), **vars(study.placement), "reason": study.fate.reason}
    cells["findings"] = codes_text(study.checked["findings"])
    cells["patient"] = study.patient
    cells["breasts"] = " ".join(breast["side"] or "unknown" for breast in study.kept_breasts)
    cells["folders"] = " ".join(study.folders)
    cells["repairs"] = " ".join(study.repairs)
    cells["not_repaired"] = study.not_repaired
    return {name: cells[name] for name in PRIVATE_COLUMNS}


def write_cases(path: Path, kept: Sequence[StudyOutcome], labels: Labels) -> None:
    """Writes cases.csv, with a row for each breast that is kept. It describes the images after their repairs."""
    headers = {name: f"label_{name}" if name in _CASE_COLUMNS else name for name in labels.names}
    rows = (
        row | {headers[name]: value for name, value in labels.of_breast(study.id, row["side"]).items()}
        for study in kept
        for row in _breast_rows(study)
    )
    write_rows(path, [*_CASE_COLUMNS, *headers.values()], rows, private=False)


def _breast_rows(study: StudyOutcome) -> Iterator[dict[str, Any]]:
    delivered = study.delivered
    for breast in study.kept_breasts:
        side = breast["side"]
        codes = {
            key: codes_text(each for each in delivered[key] if each.get("side") in (None, side))
            for key in ("findings", "notes")
        }
        yield {
            "case": breast_name(study.id, side),
            "id": study.id,
            "side": side,
            "patient": study.patient,
            "split": study.placement.split,
            "fold": study.placement.fold,
            "site": study.shared_site,
            "scanner": study.details.scanner_model,
            "age_years": study.age_years,
            "repairs": " ".join(study.repairs),
            **codes,
            **delivered["protocol"],
            **breast["measurements"],
        }
