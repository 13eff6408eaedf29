"""The VQ-GAN that turns a crop into discrete tokens. The transformer and the DDPM share one."""

import hashlib
import logging
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.losses import JukeboxLoss, PatchAdversarialLoss
from monai.networks.nets import VQVAE, PatchDiscriminator
from torch import nn
from torch.nn import functional

from qa_node.detectors.acceleration import Acceleration, frozen
from qa_node.detectors.base import Crops, Detector, DetectorContext
from qa_node.detectors.perceptual import Perceptual, PerceptualOptions
from qa_node.detectors.tensors import as_input, as_inputs, load_network, save_network
from qa_node.detectors.training import Schedule, Step, TrainingTask, optimizer_step, single_loss_task, train_network

log = logging.getLogger(__name__)

PERCEPTUAL_WEIGHT = 0.001
ADVERSARIAL_WEIGHT = 0.01
DISCRIMINATOR_LEARNING_RATE = 5e-4

# How often a code is used, as a share of what it would get if all codes were used equally.
_UNUSED_BELOW = 0.03
_USAGE_AFTER_RESTART = 0.05


@dataclass(frozen=True)
class VqganOptions:
    """The table `vqgan` of a recipe.

    Bundles name the VQ-GAN's file after the `repr` of this class. So its name and its fields must not change, and
    neither must those of `PerceptualOptions` and `Schedule`.
    """

    shape: tuple[int, int, int]  # of the input: slices, rows and columns
    widths: tuple[int, ...]  # the channels of each level; each level halves every side
    residual_layers: int
    codes: int  # the size of the codebook
    code_length: int
    decay: float  # of the moving average that updates the codebook
    discriminator_width: int
    discriminator_layers: int
    perceptual: PerceptualOptions
    schedule: Schedule

    def __post_init__(self) -> None:
        multiple = 2 ** len(self.widths)
        if any(side % multiple for side in self.shape):
            raise ValueError(f"each side of shape must be a multiple of {multiple}")


class Vqgan:
    """Encodes a crop as a grid of `latent_shape` tokens. Each token is an index into the codebook."""

    def __init__(self, options: VqganOptions, context: DetectorContext) -> None:
        self.options, self.context = options, context
        self.name = f"vqgan-{hashlib.sha256(repr(options).encode()).hexdigest()[:8]}"
        levels = len(options.widths)
        self.latent_shape = tuple(side // 2**levels for side in options.shape)
        self._is_fitted = False
        torch.manual_seed(context.seed)
        self.network = VQVAE(
            spatial_dims=3,
            in_channels=1,
            out_channels=1,
            channels=options.widths,
            num_res_layers=options.residual_layers,
            num_res_channels=options.widths,
            downsample_parameters=((2, 4, 1, 1),) * levels,  # stride, kernel size, dilation, padding
            upsample_parameters=((2, 4, 1, 1, 0),) * levels,  # the same, and output padding
            num_embeddings=options.codes,
            embedding_dim=options.code_length,
            commitment_cost=0.25,
            decay=options.decay,
            ddp_sync=False,
        )
        self.network.to(context.device).eval()
        self.perceptual = Perceptual(options.perceptual, context)

    def loss(self, images: torch.Tensor) -> torch.Tensor:
        """Returns the validation loss: the mean absolute error of the reconstruction."""
        reconstruction, _ = self.network(images)
        return functional.l1_loss(reconstruction.float(), images)

    def fit(self, train: Crops, validation: Crops) -> None:
        """Trains the network. Two detectors may share it, so a second call does nothing."""
        if self._is_fitted:
            return
        task, shape = self._training_task(), self.options.shape
        train_network(task, as_inputs(train, shape), as_inputs(validation, shape), self.options.schedule, self.context)
        self._is_fitted = True
        if len(self.tokens([train[0]]).unique()) < 3:
            log.warning(
                "the VQ-GAN has collapsed to one or two codes, and is of no use; try another seed or a larger size"
            )

    def _training_task(self) -> TrainingTask:
        """Each step updates the generator, and then a discriminator that exists only during training."""
        options = self.options
        discriminator = PatchDiscriminator(3, options.discriminator_width, 1, num_layers_d=options.discriminator_layers)
        networks = nn.ModuleList([self.network, discriminator]).to(self.context.device)
        generator_optimizer = torch.optim.Adam(self.network.parameters(), options.schedule.learning_rate)
        discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), DISCRIMINATOR_LEARNING_RATE)
        spectral_loss = JukeboxLoss(spatial_dims=3)
        least_squares = PatchAdversarialLoss(criterion="least_squares")

        def build_step(acceleration: Acceleration) -> Step:
            # The quantiser stays as it is, since it updates the codebook in place.
            encode, decode = acceleration.compiled(self.network.encode), acceleration.compiled(self.network.decode)
            perceptual_distance = acceleration.compiled(self.perceptual.distance)
            logits = acceleration.compiled(lambda images: discriminator(images)[-1].float())

            def step(real: torch.Tensor) -> torch.Tensor:
                encoded = encode(real)
                self._restart_unused_codes(encoded)
                quantised, quantisation_loss = self.network.quantize(encoded)
                generated = decode(quantised).float()
                with frozen(discriminator):
                    adversarial = least_squares(logits(generated), target_is_real=True, for_discriminator=False)
                loss = functional.l1_loss(generated, real) + quantisation_loss + spectral_loss(generated, real)
                loss = loss + PERCEPTUAL_WEIGHT * perceptual_distance(real, generated).mean()
                generator_loss = optimizer_step(generator_optimizer, loss + ADVERSARIAL_WEIGHT * adversarial)

                on_real = least_squares(logits(real), target_is_real=True, for_discriminator=True)
                on_generated = least_squares(logits(generated.detach()), target_is_real=False, for_discriminator=True)
                optimizer_step(discriminator_optimizer, ADVERSARIAL_WEIGHT * (on_real + on_generated) / 2)
                return generator_loss

            return step

        optimizers = [generator_optimizer, discriminator_optimizer]
        return TrainingTask("vq-gan", options, networks, optimizers, build_step, self.loss)

    @torch.no_grad()
    def _restart_unused_codes(self, encoded: torch.Tensor) -> None:
        """Sets each unused code to a random vector of `encoded`. Otherwise a short training ends with one code."""
        quantiser = self.network.quantizer.quantizer
        vectors = encoded.movedim(1, -1).flatten(0, 3).float()
        equal_usage = len(vectors) / self.options.codes
        unused = torch.nonzero(quantiser.ema_cluster_size < _UNUSED_BELOW * equal_usage)[:, 0]
        new_codes = vectors[torch.randint(len(vectors), unused.shape)]
        usage = _USAGE_AFTER_RESTART * equal_usage
        quantiser.embedding.weight[unused] = new_codes
        quantiser.ema_w[unused] = usage * new_codes
        quantiser.ema_cluster_size[unused] = usage

    def image(self, crop: np.ndarray) -> torch.Tensor:
        """Returns the crop as the network takes it: on the device, with the shape (1, 1, *options.shape)."""
        return as_input(crop, self.options.shape)[None].to(self.context.device)

    @torch.no_grad()
    def tokens(self, crops: Crops) -> torch.Tensor:
        """Returns the crops' tokens on the CPU, with the shape (crop, *latent_shape)."""
        tokens = torch.empty((len(crops), *self.latent_shape), dtype=torch.long)
        for index, crop in enumerate(crops):
            tokens[index] = self.network.index_quantize(self.image(crop))[0]
        return tokens


class LatentDetector(Detector):
    """A detector whose `network` learns the tokens of a VQ-GAN. Those with the same `options.vqgan` share one."""

    name: str  # in the log, and in the name of a checkpoint
    network: nn.Module

    def __init__(self, options: Any, context: DetectorContext) -> None:
        super().__init__(options, context)
        self.vqgan = context.shared(options.vqgan, lambda: Vqgan(options.vqgan, context))
        torch.manual_seed(context.seed)

    @abstractmethod
    def loss(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns the loss of a batch of the shape (sample, slice, row, column)."""

    def fit(self, train: Crops, validation: Crops) -> None:
        """Trains the VQ-GAN, and then the network."""
        self.vqgan.fit(train, validation)
        schedule = self.options.schedule
        task = single_loss_task(self.name, self.options, self.network, self.loss, schedule.learning_rate)
        train_network(task, self.vqgan.tokens(train), self.vqgan.tokens(validation), schedule, self.context)

    def save(self, bundle: Path, name: str) -> None:
        """Writes both networks, and the backbone of the perceptual distance."""
        self.vqgan.perceptual.backbone.save(bundle)
        save_network(self.vqgan.network, bundle, self.vqgan.name)
        save_network(self.network, bundle, name)

    def load(self, bundle: Path, name: str) -> None:
        """Reads both networks."""
        load_network(self.vqgan.network, bundle, self.vqgan.name)
        load_network(self.network, bundle, name)
