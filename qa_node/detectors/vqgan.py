"""The VQ-GAN that turns a crop into discrete latents. The transformer and the DDPM share one."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.losses import JukeboxLoss, PatchAdversarialLoss
from monai.networks.nets import VQVAE, PatchDiscriminator
from torch import nn
from torch.nn import functional

from qa_node.detectors.base import Crops, DetectorContext
from qa_node.detectors.perceptual import Perceptual, PerceptualOptions
from qa_node.detectors.tensors import as_input, as_inputs, load_network, save_network
from qa_node.detectors.training import Schedule, TrainingTask, optimizer_step, train_network

log = logging.getLogger(__name__)

PERCEPTUAL_WEIGHT, ADVERSARIAL_WEIGHT, DISCRIMINATOR_RATE = 0.001, 0.01, 5e-4


@dataclass(frozen=True)
class VqganOptions:
    shape: tuple[int, int, int]
    widths: tuple[int, ...]  # each level halves every side
    residual_layers: int
    codes: int
    code_length: int
    decay: float
    discriminator_width: int
    discriminator_layers: int
    perceptual: PerceptualOptions
    schedule: Schedule

    def __post_init__(self) -> None:
        if any(side % 2 ** len(self.widths) for side in self.shape):
            raise ValueError(f"each side of shape must be a multiple of {2 ** len(self.widths)}")


class Vqgan:
    def __init__(self, options: VqganOptions, context: DetectorContext) -> None:
        self.options, self.context, self._fitted = options, context, False
        self.name = f"vqgan-{hashlib.sha256(repr(options).encode()).hexdigest()[:8]}"
        self.latent_shape = tuple(side >> len(options.widths) for side in options.shape)
        torch.manual_seed(context.seed)
        self.network = VQVAE(
            spatial_dims=3,
            in_channels=1,
            out_channels=1,
            channels=options.widths,
            num_res_layers=options.residual_layers,
            num_res_channels=options.widths,
            downsample_parameters=((2, 4, 1, 1),) * len(options.widths),
            upsample_parameters=((2, 4, 1, 1, 0),) * len(options.widths),
            num_embeddings=options.codes,
            embedding_dim=options.code_length,
            commitment_cost=0.25,
            decay=options.decay,
            ddp_sync=False,
        )
        self.network.to(context.device).eval()
        self.perceptual = Perceptual(options.perceptual, context)

    def loss(self, images: torch.Tensor) -> torch.Tensor:
        return functional.l1_loss(self.network(images)[0].float(), images)

    def fit(self, train: Crops, validation: Crops) -> None:
        """Only the first call trains."""
        if self._fitted:
            return
        options = self.options
        critic = PatchDiscriminator(3, options.discriminator_width, 1, num_layers_d=options.discriminator_layers)
        both = nn.ModuleList([self.network, critic]).to(self.context.device)
        rates = (options.schedule.learning_rate, DISCRIMINATOR_RATE)
        optimisers = [torch.optim.Adam(part.parameters(), rate) for part, rate in zip(both, rates, strict=True)]
        spectral, adversarial = JukeboxLoss(spatial_dims=3), PatchAdversarialLoss(criterion="least_squares")

        def judged(images: torch.Tensor, *, real: bool, for_critic: bool) -> torch.Tensor:
            return adversarial(critic(images)[-1].float(), target_is_real=real, for_discriminator=for_critic)

        def step(real: torch.Tensor) -> torch.Tensor:
            self._revive_codes(encoded := self.network.encode(real))
            quantised, quantisation = self.network.quantize(encoded)
            rebuilt = self.network.decode(quantised).float()
            loss = functional.l1_loss(rebuilt, real) + quantisation + spectral(rebuilt, real)
            loss = loss + PERCEPTUAL_WEIGHT * self.perceptual.distance(real, rebuilt).mean()
            loss = optimizer_step(
                optimisers[0], loss + ADVERSARIAL_WEIGHT * judged(rebuilt, real=True, for_critic=False)
            )
            verdicts = judged(real, real=True, for_critic=True) + judged(rebuilt.detach(), real=False, for_critic=True)
            optimizer_step(optimisers[1], ADVERSARIAL_WEIGHT * verdicts / 2)
            return loss

        lesson = TrainingTask("vq-gan", options, both, optimisers, step, self.loss)
        train_network(
            lesson,
            as_inputs(train, options.shape),
            as_inputs(validation, options.shape),
            options.schedule,
            self.context,
        )
        self._fitted = True
        if len(self.tokens([train[0]]).unique()) < 3:
            log.warning(
                "the VQ-GAN has collapsed to one or two codes, and is of no use; try another seed or a larger size"
            )

    @torch.no_grad()
    def _revive_codes(self, encoded: torch.Tensor) -> None:
        """Unused codes restart as encoded patches. Without this, short trainings end with one code for everything."""
        quantiser, patches = self.network.quantizer.quantizer, encoded.movedim(1, -1).flatten(0, 3).float()
        fair_share = len(patches) / self.options.codes
        unused = torch.nonzero(quantiser.ema_cluster_size < 0.03 * fair_share)[:, 0]
        fresh, count = patches[torch.randint(len(patches), unused.shape)], 0.05 * fair_share
        quantiser.embedding.weight[unused], quantiser.ema_w[unused] = fresh, count * fresh
        quantiser.ema_cluster_size[unused] = count

    def image(self, crop: np.ndarray) -> torch.Tensor:
        return as_input(crop, self.options.shape)[None].to(self.context.device)

    @torch.no_grad()
    def tokens(self, crops: Crops) -> torch.Tensor:
        """(crops, *latent_shape), on the CPU."""
        tokens = torch.empty((len(crops), *self.latent_shape), dtype=torch.long)
        for index, crop in enumerate(crops):
            tokens[index] = self.network.index_quantize(self.image(crop))[0]
        return tokens

    def save(self, bundle: Path) -> None:
        self.perceptual.backbone.save(bundle)
        save_network(self.network, bundle, self.name)

    def load(self, bundle: Path) -> None:
        load_network(self.network, bundle, self.name)


def vqgan(options: VqganOptions, context: DetectorContext) -> Vqgan:
    return context.shared(options, lambda: Vqgan(options, context))
