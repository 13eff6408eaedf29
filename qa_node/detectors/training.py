"""The training loop of all networks: batches, early stopping, checkpoints, seeds and progress."""

import copy
import hashlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from tqdm import tqdm

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import mixed_precision, peak_memory_bytes
from qa_node.errors import UsageError
from qa_node.runtime.files import replacing

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30
LONG_TRAINING_SECONDS = 60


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

    `step` updates the weights from one batch and returns the loss. `loss` returns the validation loss of a batch.
    A checkpoint is used again only by a task with the same `name` and `options`.
    """

    name: str
    options: object
    network: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    step: Callable[[torch.Tensor], torch.Tensor]
    loss: Callable[[torch.Tensor], torch.Tensor]


@dataclass
class _Progress:
    """How many epochs are done, and the best of them."""

    best_weights: dict[str, Any]
    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf


def optimizer_step(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> torch.Tensor:
    """Updates the optimizer's own parameters, and returns the loss. Any other network in the graph stays frozen."""
    parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
    optimizer.zero_grad()
    with torch.autocast(loss.device.type, enabled=False):
        loss.backward(inputs=parameters)
    optimizer.step()
    torch.clear_autocast_cache()  # it holds low-precision copies of the weights that have just changed
    return loss.detach()


def single_loss_task(
    name: str, options: object, network: nn.Module, loss: Callable[[torch.Tensor], torch.Tensor], learning_rate: float
) -> TrainingTask:
    """Returns the task of minimising one loss with Adam."""
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    return TrainingTask(name, options, network, [optimizer], lambda batch: optimizer_step(optimizer, loss(batch)), loss)


def train_network(
    task: TrainingTask, data: torch.Tensor, validation: torch.Tensor, schedule: Schedule, context: DetectorContext
) -> None:
    """Trains the task's network, and leaves it at its best epoch and in evaluation mode.

    `data` and `validation` are on the CPU, with samples along the first axis. Without validation samples, the training
    loss decides which epoch is best. An interrupted run resumes from its checkpoint, and gives the same result.
    """
    checkpoint = _checkpoint_path(task, data, context)
    if checkpoint and checkpoint.exists():
        progress = _load_checkpoint(checkpoint, task, context.device)
    else:
        progress = _Progress(copy.deepcopy(task.network.state_dict()))
    if progress.epoch < schedule.epochs:
        _announce_cost(task, data, schedule, schedule.epochs - progress.epoch, context.device)
    saved_at = time.monotonic()
    for epoch in tqdm(range(progress.epoch, schedule.epochs), task.name, unit="epoch", disable=None, leave=False):
        if epoch - progress.best_epoch > schedule.patience:
            break
        torch.manual_seed(context.seed * 1_000_003 + epoch)  # a resumed run draws the same numbers
        loss = _train_one_epoch(task, data, schedule, context.device)
        if len(validation):
            loss = _validation_loss(task, validation, schedule, context)
        if not math.isfinite(loss):
            raise UsageError(f"training of {task.name} diverged in epoch {epoch + 1}; lower its learning_rate")
        if loss < progress.best_loss:
            progress = _Progress(copy.deepcopy(task.network.state_dict()), best_epoch=epoch, best_loss=loss)
        progress.epoch = epoch + 1
        if checkpoint and (time.monotonic() - saved_at >= CHECKPOINT_SECONDS or progress.epoch == schedule.epochs):
            _save_checkpoint(checkpoint, task, progress)
            saved_at = time.monotonic()
    task.network.load_state_dict(progress.best_weights)
    task.network.eval()


def _announce_cost(task: TrainingTask, data: torch.Tensor, schedule: Schedule, epochs: int, device: str) -> None:
    """Times a trial step, and logs the time and the memory that a long training will need. The trial is undone."""
    before = copy.deepcopy(_state_of(task))
    task.network.train()
    for _ in range(2):  # the first step is slower, since it allocates memory and chooses kernels
        start = time.monotonic()
        with mixed_precision(device):
            task.step(_on_device(data[: schedule.batch], device)).item()
        step_seconds = time.monotonic() - start
    _restore_state(task, before)
    steps = epochs * math.ceil(_samples_per_epoch(len(data), schedule) / schedule.batch)
    if steps * step_seconds >= LONG_TRAINING_SECONDS:
        log.info(
            "%s: training takes up to about %s (%d steps of %.2g s), and needs %.1f GB of memory on %s",
            *(task.name, timedelta(minutes=math.ceil(steps * step_seconds / 60)), steps, step_seconds),
            *(peak_memory_bytes(device) / 1e9, device),
        )


def _samples_per_epoch(available: int, schedule: Schedule) -> int:
    return schedule.steps_per_epoch * schedule.batch if schedule.steps_per_epoch else available


def _train_one_epoch(task: TrainingTask, data: torch.Tensor, schedule: Schedule, device: str) -> float:
    """Returns the mean training loss."""
    sample_count = _samples_per_epoch(len(data), schedule)
    passes = math.ceil(sample_count / len(data))
    order = torch.cat([torch.randperm(len(data)) for _ in range(passes)])[:sample_count]
    task.network.train()
    with mixed_precision(device):
        losses = [task.step(_on_device(data[indices], device)) for indices in order.split(schedule.batch)]
    return float(torch.stack(losses).mean())


@torch.no_grad()
def _validation_loss(
    task: TrainingTask, validation: torch.Tensor, schedule: Schedule, context: DetectorContext
) -> float:
    torch.manual_seed(context.seed)  # every epoch is measured with the same noise
    task.network.eval()
    with mixed_precision(context.device):
        losses = [task.loss(_on_device(batch, context.device)) for batch in validation.split(schedule.batch)]
    return float(torch.stack(losses).mean())


def _on_device(batch: torch.Tensor, device: str) -> torch.Tensor:
    """Images go from half to single precision. Tokens stay integers."""
    return batch.to(device, torch.float32 if batch.is_floating_point() else batch.dtype)


def _checkpoint_path(task: TrainingTask, data: torch.Tensor, context: DetectorContext) -> Path | None:
    """The name holds a hash of the options, the seed and the data, so that no other training resumes from it."""
    if context.checkpoints is None:
        return None
    digest = hashlib.sha256(repr((task.options, context.seed)).encode())
    digest.update(data.numpy().data)
    return context.checkpoints / f"{task.name}-{digest.hexdigest()[:12]}.pt"


def _save_checkpoint(path: Path, task: TrainingTask, progress: _Progress) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    state = {
        "epoch": progress.epoch,
        "best_epoch": progress.best_epoch,
        "best_loss": progress.best_loss,
        "best": progress.best_weights,
        "parts": _state_of(task),
    }
    with replacing(path) as partial:
        torch.save(state, partial)


def _load_checkpoint(path: Path, task: TrainingTask, device: str) -> _Progress:
    """Restores the task's network and optimizers."""
    state = torch.load(path, map_location=device, weights_only=True)
    _restore_state(task, state["parts"])
    return _Progress(state["best"], state["epoch"], state["best_epoch"], state["best_loss"])


def _state_of(task: TrainingTask) -> list[dict[str, Any]]:
    """Returns the state of the network, and then that of each optimizer."""
    return [task.network.state_dict(), *(optimizer.state_dict() for optimizer in task.optimizers)]


def _restore_state(task: TrainingTask, state: Sequence[dict[str, Any]]) -> None:
    weights, *optimizer_states = state
    task.network.load_state_dict(weights)
    for optimizer, saved in zip(task.optimizers, optimizer_states, strict=True):
        optimizer.load_state_dict(saved)
