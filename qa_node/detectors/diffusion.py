"""The noise schedule, and denoising from many noise levels at once."""

from collections.abc import Callable, Sequence

import torch

STEPS = 1000
SIGNAL_SHARE = torch.cumprod(1 - torch.linspace(0.0015**0.5, 0.0195**0.5, STEPS, dtype=torch.float64) ** 2, 0).float()

# Adams-Bashforth weights for the newest one to four noise predictions (pseudo linear multistep, PLMS).
_WEIGHTS = torch.tensor([[24, 0, 0, 0], [36, -12, 0, 0], [46, -32, 10, 0], [55, -59, 37, -9]]) / 24

Predictor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def noised(clean: torch.Tensor, noise: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
    share = SIGNAL_SHARE.to(noise.device)[levels].view(-1, *[1] * (noise.ndim - 1))
    return share.sqrt() * clean + (1 - share).sqrt() * noise


def denoised(predict: Predictor, noisy: torch.Tensor, starts: Sequence[int], stride: int) -> torch.Tensor:
    """Takes `noisy[i]` from level `starts[i]` to 0. The starts are ascending multiples of `stride`.

    All walk down one grid together, each joining at its own level with an empty history, so the network is called
    once for each grid point instead of once for each point of each walk.
    """
    state, levels = noisy.clone(), torch.tensor(starts, device=noisy.device)
    history = noisy.new_zeros((len(starts), 4, *noisy.shape[1:]))
    for level in range(starts[-1], -1, -stride):
        active = slice(sum(start < level for start in starts), None)
        history[active] = history[active].roll(1, dims=1)
        history[active, 0] = predict(state[active], torch.full_like(levels[active], level))
        weights = _WEIGHTS.to(noisy.device)[((levels[active] - level) // stride).clamp(max=3)]
        noise = torch.einsum("nk,nk...->n...", weights, history[active])
        share, next_share = float(SIGNAL_SHARE[level]), float(SIGNAL_SHARE[level - stride]) if level else 1.0
        clean = (state[active] - (1 - share) ** 0.5 * noise) / share**0.5
        state[active] = next_share**0.5 * clean + (1 - next_share) ** 0.5 * noise
    return state
