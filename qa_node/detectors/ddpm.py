"""A latent DDPM: a crop is anomalous if it comes back changed from noising and denoising."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.networks.nets import DiffusionModelUNet
from torch.nn import functional

from qa_node.detectors import diffusion
from qa_node.detectors.base import Crops, DetectorContext, Score
from qa_node.detectors.devices import mixed_precision
from qa_node.detectors.tensors import load_network, save_network
from qa_node.detectors.training import Schedule, single_loss_task, train_network
from qa_node.detectors.vqgan import VqganOptions, vqgan

_DECODED_VOXELS = 2**21  # at a time


@dataclass(frozen=True)
class Options:
    vqgan: VqganOptions
    widths: tuple[int, ...]
    stride: int  # between the levels that the sampler visits
    start_every: int  # a reconstruction starts at every nth of them
    two_sided: bool  # also flag crops that come back better than normal ones, as smooth ones do
    schedule: Schedule


class LatentDiffusion:
    def __init__(self, options: Options, context: DetectorContext) -> None:
        self.options, self.context = options, context
        self.vqgan = vqgan(options.vqgan, context)
        self.starts = list(range(options.stride, diffusion.STEPS, options.stride * options.start_every))
        torch.manual_seed(context.seed)
        self.network = DiffusionModelUNet(
            spatial_dims=3,
            in_channels=options.vqgan.code_length,
            out_channels=options.vqgan.code_length,
            channels=options.widths,
            attention_levels=(*[False] * (len(options.widths) - 1), True),
            num_res_blocks=1,
            num_head_channels=options.widths[-1],
            norm_num_groups=min(32, options.widths[0] // 2),
        )
        # For each metric and start level, the mean and the standard deviation over normal crops.
        self.network.register_buffer(
            "normal", torch.stack([torch.zeros(2, len(self.starts)), torch.ones(2, len(self.starts))])
        )
        self.network.to(context.device).eval()

    def _predict(self, latents: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
        """The UNet halves each side once per level, so thinner latents are padded."""
        multiple, sides = 2 ** (len(self.options.widths) - 1), latents.shape[2:]
        padded = functional.pad(latents, [amount for side in reversed(sides) for amount in (0, -side % multiple)])
        with mixed_precision(self.context.device):
            return self.network(padded, levels)[..., : sides[0], : sides[1], : sides[2]].float()

    def _latents(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.vqgan.network.quantizer.embed(tokens).detach()

    def loss(self, tokens: torch.Tensor) -> torch.Tensor:
        clean = self._latents(tokens)
        noise, levels = torch.randn_like(clean), torch.randint(diffusion.STEPS, (len(clean),), device=clean.device)
        return functional.mse_loss(self._predict(diffusion.noised(clean, noise, levels), levels), noise)

    def fit(self, train: Crops, validation: Crops) -> None:
        self.vqgan.fit(train, validation)
        lesson = single_loss_task("ddpm", self.options, self.network, self.loss, self.options.schedule.learning_rate)
        train_network(
            lesson, self.vqgan.tokens(train), self.vqgan.tokens(validation), self.options.schedule, self.context
        )
        normals = validation if len(validation) > 1 else train
        if len(normals) > 1:
            errors = torch.stack([self._errors(crop)[0] for crop in normals])
            spread = torch.maximum(errors.std(dim=0), 0.01 * errors.mean(dim=0)).clamp(min=1e-12)
            self.network.get_buffer("normal").copy_(torch.stack([errors.mean(dim=0), spread]))

    @torch.no_grad()
    def _errors(self, crop: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The squared and the perceptual error for each start level, and the mean squared error of each voxel."""
        device, image = self.context.device, self.vqgan.image(crop)
        clean = self._latents(self.vqgan.tokens([crop]).to(device))
        noise = torch.randn((len(self.starts), *clean.shape[1:]), generator=torch.Generator().manual_seed(0)).to(device)
        noisy = diffusion.noised(clean, noise, torch.tensor(self.starts, device=device))
        errors, heat = [], torch.zeros_like(image[0, 0])
        for latents in diffusion.denoised(self._predict, noisy, self.starts, self.options.stride).split(
            max(1, _DECODED_VOXELS // image.numel())
        ):
            with mixed_precision(device):
                rebuilt = self.vqgan.network.decode_stage_2_outputs(latents).float().clamp(0, 1)
            squared = (rebuilt - image).square()
            errors.append(
                torch.stack(
                    [squared.flatten(1).mean(dim=1), self.vqgan.perceptual.distance(rebuilt, image.expand_as(rebuilt))]
                )
            )
            heat += squared.sum(dim=(0, 1)) / len(self.starts)
        return torch.cat(errors, dim=1), heat

    def score(self, crop: np.ndarray) -> Score:
        errors, heat = self._errors(crop)
        mean, spread = self.network.get_buffer("normal")
        by_metric = ((errors - mean) / spread).mean(dim=1)
        return Score(float((by_metric.abs() if self.options.two_sided else by_metric).sum()), heat.cpu().numpy())

    def save(self, bundle: Path, name: str) -> None:
        self.vqgan.save(bundle)
        save_network(self.network, bundle, name)

    def load(self, bundle: Path, name: str) -> None:
        self.vqgan.load(bundle)
        load_network(self.network, bundle, name)
