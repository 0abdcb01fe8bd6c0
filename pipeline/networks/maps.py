"""From the features of a backbone that the user gives, to the grid that every backbone has."""

import numpy as np


def _folded(vectors: np.ndarray, width: int) -> np.ndarray:
    """(..., C) to unit (..., width): runs of `width` channels, added with alternating signs. Cosines roughly hold."""
    channels = np.arange(vectors.shape[-1])
    projection = np.eye(width, dtype="f4")[channels % width] * np.where(channels // width % 2, -1, 1)[:, None]
    folded = vectors.astype("f4") @ projection.astype("f4")
    return folded / np.maximum(np.linalg.norm(folded, axis=-1, keepdims=True), 1e-12)


def _resampling(given: int, wanted: int) -> np.ndarray:
    """(wanted, given) weights: linear interpolation, widened to an average when shrinking."""
    centres = (np.arange(wanted) + 0.5) * given / wanted - 0.5
    weights = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(given)) / max(1, given / wanted))
    return (weights / weights.sum(1, keepdims=True)).astype("f4")


def grid_of_map(maps: np.ndarray, side: int, width: int) -> np.ndarray:
    """(B, C, H, W) to (B, side², width). Each channel is centred within its image, so that cells differ."""
    centred = maps.astype("f4") - maps.mean((2, 3), "f4", keepdims=True)
    resized = _resampling(maps.shape[2], side) @ centred @ _resampling(maps.shape[3], side).T
    return _folded(resized.reshape(*maps.shape[:2], -1).swapaxes(1, 2), width)


def grid_of_vector(pooled: np.ndarray, side: int, width: int) -> np.ndarray:
    """(..., C) to (..., side², width). Every cell stands for the whole image, so grids compare as the vectors do."""
    return np.broadcast_to(_folded(pooled, width)[..., None, :], (*pooled.shape[:-1], side * side, width))
