"""The Reversed Auto-Encoder: an introspective VAE whose reconstruction of an anomaly looks normal."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.losses import SSIMLoss
from scipy import ndimage
from skimage.exposure import equalize_adapthist
from torch import nn
from torch.nn import functional

from qa_node.detectors.base import Crops, DetectorContext, Score
from qa_node.detectors.perceptual import Perceptual, PerceptualOptions
from qa_node.detectors.ra_network import Encoder, decoder
from qa_node.detectors.tensors import as_input, as_inputs, as_slices, load_network, save_network
from qa_node.detectors.training import Schedule, TrainingTask, optimizer_step, train_network

BETA_REC, BETA_KL, BETA_NEG, GAMMA_R, EMBEDDING_WEIGHT = 0.5, 1.0, 128.0, 1e-8, 0.005


@dataclass(frozen=True)
class Options:
    shape: tuple[int, ...]  # two sides take the middle slice
    widths: tuple[int, ...]
    latent: int
    l1_weight: float
    perceptual_weight: float
    ssim_weight: float
    perceptual: PerceptualOptions
    schedule: Schedule

    def __post_init__(self) -> None:
        if len(self.shape) not in (2, 3) or any(side % 2 ** len(self.widths) for side in self.shape):
            raise ValueError(f"shape needs two or three sides, each a multiple of {2 ** len(self.widths)}")


def squared_error(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a.float() - b.float()).square().flatten(1).sum(dim=1)


def embedding_loss(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> torch.Tensor:
    terms = [
        functional.mse_loss(a, b) / 2 + (1 - functional.cosine_similarity(a.flatten(1), b.flatten(1))).mean()
        for a, b in zip(ours, theirs, strict=True)
    ]
    return torch.stack(terms).sum()


def repulsion(error: torch.Tensor, divergence: torch.Tensor, scale: float) -> torch.Tensor:
    """Small once the encoder tells a generated image from a real one: the soft exponential of its evidence bound."""
    return torch.exp(-2 * scale * (BETA_REC * error + BETA_NEG * divergence)).mean()


def _augmented(images: torch.Tensor) -> torch.Tensor:
    """In plane: up to 10 degrees, 10 % shift and 10 % scale. No mirroring, since all crops face the same way."""
    angle, scale, right, down = torch.rand(4, len(images), device=images.device) * 2 - 1
    cosine, sine = ((1 + 0.1 * scale) * f(angle * math.radians(10)) for f in (torch.cos, torch.sin))
    matrices = torch.stack([cosine, -sine, 0.2 * right, sine, cosine, 0.2 * down], dim=1).view(-1, 2, 3)
    planes = images.view(len(images), -1, *images.shape[-2:])
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(matrices, list(planes.shape), align_corners=False)
        return functional.grid_sample(planes, grid, padding_mode="reflection", align_corners=False).view(images.shape)


class ReversedAutoEncoder:
    def __init__(self, options: Options, context: DetectorContext) -> None:
        self.options, self.context = options, context
        torch.manual_seed(context.seed)
        self.encoder = Encoder(options.shape, options.widths, options.latent)
        self.decoder = decoder(options.shape, options.widths, options.latent)
        self.network = nn.ModuleList([self.encoder, self.decoder]).to(context.device).eval()
        self.perceptual = Perceptual(options.perceptual, context)
        self._ssim, self._scale = SSIMLoss(spatial_dims=2), 1 / math.prod(options.shape)

    def _extra_losses(self, real: torch.Tensor, rebuilt: torch.Tensor) -> torch.Tensor:
        options, rebuilt = self.options, rebuilt.float()
        loss = options.l1_weight * functional.l1_loss(rebuilt, real)
        if options.perceptual_weight:
            loss = loss + options.perceptual_weight * self.perceptual.distance(real, rebuilt).mean()
        if options.ssim_weight:
            with torch.autocast(real.device.type, enabled=False):
                loss = loss + options.ssim_weight * self._ssim(as_slices(rebuilt), as_slices(real))
        return loss

    def encoder_loss(self, real: torch.Tensor, noise: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """And the latent sample, which the decoder's step reuses."""
        posterior = self.encoder(real)
        latent = posterior.sample()
        rebuilt = self.decoder(latent)
        loss = self._scale * (BETA_REC * squared_error(real, rebuilt) + BETA_KL * posterior.divergence()).mean()
        for image in (rebuilt, self.decoder(noise).detach()):
            again = self.encoder(image.detach())
            error = squared_error(image, self.decoder(again.sample()))
            loss = loss + 0.25 * repulsion(error, again.divergence(), self._scale)
            if image is rebuilt:
                loss = loss + EMBEDDING_WEIGHT * embedding_loss(posterior.embeddings, again.embeddings)
        return loss + self._extra_losses(real, rebuilt), latent.detach()

    def decoder_loss(self, real: torch.Tensor, latent: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        rebuilt = self.decoder(latent)
        loss = BETA_REC * squared_error(real, rebuilt)
        for image in (rebuilt, self.decoder(noise)):
            again = self.encoder(image)
            echo = squared_error(image.detach(), self.decoder(again.sample().detach()))
            loss = loss + 0.5 * BETA_KL * again.divergence() + 0.5 * GAMMA_R * BETA_REC * echo
        return self._scale * loss.mean() + self._extra_losses(real, rebuilt)

    def reconstruct(self, images: torch.Tensor) -> torch.Tensor:
        return self.decoder(self.encoder(images).mean).float()

    def loss(self, images: torch.Tensor) -> torch.Tensor:
        return functional.mse_loss(self.reconstruct(images), images)

    def fit(self, train: Crops, validation: Crops) -> None:
        options = self.options
        optimisers = [torch.optim.Adam(part.parameters(), options.schedule.learning_rate) for part in self.network]

        def step(batch: torch.Tensor) -> torch.Tensor:
            real, noise = _augmented(batch), torch.randn(len(batch), options.latent, device=batch.device)
            loss, latent = self.encoder_loss(real, noise)
            optimizer_step(optimisers[0], loss)
            return optimizer_step(optimisers[1], self.decoder_loss(real, latent, noise))

        lesson = TrainingTask("auto-encoder", options, self.network, optimisers, step, self.loss)
        train_network(
            lesson,
            as_inputs(train, options.shape),
            as_inputs(validation, options.shape),
            options.schedule,
            self.context,
        )

    @torch.no_grad()
    def score(self, crop: np.ndarray) -> Score:
        real = as_input(crop, self.options.shape)[None].to(self.context.device)
        pair = as_slices(real), as_slices(self.reconstruct(real))
        first, second = (_equalised(slices) for slices in pair)
        heat = (first - second).abs().cpu().numpy()
        for images in (pair, (first, second)):
            heat *= ndimage.gaussian_filter(self.perceptual.map(*images).cpu().numpy(), (0, 0, 2, 2))
        return Score(float(heat.mean()), heat[:, 0])

    def save(self, bundle: Path, name: str) -> None:
        self.perceptual.backbone.save(bundle)
        save_network(self.network, bundle, name)

    def load(self, bundle: Path, name: str) -> None:
        load_network(self.network, bundle, name)


def _equalised(slices: torch.Tensor) -> torch.Tensor:
    planes = [equalize_adapthist(plane[0]) for plane in slices.clamp(0, 1).cpu().numpy()]
    return torch.from_numpy(np.stack(planes)[:, None]).to(slices)
