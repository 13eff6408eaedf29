"""`fit` and `calibrate`: learn a model from a user's scans, or adapt one to a new site."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from qa_node.detectors import adaptation, screening
from qa_node.detectors.base import DetectorContext, Need
from qa_node.detectors.devices import choose_device
from qa_node.detectors.ensemble import MANIFEST, Ensemble
from qa_node.detectors.recipes import DEFAULT, DEFAULT_WITH_BACKBONE, load_recipes
from qa_node.errors import UsageError
from qa_node.flows.launch import parallel_map_for
from qa_node.imaging.discover import studies_in
from qa_node.pipeline.model import Model
from qa_node.reports.tables import write_csv
from qa_node.results import Assessment
from qa_node.review.decision_log import by_study, load_decisions
from qa_node.runtime.locks import locked_folder
from qa_node.settings import Settings
from qa_node.workflows.loaded_models import built_in_model
from qa_node.workflows.training_set import TrainingSet, fit_ensemble, prepare_training_set

_CHECKPOINTS = "checkpoints-in-progress"


@dataclass(frozen=True)
class FittedModel:
    """What `fit` or `calibrate` did. `folder` holds the model, and `remarks` says in sentences what it can do.

    `left_out` has the studies that did not pass, or looked unlike the rest. `rejected` counts those that a curator
    had rejected. `failed` counts those of `left_out` that met a fault of the machine or of qa-node.
    """

    folder: Path
    left_out: list[Assessment]
    rejected: int
    failed: int
    remarks: list[str]

    def __repr__(self) -> str:
        return f"<FittedModel in {self.folder}. {' '.join(self.remarks)} Studies left out: {len(self.left_out)}.>"

    @property
    def left_out_table(self) -> Path:
        """The table of `left_out`. It lies beside the model, because a model is shared and paths may hold names."""
        folder = self.folder.absolute()
        return folder.with_name(f"{folder.name}-left-out.csv")


def fit_model(
    paths: Sequence[Path],
    out: Path,
    settings: Settings,
    *,
    detectors: Sequence[str] | None = None,
    size: str | None = None,
    backbone: str | None = None,
    seed: int = 0,
    keep_odd: bool = False,
    decisions_file: Path | None = None,
) -> FittedModel:
    """Trains and calibrates the recipes `detectors` on the studies under `paths`, and saves the model in `out`."""
    _refuse_existing_model(out)
    recipes = load_recipes(detectors or [DEFAULT_WITH_BACKBONE if backbone else DEFAULT], size or "small", backbone)
    context = DetectorContext(choose_device(settings.device), seed, out / _CHECKPOINTS)
    ensemble = Ensemble.build(recipes, context)
    needs = ensemble.needs_to_fit if keep_odd else ensemble.needs | screening.NEEDS
    with _training_set(paths, out, settings, needs, decisions_file) as training_set:
        if not keep_odd:
            training_set.screen(seed, ensemble.device)
        split = fit_ensemble(ensemble, training_set, settings.false_alarm_rate, seed)
        summary = (
            f"Fitted {ensemble.name} on {ensemble.device}. Patients: {len(split.train)} to learn from, "
            f"{len(split.validation)} to validate, {len(split.calibration)} to calibrate."
        )
        return _save(ensemble, training_set, out, summary)


def calibrate_model(
    paths: Sequence[Path], out: Path, settings: Settings, *, decisions_file: Path | None = None
) -> FittedModel:
    """Adapts the model `settings.model` to the normal studies under `paths`, and saves the result in `out`."""
    _refuse_existing_model(out)
    ensemble = Model.load(settings.model, settings).ensemble
    if ensemble is None or not ensemble.reference:
        raise UsageError("name the model to adapt with --model; it must have been fitted on two patients or more")
    with _training_set(paths, out, settings, ensemble.needs, decisions_file) as training_set:
        count = len(training_set.kept)
        if count < adaptation.MIN_PATIENTS:
            raise UsageError(
                f"{count} patients pass the checks; adapting needs {adaptation.MIN_PATIENTS}, and ten are better"
            )
        ensemble.false_alarm_rate = settings.false_alarm_rate or ensemble.false_alarm_rate
        adapted = adaptation.adapt(ensemble, [training_set.inputs(patient) for patient in training_set.kept])
        summary = (
            f"External AUROC (0.5 is ideal): {adapted.before:.2f} before, {adapted.after:.2f} after. "
            f"Each of the {count} patients was judged by a model that was not adapted to her."
        )
        return _save(adapted.ensemble, training_set, out, summary)


def _refuse_existing_model(out: Path) -> None:
    if (out / MANIFEST).exists():
        raise UsageError(f"{out} already holds a model, which reports may cite; choose a new folder")


@contextmanager
def _training_set(
    paths: Sequence[Path], out: Path, settings: Settings, needs: Need, decisions_file: Path | None
) -> Iterator[TrainingSet]:
    """Gives the training set, and holds the folder `out` for the block."""
    decisions = by_study(load_decisions(decisions_file)) if decisions_file else {}
    built_in_model(settings)  # a wrong profile shows before the long work starts
    studies = studies_in(paths, out, names=settings.file_names)
    has_fingerprints = any(each.fingerprint for history in decisions.values() for each in history)
    may_have_moved = has_fingerprints and not all(study.uid for study in studies)
    if decisions and not may_have_moved and not any(study.id in decisions for study in studies):
        raise UsageError(f"no row of {decisions_file} names one of these studies, by its id or study UID")
    with (
        locked_folder(out),
        parallel_map_for(settings) as parallel_map,
        prepare_training_set(studies, settings, needs, parallel_map, decisions) as training_set,
    ):
        _refuse_existing_model(out)  # another run may have finished one since the start
        yield training_set


def _save(ensemble: Ensemble, training_set: TrainingSet, out: Path, summary: str) -> FittedModel:
    ensemble.save(out)
    shutil.rmtree(out / _CHECKPOINTS, ignore_errors=True)
    notes = [note.message for note in Model(ensemble, ensemble.false_alarm_rate).notes()]
    fitted = FittedModel(out, training_set.left_out, training_set.rejected, training_set.failed, [summary, *notes])
    if fitted.left_out:
        write_csv([assessment.to_json() for assessment in fitted.left_out], fitted.left_out_table)
    return fitted
