"""What `check` does with one study, in whichever process gets it."""

import io
import threading
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from qa_node.assess import Examination
from qa_node.detectors.ensemble import MANIFEST
from qa_node.imaging.study import DicomStudy, Study
from qa_node.reports.heat import heat_map_png
from qa_node.results import Assessment
from qa_node.scoring import Model
from qa_node.settings import Settings
from qa_node.taxonomy import Note

_loading = threading.Lock()


class Checked(NamedTuple):
    assessment: Assessment
    report: bytes | None = None
    heat_map: bytes | None = None


@lru_cache(maxsize=1)
def _model(settings_json: str, _digest: str | None) -> Model:
    settings = Settings.model_validate_json(settings_json)
    return Model.load(settings.model, settings)


def model_for(settings: Settings) -> Model:
    """Loaded once in each process, and again only if the bundle has changed."""
    manifest = settings.model / MANIFEST if settings.model else None
    with _loading:
        return _model(settings.model_dump_json(), manifest.read_text() if manifest and manifest.is_file() else None)


def check_study(study: Study, settings: Settings) -> Checked:
    model = model_for(settings)
    examination = Examination(study, settings.rules).plan_phases().subtract()
    checked = Checked(examination.score(model), None, examination.heat and heat_map_png(examination.heat))
    if not isinstance(study, DicomStudy):
        return checked
    from qa_node.reports.sr import build_report, can_report

    if not can_report(study):
        return checked
    try:
        report = build_report(
            study, examination.plan.used if examination.plan else [], checked.assessment, model.identity
        )
        report.save_as(content := io.BytesIO(), enforce_file_format=True)
    except Exception as error:  # the study boundary
        note = Note("no_report", f"No Structured Report could be written for this study ({type(error).__name__}).")
        return checked._replace(assessment=replace(checked.assessment, notes=(*checked.assessment.notes, note)))
    return checked._replace(report=content.getvalue())
