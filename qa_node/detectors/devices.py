"""The device on which the networks run, their floating-point precision there, and their memory."""

import re
import sys

import psutil
import torch

from qa_node.errors import UsageError

# Older GPUs, such as the T4 and the V100, have no convolutions in bfloat16.
_BFLOAT16_CAPABILITY = (8, 0)


def choose_device(setting: str) -> str:
    """Turns the setting `device` (auto, cpu, cuda or cuda:N) into the name of a device that works."""
    if setting == "cpu":
        return setting
    device = "cuda" if setting == "auto" else setting
    problem = gpu_problem(device)
    if problem and setting != "auto":
        raise UsageError(f"device {setting} was asked for, but {problem}; use auto or cpu")
    return "cpu" if problem else device


def describe_device(setting: str) -> str:
    """Says which device the setting gives, and why if `auto` gives no GPU."""
    device = choose_device(setting)
    if device != "cpu":
        return f"{device}: {torch.cuda.get_device_name(device)}"
    return f"no GPU is used: {gpu_problem('cuda')}" if setting == "auto" else "no GPU is used"


def gpu_problem(device: str) -> str | None:
    """Returns why PyTorch cannot compute on this GPU, or None if it can."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (torch.device(device).index or 0) >= count:
        return f"PyTorch sees {count} GPUs"
    major, minor = torch.cuda.get_device_capability(device)
    built_for = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, built_major, built_minor in built_for:
        # Kernels ("sm") run on later GPUs of the same major version. PTX code ("compute") runs on all later ones.
        if (int(built_major), int(built_minor)) <= (major, minor) and (kind == "compute" or int(built_major) == major):
            return None
    if not built_for:  # a build for AMD's GPUs names them in another way
        return None
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)} "
        f"(compute capability {major}.{minor}); install a build that has, from pytorch.org"
    )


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
