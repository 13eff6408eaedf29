"""Write a trained network in the form in which it is shipped."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn


def export_network(network: nn.Module, example: Tensor, path: Path, outputs: list[str], axes: dict[int, str]) -> None:
    """Writes an ONNX file whose input may have any size along `axes`.

    Weights are stored in half precision, and used in single precision.
    """
    torch.onnx.export(
        network.cpu().float().eval(),
        (example,),
        path,
        input_names=["inputs"],
        output_names=outputs,
        dynamic_axes={"inputs": axes},
        dynamo=False,
    )
    model = onnx.load(path)
    for weights in model.graph.initializer:
        name, half = weights.name, onnx.numpy_helper.to_array(weights).astype(np.float16)
        weights.CopyFrom(onnx.numpy_helper.from_array(half, f"{name}.half"))
        model.graph.node.insert(0, onnx.helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
    onnx.save(model, path)
