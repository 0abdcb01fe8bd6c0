"""ALIKED (Zhao et al., 2023) on kornia's layers, without its full-size 128-channel feature map."""

from typing import Any

import torch
import torch.nn.functional as F
from kornia.feature import ALIKED
from torch import Tensor

from pipeline.networks.points import around, strongest, take, window

RADIUS = 2
TEMPERATURE = 0.1


def _peaks(scores: Tensor) -> Tensor:
    """Pixels of (B, 1, S, S) above every other within RADIUS, as kornia suppresses. A flat region has none."""
    side, width = int(scores.shape[-1]), 2 * RADIUS + 1
    padded = F.pad(scores, (RADIUS,) * 4)
    rows, columns = F.max_pool2d(padded, (RADIUS, width), 1), F.max_pool2d(padded, (width, RADIUS), 1)
    above_or_below = torch.maximum(rows[..., :side, :], rows[..., -side:, :])
    return scores > torch.maximum(above_or_below, torch.maximum(columns[..., :side], columns[..., -side:]))


def _stretch(given: int, side: int, like: Tensor) -> Tensor:
    """The (side, given) matrix of linear upsampling with aligned corners."""
    at = torch.linspace(0, given - 1, side, device=like.device)
    return (1 - (at[:, None] - torch.arange(given, device=like.device)).abs()).clamp(min=0)


class Aliked(ALIKED):
    score_head: Any
    desc_head: Any

    def __init__(self, points: int) -> None:
        super().__init__("aliked-n16")
        self.points = points

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        """(B, S, S, 3) uint8 to keypoints (B, N, 2), scores (B, N) that are 0 for padding, and (B, N, 128)."""
        side = int(rgb.shape[1])
        x1 = self.block1(rgb.permute(0, 3, 1, 2).float() / 255)
        x2 = self.block2(self.pool2(x1))
        x3 = self.block3(self.pool4(x2))
        x4 = self.block4(self.pool4(x3))
        convs = (self.conv1, self.conv2, self.conv3, self.conv4)
        levels = [
            F.selu(F.linear(x.permute(0, 2, 3, 1), conv.weight.flatten(1))) for conv, x in zip(convs, (x1, x2, x3, x4))
        ]

        # The score head starts with a 1×1 convolution, which commutes with upsampling.
        parts = []
        for level, weight in zip(levels, self.score_head[0].weight.flatten(1).chunk(4, 1)):
            part = F.linear(level, weight).permute(0, 3, 1, 2)
            if int(level.shape[1]) < side:
                stretch = _stretch(int(level.shape[1]), side, level)
                part = stretch @ part @ stretch.T
            parts.append(part)
        scores = self.score_head[1:](parts[0] + parts[1] + parts[2] + parts[3]).float().sigmoid()

        pixels, best = strongest((scores * _peaks(scores))[:, 0], RADIUS, self.points)
        offsets = window(2 * RADIUS + 1, scores) - RADIUS
        near = take(scores.permute(0, 2, 3, 1), pixels[:, :, None] + offsets)
        keypoints = pixels + ((near / TEMPERATURE).softmax(2) * offsets).sum(2)
        return keypoints, best, self._describe(levels, keypoints, side)

    def _describe(self, levels: list[Tensor], keypoints: Tensor, side: int) -> Tensor:
        """The deformable descriptor head, reading the feature pyramid only where it samples."""
        head = self.desc_head

        def features(pixels: Tensor) -> Tensor:
            parts = [take(levels[0], pixels)]
            for level in levels[1:]:
                given = int(level.shape[1])
                corners, weights = around(pixels * ((given - 1) / (side - 1)), given)
                parts.append((weights[..., None, :] @ take(level, corners)).squeeze(-2))
            return F.normalize(torch.cat(parts, -1), dim=-1)

        corner = (keypoints.floor() - 1).clamp(0, side - 4).long()
        patch = features(corner[:, :, None] + window(3, keypoints)).flatten(2)
        first, last = head.offset_conv[0], head.offset_conv[2]
        hidden = F.selu(F.linear(patch, first.weight.permute(0, 2, 3, 1).flatten(1), first.bias))
        offsets = F.linear(hidden, last.weight.flatten(1), last.bias).clamp(-side / 4, side / 4)
        corners, weights = around(keypoints[:, :, None] + torch.stack(offsets.chunk(2, -1), -1), side)
        sampled = (weights[..., None, :] @ features(corners)).squeeze(-2)
        mixed = F.selu(F.linear(sampled, head.sf_conv.weight.flatten(1)))
        return F.normalize(mixed.flatten(2) @ head.agg_weights.flatten(0, 1), dim=-1)
