"""Show how the studies under some paths would be read, from headers and file names alone."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from qa_node.dce.plan import plan_study
from qa_node.dce.series_table import series_table
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.study import PROCESSING_FAILED, failed_assessment
from qa_node.runtime.failures import attempt
from qa_node.runtime.parallel import map_on_processes, map_serially
from qa_node.settings import Rule, Settings
from qa_node.taxonomy import Note

_MIN_STUDIES_FOR_PROCESSES = 30  # one process plans fewer before new processes have started


def inspect_studies(paths: Sequence[Path], settings: Settings) -> list[dict[str, Any]]:
    """Returns each study's id, source, phases, series, findings and notes, as `inspect --json` prints them."""
    study_refs = studies_in(paths, names=settings.file_names)
    studies: list[dict[str, Any]] = []

    def keep(study_ref: StudyRef, study: dict[str, Any] | None) -> None:
        studies.append(study or _entry(study_ref, notes=failed_assessment(study_ref).notes))

    parallel_map = map_on_processes if len(study_refs) >= _MIN_STUDIES_FOR_PROCESSES else map_serially
    parallel_map("Reading headers", partial(attempt, partial(_inspect, rules=settings.rules)), study_refs, keep)
    return studies


def count_failed(studies: Sequence[dict[str, Any]]) -> int:
    """Returns how many of the studies met a fault of the machine or of qa-node."""
    return sum(any(note["code"] == PROCESSING_FAILED for note in study["notes"]) for study in studies)


def _inspect(study_ref: StudyRef, rules: Sequence[Rule]) -> dict[str, Any]:
    plan = plan_study(study_ref.read(), rules)
    return _entry(study_ref, plan.notes) | {
        "phases": plan.phases_json(),
        "series": [row._asdict() for row in series_table(plan)],
        "findings": [asdict(plan.problem)] if plan.problem else [],
    }


def _entry(study_ref: StudyRef, notes: Sequence[Note]) -> dict[str, Any]:
    """Returns the entry of a study that has no plan."""
    return {
        "id": study_ref.id,
        "source": study_ref.source,
        "phases": None,
        "series": [],
        "findings": [],
        "notes": [asdict(note) for note in notes],
    }
