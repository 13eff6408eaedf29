"""The device on which the networks run, and their floating-point precision there."""

import torch

from qa_node.errors import UsageError


def choose_device(setting: str) -> str:
    """Turns the setting `device` (auto, cpu, cuda or cuda:N) into the name of a device that exists."""
    if setting == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if setting != "cpu" and (torch.device(setting).index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device {setting} was asked for, but PyTorch sees {torch.cuda.device_count()} GPUs; use auto or cpu"
        )
    return setting


def mixed_precision(device: str) -> torch.autocast:
    """Returns a context that computes in bfloat16 on a GPU, which needs no loss scaling, and in float32 on a CPU."""
    return torch.autocast(torch.device(device).type, torch.bfloat16, enabled=device != "cpu")
