"""Small operations on maps that the encoder and the judge share."""

import torch
from torch import Tensor

from pipeline.networks import features

DARKEST = 0.08  # added before a logarithm, so that noise in the shadows does not pass for colour


def cells(side: int) -> Tensor:
    """(side², 2) centres of a square grid, row by row."""
    return torch.tensor(features.cells(side))


def log_colours(rgb: Tensor) -> Tensor:
    """(B, 3, H, W) from 0 to 1, to log brightness, red over green and blue over green. Light only shifts these."""
    red, green, blue = (rgb + DARKEST).log().unbind(1)
    return torch.stack([(red + green + blue) / 3, red - green, blue - green], 1)


def gaussian(given: int, wanted: int, width: float) -> Tensor:
    """The (wanted, given) matrix that blurs and resamples one axis."""
    apart = cells(wanted)[:wanted, :1] - cells(given)[:given, 0]
    weights = (-0.5 * (apart / width) ** 2).exp()
    weights = weights * (weights > 1e-5)  # denormal numbers are slow
    return weights / weights.sum(1, keepdim=True)


def blur(maps: Tensor, matrix: Tensor) -> Tensor:
    return matrix @ maps @ matrix.T


def swap(x: Tensor) -> Tensor:
    """For rows that hold each pair's two images in turn, the other image's row."""
    first, second = x.unflatten(0, (-1, 2)).unbind(1)
    return torch.stack([second, first], 1).flatten(0, 1)
