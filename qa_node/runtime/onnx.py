"""Run a network with ONNX Runtime. Nothing here needs PyTorch."""

import os
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnxruntime

_CUDA = "CUDAExecutionProvider"  # only the package onnxruntime-gpu has it


def _library() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it must be set before the import, or the library contacts its maker
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def onnx_device(setting: str) -> str:
    """Turns the setting `device` into the device on which ONNX Runtime works: a GPU only if it was built for one."""
    if setting == "cpu" or _CUDA not in _library().get_available_providers():
        return "cpu"
    return "cuda" if setting == "auto" else setting


@lru_cache(maxsize=8)
def session(network: bytes, device: str = "cpu") -> "onnxruntime.InferenceSession":
    """Returns the session of the ONNX file with these bytes. If the GPU cannot be used, it runs on the processor."""
    library = _library()
    options = library.SessionOptions()
    options.intra_op_num_threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # waiting threads would take a core
    options.enable_cpu_mem_arena = False  # an arena would keep memory that the next phase can use
    gpu = [] if onnx_device(device) == "cpu" else [(_CUDA, {"device_id": int(device.partition(":")[2] or 0)})]
    return library.InferenceSession(network, options, providers=[*gpu, "CPUExecutionProvider"])
