"""Frozen, pretrained 2D feature extractors."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch

from qa_node.detectors import mevis
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.devices import mixed_precision
from qa_node.errors import UsageError

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone:
    """Any vision transformer or convolutional network that `transformers.AutoModel` loads, by hub id or folder."""

    def __init__(self, name: str, context: DetectorContext) -> None:
        from transformers import AutoModel
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.name, self.device = name, context.device
        source = self._folder(context.bundle) if context.bundle else name
        try:
            network = AutoModel.from_pretrained(source, use_safetensors=True, local_files_only=bool(context.bundle))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot load the backbone {name}; give a Hugging Face id that can be reached, or a folder with "
                f"config.json and safetensors weights ({str(error).splitlines()[0]})"
            ) from None
        self.network = network.eval().requires_grad_(False).to(self.device)

    def _folder(self, bundle: Path) -> Path:
        return bundle / f"backbone-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    def save(self, bundle: Path) -> None:
        if not self._folder(bundle).exists():
            self.network.save_pretrained(self._folder(bundle))

    def feature_maps(self, images: torch.Tensor, layers: Sequence[int]) -> list[torch.Tensor]:
        """Grey images (n, 1, h, w) in [0, 1] -> one (n, channels, h', w') map for each layer. Layer 0 is the stem."""
        mean, std = (images.new_tensor(values).view(1, 3, 1, 1) for values in (_IMAGENET_MEAN, _IMAGENET_STD))
        with mixed_precision(self.device):
            states = self._states((images - mean) / std, max(layers))
        maps = [states[layer].float() for layer in layers]
        if maps[0].ndim == 4:
            return maps
        height, width = (side // self.network.config.patch_size for side in images.shape[2:])
        # Class and register tokens come first.
        return [tokens[:, -height * width :].transpose(1, 2).unflatten(2, (height, width)) for tokens in maps]

    def _states(self, pixels: torch.Tensor, depth: int) -> Sequence[torch.Tensor]:
        """The default architectures stop at `depth`, which saves the time of the layers beyond it."""
        network, kind = self.network, self.network.config.model_type
        if kind in ("dinov2", "resnet"):
            stem, blocks = (
                (network.embeddings, network.encoder.layer)
                if kind == "dinov2"
                else (network.embedder, network.encoder.stages)
            )
            states = [stem(pixels)]
            for block in blocks[:depth]:
                states.append(block(states[-1]))
        else:
            states = network(pixel_values=pixels, output_hidden_states=True).hidden_states
        if depth >= len(states):
            raise UsageError(
                f"the backbone {self.name} has layers 0 to {len(states) - 1}, and the recipe asks for {depth}"
            )
        return states


def backbone(name: str, context: DetectorContext) -> Backbone | mevis.MevisBackbone:
    if name == mevis.NAME:
        return context.shared(name, lambda: mevis.MevisBackbone(context.device))
    return context.shared(("backbone", name), lambda: Backbone(name, context))
