"""A pair's two thumbnails, each with the other laid over it, and maps of how well they then agree.

Images are (n, 2, S, S), where axis 1 is the image whose frame is kept. Maps are (n, 2, 16, 16). Lengths are shares
of an image's side, so none depends on S.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pipeline.datasets.images import LUMA, THUMBNAIL
from pipeline.heads.base import Pairs
from pipeline.heads.fusion.alignment import Alignment, sample
from pipeline.heads.vectors import centre_prior
from pipeline.networks.entry import GRID
from pipeline.networks.features import cells

REFINEMENTS = 3


@cache
def _gaussian(given: int, wanted: int, width: float) -> np.ndarray:
    """(wanted, given) weights that blur and resize along one axis."""
    apart = (np.arange(wanted)[:, None] + 0.5) / wanted - (np.arange(given) + 0.5) / given
    weights = np.exp(-0.5 * (apart / width) ** 2)
    weights[weights < 1e-6] = 0  # denormal numbers are slow
    return (weights / weights.sum(1, keepdims=True)).astype("f4")


@cache
def _interpolation(wanted: int) -> np.ndarray:
    """(wanted, GRID) weights that stretch a map along one axis."""
    at = ((np.arange(wanted) + 0.5) * GRID / wanted - 0.5).clip(0, GRID - 1)
    return np.maximum(0, 1 - np.abs(at[:, None] - np.arange(GRID))).astype("f4")


def blur(images: np.ndarray, width: float, side: int | None = None) -> np.ndarray:
    """A Gaussian blur and a change of size in one, as two matrix products."""
    weights = _gaussian(images.shape[-1], side or images.shape[-1], width)
    return weights @ images @ weights.T


def average(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each map's weighted mean, (n, 2)."""
    return (maps * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1e-3)


def _targets(flow: np.ndarray, side: int) -> np.ndarray:
    """(n, 2, side², 2) landing places, from (n, 2, 2, 16, 16) displacements."""
    stretched = _interpolation(side) @ flow @ _interpolation(side).T
    return cells(side) + stretched.reshape(len(flow), 2, 2, -1).swapaxes(2, 3)


def _warped_other(images: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The other image of each pair, in this one's frame. Channels, if any, come last."""
    side = images.shape[2]
    others = images[:, ::-1].reshape(len(images), 2, side, side, -1)
    return sample(others, _targets(flow, side)).reshape(images.shape)


def _standardised(images: np.ndarray) -> np.ndarray:
    return (images - images.mean((2, 3), keepdims=True)) / (images.std((2, 3), keepdims=True) + 0.01)


def _refine(luma: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Robust Lucas-Kanade steps on local contrast, which mend what lies between the matches."""
    small = _standardised(blur(luma, 0.024, 32))
    high_pass = small - blur(small, 0.08)
    own = high_pass / np.sqrt(blur(high_pass**2, 0.08) + 0.02)
    for _ in range(REFINEMENTS):
        other = _warped_other(own, flow)
        gy, gx = np.gradient((own + other) / 2, axis=(2, 3))
        error = own - other
        # Each cell's 2×2 normal equations, with large errors weighed down, damped, and solved by Cramer's rule.
        products = np.stack([gx * gx, gx * gy, gy * gy, gx * error, gy * error]) / (1 + error * error)
        xx, xy, yy, xe, ye = blur(products, 0.1, GRID)
        xx, yy = xx + 0.03, yy + 0.03
        step = np.stack([yy * xe - xy * ye, xx * ye - xy * xe], 2) / (xx * yy - xy * xy)[:, :, None]
        flow = flow + step * (2 / own.shape[-1])
    return flow


@dataclass
class Overlay:
    pairs: Pairs
    alignment: Alignment
    rgb: np.ndarray  # (n, 2, S, S, 3), from 0 to 1
    luma: np.ndarray
    matched: np.ndarray  # (n, 2, 2, 16, 16), the displacement that the matches give
    refined: np.ndarray  # the same, after refinement on the pixels
    support: np.ndarray  # a map, from 0 far from any match to 1 among many

    @classmethod
    def of(cls, pairs: Pairs) -> "Overlay":
        alignment, rgb = Alignment.of(pairs), pairs.image("thumbnail") * np.float32(1 / 255)
        targets, nearby = alignment.field(GRID)
        flow = (targets - cells(GRID)).swapaxes(2, 3).reshape(len(pairs), 2, 2, GRID, GRID)
        support = (nearby / (nearby + 0.5)).reshape(-1, 2, GRID, GRID)
        luma = rgb @ LUMA
        return cls(pairs, alignment, rgb, luma, flow, _refine(luma, flow), support)

    @cached_property
    def inside(self) -> np.ndarray:
        """A map of the cells that the other image shows too."""
        return (np.abs(_targets(self.refined, GRID)).max(-1) < 1).reshape(self.support.shape)

    @cached_property
    def weights(self) -> np.ndarray:
        """A map of the cells that are likely to show the vehicle in both images."""
        both = np.sqrt(centre_prior(cells(GRID)) * centre_prior(_targets(self.refined, GRID)))
        return self.inside * both.reshape(self.support.shape)

    def structure(self) -> np.ndarray:
        """SSIM's contrast and structure terms, where the matches alone put the other image."""
        x = _standardised(self.luma)
        y = _warped_other(x, self.matched)
        mean_x, mean_y, power, product = blur(np.stack([x, y, x * x + y * y, x * y]), 0.022, THUMBNAIL // 2)
        covariance = product - mean_x * mean_y
        variances = power - mean_x**2 - mean_y**2
        return blur(2 * covariance / (variances + 0.02), 0.02, GRID)

    def detail(self) -> np.ndarray:
        """The local correlation of fine detail, after refinement."""
        x = _standardised(blur(self.luma, 0.008, 48))
        both = np.stack([x, _warped_other(x, self.refined)])
        x, y = both - blur(both, 0.025)
        xx, yy, xy = blur(np.stack([x * x, y * y, x * y]), 0.033, GRID)
        return xy / np.sqrt((xx + 0.002) * (yy + 0.002))

    def chroma(self) -> tuple[np.ndarray, np.ndarray]:
        """Maps of the squared difference in colour, and of the colour that there is. A camera's cast is removed."""
        red, green, blue = np.log(blur(np.moveaxis(self.rgb, -1, 0), 0.014, 32) + 0.1)
        own = np.stack([red - green, blue - green], -1)
        both = np.moveaxis(np.stack([own, _warped_other(own, self.refined)]), -1, 1)  # (2, channels, n, 2, 32, 32)
        weights = self.weights.repeat(2, 2).repeat(2, 3) + 1e-6
        cast = (both * weights).sum((4, 5), keepdims=True) / weights.sum((2, 3), keepdims=True)
        x, y = both - cast
        difference, amount = blur(np.stack([(x - y) ** 2, x * x + y * y]).sum(1), 0.02, GRID)
        return difference, amount
