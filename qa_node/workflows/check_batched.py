"""`check` with a model on a GPU. Many processes read and measure, and one scores their breasts in batches.

A reader measures a study, and goes on to the next. When the scores have come, any reader writes the study's report.
So no reader waits for the model, not even while that loads, and none imports PyTorch.
"""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from qa_node.dce.phase_plan import PhasePlan
from qa_node.detectors.base import DetectorInput, Inputs, Need
from qa_node.detectors.ensemble import Ensemble, EnsembleScore, needs_of_bundle
from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.model import Model
from qa_node.pipeline.result import CheckResult
from qa_node.pipeline.scoring import unexplained_breasts, with_detector_results
from qa_node.runtime.failures import attempt, log_failure
from qa_node.runtime.parallel import Keep, map_on_threads
from qa_node.runtime.processes import Processes, process_count
from qa_node.settings import Settings
from qa_node.workflows.check_study import LateResults, show_late_results, with_features, with_report
from qa_node.workflows.loaded_models import assess_built_in, built_in_model, model_for

# Enough to keep the readers busy while PyTorch loads. A study that waits for its scores holds 16 MB.
_STUDIES_AHEAD_PER_READER = 12
_STUDIES_PER_BATCH = 8


def wants_batches(settings: Settings) -> bool:
    """Whether to use `BatchedModel`. By default that is so if the model has a network, and may have a GPU."""
    if settings.model is None or settings.dask_scheduler:
        return False
    if settings.batched_model is not None:
        return settings.batched_model
    return settings.device != "cpu" and _has_gpu_driver() and Need.CROP in needs_of_bundle(settings.model)


def _has_gpu_driver() -> bool:
    """Asking PyTorch would take seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


class _Unscored(NamedTuple):
    """A study after the built-in checks, without its images. Its report will cite the phases of `plan`."""

    study_ref: StudyRef
    result: CheckResult
    plan: PhasePlan

    @property
    def id(self) -> str:
        return self.study_ref.id


@dataclass(eq=False)
class _Request:
    """The breasts of one study. `scores` stays None if the model fails on them."""

    inputs: list[DetectorInput]
    scores: list[EnsembleScore] | None = None


class BatchedModel:
    """The model that the settings name, in a process of its own. It starts to load at once, and `close` ends it."""

    def __init__(self, bundle: Path, settings: Settings) -> None:
        self._settings = settings
        ensemble = Ensemble.without_detectors(bundle, settings.device)
        self.digest = replace(built_in_model(settings), ensemble=ensemble).identity.digest
        self._needs = ensemble.needs
        self._requests: deque[_Request] = deque()
        self._process, self._thread = Processes(1), ThreadPoolExecutor(1)
        self._loading = self._thread.submit(self._process.run, _load, settings)

    def close(self) -> None:
        """Ends the model's process."""
        self._process.close()
        self._thread.shutdown()

    def model(self) -> Model:
        """Waits until the model has loaded, and returns it without its detectors. Raises what the loading raised."""
        if (model := self._loading.result()) is None:
            raise UsageError("the model's process died while it loaded, most likely for lack of memory")
        return model

    def check(self, label: str, study_refs: Sequence[StudyRef], keep: Keep, *, learn: bool) -> None:
        """Does what a ParallelMap of `check_study` does. A study on which the model fails gets None."""
        count = process_count(len(study_refs))
        with closing(Processes(count)) as readers:
            work = partial(self._check_one, readers, learn=learn)
            map_on_threads(label, work, study_refs, keep, _STUDIES_AHEAD_PER_READER * count)

    def _check_one(self, readers: Processes, study_ref: StudyRef, *, learn: bool) -> CheckResult | None:
        measure = partial(_measure, settings=self._settings, needs=self._needs, learn=learn)
        if (result := readers.run(attempt, measure, study_ref)) is None:
            return None
        measured, request = result
        model = self.model()
        if request.inputs:
            self._requests.append(request)
            self._thread.submit(self._answer_until, request).result()
        if request.scores is None:
            return None
        finish = partial(_finish, settings=self._settings, model=model, scores=request.scores)
        return readers.run(attempt, finish, measured)

    def _answer_until(self, request: _Request) -> None:
        """A batch holds the studies that came while the last one was scored. So no study waits for a batch to fill."""
        while request in self._requests.copy():  # other threads add to it
            size = min(len(self._requests), _STUDIES_PER_BATCH)
            self._answer([self._requests.popleft() for _ in range(size)])

    def _answer(self, batch: list[_Request]) -> None:
        scores = self._process.run(_score, self._settings, [each for request in batch for each in request.inputs])
        if scores is None and len(batch) > 1:  # one study may be the cause, or the size of the batch
            for request in batch:
                self._answer([request])
            return
        for request in batch:
            if scores is not None:
                request.scores, scores = scores[: len(request.inputs)], scores[len(request.inputs) :]
            request.inputs = []  # which frees the crops


def _load(settings: Settings) -> Model:
    """Runs in the model's process."""
    model = model_for(settings)
    assert model.ensemble
    return replace(model, ensemble=replace(model.ensemble, detectors={}))


def _score(settings: Settings, inputs: Inputs) -> list[EnsembleScore]:
    """Runs in the model's process. After an error a GPU may be unusable to that process, so it ends."""
    try:
        ensemble = model_for(settings).ensemble
        assert ensemble
        return ensemble.score_many(inputs)
    except Exception as error:
        log_failure("the model failed, and is loaded again", error)
        os._exit(1)


def _measure(study_ref: StudyRef, settings: Settings, needs: Need, *, learn: bool) -> tuple[_Unscored, _Request]:
    """Runs in a reader."""
    check = assess_built_in(study_ref, settings)
    inputs = check.scoring.detector_inputs(needs)
    return _Unscored(study_ref, with_features(check, learn=learn), check.plan), _Request(inputs, None if inputs else [])


def _finish(measured: _Unscored, settings: Settings, model: Model, scores: list[EnsembleScore]) -> CheckResult:
    """Runs in a reader. If the model makes a finding, its picture needs the images, so the study is read again."""
    assessment, results = measured.result.assessment, list(map(model.detector_result, scores))
    if unexplained_breasts(assessment, results):
        late = LateResults(measured.study_ref, assessment, results, model.identity, model.notes())
        return show_late_results(late, settings)
    if results:
        assessment = with_detector_results(assessment, results, model.notes())
    return with_report(measured.result._replace(assessment=assessment), measured.plan, model.identity)
