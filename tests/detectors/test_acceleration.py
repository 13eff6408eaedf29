"""Acceleration must not change what a training step computes."""

import pytest
import torch

from qa_node.detectors.acceleration import Acceleration, frozen
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.recipes import load_recipes
from tools.speed.training_step import PLAIN, relative_difference, run_steps, training_tasks


def test_channels_last_gives_the_same_gradients_and_is_undone(crops):
    recipes = load_recipes(["ra-2d-perceptual", "vqgan-ddpm"], "quick")
    tasks = list(training_tasks(recipes, crops[0][:2], DetectorContext()))
    assert [task.name for _, task, _ in tasks] == ["auto-encoder", "vq-gan", "ddpm"]
    for _, task, batch in tasks:
        plain, _ = run_steps(task, batch, PLAIN, "cpu", steps=1)
        tuned, _ = run_steps(task, batch, Acceleration(tunes_convolutions=True), "cpu", steps=1)
        assert relative_difference(plain, tuned) < 0.02
        assert all(weight.is_contiguous() for weight in task.network.parameters())


def test_the_weights_have_their_channels_last_meanwhile():
    network = torch.nn.Conv3d(2, 2, 3)
    with Acceleration.for_training("cpu", steps=10).applied_to(network):
        assert network(torch.ones(2, 2, 8, 8, 8)).is_contiguous(memory_format=torch.channels_last_3d)
    assert network(torch.ones(2, 2, 8, 8, 8)).is_contiguous()


def test_a_frozen_network_passes_gradients_and_keeps_none():
    network, value = torch.nn.Linear(1, 1), torch.ones(1, requires_grad=True)
    with frozen(network):
        result = network(value)
    result.backward()
    assert value.grad.item() == pytest.approx(network.weight.item())
    assert network.weight.grad is None and network.weight.requires_grad
