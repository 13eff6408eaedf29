"""The device on which the networks run, their floating-point precision there, and their memory."""

import sys

import psutil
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


def peak_memory_bytes(device: str) -> int:
    """Returns the most memory that this process has used on the device so far."""
    if device != "cpu":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024  # Linux counts in kibibytes
