"""The folder that `check` and `report` write."""

import json
from pathlib import Path
from typing import Any

from qa_node.checks.evidence import THRESHOLD
from qa_node.cohort.audit import Audit
from qa_node.cohort.review import remarks_on
from qa_node.pipeline.scoring import Model
from qa_node.reports.html import write_page
from qa_node.reports.tables import write_csv, write_json
from qa_node.settings import Settings

RESULTS, SETTINGS, PAGE = "results.json", "settings.json", "report.html"


def picture_path(out: Path, study_id: str) -> Path:
    return out / "pictures" / f"{study_id}.jpg"


def shown_settings(settings: Settings, model: Model) -> dict[str, Any]:
    """What an audit file should record, with no path in it."""
    shown: dict[str, Any] = {"score_threshold": THRESHOLD, "rules": settings.model_dump(mode="json")["rules"]}
    if model.ensemble:
        shown |= {"false_alarm_rate": model.false_alarm_rate, "model_threshold": model.threshold}
    return shown


def write_audit(audit: Audit, out: Path, settings: Settings, inputs: dict[str, Any]) -> None:
    """`inputs` says where the images are, for `export`."""
    audit.remarks += remarks_on(audit.decisions, {e.assessment.id: e.details.fingerprint for e in audit.entries})
    studies = [entry.to_json() for entry in audit.entries]
    write_json(audit, studies, out / RESULTS)
    write_csv(studies, out / "results.csv")
    names = {"model", "device", "false_alarm_rate", "false_discovery_rate", "rules"}
    (out / SETTINGS).write_text(json.dumps(settings.model_dump(mode="json", include=names) | inputs, indent=1))
    write_page(audit, out / PAGE, lambda study_id: picture_path(out, study_id))
