"""`qa-node fit`"""

import shutil
from argparse import Namespace

from qa_node.cli.common import make_folder, progress, show, studies_in
from qa_node.detectors.base import Workshop
from qa_node.detectors.devices import choose_device
from qa_node.detectors.ensemble import MANIFEST, Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.errors import UsageError
from qa_node.fitting import fit_ensemble
from qa_node.scoring import Model
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    out = arguments.out
    if (out / MANIFEST).exists():
        raise UsageError(f"{out} already holds a model, which reports may cite; choose a new folder")
    recipes = load_recipes(arguments.detector or [DEFAULT], arguments.size or "small", arguments.backbone)
    studies = studies_in(arguments.paths, out)
    checkpoints = out / "checkpoints-in-progress"
    ensemble = Ensemble.build(recipes, Workshop(choose_device(settings.device), arguments.seed, checkpoints))
    make_folder(out)
    split, left_out = fit_ensemble(ensemble, progress(studies, "Preparing"), settings, arguments.seed)
    ensemble.save(out)
    shutil.rmtree(checkpoints, ignore_errors=True)
    for assessment in left_out:
        show(f"left out ({', '.join(assessment.codes)}): {assessment.source}")
    show(
        f"Fitted {ensemble.name} on {ensemble.device}. Patients: {len(split.train)} to learn from, "
        f"{len(split.validation)} to validate, {len(split.calibration)} to calibrate."
    )
    for note in Model(ensemble, settings.false_alarm_rate).notes():
        show(note.message)
    show(f"The model is in {out}; use it with --model.")
    return 0
