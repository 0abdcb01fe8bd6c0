"""ResNet-50 with its pooled features in 8-bit integers. The grid stays in float32.

The ranges of activations come from batch normalisation, whose shift and scale are each channel's mean and deviation
(Nagel et al., 2019). So no image is needed, and every machine gets the same integers.
"""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks import int8
from pipeline.networks.resnet import ResNet50, imagenet_input

DEVIATIONS = 5  # from a channel's mean, beyond which activations are clipped
PIXELS = (-2.2, 2.7)  # black to white, as `imagenet_input` gives them


@dataclass(frozen=True)
class _Moments:
    """Of each channel's activations."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def after(cls, norm: nn.BatchNorm2d) -> "_Moments":
        return cls(norm.bias, norm.weight.square())

    def __add__(self, other: "_Moments") -> "_Moments":
        return _Moments(self.mean + other.mean, self.variance + other.variance)

    @property
    def range(self) -> int8.Range:
        reach = DEVIATIONS * self.variance.sqrt()
        return min(float((self.mean - reach).min()), 0), float((self.mean + reach).max())

    @property
    def rectified_range(self) -> int8.Range:
        return 0, self.range[1]


class _Layer(nn.Module):
    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, given: int8.Range, relu: bool) -> None:
        super().__init__()
        self.conv, self.relu, self.moments = int8.Conv(conv, norm, given), relu, _Moments.after(norm)
        self.range = self.moments.rectified_range if relu else self.moments.range

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return int8.rounded(F.relu(x) if self.relu else x, self.range)


class _Bottleneck(nn.Module):
    def __init__(self, block: Any, given: _Moments) -> None:
        super().__init__()
        first = _Layer(block.conv1, block.bn1, given.rectified_range, relu=True)
        second = _Layer(block.conv2, block.bn2, first.range, relu=True)
        third = _Layer(block.conv3, block.bn3, second.range, relu=False)
        self.branch = nn.Sequential(first, second, third)
        self.shortcut: nn.Module = nn.Identity()
        carried = _Moments(F.relu(given.mean), given.variance)
        if block.downsample:
            conv, norm = block.downsample
            self.shortcut, carried = _Layer(conv, norm, given.rectified_range, relu=False), _Moments.after(norm)
        self.moments = carried + third.moments
        self.range = self.moments.rectified_range

    def forward(self, x: Tensor) -> Tensor:
        return int8.rounded(F.relu(self.branch(x) + self.shortcut(x)), self.range)


class Int8ResNet50(nn.Module):
    def __init__(self, exact: ResNet50) -> None:
        super().__init__()
        self.exact, self.stem = exact, _Layer(exact.conv1, exact.bn1, PIXELS, relu=True)
        self.blocks, moments = nn.Sequential(), self.stem.moments
        for block in (*exact.layer1, *exact.layer2, *exact.layer3, *exact.layer4):
            self.blocks.append(bottleneck := _Bottleneck(block, moments))
            moments = bottleneck.moments

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """As `ResNet50`'s."""
        x = imagenet_input(rgb)
        stem = F.max_pool2d(self.stem(int8.rounded(x, PIXELS)), 3, 2, 1)
        return self.blocks(int8.rounded(stem, self.stem.range)).mean((2, 3)), self.exact.grid(x)
