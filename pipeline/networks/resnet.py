"""ResNet-50 (He et al., 2016) with torchvision's parameter names, up to the pooled features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.entry import IMAGENET, Options


def imagenet_input(rgb: Tensor, statistics: Options = IMAGENET) -> Tensor:
    """(B, S, S, 3) uint8 to (B, 3, S, S), normalised as ImageNet's networks were trained, or by other statistics."""
    mean, std = torch.tensor([statistics["image_mean"], statistics["image_std"]], device=rgb.device)
    return (rgb.permute(0, 3, 1, 2).float() / 255 - mean[:, None, None]) / std[:, None, None]


def standardise(maps: Tensor) -> Tensor:
    """Centres and scales each channel of (B, C, H, W) within its image. A nearly flat channel stays weak."""
    maps = maps - maps.mean((2, 3), keepdim=True)
    variance = maps.square().mean((2, 3), keepdim=True) + 1e-20  # so that a flat channel has a gradient
    return maps / (variance.sqrt() + 0.3 * variance.mean(1, keepdim=True).sqrt() + 1e-6)


class _Bottleneck(nn.Module):
    def __init__(self, given: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(given, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential()
        if given != 4 * width:
            self.downsample.extend([nn.Conv2d(given, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)])

    def forward(self, x: Tensor) -> Tensor:
        y = F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))
        return F.relu(self.bn3(self.conv3(y)) + self.downsample(x))


def _stage(given: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        _Bottleneck(given, width, stride), *(_Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))
    )


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2 = _stage(64, 64, 3, 1), _stage(256, 128, 4, 2)
        self.layer3, self.layer4 = _stage(512, 256, 6, 2), _stage(1024, 512, 3, 2)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 256, 256, 3) uint8 to pooled features (B, 2048) and the mid-level grid (B, 256, 128)."""
        x = imagenet_input(rgb)
        return self.layer4(self.layer3(self._middle(x))).float().mean((2, 3)), self.grid(x)

    def grid(self, x: Tensor) -> Tensor:
        """From a half-size pass, which minds blur less than pooling the full-size one does."""
        grid = standardise(self._middle(F.avg_pool2d(x, 2)).float()).flatten(2).transpose(1, 2)
        a, b, c, d = grid.chunk(4, -1)  # an orthogonal projection from 512 channels to 128
        return F.normalize(a - b + c - d, dim=-1)

    def _middle(self, x: Tensor) -> Tensor:
        return self.layer2(self.layer1(F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)))
