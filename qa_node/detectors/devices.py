"""The device on which the networks run, and their floating-point precision there."""

import torch

from qa_node.errors import UsageError

# Older GPUs, such as the T4 and the V100, have no convolutions in bfloat16.
_BFLOAT16_CAPABILITY = (8, 0)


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
    """Returns a context that computes in bfloat16 on a GPU that supports it, and in float32 everywhere else."""
    is_gpu = device != "cpu"
    use_bfloat16 = is_gpu and torch.cuda.get_device_capability(device) >= _BFLOAT16_CAPABILITY
    return torch.autocast("cuda" if use_bfloat16 else "cpu", torch.bfloat16, enabled=use_bfloat16)
