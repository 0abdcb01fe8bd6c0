"""DCC's comparator: co-attention between two maps, then an LSTM that glimpses at each in turn."""

import torch
from torch import Tensor, nn

from pipeline.networks.rivals import MAP_WIDTH

KERNELS = 2  # along each side of a glimpse
JOINED = 128  # values at each place, after co-attention
STATE = 400
DROPOUT = 0.3


def cauchy_kernels(centre: Tensor, zoom: Tensor, side: int) -> Tensor:
    """(B, KERNELS, side) weights along one axis, from (B,) in [-1, 1], as in Shyam et al. (2017)."""
    closeness = zoom.abs()[:, None]
    spacing, spread = side / KERNELS * (1 - closeness), torch.exp(1 - 2 * closeness)
    offsets = torch.arange(KERNELS, device=centre.device) - (KERNELS - 1) / 2
    peaks = (side - 1) * (centre[:, None] + 1) / 2 + spacing * offsets
    distances = (torch.arange(side, device=centre.device) - peaks[..., None]) / spread[..., None]
    density = 1 / (1 + distances**2)
    return density / density.sum(-1, keepdim=True)


class Comparator(nn.Module):
    def __init__(self, glimpses: int) -> None:
        super().__init__()
        self.glimpses = glimpses  # at each image
        self.affinity = nn.Parameter(torch.eye(MAP_WIDTH))  # W: at first, like places attend to each other
        self.join = nn.Sequential(nn.Linear(3 * MAP_WIDTH, JOINED), nn.LayerNorm(JOINED), nn.ReLU())
        self.dropout = nn.Dropout(DROPOUT)
        self.lstm = nn.LSTMCell(KERNELS**2 * JOINED, STATE)
        self.gaze, self.decide = nn.Linear(STATE, 3), nn.Linear(STATE, 1)

    def _co_attend(self, map0: Tensor, map1: Tensor) -> list[Tensor]:
        """Joins each place's features, its summary of the other image, and their product: (B, H, W, JOINED) twice."""
        places0, places1 = map0.flatten(1, 2), map1.flatten(1, 2)
        affinity = places1 @ self.affinity @ places0.mT / MAP_WIDTH**0.5  # (B, places of 1, places of 0)
        summary0 = (affinity.softmax(1).mT @ places1).view_as(map0)
        summary1 = (affinity.softmax(2) @ places0).view_as(map1)
        sides = (map0, summary0), (map1, summary1)
        return [self.join(torch.cat([own, other, own * other], -1)) for own, other in sides]

    def _glimpse(self, joined: Tensor, state: Tensor) -> Tensor:
        y, x, zoom = self.gaze(state).float().tanh().unbind(1)
        rows, columns = cauchy_kernels(y, zoom, joined.shape[1]), cauchy_kernels(x, zoom, joined.shape[2])
        kernels = torch.einsum("bih,bjw->bijhw", rows, columns).flatten(3).flatten(1, 2)
        return (kernels @ joined.flatten(1, 2)).flatten(1)

    def forward(self, map0: Tensor, map1: Tensor) -> Tensor:
        """Two (B, H, W, MAP_WIDTH) to (B,) log-odds of the same vehicle, which depend on their order."""
        state = memory = map0.new_zeros(len(map0), STATE)
        for joined in self._co_attend(map0, map1) * self.glimpses:
            state, memory = self.lstm(self.dropout(self._glimpse(joined, state)), (state, memory))
        return self.decide(state)[:, 0].float()
