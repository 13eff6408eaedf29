"""report.html: one file that needs no network, and names studies by their ids alone."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from qa_node import __version__
from qa_node.cohort import decisions
from qa_node.cohort.audit import Audit, Entry
from qa_node.cohort.protocol import PARAMETERS
from qa_node.reports.pictures import PANELS
from qa_node.results import Verdict
from qa_node.runtime.identifiers import opaque_id

EMBEDDED_PICTURES = 120  # those of the worst studies; the others stay in their folder, so that the page opens quickly
_SCRIPTS = ("common.js", "review.js", "overview.js", "gallery.js", "study.js", "sites.js", "summary.js", "main.js")


def _rank(entry: Entry) -> tuple[int, float, str]:
    assessment = entry.assessment
    order = [Verdict.FLAG, Verdict.NOT_ASSESSED, Verdict.PASS].index(assessment.verdict)
    return order, -(assessment.score or 0), assessment.id


def _study(entry: Entry, picture: str | None) -> dict[str, Any]:
    study, details = entry.to_json(), entry.details
    for each in study["findings"] + study["notes"]:
        each["message"] = details.public(each["message"])
    del study["source"], study["study_uid"], study["phases"]
    return study | {"series": details.series, "place": entry.place, "picture": picture, "pair": details.has_phases}


def write_page(audit: Audit, path: Path, picture_of: Callable[[str], Path]) -> None:
    def address(number: int, entry: Entry) -> str | None:
        picture = picture_of(entry.assessment.id)
        if not (entry.details.has_picture and picture.exists()):
            return None
        if number < EMBEDDED_PICTURES:
            return "data:image/jpeg;base64," + base64.b64encode(picture.read_bytes()).decode()
        return picture.relative_to(path.parent).as_posix()

    ranked = sorted(audit.entries, key=_rank)
    contents = "".join(sorted(f"{entry.assessment.id} {entry.details.fingerprint}\n" for entry in ranked))
    data = {
        "key": opaque_id(str(path.resolve())),
        "made": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "version": __version__,
        "digest": hashlib.sha256(contents.encode()).hexdigest(),
        "model": asdict(audit.model),
        "settings": audit.settings,
        "remarks": audit.remarks,
        "panels": PANELS,
        "parameters": {name: parameter[:2] for name, parameter in PARAMETERS.items()},
        "studies": [_study(entry, address(number, entry)) for number, entry in enumerate(ranked)],
        "duplicates": audit.duplicates,
        "leaks": [leak._asdict() for leak in audit.leaks],
        "sites": audit.sites,
        "decisionFormat": decisions.FORMAT,
        # One that names no study may name a patient.
        "decisions": [audit.decisions[e.assessment.id]._asdict() for e in ranked if e.assessment.id in audit.decisions],
    }
    folder = resources.files("qa_node.reports") / "page"
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    page = Template((folder / "page.html").read_text("utf-8")).substitute(
        style=(folder / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
    path.write_text(page, "utf-8", newline="")
