"""The Reversed Auto-Encoder (RA): an introspective VAE whose reconstruction of an anomaly looks normal."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from monai.losses import SSIMLoss
from scipy import ndimage
from skimage.exposure import equalize_adapthist
from torch import nn
from torch.nn import functional

from qa_node.detectors.acceleration import Acceleration, frozen
from qa_node.detectors.base import Crops, Detector, DetectorContext, Score
from qa_node.detectors.perceptual import Perceptual, PerceptualOptions
from qa_node.detectors.ra_network import Encoder, build_decoder
from qa_node.detectors.tensors import as_input, as_inputs, as_slices, load_network, save_network
from qa_node.detectors.training import Schedule, Step, TrainingTask, optimizer_step, train_network

# The weights of the loss terms, with the names and values of the original RA.
BETA_REC = 0.5  # the reconstruction error
BETA_KL = 1.0  # the KL divergence
BETA_NEG = 128.0  # the KL divergence of generated images, in the encoder's loss
GAMMA_R = 1e-8  # the reconstruction error of generated images, in the decoder's loss
EMBEDDING_WEIGHT = 0.005

_MAP_BLUR_PIXELS = 2


@dataclass(frozen=True)
class AutoEncoderOptions:
    """The keys of a recipe of the kind "ra"."""

    shape: tuple[int, ...]  # of the input; with two sides, only the middle slice is used
    widths: tuple[int, ...]  # the channels of each level; each level halves every side
    latent: int  # the length of the latent vector
    l1_weight: float
    perceptual_weight: float
    ssim_weight: float
    perceptual: PerceptualOptions
    schedule: Schedule

    def __post_init__(self) -> None:
        multiple = 2 ** len(self.widths)
        if len(self.shape) not in (2, 3) or any(side % multiple for side in self.shape):
            raise ValueError(f"shape needs two or three sides, each a multiple of {multiple}")


class _AugmentedBatch(NamedTuple):
    """What the encoder's and the decoder's loss share, so that it is computed once."""

    real: torch.Tensor  # the augmented images
    features: list[torch.Tensor]  # their perceptual features; none if that loss has no weight
    noise: torch.Tensor  # one latent vector from the prior for each image


def squared_error(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Returns the squared difference summed over the voxels, for each sample."""
    return (a.float() - b.float()).square().flatten(1).sum(dim=1)


def embedding_loss(first: list[torch.Tensor], second: list[torch.Tensor]) -> torch.Tensor:
    """Compares the encoder's outputs at each level: half the mean squared difference, plus the cosine distance."""
    terms = [
        functional.mse_loss(a, b) / 2 + (1 - functional.cosine_similarity(a.flatten(1), b.flatten(1))).mean()
        for a, b in zip(first, second, strict=True)
    ]
    return torch.stack(terms).sum()


def exp_elbo(error: torch.Tensor, divergence: torch.Tensor, scale: float) -> torch.Tensor:
    """Returns the exponential of the evidence lower bound (ELBO) of generated images, as in Soft-IntroVAE.

    It becomes small when the encoder tells generated images from real ones. `scale` is 1 over the number of voxels.
    """
    return torch.exp(-2 * scale * (BETA_REC * error + BETA_NEG * divergence)).mean()


def _augmented(images: torch.Tensor) -> torch.Tensor:
    """Rotates by up to 10 degrees, and shifts and scales by up to 10 %, in the axial plane.

    There is no mirroring, because all crops face the same way.
    """
    rotation, zoom, right, down = torch.rand(4, len(images), device=images.device) * 2 - 1
    angle, scale = rotation * math.radians(10), 1 + 0.1 * zoom
    cosine, sine = scale * torch.cos(angle), scale * torch.sin(angle)
    # The grid runs from -1 to 1, so 0.2 is a tenth of the image.
    matrices = torch.stack([cosine, -sine, 0.2 * right, sine, cosine, 0.2 * down], dim=1).view(-1, 2, 3)
    slices = images.view(len(images), -1, *images.shape[-2:])
    with torch.autocast(images.device.type, enabled=False):
        grid = functional.affine_grid(matrices, list(slices.shape), align_corners=False)
        return functional.grid_sample(slices, grid, padding_mode="reflection", align_corners=False).view(images.shape)


class ReversedAutoEncoder(Detector):
    """Its images are in [0, 1], and have the shape (sample, 1, *options.shape)."""

    Options = AutoEncoderOptions

    def __init__(self, options: AutoEncoderOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        torch.manual_seed(context.seed)
        self.encoder = Encoder(options.shape, options.widths, options.latent)
        self.decoder = build_decoder(options.shape, options.widths, options.latent)
        self.network = nn.ModuleList([self.encoder, self.decoder]).to(context.device).eval()
        self.perceptual = Perceptual(options.perceptual, context)
        self._ssim = SSIMLoss(spatial_dims=2)
        self._scale = 1 / math.prod(options.shape)

    def _added_losses(self, batch: _AugmentedBatch, reconstruction: torch.Tensor) -> torch.Tensor:
        """Returns the sum of the L1, perceptual and SSIM losses that the paper adds to the original RA."""
        options, real, reconstruction = self.options, batch.real, reconstruction.float()
        loss = options.l1_weight * functional.l1_loss(reconstruction, real)
        if options.perceptual_weight:
            distance = self.perceptual.distance_from(batch.features, reconstruction)
            loss = loss + options.perceptual_weight * distance.mean()
        if options.ssim_weight:
            with torch.autocast(real.device.type, enabled=False):
                loss = loss + options.ssim_weight * self._ssim(as_slices(reconstruction), as_slices(real))
        return loss

    def _encoder_loss(self, batch: _AugmentedBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the encoder's loss, and the latent sample of the images, which the decoder's step uses again."""
        real = batch.real
        posterior = self.encoder(real)
        latent = posterior.sample()
        reconstruction = self.decoder(latent)
        loss = self._scale * (BETA_REC * squared_error(real, reconstruction) + BETA_KL * posterior.divergence()).mean()
        for generated in (reconstruction, self.decoder(batch.noise)):
            encoded = self.encoder(generated.detach())
            error = squared_error(generated, self.decoder(encoded.sample()))
            loss = loss + 0.25 * exp_elbo(error, encoded.divergence(), self._scale)
            if generated is reconstruction:
                loss = loss + EMBEDDING_WEIGHT * embedding_loss(posterior.embeddings, encoded.embeddings)
        return loss + self._added_losses(batch, reconstruction), latent.detach()

    def _decoder_loss(self, batch: _AugmentedBatch, latent: torch.Tensor) -> torch.Tensor:
        """Returns the decoder's loss. It is small when the encoder takes generated images for real ones."""
        reconstruction = self.decoder(latent)
        loss = BETA_REC * squared_error(batch.real, reconstruction)
        for generated in (reconstruction, self.decoder(batch.noise)):
            encoded = self.encoder(generated)
            error = squared_error(generated.detach(), self.decoder(encoded.sample().detach()))
            loss = loss + 0.5 * BETA_KL * encoded.divergence() + 0.5 * GAMMA_R * BETA_REC * error
        return self._scale * loss.mean() + self._added_losses(batch, reconstruction)

    def reconstruct(self, images: torch.Tensor) -> torch.Tensor:
        """Decodes the mean of the posterior, so the result is not random."""
        return self.decoder(self.encoder(images).mean).float()

    def loss(self, images: torch.Tensor) -> torch.Tensor:
        """Returns the validation loss: the mean squared error of the reconstruction."""
        return functional.mse_loss(self.reconstruct(images), images)

    def fit(self, train: Crops, validation: Crops) -> None:
        """Trains the encoder and the decoder."""
        options = self.options
        train_images, validation_images = as_inputs(train, options.shape), as_inputs(validation, options.shape)
        train_network(self._training_task(), train_images, validation_images, options.schedule, self.context)

    def _training_task(self) -> TrainingTask:
        """Each step updates the encoder, and then the decoder."""
        options = self.options
        encoder_optimizer = torch.optim.Adam(self.encoder.parameters(), options.schedule.learning_rate)
        decoder_optimizer = torch.optim.Adam(self.decoder.parameters(), options.schedule.learning_rate)

        def build_step(acceleration: Acceleration) -> Step:
            features = acceleration.compiled(self.perceptual.features)
            encoder_loss = acceleration.compiled(self._encoder_loss)
            decoder_loss = acceleration.compiled(self._decoder_loss)

            def step(images: torch.Tensor) -> torch.Tensor:
                real = _augmented(images)
                noise = torch.randn(len(real), options.latent, device=real.device)
                batch = _AugmentedBatch(real, features(real) if options.perceptual_weight else [], noise)
                with frozen(self.decoder):
                    loss, latent = encoder_loss(batch)
                optimizer_step(encoder_optimizer, loss)
                with frozen(self.encoder):
                    loss = decoder_loss(batch, latent)
                return optimizer_step(decoder_optimizer, loss)

            return step

        optimizers = [encoder_optimizer, decoder_optimizer]
        return TrainingTask("auto-encoder", options, self.network, optimizers, build_step, self.loss)

    @torch.no_grad()
    def score(self, crop: np.ndarray) -> Score:
        """Returns the mean of the anomaly map.

        The map is the difference between the crop and its reconstruction after histogram equalisation, multiplied by
        their perceptual distance before and after it.
        """
        image = as_input(crop, self.options.shape)[None].to(self.context.device)
        real, reconstruction = as_slices(image), as_slices(self.reconstruct(image))
        equalised_real, equalised_reconstruction = _equalised(real), _equalised(reconstruction)
        heat = (equalised_real - equalised_reconstruction).abs().cpu().numpy()
        for pair in ((real, reconstruction), (equalised_real, equalised_reconstruction)):
            perceptual = self.perceptual.map(*pair).cpu().numpy()
            heat *= ndimage.gaussian_filter(perceptual, _MAP_BLUR_PIXELS, axes=(2, 3))
        return Score(float(heat.mean()), heat[:, 0])

    def save(self, bundle: Path, name: str) -> None:
        """Writes the network and the backbone of the perceptual distance."""
        self.perceptual.backbone.save(bundle)
        save_network(self.network, bundle, name)

    def load(self, bundle: Path, name: str) -> None:
        """Reads the network."""
        load_network(self.network, bundle, name)


def _equalised(slices: torch.Tensor) -> torch.Tensor:
    """Applies adaptive histogram equalisation (CLAHE) to each slice of a tensor (slice, 1, row, column)."""
    equalised = [equalize_adapthist(each[0]) for each in slices.clamp(0, 1).cpu().numpy()]
    return torch.from_numpy(np.stack(equalised)[:, None]).to(slices)
