"""A causal transformer over a VQ-GAN's tokens: a crop is anomalous if its tokens are unlikely."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.networks.nets import DecoderOnlyTransformer
from torch.nn import functional

from qa_node.detectors.base import Crops, DetectorContext, Score
from qa_node.detectors.tensors import load_network, save_network
from qa_node.detectors.training import Schedule, single_loss_task, train_network
from qa_node.detectors.vqgan import VqganOptions, vqgan


@dataclass(frozen=True)
class Options:
    vqgan: VqganOptions
    layers: int
    width: int
    heads: int
    two_sided: bool  # also flag crops that are likelier than normal ones, as a blank one is
    schedule: Schedule


class TokenTransformer:
    def __init__(self, options: Options, context: DetectorContext) -> None:
        self.options, self.context = options, context
        self.vqgan = vqgan(options.vqgan, context)
        torch.manual_seed(context.seed)
        self.network = DecoderOnlyTransformer(
            num_tokens=options.vqgan.codes + 1,
            max_seq_len=math.prod(self.vqgan.latent_shape),
            attn_layers_dim=options.width,
            attn_layers_depth=options.layers,
            attn_layers_heads=options.heads,
            use_flash_attention=True,
        )
        self.network.register_buffer("typical", torch.zeros(()))
        self.network.to(context.device).eval()

    def surprise(self, tokens: torch.Tensor) -> torch.Tensor:
        """Each token's negative log-probability, given those before it in raster order."""
        sequence = tokens.flatten(1)
        shifted = functional.pad(sequence[:, :-1], (1, 0), value=self.options.vqgan.codes)
        logits = self.network(shifted).float()
        return functional.cross_entropy(logits.transpose(1, 2), sequence, reduction="none").view(tokens.shape)

    def loss(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.surprise(tokens).mean()

    def fit(self, train: Crops, validation: Crops) -> None:
        self.vqgan.fit(train, validation)
        known, unseen = self.vqgan.tokens(train), self.vqgan.tokens(validation)
        lesson = single_loss_task(
            "transformer", self.options, self.network, self.loss, self.options.schedule.learning_rate
        )
        train_network(lesson, known, unseen, self.options.schedule, self.context)
        with torch.no_grad():
            totals = [
                self.surprise(each[None].to(self.context.device)).sum() for each in (unseen if len(unseen) else known)
            ]
        self.network.get_buffer("typical").copy_(torch.stack(totals).quantile(0.5))

    @torch.no_grad()
    def score(self, crop: np.ndarray) -> Score:
        heat = self.surprise(self.vqgan.tokens([crop]).to(self.context.device))[0]
        value = (heat.sum() - self.network.get_buffer("typical")).abs() if self.options.two_sided else heat.sum()
        return Score(float(value), heat.cpu().numpy())

    def save(self, bundle: Path, name: str) -> None:
        self.vqgan.save(bundle)
        save_network(self.network, bundle, name)

    def load(self, bundle: Path, name: str) -> None:
        self.vqgan.load(bundle)
        load_network(self.network, bundle, name)
