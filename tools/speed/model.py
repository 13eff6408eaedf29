"""What a model adds to the time of `check`, start-up included: the default one, and PatchCore on `--device`.

The studies are full-size phantom pairs. PatchCore runs both in batches and in each process, with the same verdicts.
"""

import json
import os
import shutil
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

from qa_node.imaging.volume_files import write_nifti
from qa_node.runtime.parallel import map_on_processes
from qa_node.simulate.phantom import Site, make_phantom
from tools.speed.timing import QA_NODE, alternate, quietly, seconds, show

FULL_SIZE = Site(spacing_mm=(0.7, 0.7, 2.0))
TRAINING_STUDIES = 4


def write_pair(seed: int, folder: Path) -> None:
    """The anatomy is painted at half the resolution, which is quicker. The noise is new in each voxel."""
    phantom, rng = make_phantom(seed), np.random.default_rng(seed)
    for number, name in enumerate(("Pre", "Post_1")):
        phase = phantom.phase(number).resampled(FULL_SIZE.grid)
        noise = FULL_SIZE.gain * FULL_SIZE.noise * rng.standard_normal(phase.voxels.shape, np.float32)
        write_nifti(phase.with_voxels(np.abs(phase.voxels + noise).round()), folder / f"{seed:04d}/{name}.nii")


def run(scratch: Path, arguments: Namespace) -> None:
    studies, found = scratch / "studies", {}
    map_on_processes("Writing", partial(write_pair, folder=studies), range(arguments.studies or 96), lambda *_: None)
    training = [*sorted(studies.iterdir())[:TRAINING_STUDIES], "--keep-odd"]
    quietly(QA_NODE, "fit", *training, "--out", scratch / "default")
    quietly(QA_NODE, "fit", *training, "--out", scratch / "patchcore", "--detector", "patchcore-pe-robust")

    def check(name: str, *flags: str | Path, batched: str = "") -> float:
        out = scratch / "out"
        shutil.rmtree(out, ignore_errors=True)
        os.environ["QA_NODE_BATCHED_MODEL"] = batched
        taken = seconds(quietly, QA_NODE, "check", studies, "--out", out, *flags)
        found[name] = json.loads((out / "results.json").read_text())["studies"]
        return taken

    patchcore: list[str | Path] = ["--model", scratch / "patchcore", "--device", arguments.device]
    contestants = {
        "built-in": partial(check, "built-in"),
        "default model": partial(check, "default", "--model", scratch / "default"),
        "PatchCore in batches": partial(check, "batched", *patchcore, batched="true"),
        "PatchCore in each process": partial(check, "plain", *patchcore, batched="false"),
    }
    show(f"check of {len(list(studies.iterdir()))} pairs", alternate(arguments.runs, contestants, warm_up=0))
    batched, plain = ([study["score"] for study in found[name]] for name in ("batched", "plain"))
    print(f"  Batches change a score by up to {np.abs(np.subtract(batched, plain)).max():.4f}")
    assert [study["verdict"] for study in found["batched"]] == [study["verdict"] for study in found["plain"]]
