"""The names of the files in a results folder, and the settings that its page shows."""

from pathlib import Path
from typing import Any

from qa_node.pipeline.scoring import Model
from qa_node.quality.score import THRESHOLD
from qa_node.settings import Settings

RESULTS = "results.json"
SETTINGS = "settings.json"
PAGE = "report.html"
_SHOWN_OF_A_LIMIT = {"minor", "major", "higher_is_worse", "reason"}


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
