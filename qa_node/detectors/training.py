"""The training loop of all networks: batches, early stopping, checkpoints, seeds and progress."""

import copy
import hashlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from tqdm import tqdm

from qa_node.detectors.acceleration import Acceleration, on_device
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import mixed_precision, peak_memory_bytes
from qa_node.errors import UsageError
from qa_node.runtime.files import replacing

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30
LONG_TRAINING_SECONDS = 60

# Updates the weights from one batch, and returns the loss.
Step = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Schedule:
    """The table `schedule` of a recipe."""

    epochs: int
    batch: int
    learning_rate: float
    patience: int  # training stops after this many epochs without a better validation loss
    steps_per_epoch: int = 0  # 0 is one pass over the data; a fixed number limits the time for any amount of data


class TrainingTask(NamedTuple):
    """A network, and how to train it.

    `build_step` returns the training step, with its costly parts compiled if the `Acceleration` says so. `loss` returns
    the validation loss of a batch. A checkpoint is used again only by a task with the same `name` and `options`.
    """

    name: str
    options: object
    network: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    build_step: Callable[[Acceleration], Step]
    loss: Callable[[torch.Tensor], torch.Tensor]


@dataclass
class _EpochsDone:
    """How many epochs are done, and the best of them."""

    best_weights: dict[str, Any]
    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf


class _Trial(NamedTuple):
    """A training step that works on the device, and the seconds that it and the validation loss take for one batch."""

    step: Step
    step_seconds: float
    validation_seconds: float
    device: str


def optimizer_step(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> torch.Tensor:
    """Updates the optimizer's parameters, and returns the loss. Any other network in it must have been `frozen`."""
    optimizer.zero_grad()
    with torch.autocast(loss.device.type, enabled=False):
        loss.backward()
    optimizer.step()
    torch.clear_autocast_cache()  # it holds low-precision copies of the weights that have just changed
    return loss.detach()


def single_loss_task(
    name: str, options: object, network: nn.Module, loss: Callable[[torch.Tensor], torch.Tensor], learning_rate: float
) -> TrainingTask:
    """Returns the task of minimising one loss with Adam."""
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)

    def build_step(acceleration: Acceleration) -> Step:
        training_loss = acceleration.compiled(loss)
        return lambda batch: optimizer_step(optimizer, training_loss(batch))

    return TrainingTask(name, options, network, [optimizer], build_step, loss)


def train_network(
    task: TrainingTask, data: torch.Tensor, validation: torch.Tensor, schedule: Schedule, context: DetectorContext
) -> None:
    """Trains the task's network, and leaves it at its best epoch and in evaluation mode.

    `data` and `validation` are on the CPU, with samples along the first axis. Without validation samples, the training
    loss decides which epoch is best. An interrupted run resumes from its checkpoint, and gives the same result.
    """
    acceleration = Acceleration.for_training(context.device, schedule.epochs * _steps_per_epoch(len(data), schedule))
    try:
        with acceleration.applied_to(task.network):
            _train(task, data, validation, schedule, context, acceleration)
    except torch.OutOfMemoryError:
        raise UsageError(
            f"{context.device} has too little memory to train the {task.name} with batches of {schedule.batch}; "
            "lower `batch` in a recipe of your own, or use a smaller --size"
        ) from None
    task.network.eval()


def _train(
    task: TrainingTask,
    data: torch.Tensor,
    validation: torch.Tensor,
    schedule: Schedule,
    context: DetectorContext,
    acceleration: Acceleration,
) -> None:
    checkpoint = _checkpoint_path(task, data, context)
    if checkpoint and checkpoint.exists():
        parts, fields = torch.load(checkpoint, map_location=context.device, weights_only=True)
        _restore_state(task, parts)
        progress = _EpochsDone(**fields)
    else:
        progress = _EpochsDone(copy.deepcopy(task.network.state_dict()))
    if progress.epoch < schedule.epochs:
        trial = _try_step(task, acceleration, on_device(data[: schedule.batch], context.device), context.device)
        _announce_cost(task.name, trial, schedule, schedule.epochs - progress.epoch, len(data), len(validation))
    saved_at = time.monotonic()
    for epoch in tqdm(range(progress.epoch, schedule.epochs), task.name, unit="epoch", disable=None, leave=False):
        if epoch - progress.best_epoch > schedule.patience:
            break
        torch.manual_seed(context.seed * 1_000_003 + epoch)  # a resumed run draws the same numbers
        loss = _train_one_epoch(task.network, trial.step, data, schedule, context.device)
        if len(validation):
            loss = _validation_loss(task, validation, schedule, context)
        if not math.isfinite(loss):
            raise UsageError(f"training of {task.name} diverged in epoch {epoch + 1}; lower its learning_rate")
        if loss < progress.best_loss:
            progress = _EpochsDone(copy.deepcopy(task.network.state_dict()), best_epoch=epoch, best_loss=loss)
        progress.epoch = epoch + 1
        if checkpoint and (time.monotonic() - saved_at >= CHECKPOINT_SECONDS or progress.epoch == schedule.epochs):
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            with replacing(checkpoint) as partial:
                torch.save((_state_of(task), vars(progress)), partial)
            saved_at = time.monotonic()
    task.network.load_state_dict(progress.best_weights)


def _try_step(task: TrainingTask, acceleration: Acceleration, batch: torch.Tensor, device: str) -> _Trial:
    """Builds the training step, and times it and the validation loss on one batch. The trial is undone."""
    before = copy.deepcopy(_state_of(task))
    step = task.build_step(acceleration)
    try:
        task.network.train()
        step_seconds = _seconds(step, batch, device)
    except RuntimeError as error:
        if not acceleration.compiles:
            raise
        # PyTorch needs Triton and a C compiler for it, which many machines lack.
        log.warning("%s: training is slower, since it cannot be compiled here (%s)", task.name, type(error).__name__)
    else:
        task.network.eval()
        with torch.no_grad():
            return _Trial(step, step_seconds, _seconds(task.loss, batch, device), device)
    finally:
        _restore_state(task, before)
    return _try_step(task, replace(acceleration, compiles=False), batch, device)


def _seconds(function: Step, batch: torch.Tensor, device: str) -> float:
    """Times the second call. The first is slower, since it allocates memory, compiles, and chooses kernels."""
    for _ in range(2):
        start = time.monotonic()
        with mixed_precision(device):
            function(batch).item()
    return time.monotonic() - start


def _announce_cost(name: str, trial: _Trial, schedule: Schedule, epochs: int, samples: int, validated: int) -> None:
    """Logs the time and the memory that a long training will need. `validated` counts the validation samples."""
    steps = epochs * _steps_per_epoch(samples, schedule)
    validation_batches = epochs * validated / min(schedule.batch, samples)
    seconds = steps * trial.step_seconds + validation_batches * trial.validation_seconds
    if seconds >= LONG_TRAINING_SECONDS:
        log.info(
            "%s: training takes up to about %s (%d steps of %.2g s), and needs %.1f GB of memory on %s",
            *(name, timedelta(minutes=math.ceil(seconds / 60)), steps, trial.step_seconds),
            *(peak_memory_bytes(trial.device) / 1e9, trial.device),
        )


def _steps_per_epoch(available: int, schedule: Schedule) -> int:
    return schedule.steps_per_epoch or math.ceil(available / schedule.batch)


def _train_one_epoch(network: nn.Module, step: Step, data: torch.Tensor, schedule: Schedule, device: str) -> float:
    """Returns the mean training loss."""
    sample_count = schedule.steps_per_epoch * schedule.batch or len(data)
    passes = math.ceil(sample_count / len(data))
    order = torch.cat([torch.randperm(len(data)) for _ in range(passes)])[:sample_count]
    network.train()
    with mixed_precision(device):
        losses = [step(on_device(data[indices], device)) for indices in order.split(schedule.batch)]
    return float(torch.stack(losses).mean())


@torch.no_grad()
def _validation_loss(
    task: TrainingTask, validation: torch.Tensor, schedule: Schedule, context: DetectorContext
) -> float:
    torch.manual_seed(context.seed)  # every epoch is measured with the same noise
    task.network.eval()
    with mixed_precision(context.device):
        losses = [task.loss(on_device(batch, context.device)) for batch in validation.split(schedule.batch)]
    return float(torch.stack(losses).mean())


def _checkpoint_path(task: TrainingTask, data: torch.Tensor, context: DetectorContext) -> Path | None:
    """The name holds a hash of the options, the seed and the data, so that no other training resumes from it."""
    if context.checkpoints is None:
        return None
    digest = hashlib.sha256(repr((task.options, context.seed)).encode())
    digest.update(data.numpy().data)
    return context.checkpoints / f"{task.name}-{digest.hexdigest()[:16]}.pt"


def _state_of(task: TrainingTask) -> list[dict[str, Any]]:
    """Returns the state of the network, and then that of each optimizer."""
    return [task.network.state_dict(), *(optimizer.state_dict() for optimizer in task.optimizers)]


def _restore_state(task: TrainingTask, state: Sequence[dict[str, Any]]) -> None:
    weights, *optimizer_states = state
    task.network.load_state_dict(weights)
    for optimizer, saved in zip(task.optimizers, optimizer_states, strict=True):
        optimizer.load_state_dict(saved)
