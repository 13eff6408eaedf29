"""The DDPM's noise schedule, and a sampler that denoises from many timesteps at once."""

from collections.abc import Callable, Sequence

import torch

TIMESTEPS = 1000
_BETAS = torch.linspace(0.0015**0.5, 0.0195**0.5, TIMESTEPS, dtype=torch.float64) ** 2
# At each timestep, the share of the variance that is still signal.
ALPHAS_CUMPROD = torch.cumprod(1 - _BETAS, 0).float()

# The sampler is PLMS (pseudo linear multistep). It averages the latest noise predictions, newest first, with these
# Adams-Bashforth weights. The rows are for one, two, three and four predictions.
_PLMS_WEIGHTS = torch.tensor([[24, 0, 0, 0], [36, -12, 0, 0], [46, -32, 10, 0], [55, -59, 37, -9]]) / 24
_HISTORY = len(_PLMS_WEIGHTS)

# Takes noisy samples and their timesteps, and returns the noise in them.
NoisePredictor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def noised(clean: torch.Tensor, noise: torch.Tensor, timesteps: torch.Tensor) -> torch.Tensor:
    """Mixes each clean sample with its noise, in the proportion of its timestep."""
    one_per_sample = (-1,) + (1,) * (noise.ndim - 1)
    alpha = ALPHAS_CUMPROD.to(noise.device, non_blocking=True)[timesteps].view(one_per_sample)
    return alpha.sqrt() * clean + (1 - alpha).sqrt() * noise


def denoised(predict: NoisePredictor, noisy: torch.Tensor, starts: Sequence[int], stride: int) -> torch.Tensor:
    """Denoises each `noisy[i]` from timestep `starts[i]` to 0. `starts` are ascending multiples of `stride`.

    All samples go down the timesteps together, and each joins the batch at its own start. So the network is called
    once for each timestep, however many samples there are.
    """
    samples = noisy.clone()
    start_timesteps = torch.tensor(starts, device=noisy.device)
    history = noisy.new_zeros((len(starts), _HISTORY, *noisy.shape[1:]))
    for timestep in range(starts[-1], -1, -stride):
        not_started = sum(start < timestep for start in starts)
        active = slice(not_started, None)
        history[active] = history[active].roll(1, dims=1)
        history[active, 0] = predict(samples[active], torch.full_like(start_timesteps[active], timestep))
        steps_taken = (start_timesteps[active] - timestep) // stride
        weights = _PLMS_WEIGHTS.to(noisy.device)[steps_taken.clamp(max=_HISTORY - 1)]
        noise = torch.einsum("nk,nk...->n...", weights, history[active])
        alpha = float(ALPHAS_CUMPROD[timestep])
        next_alpha = float(ALPHAS_CUMPROD[timestep - stride]) if timestep else 1.0
        clean = (samples[active] - (1 - alpha) ** 0.5 * noise) / alpha**0.5
        samples[active] = next_alpha**0.5 * clean + (1 - next_alpha) ** 0.5 * noise
    return samples
