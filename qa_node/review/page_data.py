"""The data that the page shows. It names studies by their ids alone. All but reviewers' notes may be shared."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from qa_node import __version__
from qa_node.cohort.audit import Audit, AuditEntry
from qa_node.cohort.deviations import deviations_of
from qa_node.cohort.protocol import PARAMETERS
from qa_node.cohort.trends import Trend
from qa_node.dataset.fates import Opinion, Review, Study
from qa_node.dce.roles import Role
from qa_node.pipeline.pictures import PANELS
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.requirements import in_words
from qa_node.results import Requirement, Verdict
from qa_node.review import decisions

_USED_ROLES = (Role.PRE, Role.POST, Role.DYNAMIC)  # these series are listed first


def page_data(audit: Audit, study_data: Callable[[AuditEntry], dict[str, Any]], made: datetime) -> dict[str, Any]:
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
        "measurements": {name: _measurement(name, limits.get(name)) for name in MEASUREMENTS},
        "studies": [study_data(entry) for entry in entries],
        "duplicates": audit.duplicates,
        "leaks": [leak._asdict() for leak in audit.leaks],
        "sites": audit.sites,
        "scanners": audit.scanners,
        "trends": [_trend(each) for each in audit.trends],
        "deviations": [each._asdict() for each in deviations_of(audit.entries)],
        "decision_format": decisions.FORMAT,
        "decision_columns": decisions.Decision._fields,
    }


def standing_data(study: Study, review: Review) -> dict[str, Any]:
    """How each breast of a study stands, in the order of its `breasts`. An acceptance of the repair is "repair"."""
    standing = review.of(study["id"])
    words = {Opinion.ACCEPT.value: decisions.REPAIR} if standing.use_repair else {}
    return {"breasts": [words.get(each, each) for each in standing.breasts.values()] or [Opinion.UNDECIDED]}


def shareable_study(entry: AuditEntry) -> dict[str, Any]:
    """The study as in results.json, but without paths, UIDs and names, and with its series."""
    study, details = entry.to_json(), entry.details
    for each in study["findings"] + study["notes"]:
        each["message"] = details.public(each["message"])
    del study["source"], study["study_uid"], study["phases"]
    del study["patient"], study["splits"]  # the page does not show them, and `splits` is text from a user's table
    study["requirements"] = [_requirement(each) for each in entry.assessment.requirements]
    study["protocol"] = {
        each.label: each.text(details.protocol[name]) for name, each in PARAMETERS.items() if name in details.protocol
    }
    series = sorted(details.series, key=lambda row: [*_USED_ROLES, row.role].index(row.role))
    study["series"] = [row._asdict() | {"is_used": row.role in _USED_ROLES} for row in series]
    return study | {
        "pair": details.has_phases,
        "card_panel": _card_panel(study, details.has_phases),
    }


def _trend(trend: Trend) -> dict[str, Any]:
    """The trend without its day."""
    about = {"measurement": trend.measurement, "text": trend.text(), "is_warning": trend.is_current and trend.is_worse}
    return trend.place._asdict() | about


def _measurement(name: str, limit: Mapping[str, Any] | None) -> dict[str, Any]:
    """`limit_text` is as "minor ≥ 3, major ≥ 5"."""
    measurement, values = MEASUREMENTS[name], limit or {}
    sign = "≥" if measurement.higher_is_worse else "≤"
    levels = [f"{level} {sign}\u00a0{values[level]:g}" for level in ("minor", "major") if values.get(level) is not None]
    return measurement._asdict() | {"limit": limit, "limit_text": ", ".join(levels) or "no limit"}


def _card_panel(study: Study, has_phases: bool) -> str:
    """The panel that shows most: the MIP of a normal study, the outline of a misplaced one, a local fault's heat."""
    grades = [breast["grades"] for breast in study["breasts"]]
    if study["verdict"] != Verdict.FLAG:
        return "mip"
    if any(each["orientation"] and not each["protocol"] for each in grades):
        return "post" if has_phases else "mip"
    return "heat" if any(each["extent"] == 1 for each in grades) else "subtraction"


def _requirement(requirement: Requirement) -> dict[str, Any]:
    title, required, measured = in_words(requirement)
    return {"title": title, "required": required, "measured": measured, "met": requirement.met}


def _worst_first(entry: AuditEntry) -> tuple[int, float, str]:
    """A sort key: flagged studies, then those not assessed, then those that pass. Within each, high scores first."""
    assessment = entry.assessment
    order = [Verdict.FLAG, Verdict.NOT_ASSESSED, Verdict.PASS].index(assessment.verdict)
    return order, -(assessment.score or 0), assessment.id
