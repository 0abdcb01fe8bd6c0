"""Finds the vehicle in a loose crop, and tells whether there is one, from a small copy of the crop."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.patches.maps import cells
from pipeline.networks.table.patches import SHOWS

SIDE = 64
HIDDEN = 48
TIGHT, LOOSE = 0.92, 0.82  # shares of a side: a box above the first is the whole crop, and one below the second is cut


def _compressed(maps: Tensor) -> Tensor:
    return (maps / (maps.mean((1, 2, 3), keepdim=True) + 1e-3)).sqrt()


class Framer(nn.Module):
    """Every cell votes for a box and for what the crop shows, with a say that it chooses itself."""

    centres: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centres", cells(SIDE // 8), persistent=False)
        self.second, self.third = nn.Conv2d(128, HIDDEN, 1), nn.Conv2d(256, HIDDEN, 1)
        self.vote = nn.Sequential(
            nn.GELU(),
            nn.Conv2d(HIDDEN, HIDDEN, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(HIDDEN, HIDDEN, 3, padding=2, dilation=2),
            nn.GELU(),
            nn.Conv2d(HIDDEN, 5 + len(SHOWS), 3, padding=1),
        )

    def forward(self, second: Tensor, third: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Two stages of the trunk to the box's centre (B, 2), the log of its shares of the sides, and SHOWS' logits."""
        deep = F.interpolate(self.third(_compressed(third)), scale_factor=2, mode="bilinear")
        votes = self.vote(self.second(_compressed(second)) + deep).float().flatten(2).transpose(1, 2)
        say, offset, log_size, shows = votes.split([1, 2, 2, len(SHOWS)], -1)
        say = (say - 3 * self.centres.square().sum(1, keepdim=True)).softmax(1)
        return (say * (self.centres + offset)).sum(1), (say * log_size).sum(1), 4 * (say * shows).sum(1)


def box_of(centre: Tensor, log_size: Tensor) -> Tensor:
    """(B, 2, 2) corners within the crop. A crop that is nearly filled stays whole."""
    size = log_size.exp().clamp(0.25, 1)
    zoom = ((TIGHT - size) / (TIGHT - LOOSE)).clamp(0, 1)
    size = 1 + zoom * (size - 1)
    centre = torch.minimum(torch.maximum(centre, size - 1), 1 - size)
    return torch.stack([centre - size, centre + size], 1)


def cut_out(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Each box of (B, C, S, S) at side×side. Two matrix products resample it, with a triangle filter."""
    given = int(images.shape[-1])
    start, end = ((boxes + 1) * (given / 2))[..., None, None].unbind(1)  # (B, 2, 1, 1), in pixels
    step = (end - start) / side
    wanted = start + step * (torch.arange(side, device=images.device)[:, None] + 0.5)
    apart = wanted - (torch.arange(given, device=images.device) + 0.5)
    weights = (1 - apart.abs() / step.clamp(min=1)).clamp(min=0)
    across, down = (weights / weights.sum(-1, keepdim=True)).split(1, 1)
    return down @ images @ across.transpose(2, 3)
