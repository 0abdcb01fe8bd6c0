"""How closely our outputs agree with the stock way's."""

import numpy as np
from scipy.spatial.distance import cdist

from pipeline.heads.vectors import dot, unit
from pipeline.networks.features import Arrays, Features

NEAR = 0.05  # pixels, in the detector's square


def as_stock(features: Features, image: int) -> Arrays:
    """One of our image records, without its padding and with keypoints in the detector's square."""
    assert features.networks.detector
    index, half = np.array(image), features.networks.detector.options["size"] / 2
    real = features("scores", index) > 0
    points = {name: features(name, index)[real] for name in ("scores", "descriptors")}
    return points | {"keypoints": (features("positions", index)[real] + 1) * half, "pooled": features("pooled", index)}


def _cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return dot(unit(a.astype(float)), unit(b.astype(float)))


def of_images(ours: Arrays, stock: Arrays) -> tuple[float, np.ndarray]:
    """The share of the stock way's keypoints that we have, and the cosines of descriptors and pooled features."""
    distances = cdist(stock["keypoints"], ours["keypoints"])
    shared = distances.min(1) < NEAR
    cosines = _cosines(stock["descriptors"][shared], ours["descriptors"][distances.argmin(1)[shared]])
    return float(shared.mean()), np.r_[cosines, _cosines(ours["pooled"], stock["pooled"])]


def of_pairs(ours: Arrays, stock: Arrays) -> tuple[float, np.ndarray]:
    """The share of points with the same match, and the cosines of refined descriptors that both kept."""
    cosines = []
    for side in (0, 1):
        _, mine, theirs = np.intersect1d(ours["indices"][side], stock[f"indices{side}"], return_indices=True)
        cosines.append(_cosines(ours["descriptors"][side][mine], stock[f"descriptors{side}"][theirs]))
    return float((ours["matches"][: len(stock["matches"])] == stock["matches"]).mean()), np.concatenate(cosines)
