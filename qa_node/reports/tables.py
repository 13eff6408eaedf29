"""Write and read results.json, and write results.csv and the other tables.

Here a study is a mapping as it stands in results.json (docs/results.md).
"""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qa_node.cohort.audit import Audit
from qa_node.errors import UsageError
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.results import FORMAT
from qa_node.runtime.files import replacing
from qa_node.runtime.formats import refuse_later_format
from qa_node.taxonomy import Grades

STUDY_COLUMNS = ("id", "source", "study_uid", "site", "verdict", "score", "category")
_BREAST_COLUMNS = ("side", "breast_score", "p_value", "breast_category", *Grades._fields)
_COLUMNS = (*STUDY_COLUMNS, "findings", *_BREAST_COLUMNS, "messages", "notes")
_PROFILE_COLUMNS = ("values_and_limits", "unmet_requirements", "unknown_requirements")
ORIGIN_COLUMNS = ("date", "scanner", "coil")
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_json(audit: Audit, studies: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Writes results.json: the studies, and what the audit found by comparing them."""
    results = {
        "format": FORMAT,
        "model": asdict(audit.model),
        "studies": studies,
        "duplicates": audit.duplicates,
        "leaks": [leak._asdict() for leak in audit.leaks],
        "sites": audit.sites,
        "scanners": audit.scanners,
        "trends": [trend._asdict() for trend in audit.trends],
    }
    with replacing(path, private=True) as partial, partial.open("w", encoding="utf-8") as file:
        json.dump(results, file, indent=1, allow_nan=False)


def read_json(path: Path) -> dict[str, Any]:
    """Returns the content of a results.json. Raises UsageError if it is absent, damaged or of a later format."""
    try:
        results = json.loads(path.read_bytes())
        refuse_later_format(path, results["format"], FORMAT)
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f"{path.parent} holds no results; name a folder that `check` or `report` wrote") from None
    return results


def as_text(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. Other cells stay as they are."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def write_rows(
    path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]], *, private: bool = True
) -> None:
    """Writes these columns of the rows as CSV. Only its owner can read a `private` table.

    All text is quoted. Otherwise a spreadsheet that splits at semicolons could find a formula inside a cell.
    """
    with (
        replacing(path, private=private) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        csv.writer(file).writerow(columns)
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([as_text(row.get(column)) for column in columns] for row in rows)


def codes_text(findings_or_notes: Iterable[Mapping[str, Any]]) -> str:
    """Returns their codes as one cell: each code once, with spaces between them."""
    return " ".join(dict.fromkeys(each["code"] for each in findings_or_notes))


def repairs_text(study: Mapping[str, Any]) -> str:
    """Returns the repairs that will probably make the study pass, as one cell."""
    return " ".join(study["repairable"])


def breast_rows(study: Mapping[str, Any]) -> Iterator[dict[str, object]]:
    """Yields the study's rows of results.csv: one for each breast, or a single row if no breast was assessed."""
    if not study["breasts"]:
        yield _study_row(study, study["findings"])
    for breast in study["breasts"]:
        findings = [finding for finding in study["findings"] if finding["side"] in (None, breast["side"])]
        yield _study_row(study, findings) | {
            "side": breast["side"],
            "breast_score": breast["score"],
            "p_value": breast["p_value"],
            "breast_category": breast["category"],
            **breast["grades"],
            **_detector_cells(breast),
            **breast["measurements"],
        }


def _detector_cells(breast: Mapping[str, Any]) -> dict[str, float]:
    z_scores = breast["detector_z_scores"]
    return breast["detectors"] | {f"{name}_z": z_score for name, z_score in z_scores.items()}


def _study_row(study: Mapping[str, Any], findings: Sequence[Mapping[str, Any]]) -> dict[str, object]:
    """Returns a row in which the columns of the breast are empty."""
    row: dict[str, object] = dict.fromkeys(_COLUMNS)
    row |= {column: study.get(column) for column in (*STUDY_COLUMNS, *ORIGIN_COLUMNS)}
    row["findings"] = codes_text(findings)
    row["messages"] = " ".join(finding["message"] for finding in findings)
    row["repairable"] = repairs_text(study)
    row["notes"] = codes_text(study["notes"])
    measured = [finding for finding in findings if finding.get("value") is not None and finding["limit"] is not None]
    row["values_and_limits"] = "; ".join(
        f"{each['code']}: {each['measurement']} = {each['value']:g}, limit {each['limit']:g}" for each in measured
    )
    for column, met in (("unmet_requirements", False), ("unknown_requirements", None)):
        row[column] = " ".join(each["name"] for each in study["requirements"] if each["met"] is met)
    return row


def write_csv(studies: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Writes results.csv. Each learned detector adds two columns: its raw and its standardised score."""
    breasts = [breast for study in studies for breast in study["breasts"]]
    detectors = sorted({name for breast in breasts for name in _detector_cells(breast)})
    columns = [*_COLUMNS, *detectors, *_PROFILE_COLUMNS, *MEASUREMENTS, "repairable", *ORIGIN_COLUMNS]
    write_rows(path, columns, (row for study in studies for row in breast_rows(study)))
