"""The paper's own encoder, from Fraunhofer MEVIS. The user installs it and accepts its licence; it is never bundled."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch

from qa_node.errors import UsageError

NAME = "mevis-unicorn"


class MevisBackbone:
    """A backbone with the methods of `Backbone`, loaded through the package that MEVIS publishes."""

    def __init__(self, device: str) -> None:
        if os.environ.get("MMM_LICENSE_ACCEPTED", "").lower() != "i accept":
            raise UsageError(
                f"the backbone {NAME} is for non-commercial research only; read the licence of the package "
                "medicalmultitaskmodeling, and if you accept it set MMM_LICENSE_ACCEPTED='i accept'"
            )
        try:
            from mmm.api.M3Model import M3_MODELS, UNICORN_ENCODER, M3Model
        except ImportError:
            raise UsageError(f"the backbone {NAME} needs `pip install medicalmultitaskmodeling m3-sdk`") from None
        self.encoder = M3Model(M3_MODELS[UNICORN_ENCODER], device_identifier=device)["encoder"]

    def save(self, bundle: Path) -> None:
        """Writes nothing, because the licence forbids passing the weights on."""

    def feature_maps(self, images: torch.Tensor, layers: Sequence[int]) -> list[torch.Tensor]:
        """As `Backbone.feature_maps`. Layer 0 is the input, and layers 1 to 4 have strides from 4 to 32."""
        pyramid = self.encoder(images.expand(-1, 3, -1, -1))
        if max(layers) >= len(pyramid):
            raise UsageError(
                f"the backbone {NAME} has layers 0 to {len(pyramid) - 1}; use the recipe patchcore-pe-mevis"
            )
        return [pyramid[layer].float() for layer in layers]
