"""SuperPoint (DeTone et al., 2018), with LightGlue's inference defaults. That was trained at threshold 0, radius 3."""

import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.points import around, strongest, take, window

THRESHOLD = 0.0005
RADIUS = 4
BORDER = 4
CELL = 8


def _spread(x: Tensor) -> Tensor:
    """The maximum within RADIUS, by rows and then by columns: 18 comparisons a pixel in place of 81."""
    width = 2 * RADIUS + 1
    return F.max_pool2d(F.max_pool2d(x, (1, width), 1, (0, RADIUS)), (width, 1), 1, (RADIUS, 0))


def _peaks(scores: Tensor) -> Tensor:
    """Local maxima, then twice more those that only suppressed neighbours were hiding."""
    kept = scores == _spread(scores)
    for _ in range(2):
        free = _spread(kept.float()) == 0
        rest = scores * free
        kept = kept | (free & (rest == _spread(rest)))
    return kept


class SuperPoint(nn.Module):
    """Parameters have the authors' names."""

    def __init__(self, points: int) -> None:
        super().__init__()
        self.points = points
        for stage, (given, width) in enumerate([(1, 64), (64, 64), (64, 128), (128, 128)], 1):
            self.add_module(f"conv{stage}a", nn.Conv2d(given, width, 3, padding=1))
            self.add_module(f"conv{stage}b", nn.Conv2d(width, width, 3, padding=1))
        self.convPa = nn.Conv2d(128, 256, 3, padding=1)
        self.convPb = nn.Conv2d(256, CELL * CELL + 1, 1)
        self.convDa = nn.Conv2d(128, 256, 3, padding=1)
        self.convDb = nn.Conv2d(256, 256, 1)

    def forward(self, grey: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, S, S) uint8 to keypoints (B, N, 2), scores (B, N) that are 0 for padding, and (B, N, 256)."""
        x = grey[:, None].float() / 255
        for stage in range(1, 5):
            x = F.max_pool2d(x, 2) if stage > 1 else x
            x = F.relu(self.get_submodule(f"conv{stage}a")(x))
            x = F.relu(self.get_submodule(f"conv{stage}b")(x))
        scores = F.pixel_shuffle(self.convPb(F.relu(self.convPa(x))).float().softmax(1)[:, :-1], CELL)
        found = scores * (_peaks(scores) & (scores > THRESHOLD))
        keypoints, scores = strongest(found[:, 0], BORDER, self.points)
        return keypoints.float(), scores, self._describe(x, keypoints.float())

    def _describe(self, x: Tensor, keypoints: Tensor) -> Tensor:
        """Runs the descriptor head on the four cells around each keypoint only, and interpolates."""
        cells = int(x.shape[-1])
        at = (keypoints - CELL / 2 + 0.5) * ((cells - 1) / (cells * CELL - CELL / 2 - 0.5))
        corners, weights = around(at, cells)
        padded = F.pad(x, (1, 1, 1, 1)).permute(0, 2, 3, 1)
        patches = take(padded, corners[..., None, :] + window(3, x)).flatten(-2)
        hidden = F.linear(patches, self.convDa.weight.permute(0, 2, 3, 1).flatten(1), self.convDa.bias)
        dense = F.normalize(F.linear(F.relu(hidden), self.convDb.weight.flatten(1), self.convDb.bias), dim=-1)
        return F.normalize((weights[..., None, :] @ dense).squeeze(-2), dim=-1)
