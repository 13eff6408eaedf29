"""The results folder, which `check` and `report` write."""

import json
from pathlib import Path
from typing import Any

from qa_node.cohort.audit import Audit
from qa_node.cohort.review import remarks_on
from qa_node.pipeline.scoring import Model
from qa_node.quality.score import THRESHOLD
from qa_node.reports.html import write_page
from qa_node.reports.tables import write_csv, write_json
from qa_node.runtime.files import replace_file
from qa_node.settings import Settings

RESULTS = "results.json"
SETTINGS = "settings.json"
PAGE = "report.html"
_SHOWN_OF_A_LIMIT = {"minor", "major", "higher_is_worse", "reason"}
_STORED_SETTINGS = {"model", "device", "false_alarm_rate", "false_discovery_rate", "rules"}


def picture_path(out: Path, study_id: str) -> Path:
    """Returns the path of a study's picture in the results folder `out`."""
    return out / "pictures" / f"{study_id}.jpg"


def shown_settings(settings: Settings, model: Model) -> dict[str, Any]:
    """Returns the settings and thresholds that the page shows. They hold no path, so they may be shared."""
    shown: dict[str, Any] = {"score_threshold": THRESHOLD, "rules": settings.model_dump(mode="json")["rules"]}
    shown["profile"] = model.profile.name
    shown["limits"] = {
        name: limit.model_dump(include=_SHOWN_OF_A_LIMIT) for name, limit in model.profile.limits.items()
    }
    if model.ensemble:
        shown |= {"false_alarm_rate": model.false_alarm_rate, "model_threshold": model.threshold}
    return shown


def write_audit(audit: Audit, out: Path, settings: Settings, inputs: dict[str, Any]) -> None:
    """Writes the tables, the settings and the page into the folder `out`.

    `inputs` says where the images are. It is stored with the settings, so that `export` can find them.
    """
    studies = [entry.to_json() for entry in audit.entries]
    write_json(audit, studies, out / RESULTS)
    write_csv(studies, out / "results.csv")
    stored_settings = settings.model_dump(mode="json", include=_STORED_SETTINGS) | inputs
    replace_file(out / SETTINGS, json.dumps(stored_settings, indent=1), private=True)
    write_page(audit.for_sharing(), out / PAGE, lambda study_id: picture_path(out, study_id))
    audit.remarks += remarks_on(audit.decisions, studies)  # the page counts these itself, as they change
