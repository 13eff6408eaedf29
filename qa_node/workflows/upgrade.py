"""All that is known about the results folders of earlier releases. They are upgraded in memory as they are read.

The files stay as they are, so a read-only folder opens too. The two SQLite files have their own migrations.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from qa_node.cohort.audit import Audit
from qa_node.cohort.patients import patients_of
from qa_node.cohort.sites import Sites
from qa_node.cohort.store import StudyRecord
from qa_node.reports.output import PAGE, picture_path
from qa_node.results import FORMAT, Assessment
from qa_node.review.html import read_page_data
from qa_node.runtime.identifiers import current_id


def upgraded_results(results: dict[str, Any]) -> dict[str, Any]:
    """Gives the content of a results.json all of today's keys, and keyed ids. Its `format` stays the stored one."""
    if results["format"] == FORMAT:
        return results
    studies = []
    for study in results["studies"]:
        absent: dict[str, Any] = {"patient": "", "splits": [], "date": None, "scanner": None, "coil": None}
        assessment = json.loads(json.dumps(Assessment.from_json(study).to_json()))
        studies.append(absent | study | assessment | {"id": current_id(study["id"])})
    return results | {
        "studies": studies,
        "duplicates": [list(map(current_id, group)) for group in results["duplicates"]],
        "leaks": [leak | {"studies": list(map(current_id, leak["studies"]))} for leak in results["leaks"]],
        "scanners": [],
        "trends": [],
    }


def upgraded_settings(used: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Gives the content of a settings.json all of today's keys. `personal_sites` is None if it was not stored."""
    if "thresholds" in used:
        return used
    page: dict[str, Any] = {}
    with suppress(OSError, ValueError):  # up to 0.2.0, only the page had the limits and the remarks
        page = read_page_data(folder / PAGE)
    shown_limits = {name: each["limit"] for name, each in page.get("measurements", {}).items()}
    absent = {
        "version": "0.2.0 or earlier",
        "profile": "default",
        "profile_name": Path(used.get("profile", "not recorded")).stem,
        "file_names": {},
        "personal_sites": None,
        "limits": {},
        "thresholds": page.get("settings", {}) | {"limits": shown_limits},
        "remarks": page.get("remarks", []),
    }
    return absent | used


def complete_audit(audit: Audit, used: dict[str, Any]) -> None:
    """Works out from the stored details what an earlier release did not write down.

    Release 0.1.0 gave no patient a pseudonym. Up to 0.2.0, it is unknown whether the sites were named after folders.
    """
    records = [StudyRecord(entry.assessment, entry.details) for entry in audit.entries]
    if not all(entry.patient for entry in audit.entries):
        patients = patients_of(records, None)
        audit.entries = [entry._replace(patient=patients[entry.assessment.id]) for entry in audit.entries]
    if used["personal_sites"] is None:
        sites = {entry.assessment.id: entry.site for entry in audit.entries}
        audit.personal_sites = Sites(level=0).possibly_personal(records, sites)


def pictures_in(folder: Path) -> dict[str, Path]:
    """Returns the pictures of a results folder, by study id. Release 0.1.0 named them by unkeyed ids."""
    return {current_id(path.stem): path for path in picture_path(folder, "any").parent.glob("*.jpg")}
