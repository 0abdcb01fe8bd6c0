"""Two described crops to the log-odds of one vehicle.

The judge sees how well the crops agree once aligned, and never what they look like. That is what carries over to
other vehicles and roads. Rows hold each pair's two images in turn.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.entry import GRID
from pipeline.networks.patches.alignment import Aligned, Aligner, warp
from pipeline.networks.patches.encoder import Described, as_channels
from pipeline.networks.patches.maps import blur, gaussian, log_colours, swap
from pipeline.networks.table.patches import FINE, QUALITIES, WIDTH

MAPS = 13  # of agreement: six of the learned features, then seven of the colours
PATCH_MAP, DETAIL_MAPS = 0, slice(2, 4)
TYPICAL = 0.4  # of a map's values, which centres them
HIDDEN = 24
NEAR_COPY = 6.5  # linear log-odds that few training pairs pass


class Judgement(NamedTuple):
    log_odds: Tensor  # (pairs,)
    linear: Tensor  # (pairs,), log-odds from the maps' means alone. The encoder learns through these
    means: Tensor  # (pairs, MAPS)
    maps: Tensor  # (rows, MAPS, GRID, GRID)
    overlap: Tensor  # (rows, 1, GRID, GRID), how much each place counts in both images
    aligned: Aligned


def _both_ways(x: Tensor) -> Tensor:
    return x.unflatten(0, (-1, 2)).mean(1)


def _grid(x: Tensor) -> Tensor:
    """(B, N, C) to (B, C, GRID, GRID)."""
    return x.transpose(1, 2).unflatten(2, (GRID, GRID))


def _mean(maps: Tensor, weights: Tensor) -> Tensor:
    return (maps * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1e-3)


class PatchJudge(nn.Module):
    to_grid: Tensor
    surround: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.align = Aligner()
        self.register_buffer("to_grid", gaussian(FINE, GRID, 0.08), persistent=False)
        self.register_buffer("surround", gaussian(FINE, FINE, 0.12), persistent=False)
        self.linear = nn.Linear(MAPS, 1)
        self.local = nn.Sequential(
            nn.Conv2d(MAPS + 3, HIDDEN, 3, padding=1), nn.GELU(), nn.Conv2d(HIDDEN, HIDDEN, 1), nn.GELU()
        )
        last = nn.Linear(32, 2)
        self.correct = nn.Sequential(nn.Linear(MAPS + 2 * HIDDEN + 2 * QUALITIES + 3, 32), nn.GELU(), last)
        with torch.no_grad():  # it starts as the plain sum of the features' agreement
            self.linear.weight.copy_(F.pad(torch.tensor([1, 1, 0.5, 0.5]), (0, MAPS - 4)))
            self.linear.bias.fill_(-1.3)
            last.weight.zero_()
            last.bias.zero_()

    def _correlation(self, x: Tensor, y: Tensor, floor: float) -> Tensor:
        """A map of the local correlation of two (B, C, FINE, FINE). It fades where their power is under `floor`."""
        xx, yy, xy = (blur(product.mean(1, keepdim=True), self.to_grid) for product in (x * x, y * y, x * y))
        return xy / ((xx + floor) * (yy + floor)).sqrt()

    def _feature_maps(self, crops: Described, aligned: Aligned, opposite: Tensor) -> list[Tensor]:
        """`opposite` is the other image's patches, laid over this one's."""
        products = _grid(crops.patches) * F.normalize(opposite, dim=1)
        rows = torch.arange(len(crops.patches), device=opposite.device)[:, None]
        best_anywhere = (crops.patches * swap(crops.patches)[rows, aligned.partners]).sum(-1, keepdim=True)
        other_detail = warp(swap(crops.detail), self.align.landing(aligned.flow))
        halves = zip(crops.detail.chunk(2, 1), other_detail.chunk(2, 1))
        return [
            products.sum(1, keepdim=True),
            _grid(best_anywhere),
            *(self._correlation(own, other, 0.05) for own, other in halves),
            4 * products[:, : WIDTH // 3].sum(1, keepdim=True),  # a part that is free to specialise
            _grid(1 / (1 + aligned.misfit[..., None] / 0.03)),
        ]

    @torch.no_grad()
    def _colour_maps(self, thumbnail: Tensor, flow: Tensor, overlap: Tensor) -> list[Tensor]:
        own = log_colours(as_channels(thumbnail))
        other = warp(swap(own), self.align.landing(flow))
        own_edges, other_edges = (x - blur(x, self.surround) for x in (own, other))
        own, other = F.avg_pool2d(own, 2), F.avg_pool2d(other, 2)
        own_relative, other_relative = (x - _mean(x, overlap)[..., None, None] for x in (own, other))  # with no cast
        difference = own_relative - other_relative

        def chroma(colours: Tensor) -> Tensor:
            return colours[:, 1:].square().sum(1, keepdim=True).sqrt()

        return [
            self._correlation(own_edges[:, :1], other_edges[:, :1], 0.003),
            self._correlation(own_edges[:, 1:], other_edges[:, 1:], 0.0005),
            4 * chroma(difference),
            2 * chroma(own - other),
            2 * difference[:, :1].abs(),
            4 * chroma(own_relative),
            4 * chroma(other_relative),
        ]

    def weigh(self, crops: Described) -> Judgement:
        aligned = self.align(crops.patches, crops.weights, crops.detail)
        landing = self.align.landing(F.avg_pool2d(aligned.flow, 2))
        other = _grid(swap(torch.cat([crops.patches, crops.weights[..., None]], -1)))
        opposite, other_weights = warp(other, landing).split([WIDTH, 1], 1)
        weights, inside = _grid(crops.weights[..., None]), (landing.abs().amax(-1) < 1)[:, None].float()
        overlap = weights * other_weights * inside
        colour_maps = self._colour_maps(crops.thumbnail, aligned.flow, overlap)
        maps = torch.cat([*self._feature_maps(crops, aligned, opposite), *colour_maps], 1)
        means = _mean(maps, overlap)
        linear = 8 * self.linear(means)[:, 0]

        # The correction finds a local difference that a mean hides, and allows for poor crops. It would let the
        # encoder learn its training vehicles by heart, so no gradient passes back from it.
        local = self.local(2 * torch.cat([maps - TYPICAL, weights, other_weights, inside], 1).detach())
        summary = [
            3 * (means.detach() - TYPICAL),
            _mean(local, overlap.detach()),
            (local * overlap.detach()).amax((2, 3)),
            crops.quality,
            swap(crops.quality),
            2 * aligned.motion,
            _mean(inside, weights.detach()),
        ]
        offset, log_gain = self.correct(torch.cat(summary, 1)).unbind(1)
        log_odds = (linear.detach() + 4 * offset) * log_gain.exp()
        return Judgement(_both_ways(log_odds), _both_ways(linear), _both_ways(means), maps, overlap, aligned)

    def forward(self, *columns: Tensor) -> tuple[Tensor, ...]:
        """`table.patches.JUDGED`, each (B, 2, ...), to the log-odds (B,).

        Then, to explain it, for each patch (B, 2, N): its agreement, how much it counts, its best match, and that
        match's misfit.
        """
        found = self.weigh(Described(*(column.flatten(0, 1).float() for column in columns)))
        # The correction has seen few pairs that agree so well, and would rank them by guesswork.
        unfamiliar = (2 * (found.linear - NEAR_COPY)).sigmoid()
        log_odds = found.log_odds + unfamiliar * F.relu(found.linear - found.log_odds)
        agreement = (found.maps[:, PATCH_MAP] + found.maps[:, DETAIL_MAPS].mean(1)) / 2
        by_patch = agreement, found.overlap, found.aligned.partners, found.aligned.misfit
        return log_odds, *(values.reshape(-1, 2, GRID * GRID) for values in by_patch)
