"""Read the folder that `check` or `report` wrote, and find the images that it is about."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from qa_node.cohort.store import AuditStore
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.node.worklist import Worklist
from qa_node.reports.output import SETTINGS


def report_path(folder: Path, study_id: str) -> Path:
    """Returns where `check` writes the Structured Report of a study."""
    return folder / "sr" / f"{study_id}.dcm"


def settings_used(folder: Path) -> dict[str, Any]:
    """Returns settings.json: the settings of the run, and its input `paths` or the node's `data` folder."""
    return json.loads((folder / SETTINGS).read_bytes())


def find_checked_studies(folder: Path, store: AuditStore, ids: Collection[str]) -> list[StudyRef]:
    """Returns the studies with these ids whose images are still where they were."""
    used = settings_used(folder)
    if "paths" in used:
        return [each for each in studies_in([Path(path) for path in used["paths"]], folder, store) if each.id in ids]
    with Worklist(Path(used["data"])) as worklist:
        return [study_ref for study in ids if (study_ref := worklist.images(study))]
