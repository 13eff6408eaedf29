"""The optimizer that trains the shipped networks."""

import torch
from torch import Tensor, nn


class Optimizer:
    """Muon for the hidden convolutions, which learns in fewer steps than Adam, and AdamW for all else.

    The network must be in a channels-last memory format.
    """

    def __init__(self, network: nn.Module, weight_decay: float) -> None:
        convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d | nn.Conv3d)]
        self._kernels = [module.weight for module in convolutions if module.bias is None]
        self._matrices = [self._as_matrix(kernel.detach()) for kernel in self._kernels]
        self._network = network
        others = [each for each in network.parameters() if all(each is not kernel for kernel in self._kernels)]
        self._optimizers = [
            torch.optim.Muon(self._matrices, weight_decay=weight_decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0),
        ]

    @staticmethod
    def _as_matrix(kernel: Tensor) -> Tensor:
        """A view of a channels-last kernel, since Muon takes matrices only."""
        return kernel.movedim(1, -1).view(len(kernel), -1)

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self._network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        for kernel, matrix in zip(self._kernels, self._matrices, strict=True):
            assert kernel.grad is not None
            matrix.grad = self._as_matrix(kernel.grad)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
