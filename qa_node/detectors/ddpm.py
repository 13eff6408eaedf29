"""A latent diffusion model (DDPM): a crop is anomalous if adding noise and removing it again changes the crop."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.networks.nets import DiffusionModelUNet
from torch.nn import functional

from qa_node.detectors import diffusion
from qa_node.detectors.base import Crops, DetectorContext, Score
from qa_node.detectors.devices import mixed_precision
from qa_node.detectors.training import Schedule
from qa_node.detectors.vqgan import LatentDetector, VqganOptions

_VOXELS_DECODED_AT_A_TIME = 2**21


@dataclass(frozen=True)
class DiffusionOptions:
    """The keys of a recipe of the kind "ddpm"."""

    vqgan: VqganOptions
    widths: tuple[int, ...]  # the channels of each level of the UNet
    stride: int  # the sampler visits every nth timestep
    start_every: int  # a reconstruction starts at every nth of those
    two_sided: bool  # also flag crops that are reconstructed better than normal ones, as smooth crops are
    schedule: Schedule


class LatentDiffusion(LatentDetector):
    """It works on the latents of a VQ-GAN."""

    name = "ddpm"
    Options = DiffusionOptions

    def __init__(self, options: DiffusionOptions, context: DetectorContext) -> None:
        super().__init__(options, context)
        self.start_timesteps = list(range(options.stride, diffusion.TIMESTEPS, options.stride * options.start_every))
        levels = len(options.widths)
        self.network = DiffusionModelUNet(
            spatial_dims=3,
            in_channels=options.vqgan.code_length,
            out_channels=options.vqgan.code_length,
            channels=options.widths,
            attention_levels=[level == levels - 1 for level in range(levels)],
            num_res_blocks=1,
            num_head_channels=options.widths[-1],
            norm_num_groups=min(32, options.widths[0] // 2),
        )
        # The mean and the standard deviation of `_errors` over normal crops.
        errors_shape = (2, len(self.start_timesteps))
        self.network.register_buffer("normal", torch.stack([torch.zeros(errors_shape), torch.ones(errors_shape)]))
        self.network.to(context.device).eval()

    def _predict_noise(self, latents: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
        """The UNet halves each side between its levels, so the latents are padded to a size that allows this."""
        multiple = 2 ** (len(self.options.widths) - 1)
        slices, rows, columns = latents.shape[2:]
        padded = functional.pad(latents, [0, -columns % multiple, 0, -rows % multiple, 0, -slices % multiple])
        with mixed_precision(self.context.device):
            return self.network(padded, timesteps)[..., :slices, :rows, :columns].float()

    def _latents(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.vqgan.network.quantizer.embed(tokens).detach()

    def loss(self, tokens: torch.Tensor) -> torch.Tensor:
        """Returns the mean squared error of the predicted noise, at a random timestep for each sample."""
        clean = self._latents(tokens)
        noise = torch.randn_like(clean)
        timesteps = torch.randint(diffusion.TIMESTEPS, (len(clean),), device=clean.device)
        return functional.mse_loss(self._predict_noise(diffusion.noised(clean, noise, timesteps), timesteps), noise)

    def fit(self, train: Crops, validation: Crops) -> None:
        """Trains the VQ-GAN and the UNet, and then measures the errors on normal crops."""
        super().fit(train, validation)
        normals = validation if len(validation) > 1 else train
        if len(normals) > 1:
            errors = torch.stack([self._errors(crop)[0] for crop in normals])
            mean = errors.mean(dim=0)
            spread = torch.maximum(errors.std(dim=0), 0.01 * mean).clamp(min=1e-12)
            self.network.get_buffer("normal").copy_(torch.stack([mean, spread]))

    @torch.no_grad()
    def _errors(self, crop: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Reconstructs the crop from each start timestep, and returns the errors and their map.

        The errors have the shape (2, start timestep): first the mean squared error, then the perceptual distance. The
        map is each voxel's squared error, averaged over the reconstructions.
        """
        device, starts = self.context.device, self.start_timesteps
        image = self.vqgan.image(crop)
        clean = self._latents(self.vqgan.tokens([crop]).to(device))
        noise = torch.randn((len(starts), *clean.shape[1:]), generator=torch.Generator().manual_seed(0)).to(device)
        noisy = diffusion.noised(clean, noise, torch.tensor(starts, device=device))
        denoised = diffusion.denoised(self._predict_noise, noisy, starts, self.options.stride)
        errors, heat = [], torch.zeros_like(image[0, 0])
        for latents in denoised.split(max(1, _VOXELS_DECODED_AT_A_TIME // image.numel())):
            with mixed_precision(device):
                reconstructions = self.vqgan.network.decode_stage_2_outputs(latents).float().clamp(0, 1)
            squared = (reconstructions - image).square()
            perceptual = self.vqgan.perceptual.distance(reconstructions, image.expand_as(reconstructions))
            errors.append(torch.stack([squared.flatten(1).mean(dim=1), perceptual]))
            heat += squared.sum(dim=(0, 1)) / len(starts)
        return torch.cat(errors, dim=1), heat

    def score(self, crop: np.ndarray) -> Score:
        """Returns the sum of the two errors' z-scores, each averaged over the start timesteps."""
        errors, heat = self._errors(crop)
        mean, spread = self.network.get_buffer("normal")
        z_scores = ((errors - mean) / spread).mean(dim=1)
        if self.options.two_sided:
            z_scores = z_scores.abs()
        return Score(float(z_scores.sum()), heat.cpu().numpy())
