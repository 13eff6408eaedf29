"""What the anomaly network is trained to make small."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import ResNetModel

from qa_node.quality.artefacts import Artefact, SliceKind
from tools.anomaly_training.examples import UNKNOWN
from tools.anomaly_training.network import WIDTHS

TEACHER = "microsoft/resnet-18"
_WORST_CELLS = 4


def of_own_kind(logits: Tensor, kinds: Tensor) -> Tensor:
    """Picks for each slice the logits of the cells that are meant for its kind."""
    return torch.where((kinds == SliceKind.PHASE)[:, None, None, None], logits[:, 0], logits[:, 1]).float()


def fault_logits(logits: Tensor) -> Tensor:
    """The log odds of any artefact against none, for each cell."""
    return logits[:, 1:].logsumexp(1) - logits[:, Artefact.NONE]


def cell_losses(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Returns the cross-entropy of all cells, that of the worst sound cells, and that of the clearest faulty ones.

    A verdict rests on a breast's worst cells. So a few wrong cells in a sound slice matter more than their number.
    """
    is_faulty, is_sound = labels > 0, labels == Artefact.NONE
    weights = weights * (labels != UNKNOWN)
    # A small fault counts for more than its area.
    faulty_area = (weights * is_faulty).sum((1, 2), keepdim=True)
    balanced = weights * torch.where(is_faulty, (40 / (faulty_area + 1)).sqrt().clamp(0.5, 2.5), 1)
    entropy = (functional.cross_entropy(logits, labels, reduction="none") * balanced).sum() / balanced.sum()

    odds, in_breast = fault_logits(logits), weights == 1
    worst = odds.masked_fill(~(is_sound & in_breast), -30).flatten(1).topk(_WORST_CELLS).values
    clearest = odds.masked_fill(~(is_faulty & in_breast), -30).flatten(1).topk(_WORST_CELLS).values
    missed = functional.softplus(-clearest) * (clearest > -30)
    return torch.stack([entropy, 0.4 * functional.softplus(worst).mean(), 0.25 * missed.mean()])


def slice_losses(logits: Tensor, kinds: Tensor, upside_down: Tensor) -> Tensor:
    """Returns the cross-entropy of the kind of slice, and of its being upside down."""
    kind = functional.cross_entropy(logits[:, : len(SliceKind)], kinds, reduction="none", label_smoothing=0.005)
    turned = functional.binary_cross_entropy_with_logits(
        logits[:, -1], upside_down.clamp(0, 1).float(), reduction="none"
    )
    return 0.15 * torch.stack([kind.mean(), (turned * (upside_down != UNKNOWN)).mean()])


class Distillation(nn.Module):
    """Asks the network's features to predict those of a ResNet that was trained on ImageNet.

    That teaches it more about textures than the corruptions alone do, and keeps its features of use to PatchCore.
    """

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList([nn.Conv2d(WIDTHS[2], 128, 1), nn.Conv2d(WIDTHS[3], 256, 1)])
        self.standardise = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in (128, 256))

    def forward(self, teacher: ResNetModel, inputs: Tensor, features: list[Tensor]) -> Tensor:
        with torch.no_grad():
            state = teacher.encoder.stages[0](teacher.embedder((1.3 * inputs[:, :1] - 0.7).expand(-1, 3, -1, -1)))
        errors = []
        levels = zip(teacher.encoder.stages[1:3], self.heads, self.standardise, features, strict=True)
        for stage, head, standardise, own in levels:
            with torch.no_grad():
                state = stage(state)
            errors.append(functional.mse_loss(head(own).float(), standardise(state.float())))
        return torch.stack(errors).mean()[None]
