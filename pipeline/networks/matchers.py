"""LightGlue, and mutual nearest neighbours. Both turn two images' points into the same pair record.

Inputs are descriptors (B, 2, N, D), positions (B, 2, N, 2) in [-1, 1], and `valid` (B, 2, N).
"""

from typing import Any

import torch
import torch.nn.functional as F
from kornia.feature.lightglue import LightGlue
from torch import Tensor, nn

ATTENTION_HEADS = 4
WIDTH = 256
NEVER = -1e4  # a logit that loses to every real one, and is finite in float16
DENSE_TEMPERATURE = 0.05


def _record(
    log_assignment: Tensor, descriptors: Tensor, positions: Tensor, valid: Tensor, k: int
) -> tuple[Tensor, ...]:
    """The top k descriptors, positions, indices and scores of each side, then the match list and its scores."""
    sides = [log_assignment.max(2), log_assignment.max(1)]
    best, partner = (torch.stack([side[part] for side in sides], 1) for part in (0, 1))
    own = torch.arange(int(valid.shape[-1]), device=valid.device)
    mutual = (partner.flip(1).gather(2, partner) == own) & valid & valid.flip(1).gather(2, partner)
    scores = best.exp() * mutual
    # Mutual matches rank first. Both branches rise with the log-assignment, so nothing ties at 0.
    rank = torch.where(mutual, 1 / (1 - best), best - 1).masked_fill(~valid, 100 * NEVER)
    top = rank.topk(k).indices
    real = valid.gather(2, top)

    def chosen(x: Tensor) -> Tensor:
        return x.gather(2, top[..., None].expand(-1, -1, -1, int(x.shape[-1]))) * real[..., None]

    matches = partner.masked_fill(~mutual, -1)[:, 0]
    indices = top.masked_fill(~real, -1)
    return chosen(descriptors), chosen(positions), indices, scores.gather(2, top), matches, scores[:, 0]


def _dual_softmax(x: Tensor, bias: Tensor) -> Tensor:
    """Log-softmax over rows plus over columns of the two sides' (B, 2, N, D) inner products."""
    with torch.autocast(x.device.type, enabled=False):
        x = x.float()
        similarity = x[:, 0] @ x[:, 1].transpose(1, 2) + bias[:, 0, :, None] + bias[:, 1, None]
    return similarity.log_softmax(2) + similarity.log_softmax(1)


class NearestNeighbours(nn.Module):
    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, descriptors: Tensor, positions: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        log_assignment = _dual_softmax(descriptors / DENSE_TEMPERATURE**0.5, ~valid * NEVER)
        return _record(log_assignment, descriptors, positions, valid, self.k)


def _linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = nn.Parameter(weight.contiguous()), nn.Parameter(bias.contiguous())
    return layer


class _Block(nn.Module):
    """One of kornia's attention blocks, with its output projection folded into the layer after it."""

    def __init__(self, ffn: Any, out: nn.Linear, *projections: tuple[Tensor, Tensor]) -> None:
        super().__init__()
        self.projections = nn.ModuleList(_linear(*projection) for projection in projections)
        own, message = ffn[0].weight.chunk(2, 1)
        first = _linear(torch.cat([own, message @ out.weight], 1), ffn[0].bias + message @ out.bias)
        self.ffn = nn.Sequential(first, *ffn[1:])

    def project(self, x: Tensor) -> list[Tensor]:
        return [
            p(x).view(-1, int(x.shape[1]), ATTENTION_HEADS, WIDTH // ATTENTION_HEADS).transpose(1, 2)
            for p in self.projections
        ]

    def forward(self, x: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        message = F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        return x + self.ffn(torch.cat([x, message], -1))


def stock_lightglue(input_dim: int) -> LightGlue:
    """kornia's network with no weights yet, no early stop and no pruning."""
    return LightGlue(None, input_dim=input_dim, depth_confidence=-1, width_confidence=-1, flash=False)


class Glue(nn.Module):
    """The first `layers` layers of a loaded `stock_lightglue`, with both images in one batch."""

    def __init__(self, stock: Any, layers: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.input_proj, self.angles = stock.input_proj, stock.posenc.Wr
        self.assignment = stock.log_assignment[layers - 1]
        # Wqkv's rows run (head, rotary pair, member, qkv). With each head's first members before its
        # second ones, the rotation swaps two halves and needs no interleaving.
        rows = torch.arange(3 * WIDTH).view(ATTENTION_HEADS, -1, 2, 3)
        q, key, v = rows[..., 0].mT.flatten(), rows[..., 1].mT.flatten(), rows[..., 2].flatten()
        self.own: Any = nn.ModuleList()
        self.other: Any = nn.ModuleList()
        for layer in stock.transformers[:layers]:
            own, other = layer.self_attn, layer.cross_attn
            qkv = [(own.Wqkv.weight[index], own.Wqkv.bias[index]) for index in (q, key, v)]
            self.own.append(_Block(own.ffn, own.out_proj, *qkv))
            shared = [(p.weight, p.bias) for p in (other.to_qk, other.to_v)]
            self.other.append(_Block(other.ffn, other.to_out, *shared))

    def forward(self, descriptors: Tensor, positions: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        batch, _, points = map(int, valid.shape)
        partner = torch.arange(2 * batch, device=valid.device).view(-1, 2).flip(1).flatten()
        bias = ~valid * NEVER
        keys = bias.view(-1, 1, 1, points)
        with torch.autocast(valid.device.type, enabled=False):
            angles = self.angles(positions.flatten(0, 1))[:, None]
        cos, sin = torch.cat([angles.cos()] * 2, -1), torch.cat([-angles.sin(), angles.sin()], -1)

        def rotate(t: Tensor) -> Tensor:
            return t * cos + torch.cat(t.chunk(2, -1)[::-1], -1) * sin

        x = self.input_proj(descriptors.flatten(0, 1)).float()
        for own, other in zip(self.own, self.other):
            q, k, v = own.project(x)
            x = own(x, rotate(q), rotate(k), v, keys)
            qk, v = other.project(x)
            x = other(x, qk, qk[partner], v[partner], keys[partner])

        x = x.view(batch, 2, points, WIDTH)
        with torch.autocast(valid.device.type, enabled=False):
            matchable = F.logsigmoid(self.assignment.matchability(x))[..., 0] + bias
            log_assignment = _dual_softmax(self.assignment.final_proj(x) / WIDTH**0.25, bias)
        log_assignment = log_assignment + matchable[:, 0, :, None] + matchable[:, 1, None]
        return _record(log_assignment, x, positions, valid, self.k)
