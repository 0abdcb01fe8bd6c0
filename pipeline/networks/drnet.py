"""Eq. 2 to 6 of DRnet (Ben Mabrouk et al.): more matching blocks on the top k descriptors, and the decision."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from kornia.feature.lightglue import LearnableFourierPositionalEncoding, TransformerLayer
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pipeline.networks.matchers import ATTENTION_HEADS, WIDTH

REDUCED = WIDTH // 8  # values of a token after eq. 3


def _mlp(*widths: int) -> nn.Sequential:
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.GELU())))


class DRnetNetwork(nn.Module):
    """With a `pooled_width` of 0, it is the paper's variant without the ResNet."""

    def __init__(self, k: int, token_width: int, pooled_width: int, blocks: int) -> None:
        super().__init__()
        self.token_norm = nn.BatchNorm1d(token_width)
        self.project = nn.Identity() if token_width == WIDTH else nn.Linear(token_width, WIDTH)
        self.encoding = LearnableFourierPositionalEncoding(2, WIDTH // ATTENTION_HEADS)
        self.blocks = nn.ModuleList(TransformerLayer(WIDTH, ATTENTION_HEADS) for _ in range(blocks))
        self.token = _mlp(WIDTH, 128, 64, REDUCED)
        self.pooled_norm = nn.BatchNorm1d(pooled_width) if pooled_width else None
        self.decide = nn.Sequential(_mlp(2 * (pooled_width + k * REDUCED), 1024, 512, 256), nn.Linear(256, 2))
        self._start_as_a_vote(k)

    @torch.no_grad()
    def _start_as_a_vote(self, k: int) -> None:
        """Each block passes its input on, and every token has the same say, which a small pool can learn from."""
        for name, parameter in self.blocks.named_parameters():
            if ".ffn.3." in name:  # the last layer of a residual branch
                parameter.zero_()
        by_image = self.decide.get_parameter("0.0.weight").unflatten(1, (2, -1))
        by_token = by_image[..., -k * REDUCED :].unflatten(2, (k, REDUCED))  # (units, 2, k, REDUCED)
        by_token.copy_(by_token[:, :1, :1] / (2 * k) ** 0.5)

    def _rotation(self, positions: Tensor) -> Tensor:
        """(2, B, 1, k, head width) cosines and sines, as `self.encoding` gives them, whose own code does not export."""
        with torch.autocast(positions.device.type, enabled=False):  # bfloat16 would move a point by pixels
            angles = self.encoding.Wr(positions)
        for_both_of_a_pair = torch.stack([angles, angles], -1).flatten(2)[:, None]
        return torch.stack([for_both_of_a_pair.cos(), for_both_of_a_pair.sin()])

    def forward(self, points: Tensor, valid: Tensor, pooled: Tensor) -> Tensor:
        """(B, 2, k, token_width + 2), (B, 2, k) and (B, 2, pooled_width) to the log-odds of "same", (B,).

        A point is its descriptor, then its position. A compiled graph drops an unused input, so only the last may be.
        """
        tokens, positions, real = points[..., :-2], points[..., -2:], valid[..., None]
        tokens = self.token_norm((tokens * real).flatten(0, 2)).view(tokens.shape)
        sides = self.project(F.normalize(tokens, dim=-1) * tokens.shape[-1] ** 0.5).unbind(1)
        rotations = [self._rotation(side) for side in positions.unbind(1)]
        # Masks are always given: to ask whether any point is padding would make a GPU wait.
        masks = [real[:, side, None] for side in (0, 1)]
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernel is slower on so few tokens
            for block in self.blocks:  # eq. 2
                sides = block(*sides, *rotations, *masks)
        features = (self.token(torch.stack(sides, 1)) * real).flatten(2)  # eq. 3
        if self.pooled_norm:
            pair_independent = self.pooled_norm(pooled.float().flatten(0, 1)).view(pooled.shape)
            features = torch.cat([pair_independent, features], -1)  # eq. 4
        both_orders = torch.stack([features, features.flip(1)], 1).flatten(2)
        logits = self.decide(both_orders).float().mean(1)  # eq. 5 and 6
        return logits[:, 0] - logits[:, 1]  # the softmax of two classes is the sigmoid of their difference
