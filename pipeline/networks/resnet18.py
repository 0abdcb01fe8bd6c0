"""ResNet-18 (He et al., 2016) with torchvision's parameter names, up to the pooled features."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.resnet import imagenet_input, standardise


def _normalised(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """The convolution with its batch norm folded in. The statistics stay ImageNet's, in training too."""
    assert norm.running_var is not None and norm.running_mean is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
    return F.conv2d(x, weight, bias, conv.stride, conv.padding)


class _Block(nn.Module):
    def __init__(self, given: int, width: int) -> None:
        super().__init__()
        stride = width // given
        self.conv1, self.bn1 = nn.Conv2d(given, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.downsample: Any = nn.ModuleList()  # empty, or a convolution and its norm
        if stride > 1:
            self.downsample.extend([nn.Conv2d(given, width, 1, stride, bias=False), nn.BatchNorm2d(width)])

    def forward(self, x: Tensor) -> Tensor:
        y = _normalised(self.conv2, self.bn2, F.relu(_normalised(self.conv1, self.bn1, x)))
        shortcut = _normalised(self.downsample[0], self.downsample[1], x) if self.downsample else x
        return F.relu(y + shortcut)


def _stage(given: int, width: int) -> nn.Sequential:
    return nn.Sequential(_Block(given, width), _Block(width, width))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2 = _stage(64, 64), _stage(64, 128)
        self.layer3, self.layer4 = _stage(128, 256), _stage(256, 512)

    def stem(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.relu(_normalised(self.conv1, self.bn1, x)), 3, 2, 1)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 128, 128, 3) uint8 to pooled features (B, 512) and the second stage's grid (B, 256, 128)."""
        second = self.layer2(self.layer1(self.stem(imagenet_input(rgb))))
        pooled = self.layer4(self.layer3(second)).float().mean((2, 3))
        grid = standardise(second.float()).flatten(2).transpose(1, 2)
        return pooled, F.normalize(grid, dim=-1)
