"""results.json and results.csv."""

import csv
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from qa_node.results import FORMAT, Assessment, ModelIdentity
from qa_node.taxonomy import Grades

_COLUMNS = [
    *("id", "source", "study_uid", "verdict", "score", "category", "findings", "side"),
    *("breast_score", "p_value", "breast_category", *Grades._fields, "messages", "notes"),
]


def write_json(assessments: Sequence[Assessment], model: ModelIdentity, path: Path) -> None:
    studies = [assessment.to_json() for assessment in assessments]
    results = {"format": FORMAT, "model": asdict(model), "studies": studies, "duplicates": []}
    path.write_text(json.dumps(results, indent=1, allow_nan=False))


def as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a file name or a header as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _rows(assessment: Assessment) -> Iterator[dict[str, object]]:
    study = {key: value for key, value in assessment.to_json().items() if key in _COLUMNS}
    for breast in assessment.breasts or [None]:
        findings = [finding for finding in assessment.findings if breast is None or finding.side in (None, breast.side)]
        row = study | {
            "findings": " ".join(dict.fromkeys(finding.code for finding in findings)),
            "messages": " ".join(finding.message for finding in findings),
            "notes": " ".join(note.code for note in assessment.notes),
        }
        if breast:
            row |= {"side": breast.side, "breast_score": breast.score, "p_value": breast.p_value}
            row |= {"breast_category": breast.grades.category, **breast.grades._asdict(), **breast.detectors}
        yield row


def write_csv(assessments: Sequence[Assessment], path: Path) -> None:
    """One row for each breast, and one for a study that has none."""
    detectors = sorted(
        {name for assessment in assessments for breast in assessment.breasts for name in breast.detectors}
    )
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, _COLUMNS + detectors)
        writer.writeheader()
        writer.writerows(
            {key: as_text(cell) for key, cell in row.items()} for assessment in assessments for row in _rows(assessment)
        )
