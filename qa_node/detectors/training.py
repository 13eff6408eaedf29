"""The one training loop: batches, early stopping, checkpoints, seeds and progress."""

import copy
import hashlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn
from tqdm import tqdm

from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import mixed_precision
from qa_node.errors import UsageError

CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch: int
    learning_rate: float
    patience: int  # epochs without a better validation loss
    steps_per_epoch: int = 0  # 0 is one pass over the data; a fixed number bounds the time for any amount of data


class TrainingTask(NamedTuple):
    """`step` takes optimiser steps on a batch; `loss` only measures. `identity` tells whose checkpoint is whose."""

    name: str
    identity: object
    network: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    step: Callable[[torch.Tensor], torch.Tensor]
    loss: Callable[[torch.Tensor], torch.Tensor]


def optimizer_step(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> torch.Tensor:
    """One step on the optimiser's own parameters; any other network in the graph stays frozen."""
    optimiser.zero_grad()
    with torch.autocast(loss.device.type, enabled=False):
        loss.backward(inputs=[p for group in optimiser.param_groups for p in group["params"] if p.requires_grad])
    optimiser.step()
    torch.clear_autocast_cache()  # it holds low-precision copies of the weights that have just changed
    return loss.detach()


def single_loss_task(
    name: str, identity: object, network: nn.Module, loss: Callable[[torch.Tensor], torch.Tensor], rate: float
) -> TrainingTask:
    """One loss, descended by Adam."""
    optimiser = torch.optim.Adam(network.parameters(), rate)
    return TrainingTask(
        name, identity, network, [optimiser], lambda batch: optimizer_step(optimiser, loss(batch)), loss
    )


def train_network(
    lesson: TrainingTask, data: torch.Tensor, validation: torch.Tensor, schedule: Schedule, context: DetectorContext
) -> None:
    """Leaves the network at its best epoch, in evaluation mode. An interrupted run resumes to the same result."""
    network, device = lesson.network, context.device
    key = hashlib.sha256(repr((lesson.identity, context.seed)).encode())
    key.update(data.numpy().data)
    path = context.checkpoints and context.checkpoints / f"{lesson.name}-{key.hexdigest()[:12]}.pt"
    state: dict[str, Any] = {
        "epoch": 0,
        "best_epoch": 0,
        "best_loss": math.inf,
        "best": copy.deepcopy(network.state_dict()),
    }
    if path and path.exists():
        state = torch.load(path, map_location=device, weights_only=True)
        for part, saved in zip([network, *lesson.optimisers], state.pop("parts"), strict=True):
            part.load_state_dict(saved)  # type: ignore[attr-defined]

    def on_device(batch: torch.Tensor) -> torch.Tensor:
        return batch.to(device, torch.float32 if batch.is_floating_point() else None)

    saved_at = time.monotonic()
    for epoch in tqdm(range(state["epoch"], schedule.epochs), lesson.name, unit="epoch", disable=None, leave=False):
        if epoch - state["best_epoch"] > schedule.patience:
            break
        torch.manual_seed(context.seed * 1_000_003 + epoch)
        network.train()
        with mixed_precision(device):
            losses = [lesson.step(on_device(data[indices])) for indices in _batches(len(data), schedule)]
        network.eval()
        if len(validation):
            torch.manual_seed(context.seed)
            with torch.no_grad(), mixed_precision(device):
                losses = [lesson.loss(on_device(batch)) for batch in validation.split(schedule.batch)]
        loss = float(torch.stack(losses).mean())
        if not math.isfinite(loss):
            raise UsageError(f"training of {lesson.name} diverged in epoch {epoch + 1}; lower its learning_rate")
        if loss < state["best_loss"]:
            state |= {"best_epoch": epoch, "best_loss": loss, "best": copy.deepcopy(network.state_dict())}
        state["epoch"] = epoch + 1
        if path and (time.monotonic() - saved_at >= CHECKPOINT_SECONDS or state["epoch"] == schedule.epochs):
            path.parent.mkdir(parents=True, exist_ok=True)
            parts = [network.state_dict(), *(optimiser.state_dict() for optimiser in lesson.optimisers)]
            torch.save(state | {"parts": parts}, path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
            saved_at = time.monotonic()
    network.load_state_dict(state["best"])
    network.eval()


def _batches(count: int, schedule: Schedule) -> tuple[torch.Tensor, ...]:
    wanted = schedule.steps_per_epoch * schedule.batch or count
    return torch.cat([torch.randperm(count) for _ in range(math.ceil(wanted / count))])[:wanted].split(schedule.batch)
