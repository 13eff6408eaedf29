"""The page as one HTML file: report.html, which needs no network, and the form that `qa-node review` serves."""

import base64
import hashlib
import json
from collections.abc import Callable, Mapping
from importlib import resources
from itertools import count
from pathlib import Path
from string import Template
from typing import Any

from qa_node.cohort.audit import Audit, Entry
from qa_node.review.decisions import Decision
from qa_node.review.page_data import page_data, shareable_study
from qa_node.runtime.files import replace_file

EMBEDDED_PICTURES = 120  # those of the worst studies; the others stay in their folder, so that the page opens quickly

# The files of page/, in the order in which they are joined. main.js comes after all of them.
_SCRIPTS = (
    *("dom", "cohort", "address", "standing", "storage", "decisions", "progress", "deciding", "pictures"),
    *("measurements", "gallery", "study", "facts", "duplicates", "overview", "sites", "map", "summary", "keys"),
)
_SERVED_SCRIPTS = ("server", "slices", "pane", "viewer", "viewer-controls", "worklist")
_STYLES = ("page.css", "study.css")
_DATA_START, _DATA_END = '<script type="application/json" id="data">', "</script>"


def write_page(audit: Audit, path: Path, picture_of: Callable[[str], Path]) -> None:
    """Writes the offline page at `path`. `picture_of` takes a study's id, and returns where its picture lies."""
    ranks = count()

    def study_data(entry: Entry) -> dict[str, Any]:
        rank, picture = next(ranks), picture_of(entry.assessment.id)
        if not (entry.details.has_picture and picture.exists()):
            address = None
        elif rank < EMBEDDED_PICTURES:
            address = "data:image/jpeg;base64," + base64.b64encode(picture.read_bytes()).decode()
        else:
            address = picture.relative_to(path.parent).as_posix()
        return shareable_study(entry) | {"picture": address}

    data = page_data(audit, study_data)
    replace_file(path, page_html(data), private=any(each["note"] for each in data["decisions"]))


def write_shared_page(page: Path, copy: Path) -> None:
    """Copies a page that `write_page` wrote, and withholds the reviewers' notes in the copy."""
    data = read_page_data(page)
    data["decisions"] = [Decision(**each).for_sharing()._asdict() for each in data["decisions"]]
    replace_file(copy, page_html(data))


def page_html(data: Mapping[str, Any]) -> str:
    """The page that shows `data`. If that has the key "served", the page may talk to the server that it came from."""
    folder = resources.files("qa_node.review") / "page"
    scripts = [folder / f"{name}.js" for name in _SCRIPTS]
    if data.get("served"):
        scripts += [folder / "served" / f"{name}.js" for name in _SERVED_SCRIPTS]
    script = "\n".join(file.read_text("utf-8") for file in [*scripts, folder / "main.js"])
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        style="\n".join((folder / name).read_text("utf-8") for name in _STYLES),
        script=script,
        # The page's security policy cites this hash, so that no other script can run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        connections="'self'" if data.get("served") else "'none'",
        # With "<" escaped, no text in the data can end the script element that holds it.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )


def read_page_data(path: Path) -> dict[str, Any]:
    """The data in a page that `write_page` wrote."""
    return json.loads(path.read_text("utf-8").partition(_DATA_START)[2].partition(_DATA_END)[0])
