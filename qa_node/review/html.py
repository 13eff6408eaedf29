"""The page as one HTML file: report.html, which needs no network, and the form that `qa-node review` serves."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import resources
from itertools import count
from pathlib import Path
from string import Template
from typing import Any

from qa_node.cohort.audit import Audit, AuditEntry
from qa_node.pipeline.privacy import public_wording
from qa_node.reports.output import PAGE, picture_path
from qa_node.review.page_data import page_data, shareable_study, standing_data
from qa_node.review.standing import review_of
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder

EMBEDDED_PICTURES = 120  # those of the worst studies; the others stay in their folder, so that the page opens quickly

# The files of page/, in the order in which they are joined. main.js comes after all of them.
_SCRIPTS = (
    *("dom", "cohort", "address", "storage", "decisions", "progress", "deciding", "filters", "pictures"),
    *("measurements", "gallery", "study", "facts", "duplicates", "overview", "sites", "trends", "summary", "keys"),
)
_VIEWER_SCRIPTS = tuple(f"served/{name}" for name in ("server", "slices", "pane", "viewer", "viewer-controls"))
_STYLES = ("page.css", "study.css")
_DATA_START, _DATA_END = '<script type="application/json" id="data">', "</script>"


def write_pages(audit: Audit, folder: Path, shared: Path) -> None:
    """Writes the offline page into a results folder, and a copy without notes and series descriptions into `shared`."""
    ranks = count()

    def study_data(entry: AuditEntry) -> dict[str, Any]:
        rank, picture = next(ranks), picture_path(folder, entry.assessment.id)
        if not (entry.details.has_picture and picture.exists()):
            address = None
        elif rank < EMBEDDED_PICTURES:
            address = "data:image/jpeg;base64," + base64.b64encode(picture.read_bytes()).decode()
        else:
            address = picture.relative_to(folder).as_posix()
        return shareable_study(entry) | {"picture": address}

    studies = [entry.to_json() for entry in audit.entries if entry.assessment.id in audit.decisions]
    review = review_of(studies, audit.decisions)
    # Only decisions on these studies. Any other row of a user's table may hold a patient's name as its id.
    decisions = [each for study in studies for each in audit.decisions[study["id"]]]
    data = page_data(audit, study_data, datetime.now(UTC))
    data["standings"] = {study["id"]: standing_data(study, review) for study in studies}
    data["decisions"] = [each._asdict() for each in decisions]
    replace_file(folder / PAGE, page_html(data), private=any(each.note for each in decisions))
    data["decisions"] = [each.for_sharing()._asdict() for each in decisions]
    for study in data["studies"]:
        _withhold_descriptions(study)
    replace_file(make_folder(shared) / PAGE, page_html(data))


def _withhold_descriptions(study: dict[str, Any]) -> None:
    """A series description can hold anything that was typed at the scanner, and messages quote it."""
    texts = [(each, "message") for each in study["findings"] + study["notes"]]
    texts += [(each, "reason") for each in study["series"]]
    descriptions = [each["description"] for each in study["series"] if each["description"]]
    wording = public_wording([each[key] for each, key in texts], descriptions, (), ())
    for each, key in texts:
        each[key] = wording.get(each[key], each[key])
    for each in study["series"]:
        each["description"] = ""


def page_html(data: Mapping[str, Any]) -> str:
    """The page that shows `data`. If that has the key "served", the page may talk to the server that it came from."""
    served = (*_VIEWER_SCRIPTS, "served/worklist") if data.get("served") else ()
    return _joined("report", "page.html", (*_SCRIPTS, *served, "main"), data)


def blind_page_html(data: Mapping[str, Any]) -> str:
    """The page of the blind mode, which has only the viewer."""
    return _joined("blind rating", "blind/page.html", ("dom", "cohort", *_VIEWER_SCRIPTS, "blind/rating"), data)


def _joined(title: str, body: str, scripts: Sequence[str], data: Mapping[str, Any]) -> str:
    folder = resources.files("qa_node.review") / "page"
    script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in scripts)
    return Template((folder / "frame.html").read_text("utf-8")).substitute(
        title=title,
        body=(folder / body).read_text("utf-8"),
        style="\n".join((folder / name).read_text("utf-8") for name in _STYLES),
        script=script,
        # The page's security policy cites this hash, so that no other script can run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        connections="'self'" if data.get("served") else "'none'",
        # With "<" escaped, no text in the data can end the script element that holds it.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )


def read_page_data(path: Path) -> dict[str, Any]:
    """The data in a page that `write_pages` wrote."""
    return json.loads(path.read_text("utf-8").partition(_DATA_START)[2].partition(_DATA_END)[0])
