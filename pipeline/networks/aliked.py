"""ALIKED (Zhao et al., 2023) on kornia's layers, without its full-size 128-channel feature map."""

from typing import Any

import torch
import torch.nn.functional as F
from kornia.feature import ALIKED
from torch import Tensor, nn

from pipeline.networks.points import around, strongest, take, window

WIDTH = 128
RADIUS = 2
TEMPERATURE = 0.1
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


class _Selu(nn.Module):
    """Spelled out for ONNX Runtime, whose own SELU takes over twice as long as these six steps."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return F.selu(x)
        elu = torch.maximum(x, x.clamp(max=0).exp() - 1)
        return F.leaky_relu(elu, SELU_ALPHA) * SELU_SCALE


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


def _pointwise(weight: Tensor, maps: Tensor) -> Tensor:
    """A 1×1 convolution of (B, C, H, W) as a matrix product, which ONNX Runtime runs without reordering the maps."""
    return (weight.flatten(1) @ maps.flatten(2)).view(int(maps.shape[0]), -1, *map(int, maps.shape[2:]))


def _features(fine: Tensor, coarse: list[Tensor], pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The upsampled pyramid (B, 128, M, N) at whole pixels (B, M, N, 2), and each vector's length (B, 1, M, N).

    `fine` is the full-size level (B, S, S, 32), and the `coarse` ones have their channels first.
    """
    side, parts = int(fine.shape[1]), [take(fine, pixels.long()).permute(0, 3, 1, 2)]
    for level in coarse:
        # Upsampling aligns the corners, but ONNX Runtime samples ten times as fast by the other convention.
        given = int(level.shape[-1])
        at = (pixels * (2 * (given - 1) / (side - 1)) + 1) / given - 1
        parts.append(F.grid_sample(level, at, align_corners=False))
    features = torch.cat(parts, 1)
    squares = _pointwise(torch.ones(1, WIDTH, device=pixels.device), features * features)  # quicker than a sum
    return features, squares.sqrt().clamp(min=1e-12)


class Aliked(ALIKED):
    score_head: Any
    desc_head: Any

    def __init__(self, points: int) -> None:
        super().__init__("aliked-n16")
        self.points = points
        for name, module in list(self.named_modules(remove_duplicate=False)):
            if isinstance(module, nn.SELU):
                self.set_submodule(name, _Selu())

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        """(B, S, S, 3) uint8 to keypoints (B, N, 2), scores (B, N) that are 0 for padding, and (B, N, 128)."""
        side = int(rgb.shape[1])
        x1 = self.block1(rgb.permute(0, 3, 1, 2).float() / 255)
        x2 = self.block2(self.pool2(x1))
        x3 = self.block3(self.pool4(x2))
        x4 = self.block4(self.pool4(x3))
        fine = self.gate(F.linear(x1.permute(0, 2, 3, 1), self.conv1.weight.flatten(1)))
        convs = (self.conv2, self.conv3, self.conv4)
        coarse = [self.gate(_pointwise(conv.weight, x)) for conv, x in zip(convs, (x2, x3, x4))]

        # The score head starts with a 1×1 convolution, which commutes with upsampling.
        of_fine, *of_coarse = self.score_head[0].weight.flatten(1).chunk(4, 1)
        summed = F.linear(fine, of_fine).permute(0, 3, 1, 2)
        for level, weight in zip(coarse, of_coarse):
            stretch = _stretch(int(level.shape[-1]), side, level)
            summed = summed + stretch @ _pointwise(weight, level) @ stretch.T
        scores = self.score_head[1:](summed).float().sigmoid()

        pixels, best = strongest((scores * _peaks(scores))[:, 0], RADIUS, self.points)
        offsets = window(2 * RADIUS + 1, scores) - RADIUS
        near = take(scores.permute(0, 2, 3, 1), pixels[:, :, None] + offsets)
        keypoints = pixels + ((near / TEMPERATURE).softmax(2) * offsets).sum(2)
        return keypoints, best, self._describe(fine, coarse, keypoints)

    def _describe(self, fine: Tensor, coarse: list[Tensor], keypoints: Tensor) -> Tensor:
        """The deformable descriptor head, reading the feature pyramid only where it samples."""
        head, side = self.desc_head, int(fine.shape[1])
        corner = (keypoints.floor() - 1).clamp(0, side - 4)
        features, lengths = _features(fine, coarse, corner[:, None] + window(3, keypoints)[:, None])
        patch = (features / lengths).flatten(1, 2).transpose(1, 2)  # (B, N, 128 × 9)
        first, last = head.offset_conv[0], head.offset_conv[2]
        hidden = self.gate(F.linear(patch, first.weight.flatten(1), first.bias))
        offsets = F.linear(hidden, last.weight.flatten(1), last.bias).clamp(-side / 4, side / 4)

        samples = keypoints[:, :, None] + torch.stack(offsets.chunk(2, -1), -1)  # (B, N, 16, 2)
        corners, weights = around(samples.flatten(1, 2), side)
        sampled = []
        for pixels, weight in zip(corners.unbind(2), weights.unbind(2)):  # one corner's features stay in cache
            features, lengths = _features(fine, coarse, pixels[:, None])
            sampled.append(features * (weight[:, None, None] / lengths))
        interpolated = (sampled[0] + sampled[1] + sampled[2] + sampled[3]).flatten(2).transpose(1, 2)  # (B, 16 N, 128)
        mixed = self.gate(F.linear(interpolated, head.sf_conv.weight.flatten(1)))
        return F.normalize(mixed.reshape(len(keypoints), self.points, -1) @ head.agg_weights.flatten(0, 1), dim=-1)
