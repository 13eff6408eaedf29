"""Write report.html. It is one file that needs no network, and it names studies by their ids alone."""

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


def write_page(audit: Audit, path: Path, picture_of: Callable[[str], Path]) -> None:
    """Writes the page at `path`. `picture_of` takes a study's id, and returns where its picture lies."""
    entries = sorted(audit.entries, key=_worst_first)
    studies = []
    for number, entry in enumerate(entries):
        picture = picture_of(entry.assessment.id)
        if not (entry.details.has_picture and picture.exists()):
            address = None
        elif number < EMBEDDED_PICTURES:
            address = "data:image/jpeg;base64," + base64.b64encode(picture.read_bytes()).decode()
        else:
            address = picture.relative_to(path.parent).as_posix()
        studies.append(_shareable_study(entry) | {"picture": address})
    data = _about_the_cohort(audit) | {"key": opaque_id(str(path.resolve())), "studies": studies}
    # Only decisions on these studies. Any other row of the user's table may hold a patient's name as its id.
    data["decisions"] = [each._asdict() for study in studies for each in audit.decisions.get(study["id"], ())]
    path.write_text(_filled_template(data), "utf-8", newline="")


def _worst_first(entry: Entry) -> tuple[int, float, str]:
    """A sort key: flagged studies, then those not assessed, then those that pass. Within each, high scores first."""
    assessment = entry.assessment
    order = [Verdict.FLAG, Verdict.NOT_ASSESSED, Verdict.PASS].index(assessment.verdict)
    return order, -(assessment.score or 0), assessment.id


def _shareable_study(entry: Entry) -> dict[str, Any]:
    """The study as in results.json, but without paths, UIDs and names, and with its series."""
    study, details = entry.to_json(), entry.details
    for each in study["findings"] + study["notes"]:
        each["message"] = details.public(each["message"])
    del study["source"], study["study_uid"], study["phases"]
    return study | {"series": details.series, "place": entry.place, "pair": details.has_phases}


def _about_the_cohort(audit: Audit) -> dict[str, Any]:
    contents = "".join(sorted(f"{entry.assessment.id} {entry.details.fingerprint}\n" for entry in audit.entries))
    return {
        "made": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "version": __version__,
        "digest": hashlib.sha256(contents.encode()).hexdigest(),
        "model": asdict(audit.model),
        "settings": audit.settings,
        "remarks": audit.remarks,
        "panels": PANELS,
        "parameters": {name: (parameter.label, parameter.unit) for name, parameter in PARAMETERS.items()},
        "duplicates": audit.duplicates,
        "leaks": [leak._asdict() for leak in audit.leaks],
        "sites": audit.sites,
        "decisionFormat": decisions.FORMAT,
    }


def _filled_template(data: dict[str, Any]) -> str:
    """The page's HTML. Its security policy cites the script's hash, so that no other script can run."""
    folder = resources.files("qa_node.reports") / "page"
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        style=(folder / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # With "<" escaped, no text in the data can end the script element that holds it.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
