"""Makes the archives in `0.1.0/`: everything that users store, written by release 0.1.0 from phantoms.

This script needs the code of that release, and does not run on later code. In a checkout of commit 94bf860:

    PYTHONPATH=. .venv/bin/python /path/to/tests/release/make_0_1_0.py

The archives are a record of the release. Do not make them again to make a test pass.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import torch
from transformers import Dinov2Config, Dinov2Model, ResNetConfig, ResNetModel

from qa_node import __version__
from qa_node.dce.breasts import cut_breasts
from qa_node.dce.scan import scan_of_pair
from qa_node.imaging.volume_files import write_nifti
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.peers import Node, Pacs, eventually, send
from tests.support.phantoms import phases

# Stored results hold absolute paths. The tests replace this folder with the one that they unpack into.
ROOT = Path("/tmp/qa-node-0.1.0")
ARCHIVES = Path(__file__).absolute().with_name("0.1.0")
CONTENTS = {
    "dicom": ["scans/dicom"],
    "volumes": ["scans/volumes"],
    "results": ["results", "decisions.csv"],
    "node": ["data"],
    "converted": ["converted"],
    "model": ["model", "model-results.json"],
    "benchmark": ["benchmark"],
}

# A recipe of each kind, with backbones that have random weights and networks that train for two steps.
BRIEFLY = "{ epochs = 1, steps_per_epoch = 2 }"
VQGAN = f'vqgan = {{ widths = [8, 8], schedule = {BRIEFLY}, perceptual = {{ backbone = "tiny-resnet" }} }}'
RECIPES = {
    "patchcore": 'extends = "patchcore-pe-robust"\nbackbone = "tiny-dinov2"\nlayers = [2]\ncoreset_ratio = 0.1',
    "histogram": 'extends = "histogram"',
    "ra": f'extends = "ra-3d"\nwidths = [4, 4]\nschedule = {BRIEFLY}\nperceptual = {{ backbone = "tiny-resnet" }}',
    "transformer": f'extends = "vqgan-transformer"\nwidth = 8\nschedule = {BRIEFLY}\n{VQGAN}',
    "ddpm": f'extends = "vqgan-ddpm"\nwidths = [8, 8]\nschedule = {BRIEFLY}\n{VQGAN}',
}


def qa_node(*arguments):
    subprocess.run([sys.executable, "-m", "qa_node", *map(str, arguments)], check=True)


def pair(seed, swapped=False):
    """Whole numbers, as a scanner stores them. Swapping the phases gives a study that is flagged."""
    pre, post = (phase.with_voxels(phase.voxels.round()) for phase in phases(seed, 2))
    return (post, pre) if swapped else (pre, post)


def write_pair(folder, pre, post, suffix=".nii"):
    write_nifti(pre, ROOT / folder / f"Pre{suffix}")
    write_nifti(post, ROOT / folder / f"Post_1{suffix}")


def write_decisions(path, results, decisions):
    """In the form that report.html exports. `decisions` maps the end of a study's source or UID to its decision."""
    lines = ["\ufeffformat,id,decision,note,decided_at,fingerprint"]
    for study in json.loads(results.read_text())["studies"]:
        for ending, decision in decisions.items():
            if study["source"].endswith(ending) or study["study_uid"] == ending:
                cells = (
                    1,
                    study["id"],
                    decision,
                    f"Geprüft: {decision}",
                    "2026-03-01T12:00:00.000Z",
                    study["fingerprint"],
                )
                lines.append(",".join(f'"{cell}"' for cell in cells))
    path.write_text("\r\n".join(lines) + "\r\n", encoding="utf-8", newline="")


def make_results():
    """Each decision is the opposite of the study's verdict, so a decision that is lost changes the export."""
    write_files(study_datasets(pair(0), "A"), ROOT / "scans/dicom/rejected")
    write_files(study_datasets(pair(1, swapped=True), "B"), ROOT / "scans/dicom/accepted")
    write_pair("scans/volumes/rejected", *pair(2))
    write_pair("scans/volumes/accepted", *pair(3, swapped=True))
    write_pair("scans/volumes/undecided", *pair(4))
    qa_node("check", ROOT / "scans", "--out", "results")
    write_decisions(ROOT / "decisions.csv", ROOT / "results/results.json", {"rejected": "reject", "accepted": "accept"})
    qa_node("check", ROOT / "scans", "--out", "results", "--decisions", "decisions.csv")


def make_node():
    """A finished study whose report the PACS has refused so far, and a whole study that is not yet assessed."""
    finished, pending = study_datasets(pair(5), "FINISHED"), study_datasets(pair(6, swapped=True), "PENDING")
    finished_uid = finished[0].StudyInstanceUID
    with Pacs() as pacs:
        pacs.status = 0xA700
        with Node(ROOT, "--forward", pacs, "--idle-seconds", 3600) as node:
            send(finished, node.port)
            qa_node("complete", finished_uid, "--data", node.data)
            eventually(lambda: node.studies()[finished_uid]["delivery_error"], seconds=900)
            send(pending, node.port)
    shutil.rmtree(ROOT / "data/prefect")
    qa_node("report", "--data", ROOT / "data")
    write_decisions(ROOT / "node-decisions.csv", ROOT / "data/report/results.json", {finished_uid: "reject"})
    qa_node("report", "--data", ROOT / "data", "--decisions", "node-decisions.csv")


def make_converted():
    """The input is one breast on the grid of the crops, in large blocks of one value, so that the output is small."""
    pre, post = pair(7)
    grid = next(breast for breast in cut_breasts(scan_of_pair(pre, post)) if breast.side == "left").crop.grid
    blocks = [phase.resampled(grid) for phase in (pre, post)]
    blocks = [
        each.with_voxels(np.kron(each.voxels[::4, ::8, ::8].round(), np.ones((4, 8, 8), "f4"))) for each in blocks
    ]
    write_pair("to-convert/case_left", *blocks)
    qa_node("convert", ROOT / "to-convert", "--out", "converted")


def make_model():
    """The bundle, and the results that it gives on one study."""
    torch.manual_seed(0)
    vision = Dinov2Config(hidden_size=12, num_hidden_layers=2, num_attention_heads=2, mlp_ratio=1, image_size=140)
    Dinov2Model(vision).save_pretrained("tiny-dinov2")
    ResNetModel(ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])).save_pretrained("tiny-resnet")
    for seed in range(10, 18):
        write_pair(f"normals/{seed}", *pair(seed))
    flags = ["--size", "quick", "--keep-odd", "--false-alarm-rate", 0.25]
    for name, recipe in RECIPES.items():
        Path(f"{name}.toml").write_text(recipe)
        flags += ["--detector", f"{name}.toml"]
    qa_node("fit", "normals", "--out", "model", *flags)
    qa_node("check", "scans/volumes/undecided", "--out", "scored", "--model", "model", "--false-alarm-rate", 0.25)
    shutil.copy("scored/results.json", "model-results.json")


def make_benchmark():
    """Without `work/`, which is a cache of one release, and large."""
    normals = [f"normals/{seed}" for seed in range(10, 13)]
    qa_node("benchmark", "--quick", "--detector", "histogram", "--normal", *normals, "--out", "benchmark")
    shutil.rmtree("benchmark/work")


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def write_archives():
    ARCHIVES.mkdir(exist_ok=True)
    for archive, names in CONTENTS.items():
        with tarfile.open(ARCHIVES / f"{archive}.tar.xz", "w:xz") as file:
            for name in names:
                file.add(name, filter=without_owner)


if __name__ == "__main__":
    assert __version__ == "0.1.0"
    ROOT.mkdir()
    os.chdir(ROOT)
    for step in (make_results, make_converted, make_model, make_node, make_benchmark, write_archives):
        step()
