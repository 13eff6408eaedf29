"""Load a model once in each process, however many studies and threads use it."""

import threading
from functools import cache, lru_cache
from typing import TYPE_CHECKING, cast

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.ensemble import MANIFEST
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.pipeline.scoring import Model
from qa_node.settings import Settings

if TYPE_CHECKING:
    from qa_node.detectors.patchcore import PatchCore

_loading = threading.Lock()


def model_for(settings: Settings) -> Model:
    """Returns the model that the settings name. It is loaded again only if they or the bundle have changed."""
    manifest = settings.model / MANIFEST if settings.model else None
    with _loading:
        return _load(settings.model_dump_json(), manifest.read_bytes() if manifest and manifest.is_file() else None)


@lru_cache(maxsize=1)
def _load(settings_json: str, _manifest: bytes | None) -> Model:
    """`_manifest` is only part of the cache's key."""
    settings = Settings.model_validate_json(settings_json)
    return Model.load(settings.model, settings)


@cache
def cohort_detector(device: str) -> "PatchCore":
    """Returns the detector that `check --learn` uses: the default one, with no memory bank yet."""
    from qa_node.detectors.devices import choose_device

    with _loading:
        return cast("PatchCore", load_recipes([DEFAULT])[0].build(DetectorContext(choose_device(device))))
