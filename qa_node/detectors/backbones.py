"""Backbones: frozen, pretrained 2D networks that extract features."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from qa_node.detectors import mevis
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import mixed_precision
from qa_node.errors import UsageError

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone:
    """Any vision transformer or convolutional network that `transformers.AutoModel` loads.

    `name` is a Hugging Face id or a folder.
    """

    def __init__(self, name: str, context: DetectorContext) -> None:
        self.name, self.device = name, context.device
        try:
            if context.bundle:
                network = _load_network(self._folder_in(context.bundle), may_download=False)
            else:
                network = _load_network(name, may_download=True)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot load the backbone {name}; give a Hugging Face id that can be reached, or a folder with "
                f"config.json and safetensors weights ({str(error).splitlines()[0]})"
            ) from None
        self.network = network.eval().requires_grad_(False).to(self.device)

    def _folder_in(self, bundle: Path) -> Path:
        return bundle / f"backbone-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    def save(self, bundle: Path) -> None:
        """Copies the weights into the bundle. It overwrites what is there, which an interrupted run may have left."""
        self.network.save_pretrained(self._folder_in(bundle))

    def feature_maps(self, images: torch.Tensor, layers: Sequence[int]) -> list[torch.Tensor]:
        """Returns one map of the shape (image, channel, row, column) for each of `layers`. Layer 0 is the stem.

        `images` are grey, in [0, 1], and have the shape (image, 1, row, column).
        """
        mean = images.new_tensor(_IMAGENET_MEAN).view(1, 3, 1, 1)
        std = images.new_tensor(_IMAGENET_STD).view(1, 3, 1, 1)
        with mixed_precision(self.device):
            states = self._hidden_states((images - mean) / std, max(layers))
        if max(layers) >= len(states):
            raise UsageError(
                f"the backbone {self.name} has layers 0 to {len(states) - 1}, and the recipe asks for {max(layers)}"
            )
        maps = [states[layer].float() for layer in layers]
        if maps[0].ndim == 4:
            return maps
        # A transformer gives a sequence: first the class and register tokens, then one token for each patch.
        rows, columns = (side // self.network.config.patch_size for side in images.shape[2:])
        return [tokens[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns)) for tokens in maps]

    def _hidden_states(self, pixels: torch.Tensor, last_layer: int) -> Sequence[torch.Tensor]:
        """Returns the output of each layer. DINOv2 and ResNet stop after `last_layer`, which saves time."""
        network = self.network
        if network.config.model_type == "dinov2":
            stem, blocks = network.embeddings, network.encoder.layer
        elif network.config.model_type == "resnet":
            stem, blocks = network.embedder, network.encoder.stages
        else:
            return network(pixel_values=pixels, output_hidden_states=True).hidden_states
        states = [stem(pixels)]
        for block in blocks[:last_layer]:
            states.append(block(states[-1]))
        return states


def _load_network(source: str | Path, *, may_download: bool) -> Any:
    """Loads from a folder or from the local cache. The network is used only if the weights are in neither."""
    from transformers import AutoModel
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    load = partial(AutoModel.from_pretrained, source, use_safetensors=True, trust_remote_code=False)
    try:
        return load(local_files_only=True)
    except OSError:
        if not may_download:
            raise
    return load()


def shared_backbone(name: str, context: DetectorContext) -> Backbone | mevis.MevisBackbone:
    """Returns the backbone of this name, which all detectors of the context share."""
    if name == mevis.NAME:
        return context.shared(name, lambda: mevis.MevisBackbone(context.device))
    return context.shared(("backbone", name), lambda: Backbone(name, context))
