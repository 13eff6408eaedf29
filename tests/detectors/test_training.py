import itertools
import re
from types import SimpleNamespace

import pytest
import torch

from qa_node.detectors import training
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.training import Schedule, TrainingTask, optimizer_step, train_network
from qa_node.errors import UsageError

DATA = torch.linspace(1, 2, 10)[:, None]
TRIAL_STEPS = 2


def learn(schedule, context, validation=DATA, stop_after=None):
    """The fitted weight, and the number of steps taken after the trial steps."""
    network, steps = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(network.weight)
    optimizer = torch.optim.Adam(network.parameters(), schedule.learning_rate)

    def loss(batch):
        return (network(batch) - 3 * batch.abs() + 0.1 * torch.randn_like(batch)).square().mean()

    def step(batch):
        if len(steps) - TRIAL_STEPS == stop_after:
            raise KeyboardInterrupt
        steps.append(1)
        return optimizer_step(optimizer, loss(batch))

    train_network(TrainingTask("line", schedule, network, [optimizer], step, loss), DATA, validation, schedule, context)
    return network.weight.item(), len(steps) - TRIAL_STEPS


def test_an_interrupted_training_resumes_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    schedule = Schedule(epochs=6, batch=4, learning_rate=0.1, patience=6)
    weight, steps = learn(schedule, DetectorContext())
    with pytest.raises(KeyboardInterrupt):
        learn(schedule, DetectorContext(checkpoints=tmp_path), stop_after=10)
    assert learn(schedule, DetectorContext(checkpoints=tmp_path)) == (weight, steps - 9)
    assert learn(schedule, DetectorContext(seed=1, checkpoints=tmp_path))[0] != weight


def test_early_stopping_keeps_the_best_epoch():
    weight, steps = learn(
        Schedule(epochs=50, batch=10, learning_rate=0.1, patience=2), DetectorContext(), validation=-DATA
    )
    assert (weight, steps) == (pytest.approx(0.1), 3)


def test_divergence_is_reported():
    with pytest.raises(UsageError, match="diverged"):
        learn(Schedule(epochs=5, batch=10, learning_rate=1e30, patience=5), DetectorContext())


def test_a_long_training_says_what_it_will_cost_before_it_starts(monkeypatch):
    lines, clock = [], itertools.count(step=3.0)
    monkeypatch.setattr(training.log, "info", lambda text, *values: lines.append(text % values))
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    learn(Schedule(epochs=2, batch=4, learning_rate=0.1, patience=2), DetectorContext())
    assert not lines
    with pytest.raises(KeyboardInterrupt):
        learn(Schedule(epochs=1000, batch=4, learning_rate=0.1, patience=2), DetectorContext(), stop_after=0)
    (line,) = lines
    assert "up to about 2:30:00 (3000 steps of 3 s)" in line
    assert 0.1 <= float(re.search(r"needs (\S+) GB of memory on cpu", line)[1]) < 100
