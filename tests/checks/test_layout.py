import numpy as np
import torch
from safetensors.numpy import load_file

from qa_node.checks import View, layout, run_checks
from qa_node.dce.scan import scan_of_pair
from qa_node.simulate import train_layout
from qa_node.simulate.layout_examples import examples
from qa_node.simulate.phantom import make_phantom
from tests.support.phantoms import COARSE


def test_the_shipped_network_reads_unseen_phantoms():
    made = [each for seed in range(4) for each in examples(seed)]
    read = layout.forward(np.stack([each.picture for each in made]).astype(np.float32))[:, :-1].argmax(axis=1)
    assert np.mean(read == [each.kind for each in made]) > 0.93


def test_numpy_runs_an_exported_network_as_pytorch_does(tmp_path, monkeypatch):
    made = examples(0)
    network = train_layout.train(made, epochs=8)
    train_layout.export(network, tmp_path / "weights")
    monkeypatch.setattr(
        layout, "_weights", lambda: {k: v.astype(np.float32) for k, v in load_file(tmp_path / "weights").items()}
    )
    pictures = np.stack([each.picture for each in made[:4]]).astype(np.float32)
    np.testing.assert_allclose(layout.forward(pictures), network(torch.from_numpy(pictures)).detach(), atol=0.02)


def test_surgery_is_found_on_the_right_side():
    phantom = make_phantom(2, COARSE, removed=("right",))
    evidence = run_checks(View(scan_of_pair(phantom.phase(0), phantom.phase(1))))
    assert [(item.code, item.side) for item in evidence if item.finding] == [("mastectomy", "right")]
