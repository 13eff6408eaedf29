import itertools
import re
from types import SimpleNamespace

import pytest
import torch

from qa_node.detectors import training
from qa_node.detectors.acceleration import Acceleration
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.training import Schedule, TrainingTask, optimizer_step, single_loss_task, train_network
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

    task = TrainingTask("line", schedule, network, [optimizer], lambda acceleration: step, loss)
    train_network(task, DATA, validation, schedule, context)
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


def test_a_machine_that_cannot_compile_trains_all_the_same(monkeypatch):
    def trained_weight():
        torch.manual_seed(0)
        network = torch.nn.Linear(1, 1)
        task = single_loss_task("line", None, network, lambda batch: (network(batch) - batch).square().mean(), 0.1)
        train_network(task, DATA, DATA, Schedule(epochs=3, batch=4, learning_rate=0.1, patience=3), DetectorContext())
        return network.weight.item()

    def no_compiler(graph, inputs):
        raise OSError

    plain, warnings, real_compile = trained_weight(), [], torch.compile
    monkeypatch.setattr(Acceleration, "for_training", lambda device, steps: Acceleration(compiles=True))
    monkeypatch.setattr(torch, "compile", lambda function, **options: real_compile(function, backend=no_compiler))
    monkeypatch.setattr(training.log, "warning", lambda text, *values: warnings.append(text % values))
    assert trained_weight() == plain
    assert warnings == ["line: training is slower, since it cannot be compiled here (BackendCompilerFailed)"]


def test_too_little_memory_is_reported_with_a_remedy():
    def loss(batch):
        raise torch.OutOfMemoryError

    task = single_loss_task("line", None, torch.nn.Linear(1, 1), loss, 0.1)
    with pytest.raises(UsageError, match="batches of 4; lower `batch`"):
        train_network(task, DATA, DATA, Schedule(epochs=3, batch=4, learning_rate=0.1, patience=3), DetectorContext())


def test_a_long_training_says_what_it_will_cost_before_it_starts(monkeypatch):
    lines, clock = [], itertools.count(step=3.0)
    monkeypatch.setattr(training.log, "info", lambda text, *values: lines.append(text % values))
    monkeypatch.setattr(training, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    learn(Schedule(epochs=2, batch=4, learning_rate=0.1, patience=2), DetectorContext())
    assert not lines
    with pytest.raises(KeyboardInterrupt):
        learn(Schedule(epochs=1000, batch=4, learning_rate=0.1, patience=2), DetectorContext(), stop_after=0)
    (line,) = lines
    assert "up to about 4:35:00 (3000 steps of 3 s)" in line  # with 2500 validation batches
    assert 0.1 <= float(re.search(r"needs (\S+) GB of memory on cpu", line)[1]) < 100
