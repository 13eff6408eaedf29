"""Run the anomaly network (models/anomaly.md) on one breast."""

from functools import cache
from importlib import resources


@cache
def network_file() -> bytes:
    """Returns the shipped network."""
    return (resources.files("qa_node.models") / "anomaly.onnx").read_bytes()
