"""Choosing points on a square map, and reading a map at points. Points are (x, y)."""

import torch
from torch import Tensor


def strongest(scores: Tensor, border: int, count: int) -> tuple[Tensor, Tensor]:
    """The `count` best pixels of (B, S, S) away from the border, best first: (B, N, 2) and (B, N)."""
    inner = scores[:, border:-border, border:-border]
    side = int(inner.shape[-1])
    best, index = inner.flatten(1).topk(count)
    row = torch.div(index, side, rounding_mode="trunc")
    return torch.stack([index - row * side, row], -1) + border, best


def window(side: int, like: Tensor) -> Tensor:
    """(side², 2) offsets of a square window from its corner, row by row."""
    return torch.tensor([(x, y) for y in range(side) for x in range(side)], device=like.device)


def take(maps: Tensor, pixels: Tensor) -> Tensor:
    """Reads (B, S, S, C) at whole pixels (B, ..., 2), giving (B, ..., C)."""
    batch, side, _, channels = map(int, maps.shape)
    first = torch.arange(batch, device=maps.device).view(batch, *[1] * (pixels.dim() - 2)) * side * side
    return maps.reshape(-1, channels)[first + pixels[..., 1] * side + pixels[..., 0]]


def around(at: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The four pixels (..., 4, 2) around each point, and their bilinear weights: 0 outside the map."""
    corners = at.floor()[..., None, :] + window(2, at)
    inside = corners.clamp(0, side - 1)
    share = (1 - (at[..., None, :] - corners).abs()) * (corners == inside)
    return inside.long(), share[..., 0] * share[..., 1]
