"""Lays each crop of a pair over the other: an affine map from the patches' matches, then two local corrections.

Rows hold each pair's two images in turn, so that both directions run as one batch. Nothing here is learned.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.entry import GRID
from pipeline.networks.patches.maps import blur, cells, gaussian, swap
from pipeline.networks.table.patches import FINE

TOLERANCES = (0.6, 0.3, 0.2, 0.12, 0.1)  # of the robust fit, narrowing round by round
STIFFNESS = 0.004  # pulls the affine map towards a plain shift
SEARCH = 0.15  # how far from the affine map a patch looks for a better match
SHARPNESS = 15  # of the softmax over cosines in that search
REACH = 0.2  # of one patch's say in its neighbours' correction
REFINEMENTS = 2


class Aligned(NamedTuple):
    flow: Tensor  # (B, 2, FINE, FINE), the displacement of each place into the other image
    partners: Tensor  # (B, N), each patch's best match there
    misfit: Tensor  # (B, N), the squared distance of that match from the affine map
    motion: Tensor  # (B, 2), how far that map stretches and how far it shifts


def warp(maps: Tensor, at: Tensor) -> Tensor:
    """Bilinear values (B, C, H, W) of (B, C, S, S) maps at (B, H, W, 2) points. The border goes on outside.

    This is `grid_sample`, which ONNX Runtime does a value at a time. Fetching whole rows of channels is far quicker.
    """
    batch, channels, side, _ = map(int, maps.shape)
    x, y = ((at.permute(3, 0, 1, 2) + 1) * (side / 2) - 0.5).clamp(0, side - 1.001)
    left, top = x.floor(), y.floor()
    right, down = x - left, y - top
    first_of_map = torch.arange(batch, device=maps.device).view(-1, 1, 1) * side**2
    corner = (top * side + left).long() + first_of_map
    rows = maps.permute(0, 2, 3, 1).reshape(-1, channels)

    def weighted(step: int, share: Tensor) -> Tensor:
        return rows.index_select(0, corner.flatten() + step).view(*corner.shape, channels) * share[..., None]

    upper = weighted(0, (1 - right) * (1 - down)) + weighted(1, right * (1 - down))
    lower = weighted(side, (1 - right) * down) + weighted(side + 1, right * down)
    return (upper + lower).permute(0, 3, 1, 2)


def _solve(xx: Tensor, xy: Tensor, yy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Solves the symmetric 2×2 systems [[xx, xy], [xy, yy]] u = [x, y], and stacks each u along axis 1."""
    determinant = xx * yy - xy * xy
    return torch.stack([(yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant], 1)


class Aligner(nn.Module):
    centres: Tensor
    fine_centres: Tensor
    neighbours: Tensor
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        centres = cells(GRID)
        nearness = (-torch.cdist(centres, centres).square() / (2 * REACH**2)).exp()
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("fine_centres", cells(FINE).view(FINE, FINE, 2), persistent=False)
        self.register_buffer("neighbours", nearness * (nearness > 1e-5), persistent=False)
        self.register_buffer("window", gaussian(FINE, FINE, REACH), persistent=False)

    def landing(self, flow: Tensor) -> Tensor:
        """(B, S, S, 2) places in the other image, from a (B, 2, S, S) flow on either grid."""
        centres = self.fine_centres if flow.shape[-1] == FINE else self.centres.view(GRID, GRID, 2)
        return centres + flow.permute(0, 2, 3, 1)

    def _affine(self, moved: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        """Reweighted least squares on (B, N, 2) displacements: the fitted ones, and the `motion`."""
        fitted = torch.zeros_like(moved)
        for tolerance in TOLERANCES:
            say = trust / (1 + (moved - fitted).square().sum(-1, keepdim=True) / tolerance**2) ** 2
            say = say / (say.sum(1, keepdim=True) + 1e-6)
            places = self.centres - (say * self.centres).sum(1, keepdim=True)
            shift = (say * moved).sum(1, keepdim=True)
            moments = (say * places).transpose(1, 2) @ torch.cat([places, moved - shift], -1)  # (B, 2, 4)
            xx, xy, yy = moments[:, 0, :1] + STIFFNESS, moments[:, 0, 1:2], moments[:, 1, 1:2] + STIFFNESS
            stretch = _solve(xx, xy, yy, moments[:, 0, 2:], moments[:, 1, 2:])
            fitted = shift + places @ stretch
        return fitted, torch.stack([stretch.flatten(1).norm(dim=1), shift.flatten(1).norm(dim=1)], 1)

    def _corrected(self, moved: Tensor, cosines: Tensor, weights: Tensor) -> Tensor:
        """Each patch looks for its match near where it landed, and moves as its neighbours found best."""
        landed = self.centres + moved
        # A Gaussian's logarithm about each landing place, less the term that a softmax ignores.
        nearness = (landed / SEARCH**2) @ self.centres.T - self.centres.square().sum(1) / (2 * SEARCH**2)
        logits = SHARPNESS * cosines + nearness
        chances = (logits - logits.amax(-1, keepdim=True)).clamp(min=-20).softmax(-1)  # no denormal numbers
        say = weights[..., None] * (chances * cosines).sum(-1, keepdim=True).clamp(min=0) ** 3
        wishes = chances @ self.centres - landed
        return moved + self.neighbours @ (say * wishes) / (self.neighbours @ say + 0.03)

    def _refined(self, flow: Tensor, detail: Tensor) -> Tensor:
        """Lucas-Kanade steps on the finer features, of at most one of their cells each."""
        padded, other = F.pad(detail, (1, 1, 1, 1), "replicate"), swap(detail)
        gx = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
        gy = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
        xx, xy, yy = (blur(product.mean(1), self.window) for product in (gx * gx, gx * gy, gy * gy))
        for _ in range(REFINEMENTS):
            error = detail - warp(other, self.landing(flow))
            x, y = (blur((gradient * error).mean(1), self.window) for gradient in (gx, gy))
            flow = flow + _solve(xx + 0.02, xy, yy + 0.02, x, y).clamp(-1, 1) * (2 / FINE)
        return flow

    @torch.no_grad()
    def forward(self, patches: Tensor, weights: Tensor, detail: Tensor) -> Aligned:
        cosines = patches @ swap(patches).transpose(1, 2)
        best, partners = cosines.max(-1)
        matched = self.centres[partners]
        round_trip = self.centres[swap(partners).gather(1, partners)] - self.centres
        trust = weights * swap(weights).gather(1, partners) * best.clamp(min=0) ** 2
        trust = trust / (1 + round_trip.square().sum(-1) / 0.02)
        trust = trust / (trust.sum(1, keepdim=True) + 1e-6)

        moved, motion = self._affine(matched - self.centres, trust[..., None])
        misfit = (self.centres + moved - matched).square().sum(-1)
        flow = self._corrected(moved, cosines, weights).transpose(1, 2).unflatten(2, (GRID, GRID))
        flow = self._refined(F.interpolate(flow, size=FINE, mode="bilinear"), detail)
        return Aligned(flow, partners, misfit, motion)
