"""A causal transformer over a VQ-GAN's tokens: a crop is anomalous if its tokens are unlikely."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from monai.networks.nets import DecoderOnlyTransformer
from torch.nn import functional

from qa_node.detectors.base import Crops, DetectorContext, Score
from qa_node.detectors.training import Schedule
from qa_node.detectors.vqgan import LatentDetector, VqganOptions


@dataclass(frozen=True)
class TransformerOptions:
    """The keys of a recipe of the kind "transformer"."""

    vqgan: VqganOptions
    layers: int
    width: int
    heads: int
    two_sided: bool  # also flag crops that are more likely than normal ones, as a blank crop is
    schedule: Schedule


class TokenTransformer(LatentDetector):
    """Tokens have the shape (sample, slice, row, column)."""

    name = "transformer"
    Options = TransformerOptions

    def __init__(self, options: TransformerOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        self._start_token = options.vqgan.codes
        self.network = DecoderOnlyTransformer(
            num_tokens=options.vqgan.codes + 1,
            max_seq_len=math.prod(self.vqgan.latent_shape),
            attn_layers_dim=options.width,
            attn_layers_depth=options.layers,
            attn_layers_heads=options.heads,
            use_flash_attention=True,
        )
        # The median negative log-likelihood of a normal crop.
        self.network.register_buffer("typical", torch.zeros(()))
        self.network.to(context.device).eval()

    def negative_log_likelihood(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns that of each token, given the tokens before it in raster order. The shape is that of `tokens`."""
        sequence = tokens.flatten(1)
        preceding = functional.pad(sequence[:, :-1], (1, 0), value=self._start_token)
        logits = self.network(preceding).float()
        return functional.cross_entropy(logits.transpose(1, 2), sequence, reduction="none").view(tokens.shape)

    def loss(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns the mean negative log-likelihood of a token."""
        return self.negative_log_likelihood(tokens).mean()

    def fit(self, train: Crops, validation: Crops) -> None:
        """Trains the VQ-GAN and the transformer, and then measures the typical likelihood of normal crops."""
        super().fit(train, validation)
        normals = self.vqgan.tokens(validation or train)
        with torch.no_grad():
            totals = [self.negative_log_likelihood(tokens).sum() for tokens in normals.to(self.context.device).split(1)]
        self.network.get_buffer("typical").copy_(torch.stack(totals).quantile(0.5))

    @torch.no_grad()
    def score(self, crop: np.ndarray) -> Score:
        """Returns the crop's negative log-likelihood or, if two-sided, the distance of that from the typical one."""
        heat = self.negative_log_likelihood(self.vqgan.tokens([crop]).to(self.context.device))[0]
        value = heat.sum()
        if self.options.two_sided:
            value = (value - self.network.get_buffer("typical")).abs()
        return Score(float(value), heat.cpu().numpy())
