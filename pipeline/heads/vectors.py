"""Small vector operations that several heads use."""

import numpy as np


def unit(x: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. A zero row stays zero."""
    return x / np.maximum(np.sqrt(dot(x, x)), 1e-12)[..., None]


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def cosine(sides: np.ndarray) -> np.ndarray:
    """(n, 2, ..., d) to (n, ...)."""
    return dot(unit(sides[:, 0]), unit(sides[:, 1]))


def centre_prior(points: np.ndarray) -> np.ndarray:
    """How likely each of (..., 2) points, from -1 to 1 across a crop, is to be on the vehicle."""
    return np.exp(-2 * dot(points, points))


def signed_root(x: np.ndarray) -> np.ndarray:
    """The square root of each value's size, with its sign: a ResNet's features are never negative, but a ViT's are."""
    x = x.astype("f4")
    return np.copysign(np.sqrt(np.abs(x)), x)
