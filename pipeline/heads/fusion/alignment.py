"""Lays one image of a pair over the other, from their matches. Coordinates are (x, y) in [-1, 1]."""

from dataclasses import dataclass

import numpy as np

from pipeline.heads.base import Pairs
from pipeline.heads.vectors import dot
from pipeline.networks.features import cells

TOLERANCES = (0.3, 0.15, 0.1, 0.07, 0.07)  # of the robust fit, narrowing round by round
STIFFNESS = 0.05  # pulls towards "no motion", which is the answer when nothing matches
REACH = 0.15  # of one match's say in the local correction


def homogeneous(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, np.ones_like(points[..., :1])], -1)


def sample(maps: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Bilinear values of (..., S, S, C) maps at (..., M, 2) points, giving (..., M, C).

    scipy.ndimage.map_coordinates takes one map and channel a call, and its import would add 0.1 s to `verify`.
    """
    *lead, side, _, channels = maps.shape
    pixel = ((at + 1) * (side / 2) - 0.5).clip(0, side - 1.001)
    corner = pixel.astype(np.intp)
    right, down = np.split((pixel - corner).astype("f4"), 2, -1)
    map_starts = np.arange(np.prod(lead, dtype=int)).reshape(*lead, 1) * side**2
    index = map_starts + corner[..., 1] * side + corner[..., 0]
    top_left, top_right, bottom_left, bottom_right = (
        maps.reshape(-1, channels).take(index + step, 0) for step in (0, 1, side, side + 1)
    )
    top = top_left + (top_right - top_left) * right
    bottom = bottom_left + (bottom_right - bottom_left) * right
    return top + (bottom - top) * down


@dataclass
class Alignment:
    """Both directions at once: axis 1 is the image that is mapped onto the other."""

    points: np.ndarray  # (n, 2, N, 2), the two ends of each match
    weights: np.ndarray  # (n, 2, N), the matcher's score, lowered where the affine map disagrees
    motion: np.ndarray  # (n, 2, 3, 2), that map's displacement of (x, y, 1)
    residuals: np.ndarray  # (n, 2, N, 2)

    @classmethod
    def of(cls, pairs: Pairs) -> "Alignment":
        points, scores = pairs.image("positions").copy(), pairs.pair("match_scores").astype("f4")[:, None]
        points[:, 1] = np.take_along_axis(points[:, 1], pairs.pair("matches")[..., None], 1)
        design, displacements = homogeneous(points), points[:, ::-1] - points
        weights = scores.repeat(2, 1)
        for tolerance in TOLERANCES:  # iteratively reweighted ridge regression
            weighted = (design * weights[..., None]).swapaxes(2, 3)
            normal_matrix = weighted @ design + STIFFNESS * np.eye(3, dtype="f4")
            motion = np.linalg.solve(normal_matrix, weighted @ displacements)
            residuals = displacements - design @ motion
            weights = scores / (1 + dot(residuals, residuals) / tolerance**2) ** 2  # Geman and McClure's
        return cls(points, weights, motion, residuals)

    def field(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each cell of a grid lands in the other image (n, 2, side², 2), and the support of nearby matches."""
        grid = cells(side)
        # A Gaussian is a product of one along x and one along y, which makes the sum over matches a matrix product.
        offsets = grid[:side, 0, None, None] - self.points[:, :, None]
        near_x, near_y = np.moveaxis(np.exp(-(offsets**2) / (2 * REACH**2)), -1, 0)[:, :, :, None]  # (n, 2, 1, side, N)
        votes = (homogeneous(self.residuals) * self.weights[..., None]).swapaxes(2, 3)  # (n, 2, 3, N): x, y and 1
        summed = (near_y * votes[:, :, :, None]) @ near_x.swapaxes(3, 4)  # (n, 2, 3, side, side)
        by_cell = summed.reshape(*summed.shape[:3], -1).swapaxes(2, 3)
        support = by_cell[..., 2]
        correction = by_cell[..., :2] / (support[..., None] + 0.1)
        return grid + homogeneous(grid) @ self.motion + correction, support
