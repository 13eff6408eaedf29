"""Ways to make a training step faster. They change its result by no more than rounding does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

import torch
from torch import nn

from qa_node.detectors.devices import mixed_precision

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiling takes minutes. Every `paper` recipe trains for more steps than this, and every `small` one for fewer.
MIN_STEPS_TO_COMPILE = 5000
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # by the number of a weight's axes


@dataclass(frozen=True)
class Acceleration:
    """Which of the ways are used. The default is none."""

    tunes_convolutions: bool = False
    compiles: bool = False

    @classmethod
    def for_training(cls, device: str, steps: int) -> Self:
        """Returns the ways that save time on this device, for a training of so many steps."""
        if device == "cpu":
            return cls(tunes_convolutions=True)
        with mixed_precision(device):
            has_bfloat16 = torch.is_autocast_enabled("cuda")  # in float32, a GPU is slower with the channels last
        return cls(tunes_convolutions=has_bfloat16, compiles=steps >= MIN_STEPS_TO_COMPILE)

    def compiled(self, function: Function) -> Function:
        """Returns the function with its small kernels fused. It draws the same random numbers as before."""
        if not self.compiles:
            return function
        return cast(Function, torch.compile(function, dynamic=False, options={"fallback_random": True}))

    @contextmanager
    def applied_to(self, network: nn.Module) -> Iterator[None]:
        """Within the block, convolutions keep their channels last in memory, and cuDNN seeks its fastest kernels."""
        weights = [each for each in network.parameters() if self.tunes_convolutions and each.ndim in _CHANNELS_LAST]
        was_searching = torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = was_searching or self.tunes_convolutions
        for weight in weights:
            weight.data = weight.data.to(memory_format=_CHANNELS_LAST[weight.ndim])
        try:
            yield
        finally:
            # With the usual layout again, the network scores exactly as it does after loading.
            for weight in weights:
                weight.data = weight.data.clone(memory_format=torch.contiguous_format)
            network.zero_grad()
            torch.backends.cudnn.benchmark = was_searching
            if self.compiles:
                torch.compiler.reset()  # PyTorch compiles a function for only a few different networks


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Within the block, gradients pass through the network, but none is computed for its weights."""
    trainable = [each for each in network.parameters() if each.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


def on_device(batch: torch.Tensor, device: str) -> torch.Tensor:
    """Sends a batch without waiting for the device. Images then go to single precision, and tokens stay integers."""
    if device != "cpu":
        batch = batch.pin_memory().to(device, non_blocking=True)
    return batch.float() if batch.is_floating_point() else batch
