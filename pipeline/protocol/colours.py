"""Finds vehicles of a like colour, where colours are not labelled."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.progress import progress

BATCH = 256  # thumbnails in memory at once

Thumbnails = Callable[[Sequence[int]], np.ndarray]


def histograms(thumbnails: np.ndarray) -> np.ndarray:
    """Unit-length 6×6×6 colour histograms of the middle of (n, 64, 64, 3) images, where the vehicle is."""
    levels = thumbnails[:, 8:-8, 8:-8] // 43
    bins = (levels[..., 0] * 36 + levels[..., 1] * 6 + levels[..., 2]).reshape(len(thumbnails), -1)
    return np.stack([np.sqrt(np.bincount(row, minlength=216) / len(row), dtype=np.float32) for row in bins])


class Colours:
    """Images' histograms, each computed when it is first asked for."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        self.thumbnails = thumbnails
        self.known: dict[int, np.ndarray] = {}

    def __call__(self, images: Sequence[int]) -> np.ndarray:
        new = [image for image in images if image not in self.known]
        with progress("colours", len(new), "image") as bar:
            for start in range(0, len(new), BATCH):
                batch = new[start : start + BATCH]
                self.known.update(zip(batch, histograms(self.thumbnails(batch))))
                bar.update(len(batch))
        return np.stack([self.known[image] for image in images])


def nearest(queries: np.ndarray, pool: np.ndarray, count: int) -> np.ndarray:
    """For each of (q, 216) histograms, the places of its `count` nearest in an (n, 216) pool. Ties go to the first."""
    similarity = queries @ pool.T
    found = []
    for _ in range(min(count, len(pool))):  # a few passes are quicker than a partition
        found.append(similarity.argmax(1))
        similarity[np.arange(len(queries)), found[-1]] = -np.inf
    return np.stack(found, 1)
