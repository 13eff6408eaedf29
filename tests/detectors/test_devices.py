import pytest
import torch

from qa_node.detectors.devices import choose_device, describe_device, mixed_precision
from qa_node.errors import UsageError


@pytest.mark.parametrize(("capability", "uses_bfloat16"), [((7, 0), False), ((7, 5), False), ((8, 0), True)])
def test_bfloat16_is_used_only_on_a_gpu_that_has_it(monkeypatch, capability, uses_bfloat16):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch, "autocast", lambda device_type, dtype, enabled: enabled)
    assert mixed_precision("cuda:0") is uses_bfloat16
    assert mixed_precision("cpu") is False


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability, built_for):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)

    return pretend


@pytest.mark.parametrize(
    ("capability", "built_for", "device"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((8, 9), "sm_75 sm_86 sm_90", "cuda"),
        ((9, 0), "sm_90a", "cuda"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((12, 0), "sm_80 sm_90 compute_90", "cuda"),
        ((9, 4), "gfx90a gfx942", "cuda"),
    ],
)
def test_auto_takes_only_a_gpu_that_pytorch_has_kernels_for(gpu, capability, built_for, device):
    gpu(capability, built_for)
    assert choose_device("auto") == device


def test_a_gpu_without_kernels_is_explained(gpu):
    gpu((7, 0), "sm_75 sm_80")
    assert "no kernels for the Tesla (compute capability 7.0)" in describe_device("auto")
    with pytest.raises(UsageError, match="no kernels"):
        choose_device("cuda")
    with pytest.raises(UsageError, match="sees 1 GPUs"):
        choose_device("cuda:1")
