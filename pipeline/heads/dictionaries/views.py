"""Which view each image of a pair shows, and the paper's calibration: a warp of each camera to a common view.

Vectors are (n, 2, d), and views are (n, 2) numbers from 0.
"""

import numpy as np

from pipeline.errors import SameviewError
from pipeline.heads.base import Pairs
from pipeline.heads.dictionaries.inputs import SIDE
from pipeline.heads.fusion.alignment import Alignment, homogeneous, sample
from pipeline.networks.entry import Arrays
from pipeline.networks.features import cells


def has_two_cameras(pairs: Pairs) -> bool:
    return len(np.unique(pairs.labels["camera"][pairs.images])) == 2


def labelled_views(pairs: Pairs) -> np.ndarray:
    """An image's view is its camera if there are two, and otherwise its view label."""
    labels = pairs.labels["camera" if has_two_cameras(pairs) else "view"][pairs.images]
    return np.unique(labels, return_inverse=True)[1].reshape(-1, 2)


def fit_view_classifier(vectors: np.ndarray, views: np.ndarray) -> Arrays:
    """What `guess_views` needs, since a model is used on images with no labels."""
    classifier = {"seen": np.unique(np.vstack([views, views[:, ::-1]]), axis=0)}
    if views.any():
        from sklearn.linear_model import Ridge

        x, one_hot = vectors.reshape(views.size, -1), np.eye(views.max() + 1, dtype="f4")[views.ravel()]
        ridge = Ridge(alpha=x.var(0).sum()).fit(x, one_hot)
        classifier |= {"view_weight": ridge.coef_.T, "view_bias": ridge.intercept_}
    return classifier


def guess_views(classifier: Arrays, vectors: np.ndarray) -> np.ndarray:
    """The likeliest of the pairs of views that training saw."""
    seen = classifier["seen"]
    if len(seen) == 1:
        return seen.repeat(len(vectors), 0)
    by_view = vectors @ classifier["view_weight"] + classifier["view_bias"]  # (n, 2, views)
    by_seen_pair = by_view[:, 0, seen[:, 0]] + by_view[:, 1, seen[:, 1]]
    return seen[by_seen_pair.argmax(1)]


def fit_warps(pairs: Pairs, views: np.ndarray) -> np.ndarray:
    """(2, 3, 2) affine displacements. Each camera's goes half way to the other: half of the other's median motion."""
    crossing = pairs.same & (views[:, 0] != views[:, 1])
    if not crossing.any():
        raise SameviewError("calibrate=true needs training vehicles that both cameras saw. Leave it out.")
    motion = pairs[crossing].map(lambda batch: Alignment.of(batch).motion)
    return np.stack([np.median(motion[views[crossing] != view], 0) / 2 for view in (0, 1)])


def warp(pixels: np.ndarray, views: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Vectors of the image input, as the common view would show them."""
    sources = cells(SIDE) + homogeneous(cells(SIDE)) @ warps
    return sample(pixels.reshape(-1, 2, SIDE, SIDE, 3), sources[views]).reshape(pixels.shape)
