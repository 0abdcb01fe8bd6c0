"""A crop to what the judge compares: a descriptor and a weight for each patch, finer detail, and its quality."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.entry import GRID
from pipeline.networks.patches import framer
from pipeline.networks.patches.maps import cells, log_colours
from pipeline.networks.resnet import standardise
from pipeline.networks.resnet18 import ResNet18
from pipeline.networks.table.patches import DETAIL_WIDTH, FINE, FRAMED, INPUT, WIDTH

HIDDEN = 64


class Described(NamedTuple):
    """The columns that `table.patches.JUDGED` names."""

    patches: Tensor
    weights: Tensor
    detail: Tensor
    thumbnail: Tensor
    quality: Tensor


def as_channels(pixels: Tensor) -> Tensor:
    """(B, S, S, 3) from 0 to 255, to (B, 3, S, S) from 0 to 1."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def _exposed(rgb: Tensor) -> tuple[Tensor, Tensor]:
    """Each image at one brightness and contrast, with its colours kept; and the (B,) contrast that it had."""
    grey = rgb.mean(1, keepdim=True)
    level = grey.mean((2, 3), keepdim=True)
    contrast = (grey - level).square().mean((2, 3), keepdim=True).sqrt()
    return (rgb - level) / (contrast + 0.03), contrast.flatten()


def _quality(exposed: Tensor, colours: Tensor, contrast: Tensor) -> Tensor:
    """(B, 5), each about 0: sharpness at three scales, colourfulness and contrast. A poor crop agrees with nothing."""
    pyramid = [exposed.mean(1, keepdim=True)]
    for _ in range(3):
        pyramid.append(F.avg_pool2d(pyramid[-1], 2))
    power = torch.stack([level.square().mean((1, 2, 3)) for level in pyramid], 1)
    sharpness = (power[:, :-1] - power[:, 1:]).clamp(min=0) + 1e-4
    chroma = colours[:, 1:] - colours[:, 1:].mean((2, 3), keepdim=True)
    colourfulness = chroma.square().mean((1, 2, 3)).sqrt() + 0.005
    return torch.cat([sharpness, colourfulness[:, None], (contrast[:, None] + 0.01) ** 2], 1).log() / 2 + 1.5


class PatchEncoder(nn.Module):
    centre_prior: Tensor
    level_kept: Tensor

    def __init__(self, trunk: ResNet18) -> None:
        super().__init__()
        self.trunk, self.framer = trunk, framer.Framer()
        self.register_buffer("centre_prior", 1 - 3 * cells(GRID).square().sum(1), persistent=False)
        # Brightness is the camera's. A mean colour is half the camera's cast, and half the vehicle's paint.
        self.register_buffer("level_kept", torch.tensor([0, 0.5, 0.5]).view(3, 1, 1), persistent=False)
        self.project = nn.Conv2d(128, WIDTH, 1, bias=False)
        last = nn.Conv2d(HIDDEN, 1 + WIDTH, 1)
        self.context = nn.Sequential(
            nn.Conv2d(2 * 128 + 3, HIDDEN, 1),
            nn.GELU(),
            nn.Conv2d(HIDDEN, HIDDEN, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(HIDDEN, HIDDEN, 3, padding=2, dilation=2),
            nn.GELU(),
            last,
        )
        self.detail = nn.Conv2d(64, DETAIL_WIDTH, 1)
        # It starts as ImageNet's features, weighted towards the centre, which already match well.
        nn.init.orthogonal_(self.project.weight)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def frame(self, small: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The framer's outputs for (B, 3, 64, 64). It trains on the trunk without changing it."""
        with torch.no_grad():
            second = self.trunk.layer2(self.trunk.layer1(self.trunk.stem(_exposed(small)[0])))
            third = self.trunk.layer3(second)
        return self.framer(second, third)

    def describe(self, rgb: Tensor) -> Described:
        """(B, 3, 128, 128) from 0 to 1, of vehicles that about fill it."""
        exposed, contrast = _exposed(rgb)
        first = self.trunk.layer1(self.trunk.stem(exposed))
        second = self.trunk.layer2(first)
        thumbnail = F.avg_pool2d(rgb, FRAMED // FINE)
        colours = log_colours(thumbnail)
        colours = colours - (1 - self.level_kept) * colours.mean((2, 3), keepdim=True)

        # What sets a patch apart within its image, what it is in itself, and its colour.
        distinct = standardise(second)
        plain = second / (2 * second.mean((1, 2, 3), keepdim=True) + 1e-3)
        colour = (3 * F.avg_pool2d(colours, 2)).to(second.dtype)
        weights, correction = self.context(torch.cat([distinct, plain, colour], 1)).float().split([1, WIDTH], 1)
        patches = (self.project(distinct) + correction).flatten(2).transpose(1, 2)
        return Described(
            F.normalize(patches, dim=-1),
            (weights.flatten(1) + self.centre_prior).sigmoid(),
            standardise(self.detail(first).float()),
            (255 * thumbnail).round().permute(0, 2, 3, 1),
            _quality(exposed, colours, contrast),
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """(B, 192, 192, 3) uint8 to `table.patches.COLUMNS`."""
        rgb = as_channels(pixels)
        centre, log_size, shows = self.frame(F.avg_pool2d(rgb, INPUT // framer.SIDE))
        box = framer.box_of(centre, log_size)
        return *self.describe(framer.cut_out(rgb, box, FRAMED)), box, shows.softmax(1)
