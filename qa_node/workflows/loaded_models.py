"""Load a model once in each process, however many studies and threads use it."""

import threading
from functools import lru_cache

from qa_node.detectors.ensemble import MANIFEST
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.model import Model
from qa_node.pipeline.study import StudyCheck, plan_phases, run_steps
from qa_node.quality.profile import load_profile
from qa_node.settings import Settings

_loading = threading.Lock()


def model_for(settings: Settings) -> Model:
    """Returns the model that the settings name. It is loaded again only if they, the bundle or the profile change."""
    manifest = settings.model / MANIFEST if settings.model else None
    contents = manifest.read_bytes() if manifest and manifest.is_file() else None, load_profile(settings.profile).digest
    with _loading:
        return _load(settings.model_dump_json(), contents)


@lru_cache(maxsize=1)
def _load(settings_json: str, _contents: object) -> Model:
    """`_contents` is only part of the cache's key."""
    settings = Settings.model_validate_json(settings_json)
    return Model.load(settings.model, settings)


def built_in_model(settings: Settings) -> Model:
    """Returns the built-in checks with the settings' profile, and without any fitted model."""
    return Model.load(None, settings)


def assess_built_in(study_ref: StudyRef, settings: Settings) -> StudyCheck:
    """Reads a study, and assesses it with `built_in_model`."""
    return run_steps(plan_phases(study_ref.read(), settings.rules), built_in_model(settings))
