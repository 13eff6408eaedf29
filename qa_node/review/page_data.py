"""The data that the page shows. It names studies by their ids alone. All but reviewers' notes may be shared."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from qa_node import __version__
from qa_node.cohort.audit import Audit, Entry
from qa_node.cohort.deviations import deviations_of
from qa_node.cohort.protocol import PARAMETERS
from qa_node.dataset.fates import Opinion, Review, Study
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.requirements import in_words
from qa_node.reports.pictures import PANELS
from qa_node.results import Requirement, Verdict
from qa_node.review import decisions


def page_data(audit: Audit, study_data: Callable[[Entry], dict[str, Any]], made: datetime) -> dict[str, Any]:
    """What page/cohort.js reads as DATA, but the review. `study_data` is called for each study, the worst first."""
    entries = sorted(audit.entries, key=_worst_first)
    contents = "".join(sorted(f"{entry.assessment.id} {entry.details.fingerprint}\n" for entry in entries))
    limits = audit.settings.get("limits", {})
    return {
        "made": made.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "version": __version__,
        "digest": hashlib.sha256(contents.encode()).hexdigest(),
        "model": asdict(audit.model),
        "settings": {name: value for name, value in audit.settings.items() if name != "limits"},
        "remarks": audit.remarks,
        "panels": PANELS,
        "parameters": {name: {"label": each.label, "unit": each.unit} for name, each in PARAMETERS.items()},
        "measurements": {name: each._asdict() | {"limit": limits.get(name)} for name, each in MEASUREMENTS.items()},
        "studies": [study_data(entry) for entry in entries],
        "duplicates": audit.duplicates,
        "leaks": [leak._asdict() for leak in audit.leaks],
        "sites": audit.sites,
        "deviations": [each._asdict() for each in deviations_of(audit.entries)],
        "decision_format": decisions.FORMAT,
        "decision_columns": decisions.Decision._fields,
    }


def standing_data(study: Study, review: Review) -> dict[str, Any]:
    """How each breast of a study stands, in the order of its `breasts`. An acceptance of the repair is "repair"."""
    standing = review.of(study["id"])
    words = {Opinion.ACCEPT.value: decisions.REPAIR} if standing.use_repair else {}
    return {"breasts": [words.get(each, each) for each in standing.breasts.values()] or [Opinion.UNDECIDED]}


def shareable_study(entry: Entry) -> dict[str, Any]:
    """The study as in results.json, but without paths, UIDs and names, and with its series."""
    study, details = entry.to_json(), entry.details
    for each in study["findings"] + study["notes"]:
        each["message"] = details.public(each["message"])
    del study["source"], study["study_uid"], study["phases"]
    del study["patient"], study["splits"]  # the page does not show them, and `splits` is text from a user's table
    study["requirements"] = [_requirement(each) for each in entry.assessment.requirements]
    study["series"] = [row._asdict() for row in details.series]
    return study | {"place": entry.place, "pair": details.has_phases}


def _requirement(requirement: Requirement) -> dict[str, Any]:
    title, required, measured = in_words(requirement)
    return {"title": title, "required": required, "measured": measured, "met": requirement.met}


def _worst_first(entry: Entry) -> tuple[int, float, str]:
    """A sort key: flagged studies, then those not assessed, then those that pass. Within each, high scores first."""
    assessment = entry.assessment
    order = [Verdict.FLAG, Verdict.NOT_ASSESSED, Verdict.PASS].index(assessment.verdict)
    return order, -(assessment.score or 0), assessment.id
