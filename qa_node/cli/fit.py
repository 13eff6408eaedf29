"""`qa-node fit` and `qa-node calibrate`"""

import shutil
from argparse import Namespace
from typing import cast

from qa_node.cli.common import show
from qa_node.cohort.decisions import Decision, read_decisions, rejected_elsewhere
from qa_node.detectors import adaptation
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import choose_device
from qa_node.detectors.ensemble import MANIFEST, Ensemble
from qa_node.detectors.patchcore import PatchCore
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.errors import UsageError
from qa_node.flows.launch import parallel_map_for
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.scoring import Model
from qa_node.reports.tables import write_csv
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings
from qa_node.workflows.training_set import TrainingSet, fit_ensemble, prepare_training_set

_CHECKPOINTS = "checkpoints-in-progress"


def run(arguments: Namespace, settings: Settings) -> int:
    out = arguments.out
    if (out / MANIFEST).exists():
        raise UsageError(f"{out} already holds a model, which reports may cite; choose a new folder")
    ensemble, training_set, outcome = (_calibrate if arguments.command == "calibrate" else _fit)(arguments, settings)
    ensemble.save(out)
    shutil.rmtree(out / _CHECKPOINTS, ignore_errors=True)
    for assessment in training_set.left_out:
        show(f"left out ({', '.join(assessment.codes)}): {assessment.source}")
    if training_set.left_out:  # beside the bundle and not in it: a bundle is passed on, and paths may hold names
        listing = out.absolute().with_name(f"{out.absolute().name}-left-out.csv")
        write_csv([assessment.to_json() for assessment in training_set.left_out], listing)
        show(f"These are listed in {listing}")
    if arguments.decisions:
        show(f"Studies left out as rejected: {training_set.rejected}.")
    show(outcome)
    for note in Model(ensemble, settings.false_alarm_rate).notes():
        show(note.message)
    show(f"The model is in {out}; use it with --model.")
    return 0


def _inputs(arguments: Namespace) -> tuple[list[StudyRef], dict[str, Decision]]:
    decisions = read_decisions(arguments.decisions) if arguments.decisions else {}
    studies = studies_in(arguments.paths, arguments.out)
    may_have_moved = rejected_elsewhere(decisions, ()) and not all(study.uid for study in studies)
    if decisions and not may_have_moved and not any(study.id in decisions for study in studies):
        raise UsageError(f"no row of {arguments.decisions} names one of these studies, by its id or study UID")
    return studies, decisions


def _fit(arguments: Namespace, settings: Settings) -> tuple[Ensemble, TrainingSet, str]:
    recipes = load_recipes(arguments.detector or [DEFAULT], arguments.size or "small", arguments.backbone)
    studies, decisions = _inputs(arguments)
    context = DetectorContext(choose_device(settings.device), arguments.seed, arguments.out / _CHECKPOINTS)
    ensemble = Ensemble.build(recipes, context)
    make_folder(arguments.out)
    with (
        parallel_map_for(settings) as spread,
        prepare_training_set(studies, settings, spread, decisions) as training_set,
    ):
        if not arguments.keep_odd:
            (screener,) = load_recipes([DEFAULT], "small", arguments.backbone)
            training_set.screen(cast(PatchCore, screener.build(context)), arguments.seed)
        split = fit_ensemble(ensemble, training_set, settings.false_alarm_rate, arguments.seed)
    counts = (
        f"{len(split.train)} to learn from, {len(split.validation)} to validate, {len(split.calibration)} to calibrate"
    )
    return ensemble, training_set, f"Fitted {ensemble.name} on {ensemble.device}. Patients: {counts}."


def _calibrate(arguments: Namespace, settings: Settings) -> tuple[Ensemble, TrainingSet, str]:
    ensemble = Model.load(settings.model, settings).ensemble
    if ensemble is None or not ensemble.reference:
        raise UsageError("name the model to adapt with --model; it must have been fitted on two patients or more")
    studies, decisions = _inputs(arguments)
    with (
        parallel_map_for(settings) as spread,
        prepare_training_set(studies, settings, spread, decisions) as training_set,
    ):
        if (count := len(training_set.kept)) < adaptation.MIN_PATIENTS:
            raise UsageError(
                f"{count} patients pass the checks; adapting needs {adaptation.MIN_PATIENTS}, and ten are better"
            )
        adapted = adaptation.adapt(ensemble, [training_set.crops(patient) for patient in training_set.kept])
    outcome = (
        f"External AUROC (0.5 is ideal): {adapted.before:.2f} before, {adapted.after:.2f} after. "
        f"Each of the {count} patients was judged by a model that was not adapted to her."
    )
    return adapted.ensemble, training_set, outcome
