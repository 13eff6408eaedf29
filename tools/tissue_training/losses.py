"""What the tissue network is trained to make small."""

import torch
from torch import Tensor
from torch.nn import functional

from qa_node.quality.tissues import Region, Tissue
from tools.tissue_training.examples import UNKNOWN

_BREAST = [Tissue.FAT, Tissue.GLAND, Tissue.IMPLANT]


def map_losses(tissue_logits: Tensor, region_logits: Tensor, labels: Tensor, regions: Tensor) -> Tensor:
    """Returns cross-entropy and Dice of the tissues, and the errors of the side and of the motion."""
    # Every second plane tells nearly as much. It takes half of the time.
    planes = slice(int(torch.randint(2, ())), None, 2)
    is_tissue = labels[:, None, planes] == torch.arange(len(Tissue), device=labels.device).view(1, -1, 1, 1, 1)
    known, truth = labels[:, None, planes] != UNKNOWN, is_tissue.float()
    log_probabilities = tissue_logits[:, :, planes].float().log_softmax(1)
    cross_entropy = -(truth * log_probabilities).sum() / (known.sum() + 1)
    tissue_dice = _dice_loss(log_probabilities.exp() * known, truth)

    # The maps are used inside the breasts only.
    in_breast = functional.max_pool3d(truth[:, _BREAST].sum(1, keepdim=True), (1, 2, 2))
    target, region_logits = functional.avg_pool3d(regions, 2), region_logits.float()
    weight, target = ~target.isnan() * (in_breast + 0.02), target.nan_to_num()
    side, motion = Region.LEFT_HALF, Region.MOTION
    errors = functional.binary_cross_entropy_with_logits(region_logits[:, side], target[:, side], reduction="none")
    side_error = (errors * weight[:, side]).sum() / (weight[:, side].sum() + 1)
    errors = (region_logits[:, motion] - target[:, motion].log1p()).abs()
    motion_error = (errors * weight[:, motion]).sum() / (weight[:, motion].sum() + 1)
    return torch.stack([cross_entropy, 1.5 * tissue_dice, 0.2 * side_error, 0.5 * motion_error])


def class_losses(view_logits: Tensor, content_logits: Tensor, view: Tensor, content: Tensor) -> Tensor:
    """Returns the cross-entropy of the view and of the content."""
    errors = [
        functional.cross_entropy(logits, classes, label_smoothing=0.01, reduction="none").mean()
        for logits, classes in ((view_logits, view), (content_logits, content))
    ]
    return 0.2 * torch.stack(errors)


def _dice_loss(probabilities: Tensor, truth: Tensor) -> Tensor:
    axes = (0, 2, 3, 4)
    overlap, total = (probabilities * truth).sum(axes), (probabilities + truth).sum(axes)
    return 1 - ((2 * overlap + 100) / (total + 100)).mean()
