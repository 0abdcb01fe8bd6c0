"""DRnet (Ben Mabrouk et al.): more matching blocks on the top k descriptors, joined with ResNet features."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from kornia.feature.lightglue import LearnableFourierPositionalEncoding, TransformerLayer
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pipeline.errors import SameviewError
from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.training import Schedule, Sing, cosine_decay, tensors, train
from pipeline.networks.matchers import ATTENTION_HEADS, WIDTH

POOLED = 2048
MAX_BLOCKS = 16
FEWEST_STEPS = 80  # in fewer, it does not even fit a tiny pool
TOKEN = WIDTH // 8


def _mlp(*widths: int) -> nn.Sequential:
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.GELU())))


class Network(nn.Module):
    def __init__(self, k: int, given: int, blocks: int, resnet: bool) -> None:
        super().__init__()
        self.token_norm = nn.BatchNorm1d(given)
        self.project = nn.Identity() if given == WIDTH else nn.Linear(given, WIDTH)
        self.encoding = LearnableFourierPositionalEncoding(2, WIDTH // ATTENTION_HEADS)
        self.blocks = nn.ModuleList(TransformerLayer(WIDTH, ATTENTION_HEADS) for _ in range(blocks))
        self.token = _mlp(WIDTH, 128, 64, TOKEN)
        self.pooled_norm = nn.BatchNorm1d(POOLED) if resnet else None
        side = k * TOKEN + POOLED * resnet
        self.decide = nn.Sequential(_mlp(2 * side, 1024, 512, 256), nn.Linear(256, 2))

        # It starts as a vote among the tokens, which a small pool can learn: each block passes its input on, and
        # every token has the same say. Training is free to leave that.
        with torch.no_grad():
            for name, parameter in self.blocks.named_parameters():
                if ".ffn.3." in name:
                    parameter.zero_()
            say = self.decide.get_parameter("0.0.weight").view(-1, 2, side)[..., -k * TOKEN :].unflatten(2, (k, TOKEN))
            say.copy_(say[:, :1, :1] / (2 * k) ** 0.5)

    def forward(self, tokens: Tensor, positions: Tensor, valid: Tensor, pooled: Tensor) -> Tensor:
        """(B, 2, k, d), (B, 2, k, 2), (B, 2, k) and (B, 2, 2048) to the log-odds of "same", (B,)."""
        tokens = self.token_norm((tokens.float() * valid[..., None]).flatten(0, 2)).view(tokens.shape)
        x = self.project(F.normalize(tokens, dim=-1) * tokens.shape[-1] ** 0.5).unbind(1)
        encodings = [self.encoding(side) for side in positions.unbind(1)]
        masks = () if valid.all() else valid[:, :, None, :, None].unbind(1)
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernel is slower on so few tokens
            for block in self.blocks:  # eq. 2
                x = block(*x, *encodings, *masks)
        dual = (self.token(torch.stack(x, 1)) * valid[..., None]).flatten(2)  # eq. 3
        if self.pooled_norm:
            independent = self.pooled_norm(pooled.float().flatten(0, 1)).view(pooled.shape)
            dual = torch.cat([independent, dual], -1)  # eq. 4
        # Eq. 5 and 6, averaged over both orders. The softmax of two classes is the sigmoid of their difference.
        logits = self.decide(torch.stack([dual, dual.flip(1)], 1).flatten(2)).float().mean(1)
        return logits[:, 0] - logits[:, 1]


class DRnet(Head):
    @dataclass(frozen=True)
    class Options:
        resnet: bool = True
        input: Literal["lg", "sp-lg", "sp"] = "lg"
        k: int = 0  # 0: all that `match` kept
        m: int = 3

    log_odds = True
    net: Network | None = None

    def _inputs(self, pairs: Pairs) -> list[np.ndarray]:
        indices = pairs.pair("indices")
        k = self.options.k or indices.shape[2]
        if k > indices.shape[2]:
            raise SameviewError(f"k is {k}, but the cache keeps {indices.shape[2]}. Run `sameview match --k {k}`.")
        indices = indices[:, :, :k]
        if self.options.input == "lg":
            points = [pairs.pair(column)[:, :, :k] for column in ("descriptors", "positions")]
        else:
            if self.options.input == "sp":
                scores = pairs.image("scores")
                best = np.argsort(-scores, kind="stable")[:, :, :k]
                indices = np.where(np.take_along_axis(scores, best, 2) > 0, best, -1)
            points = [np.take_along_axis(pairs.image(c), indices[..., None], 2) for c in ("descriptors", "positions")]
        return [*points, indices >= 0, pairs.image("pooled") if self.options.resnet else np.zeros(0)]

    def _build(self, pairs: Pairs) -> Network:
        if self.options.m > MAX_BLOCKS:
            raise SameviewError(f"m is {self.options.m}. Give at most {MAX_BLOCKS} blocks.")
        k, given = self._inputs(pairs[:1])[0].shape[2:]
        return Network(k, given, self.options.m, self.options.resnet).to(self.device)

    def fit(self, train_pairs: Pairs, val: Pairs, job: Job) -> None:
        torch.manual_seed(job.seed)
        net = self.net = self._build(train_pairs)
        # The paper's 256 pairs a batch and 80 epochs, for its 100,000 pairs; less for a smaller pool.
        count = len(train_pairs)
        steps = math.ceil(count / np.clip(count // 100, 32, 256))
        epochs = job.epochs or max(int(np.clip(count // 1250, 10, 80)), math.ceil(FEWEST_STEPS / steps))

        def loss(*batch: Tensor) -> Tensor:  # eq. 7
            return F.binary_cross_entropy_with_logits(net(*batch[:-1]), batch[-1].float())

        train(
            net,
            Sing(net.parameters(), lr=1e-3, weight_decay=4e-4),
            Schedule(epochs, steps, cosine_decay(), patience=5),
            job,
            batches=lambda rng: np.array_split(rng.permutation(count), steps),
            load=lambda index, rng: [*self._inputs(train_pairs[index]), train_pairs.same[index]],
            loss=loss,
            validate=lambda: float(np.logaddexp(0, val.map(self.score) * (1 - 2 * val.same)).mean()),
        )
        self.arrays = {name: tensor.cpu().numpy() for name, tensor in net.state_dict().items()}

    @torch.no_grad()
    def score(self, pairs: Pairs) -> np.ndarray:
        if not self.net:
            net = self._build(pairs).eval()
            net.load_state_dict({name: torch.tensor(array) for name, array in self.arrays.items()})
            self.net = net
        return self.net(*tensors(self._inputs(pairs), self.device)).cpu().numpy()
