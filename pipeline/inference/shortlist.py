"""Quick comparisons that choose which pairs a model scores in full. Each depends on its two images alone."""

from collections.abc import Callable

import numpy as np

from pipeline.execution import patch_matching
from pipeline.heads.vectors import dot, unit
from pipeline.networks.entry import GRID
from pipeline.networks.features import cells
from pipeline.progress import progress

Appearance = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # as `Head.appearance`, from image numbers
Recent = dict[int, tuple[np.ndarray, np.ndarray]]  # by image number, its strongest vectors and their weights

IMAGES_AT_ONCE = 512
MOST_RECENT = 2048  # images, which is more than the pool that one track of a study chooses from
WINDOWS, WINDOW_WIDTH = 4, 0.17  # an embedding pools the grid in 4×4 overlapping windows


def embeddings(appearance: Appearance, images: np.ndarray) -> np.ndarray:
    """(n, d) unit vectors. Their cosines are far cheaper than `similarities`, and coarser."""
    offsets = 0.8 * cells(WINDOWS)[:, None] - cells(GRID)
    windows = np.exp(-dot(offsets, offsets) / (2 * WINDOW_WIDTH**2))

    def pooled(block: np.ndarray) -> np.ndarray:
        vectors, weights = appearance(block)
        if vectors.shape[1] > 1:
            vectors = windows @ (vectors * weights[..., None])
        return unit(vectors.reshape(len(block), -1))

    return np.concatenate([pooled(images[i : i + IMAGES_AT_ONCE]) for i in range(0, len(images), IMAGES_AT_ONCE)])


def _strongest(appearance: Appearance, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's vectors with the most weight, and their weights, which sum to 1."""
    vectors, weights = appearance(images)
    chosen = np.arange(len(images))[:, None], np.argsort(-weights)[:, : patch_matching.PATCHES]
    weights = weights[chosen].astype("f4") + 1e-6
    return vectors[chosen].astype("f4", copy=False), weights / weights.sum(1, keepdims=True)


def _recalled(appearance: Appearance, images: np.ndarray, recent: Recent) -> tuple[np.ndarray, np.ndarray]:
    """`_strongest`, which costs as much as a comparison. One track's shortlist is much the same as the last one's."""
    if len(recent) > MOST_RECENT:
        recent.clear()
    if missing := [image for image in images.tolist() if image not in recent]:
        recent.update(zip(missing, zip(*_strongest(appearance, np.array(missing)))))
    vectors, weights = zip(*(recent[image] for image in images.tolist()))
    return np.array(vectors), np.array(weights)


def similarities(
    appearance: Appearance, rows: np.ndarray, columns: np.ndarray, device: str, recent: Recent
) -> np.ndarray:
    """(rows, columns): the weighted mean of each patch's best cosine in the other image."""
    found = np.empty((len(rows), len(columns)), "f4")
    with progress("shortlist", found.size, "pair") as bar:
        for top in range(0, len(rows), IMAGES_AT_ONCE):
            a = _strongest(appearance, rows[top : top + IMAGES_AT_ONCE])
            for left in range(0, len(columns), IMAGES_AT_ONCE):
                b = _recalled(appearance, columns[left : left + IMAGES_AT_ONCE], recent)
                block = found[top : top + IMAGES_AT_ONCE, left : left + IMAGES_AT_ONCE]
                if device == "cpu":
                    patch_matching.on_cpu(a, b, block)
                else:
                    patch_matching.on_torch(a, b, block, device)
                bar.update(block.size)
    return found
