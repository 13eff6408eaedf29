import subprocess
import sys

import numpy as np
import pytest
import torch

from qa_node.dce.scan import scan_of_pair
from qa_node.imaging.volume import Volume
from qa_node.quality import tissue_map
from qa_node.quality.prepared import PreparedScan
from qa_node.quality.tissues import Tissue
from qa_node.simulate.phantom import make_phantom
from tests.support.phantoms import COARSE, check, phases, write_case
from tools.tissue_training import __main__ as training
from tools.tissue_training.examples import examples
from tools.tissue_training.network import TissueNetwork, export


def test_the_shipped_network_labels_an_unseen_phantom():
    scan = PreparedScan(scan_of_pair(*phases()[:2]))
    for tissues, least in (((Tissue.FAT, Tissue.GLAND), 0.85), ((Tissue.BLOOD_POOL,), 0.7), ((Tissue.AIR,), 0.95)):
        true = np.isin(make_phantom(0, COARSE).labels, tissues).astype(np.float32)
        true, found = Volume(true, COARSE.grid.affine).resampled(scan.grid).voxels > 0.5, scan.tissues.mask(*tissues)
        assert 2 * (true & found).sum() / (true.sum() + found.sum()) > least


@pytest.mark.parametrize(("surgery", "code"), [("removed", "mastectomy"), ("implants", "implant")])
def test_surgery_is_found_on_its_side(tmp_path, surgery, code):
    phantom = make_phantom(2, COARSE, **{surgery: ("right",)})
    (study,) = check(write_case(tmp_path / "case", phantom.phase(0), phantom.phase(1)))
    assert [(each["code"], each["side"]) for each in study["findings"]] == [(code, "right")]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_training_lowers_the_loss_and_the_export_gives_the_same_labels(tmp_path, monkeypatch):
    torch.manual_seed(0)
    box = np.s_[..., :16, :32, :32]
    made = [
        each._replace(inputs=each.inputs[box], labels=each.labels[box], regions=each.regions[box])
        for each in examples(1, 3)
    ]
    monkeypatch.setitem(training._VOXELS_PER_BATCH, "cpu", 5e4)
    network = TissueNetwork().to(memory_format=torch.channels_last_3d)
    optimizer, losses, rng, totals = (
        training.Optimizer(network, weight_decay=0.02),
        training.Losses(network, "cpu"),
        np.random.default_rng(0),
        [],
    )
    for _ in range(15):
        total = losses(made, rng).sum()
        optimizer.step(total, 3e-3)
        totals.append(total.item())
    assert np.mean(totals[-3:]) < 0.8 * np.mean(totals[:3])

    export(network, tmp_path / "network.onnx")
    monkeypatch.setattr(tissue_map, "network_file", (tmp_path / "network.onnx").read_bytes)
    inputs = made[0].inputs.float()
    image, deviation, subtraction = inputs[:3].numpy()
    found = tissue_map.map_tissues(image, deviation, subtraction if made[0].is_pair else None)
    padded = torch.nn.functional.pad(inputs, [n for size in inputs.shape[:0:-1] for n in (0, -size % 16)])
    expected = network.eval()(padded[None])[0][0].argmax(0).numpy()[tuple(map(slice, image.shape))]
    assert (found.labels == expected).mean() > 0.99


def test_the_built_in_model_needs_no_pytorch_and_switches_telemetry_off(tmp_path):
    case = write_case(tmp_path / "case", *phases()[:2])
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
at_import = []
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        at_import.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
import qa_node
assert qa_node.check(sys.argv[1]).studies[0].verdict == "pass"
assert at_import == ["1"] and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, case], check=True)
