"""What a head is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.heads.vectors import centre_prior, cosine, unit
from pipeline.networks.entry import GRID, Arrays
from pipeline.networks.features import Read, cells
from pipeline.networks.presets import Network


@dataclass(frozen=True)
class Pairs:
    """Pairs of images, read from the cache only when asked for. Labels are there for training alone."""

    images: np.ndarray  # (n, 2) image numbers
    rows: np.ndarray  # (n,) pair records
    features: Read
    records: Read
    same: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # (n,)
    labels: Arrays = field(default_factory=dict)  # by image: vehicle, and camera, type and view, or -1 if unknown

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> "Pairs":
        same = self.same[index] if len(self.same) else self.same
        return replace(self, images=self.images[index], rows=self.rows[index], same=same)

    def image(self, column: str) -> np.ndarray:
        """(n, 2, ...): pooled, grid, thumbnail, size, positions, scores or descriptors."""
        return self.features(column, self.images)

    def pair(self, column: str) -> np.ndarray:
        """(n, ...): descriptors, positions, indices, scores, matches or match_scores."""
        return self.records(column, self.rows)

    def batches(self, size: int) -> Iterator["Pairs"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def map(self, function: Callable[["Pairs"], np.ndarray], size: int = 128) -> np.ndarray:
        return np.concatenate([function(batch) for batch in self.batches(size)])

    def sample(self, most: int, seed: int) -> "Pairs":
        return self[np.sort(np.random.default_rng(seed).permutation(len(self))[:most])]


def by_vehicle(rows: np.ndarray, vehicles: np.ndarray) -> list[np.ndarray]:
    """Each vehicle's rows, in their order. `vehicles` has a number for each row."""
    order = np.argsort(vehicles, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(vehicles[order])) + 1)


@dataclass(frozen=True)
class Job:
    seed: int = 0
    epochs: int | None = None
    checkpoint: Path | None = None
    weights: Path | None = None  # the user's folder of pretrained weights
    # An image by its number, for a head that `reads_images`. It may be called from several threads.
    read_image: Callable[[int], Image.Image] | None = None


class Flaw(IntEnum):
    """Why a crop cannot be compared. Of a pair's two flaws, the higher one counts."""

    NONE = 0
    TOO_POOR = 1
    NO_VEHICLE = 2
    FEATURELESS = 3


@dataclass(frozen=True)
class Explanation:
    """What a verdict on one pair rests on. Axis 0 is the image, and points are (x, y), from -1 to 1 across it."""

    matches: np.ndarray  # (2, M, 2), the two ends of each match, best first
    fitting: np.ndarray  # (M,), whether each fits the one warp that aligns the images
    disagreement: np.ndarray  # (2, GRID, GRID), from 0 to 1, over the boxes
    boxes: np.ndarray  # (2, 2, 2), the top left and bottom right of the part that was compared

    def swapped(self) -> "Explanation":
        return Explanation(self.matches[::-1], self.fitting, self.disagreement[::-1], self.boxes[::-1])


class Head(ABC):
    @dataclass(frozen=True)
    class Options:
        pass

    # Whether `score` already gives log-odds, which calibration then moves only as far as the evidence warrants.
    log_odds = False
    # A remark that the report prints with this head's rows.
    remark = ""
    # Whether `fit` learns an encoder from the images themselves, which must then still be there.
    reads_images = False
    # Whether `--epochs` means anything to it.
    takes_epochs = False
    # The most pairs that `score` is given, whose arrays are then in memory together.
    pairs_at_once = 128

    def __init__(self, options: Any) -> None:
        self.options = options
        self.device = "cpu"
        self.arrays: Arrays = {}  # all that `fit` learns: this is what a model file holds
        # A learned network of one image, if `fit` makes one. The model file holds it too. `score` then reads that
        # network's columns and nothing else, and they are computed once for each image, and cached.
        self.encoder: Network | None = None
        self.inherited = np.empty(0, "u8")  # the `learned_from` of a model that `fit` started from
        self.diagnostics: Arrays = {}  # curves and pictures for the report

    @abstractmethod
    def fit(self, train: Pairs, val: Pairs, job: Job) -> None: ...

    @abstractmethod
    def score(self, pairs: Pairs) -> np.ndarray:
        """(n,) for a batch, higher for the same vehicle, and equal for (A, B) and (B, A)."""

    # A head with an encoder may know better than the three defaults below.

    def flaws(self, features: Read, images: np.ndarray) -> np.ndarray:
        """A `Flaw` for each image, in the shape of `images`."""
        return np.zeros(images.shape, int)

    def appearance(self, features: Read, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a search shortlists by: unit vectors (n, N, D) and weights (n, N), of a grid's cells or of the whole."""
        if self.encoder:
            return unit(features("embedding", images).astype("f4"))[:, None], np.ones((len(images), 1), "f4")
        return features("grid", images), np.tile(centre_prior(cells(GRID)), (len(images), 1))

    def explain(self, pair: Pairs) -> Explanation | None:
        """None if the head compares no places."""
        if self.encoder:
            return None
        from pipeline.heads.fusion.explanation import from_matches

        return from_matches(pair)


class EmbeddingHead(Head):
    """A head whose score is the cosine of one vector for each image, so that a matrix product scores a gallery."""

    @abstractmethod
    def embed(self, features: Read, images: np.ndarray) -> np.ndarray:
        """(..., d), for image numbers of any shape."""

    def score(self, pairs: Pairs) -> np.ndarray:
        return cosine(self.embed(pairs.features, pairs.images))
