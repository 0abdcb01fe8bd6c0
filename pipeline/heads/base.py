"""What a head is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pipeline.networks.features import Arrays, Read
from pipeline.networks.presets import Network


@dataclass(frozen=True)
class Pairs:
    """Pairs of images, read from the cache only when asked for. Labels are there for training alone."""

    images: np.ndarray  # (n, 2) image numbers
    rows: np.ndarray  # (n,) pair records
    features: Read
    records: Read
    same: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # (n,)
    labels: Arrays = field(default_factory=dict)  # vehicle, camera and view numbers by image; -1 is unknown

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


@dataclass(frozen=True)
class Job:
    seed: int = 0
    epochs: int | None = None
    checkpoint: Path | None = None
    weights: Path | None = None  # the user's folder of pretrained weights
    # An image by its number, for a head that `reads_images`. It may be called from several threads.
    read_image: Callable[[int], Image.Image] | None = None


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

    def __init__(self, options: Any) -> None:
        self.options = options
        self.device = "cpu"
        self.arrays: Arrays = {}  # all that `fit` learns: this is what a model file holds
        # A learned network of one image, if `fit` makes one. The model file holds it too. `score` then reads that
        # network's columns and nothing else, and they are computed once for each image, and cached.
        self.encoder: Network | None = None
        self.diagnostics: Arrays = {}  # curves and pictures for the report

    @abstractmethod
    def fit(self, train: Pairs, val: Pairs, job: Job) -> None: ...

    @abstractmethod
    def score(self, pairs: Pairs) -> np.ndarray:
        """(n,) for a batch, higher for the same vehicle, and equal for (A, B) and (B, A)."""
