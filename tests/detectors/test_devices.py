import pytest
import torch

from qa_node.detectors.devices import mixed_precision


@pytest.mark.parametrize(("capability", "uses_bfloat16"), [((7, 0), False), ((7, 5), False), ((8, 0), True)])
def test_bfloat16_is_used_only_on_a_gpu_that_has_it(monkeypatch, capability, uses_bfloat16):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch, "autocast", lambda device_type, dtype, enabled: enabled)
    assert mixed_precision("cuda:0") is uses_bfloat16
    assert mixed_precision("cpu") is False
