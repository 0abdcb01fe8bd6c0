"""Points for a preset with no detector, when the user's backbone has no map to give them."""

import torch
from torch import Tensor, nn

from pipeline.networks.entry import GRID
from pipeline.networks.features import cell_scores, cells


class Cells(nn.Module):
    """A backbone's grid in the form of a detector's outputs."""

    keypoints: Tensor
    scores: Tensor

    def __init__(self, backbone: nn.Module, side: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("keypoints", torch.tensor((cells(GRID) + 1) * side / 2 - 0.5), persistent=False)
        self.register_buffer("scores", torch.tensor(cell_scores()), persistent=False)

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        count = rgb.shape[0]
        return self.keypoints.expand(count, -1, -1), self.scores.expand(count, -1), self.backbone(rgb)[1]
