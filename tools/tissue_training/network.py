"""The tissue network: a small 3D U-Net, with two classifiers on its deepest features."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from qa_node.quality.tissues import SIZE_STEP, Content, Region, Tissue, View
from tools.onnx_export import export_network

INPUT_CHANNELS = 5  # image, its local standard deviation, subtraction, field of view, and "is a pair"
WIDTHS = (24, 48, 64, 64)  # channels at 6, 12, 24 and 48 mm
_FEATURES = 8
_SPACE = (2, 3, 4)


def _layer(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(before, after, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(after), nn.ReLU())


def _doubled(values: Tensor) -> Tensor:
    """Repeats each voxel along each axis. ONNX Runtime does that several times as fast for planes as for volumes."""
    if not torch.onnx.is_in_onnx_export():
        return functional.interpolate(values, scale_factor=2.0)
    planes = functional.interpolate(values[0], scale_factor=2.0)
    return torch.stack([planes, planes], dim=2).flatten(1, 2)[None]


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """`values` are 0 outside `mask`."""
    return values.sum(_SPACE, keepdim=True, dtype=torch.float32) / (
        mask.sum(_SPACE, keepdim=True, dtype=torch.float32) + 1e-6
    )


def normalised_features(inputs: Tensor) -> Tensor:
    """Removes the intensity scale. Each image is given on a nearly linear and on a nearly logarithmic scale."""
    image, deviation, subtraction, inside, is_pair = inputs.split(1, dim=1)
    scale = _masked_mean(image.abs() + deviation, inside) + 1e-12

    def compressed(values: Tensor, knee: float) -> Tensor:
        return values / (values.abs() + knee * scale)

    features = [2 * compressed(image, 5), compressed(image, 0.4), 2 * compressed(deviation, 0.5)]
    features += [
        2 * compressed(subtraction, 5),
        compressed(subtraction, 0.3),
        image / (image.abs() + deviation + 1e-12),
    ]
    return torch.cat([*features, inside, is_pair], dim=1)


class _Standardise(nn.Module):
    """Scales each feature by its running mean and variance. Unlike batch normalisation, it works on tiny batches."""

    mean: Tensor
    variance: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.full((size,), 0.1))

    def forward(self, values: Tensor) -> Tensor:
        if self.training:
            self.mean.lerp_(values.detach().mean(0), 0.01)
            self.variance.lerp_((values.detach() - self.mean).square().mean(0), 0.01)
        return ((values - self.mean) / (self.variance + 1e-4).sqrt()).clamp(-6, 6)


def _tissue_statistics(features: Tensor, tissue_logits: Tensor) -> Tensor:
    """For each tissue: its share of the image, and the mean and mean square of each image feature in it."""
    features = features[..., ::2, ::2, ::2].flatten(2)
    images, inside = features[:, :-2], features[:, -2:-1]
    weights = tissue_logits[..., ::2, ::2, ::2].flatten(2).softmax(1) * inside
    counts = weights.sum(2, keepdim=True)
    means = weights @ torch.cat([images, images * images], dim=1).transpose(1, 2) / (counts + 20)
    shares = (counts / (inside.sum(2, keepdim=True) + 1)).sqrt()
    return torch.cat([means.flatten(1), shares.flatten(1), features[:, -1].amax(1, keepdim=True)], dim=1)


class TissueNetwork(nn.Module):
    """Takes (batch, INPUT_CHANNELS, z, y, x) in LPS order, with zeros outside the field of view.

    Returns logits of Tissue at full size, of Region at half size, of View and of Content.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(_layer(a, b, 2, 2) for a, b in pairwise((_FEATURES, *WIDTHS)))
        self.encode = nn.ModuleList(_layer(width, width) for width in WIDTHS)
        self.encode_again = nn.ModuleList(_layer(width, width) for width in WIDTHS[1:])
        self.summary = nn.Sequential(nn.Linear(sum(WIDTHS[1:]), 192), nn.ReLU())
        statistics = sum(WIDTHS[1:]) + len(Tissue) * (2 * (_FEATURES - 2) + 1) + 1
        self.classifier = nn.Sequential(
            *(_Standardise(statistics), nn.Dropout(0.2), nn.Linear(statistics, 128), nn.ReLU()),
            *(nn.Linear(128, 96), nn.ReLU(), nn.Linear(96, len(View) + len(Content))),
        )
        self.context = nn.ModuleList(nn.Linear(192, width) for width in WIDTHS[:-1])
        self.up = nn.ModuleList(nn.Conv3d(b, a, 1) for a, b in pairwise(WIDTHS))
        self.decode = nn.ModuleList(_layer(width, width) for width in WIDTHS[:-1])
        self.head = _layer(WIDTHS[0], 3 * WIDTHS[0], 1)
        self.tissues = nn.ConvTranspose3d(3 * WIDTHS[0], len(Tissue), 2, 2)
        self.regions = nn.Conv3d(3 * WIDTHS[0], len(Region), 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        tissues, regions, statistics = self.segment(inputs)
        return tissues, regions, *self.classify(statistics)

    def classify(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of View and of Content."""
        view, content = self.classifier(statistics).split([len(View), len(Content)], dim=1)
        return view, content

    def segment(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the logits of Tissue and of Region, and the statistics of the whole scan that `classify` takes."""
        features = normalised_features(inputs)
        x, mask = features, inputs[:, 3:4]
        skips, masks, means = [], [], []
        for level, (down, encode) in enumerate(zip(self.down, self.encode, strict=True)):
            # Features are zero outside the field of view, so that the amount of padding changes nothing.
            x = down(x)
            mask = functional.max_pool3d(mask, 2).to(x.dtype)
            x = x * mask
            x = x + encode(x) * mask
            if level:
                x = x + self.encode_again[level - 1](x) * mask
                means.append(_masked_mean(x, mask).flatten(1))
            skips.append(x)
            masks.append(mask)
        summary = self.summary(torch.cat(means, dim=1))
        for level in reversed(range(len(self.decode))):
            coarse = self.up[level](x) + self.context[level](summary)[..., None, None, None]
            x = (skips[level] + _doubled(coarse)) * masks[level]
            x = x + self.decode[level](x)
        x = self.head(x)
        tissues = self.tissues(x)
        with torch.autocast(inputs.device.type, enabled=False):
            statistics = torch.cat([*means, _tissue_statistics(features, tissues.detach().float())], dim=1)
        return tissues, self.regions(x), statistics.float()


class _WithLabels(nn.Module):
    """The network, with each voxel's likeliest tissue in place of the logits."""

    def __init__(self, network: TissueNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        tissues, *others = self.network(inputs)
        return tissues.argmax(1).to(torch.uint8), *others


def export(network: TissueNetwork, path: Path) -> None:
    """Writes an ONNX file that takes one scan of any size."""
    example = torch.ones(1, INPUT_CHANNELS, *[2 * SIZE_STEP] * 3)
    export_network(
        _WithLabels(network), example, path, ["labels", "regions", "view", "content"], {2: "z", 3: "y", 4: "x"}
    )
