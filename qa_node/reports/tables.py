"""results.json and results.csv."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from qa_node.cohort.audit import Audit
from qa_node.errors import UsageError
from qa_node.results import FORMAT
from qa_node.taxonomy import Grades

STUDY_COLUMNS = ("id", "source", "study_uid", "site", "verdict", "score", "category")
_COLUMNS = [
    *STUDY_COLUMNS,
    *("findings", "side", "breast_score", "p_value", "breast_category", *Grades._fields, "messages", "notes"),
]


def write_json(audit: Audit, studies: Sequence[Mapping[str, Any]], path: Path) -> None:
    results = {"format": FORMAT, "model": asdict(audit.model), "studies": studies, "duplicates": audit.duplicates}
    results |= {"leaks": [leak._asdict() for leak in audit.leaks], "sites": audit.sites}
    with path.open("w") as file:
        json.dump(results, file, indent=1, allow_nan=False)


def read_json(path: Path) -> dict[str, Any]:
    try:
        results = json.loads(path.read_text())
        if results["format"] > FORMAT:
            raise UsageError(f"{path} has format {results['format']}; this qa-node reads up to {FORMAT}")
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f"{path.parent} holds no results; name a folder that `check` or `report` wrote") from None
    return results


def as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running a file name or a header as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Every text is quoted, so that a spreadsheet that splits on semicolons finds no formula inside one."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        file.write(",".join(columns) + "\r\n")
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([as_text(row.get(column)) for column in columns] for row in rows)


def codes_text(remarks: Iterable[Mapping[str, Any]]) -> str:
    """The codes of some findings or notes, each once, as one cell."""
    return " ".join(dict.fromkeys(each["code"] for each in remarks))


def breast_rows(study: Mapping[str, Any]) -> Iterator[dict[str, object]]:
    """One row for each breast, and one for a study that has none. `study` is as in results.json."""
    for breast in study["breasts"] or [None]:
        findings = [each for each in study["findings"] if breast is None or each["side"] in (None, breast["side"])]
        row = dict.fromkeys(_COLUMNS) | {name: study.get(name) for name in STUDY_COLUMNS}
        row["findings"] = codes_text(findings)
        row["messages"] = " ".join(each["message"] for each in findings)
        row["notes"] = codes_text(study["notes"])
        if breast:
            row |= {"side": breast["side"], "breast_score": breast["score"], "p_value": breast["p_value"]}
            row |= {"breast_category": breast["category"], **breast["grades"], **breast["detectors"]}
        yield row


def write_csv(studies: Sequence[Mapping[str, Any]], path: Path) -> None:
    detectors = sorted({name for study in studies for breast in study["breasts"] for name in breast["detectors"]})
    write_rows(path, _COLUMNS + detectors, (row for study in studies for row in breast_rows(study)))
