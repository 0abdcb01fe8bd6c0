"""The image networks of Bag of Tricks, TransReID and DCC. Each takes (B, S, S, 3) uint8."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.errors import SameviewError
from pipeline.networks.vision import PLAIN_VITS, VisionModel

DROP_PATH = 0.1  # in TransReID's last block; it rises in a line from 0 in the first
SHIFT, GROUPS = 8, 4  # of TransReID's jigsaw
MAP_WIDTH = 256  # of DCC's maps


def neck(width: int) -> nn.BatchNorm1d:
    """BNNeck: a batch norm with no shift."""
    norm = nn.BatchNorm1d(width)
    norm.bias.requires_grad_(False)
    return norm


def _with_last_stride_1(vision: VisionModel) -> VisionModel:
    """Doubles the side of a ResNet's map. Any other network stays as it is."""
    if vision.kind == "resnet":
        for layer in vision.model.encoder.stages[-1].modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
    return vision


class NeckEncoder(nn.Module):
    """Bag of Tricks: the pooled features, after the neck."""

    def __init__(self, vision: VisionModel) -> None:
        super().__init__()
        self.vision, self.width = _with_last_stride_1(vision), vision.map_shape()[0]
        self.neck = neck(self.width)

    def pooled(self, rgb: Tensor) -> Tensor:
        return self.vision(rgb).mean((2, 3)).float()

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        return (F.normalize(self.neck(self.pooled(rgb))),)


def _drop_path(rate: float, branch: nn.Module, inputs: Any, output: Any) -> Any:
    """A forward hook that drops a residual branch for some images. Attention returns its weights too."""
    if not branch.training:
        return output
    if isinstance(output, tuple):
        return _drop_path(rate, branch, inputs, output[0]), *output[1:]
    return output * F.dropout(output.new_ones(len(output), 1, 1), rate)


def jigsaw(patches: int) -> Tensor:
    """(GROUPS, 1 + patches // GROUPS) token numbers: the class token, and patches from all over the image."""
    rolled = torch.arange(1, patches + 1).roll(-SHIFT)
    place_in_half = torch.arange(patches) % ((patches + 1) // 2)
    interleaved = rolled[place_in_half.argsort(stable=True)]
    return F.pad(interleaved[: patches - patches % GROUPS].view(GROUPS, -1), (1, 0))


class JigsawEncoder(nn.Module):
    """TransReID: a ViT whose last block is there twice, once for the global feature and once for the local ones."""

    groups: Tensor

    def __init__(self, vision: VisionModel) -> None:
        super().__init__()
        if vision.kind not in PLAIN_VITS:
            raise SameviewError(
                f"transreid needs a ViT or DINOv2, and this backbone is a {vision.kind}. Give one such as "
                "--option backbone=facebook/dinov2-small."
            )
        self.width, rows, columns = vision.map_shape()
        if rows * columns < GROUPS:
            raise SameviewError(f"transreid needs {GROUPS} patches of an image or more. Give a larger --option size.")
        self.vision, self.blocks = vision, list(self._blocks(vision))
        vision.model.pooler = None
        self.local_block, self.local_norm = deepcopy(self.blocks[-1]), deepcopy(vision.model.layernorm)
        self.register_buffer("groups", jigsaw(rows * columns), persistent=False)
        rates = torch.linspace(0, DROP_PATH, len(self.blocks)).tolist()
        for block, rate in zip([*self.blocks, self.local_block], [*rates, rates[-1]]):
            for branch in (block.attention, block.mlp):
                branch.register_forward_hook(partial(_drop_path, rate))

    @staticmethod
    def _blocks(vision: VisionModel) -> Any:
        return vision.model.layers if vision.kind == "vit" else vision.model.encoder.layer

    def features(self, rgb: Tensor, side_information: Tensor | float = 0.0) -> Tensor:
        """(B, 1 + GROUPS, width), the global feature first. `side_information` (B, 1, width) is added to each token."""
        tokens = self.vision.model.embeddings(self.vision.normalised(rgb)) + side_information
        for block in self.blocks[:-1]:
            tokens = block(tokens)
        whole = self.vision.model.layernorm(self.blocks[-1](tokens)[:, :1])
        parts = self.local_norm(self.local_block(tokens[:, self.groups].flatten(0, 1))[:, 0])
        return torch.cat([whole, parts.view(-1, GROUPS, self.width)], 1).float()

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        features = self.features(rgb)
        return (F.normalize(torch.cat([features[:, 0], features[:, 1:].flatten(1) / GROUPS], 1)),)


class MapEncoder(nn.Module):
    """DCC: a map (B, H, W, MAP_WIDTH) for the comparator, after its mean, by which a search shortlists."""

    def __init__(self, vision: VisionModel) -> None:
        super().__init__()
        self.vision = _with_last_stride_1(vision)
        self.narrow = nn.Sequential(
            nn.Conv2d(vision.map_shape()[0], MAP_WIDTH, 1, bias=False), nn.BatchNorm2d(MAP_WIDTH)
        )

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.narrow(self.vision(rgb)).permute(0, 2, 3, 1).float()
        return F.normalize(maps.mean((1, 2))), maps
