"""A cache from Python. Lists hold named tuples of plain values, which `pandas.DataFrame` takes as they are."""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run
from pipeline.datasets.images import Unreadable, digest, read_bytes
from pipeline.errors import SameviewError
from pipeline.heads.calibration import sigmoid
from pipeline.networks.features import Features
from pipeline.protocol.pairs import TRAIN
from pipeline.stages.pairs import Pair, spelt_out
from pipeline.stages.results import named, saved_results


class LabelledImage(NamedTuple):
    """A label is empty where it is unknown."""

    path: str
    vehicle: str
    camera: str
    type: str
    color: str
    view: str


class Score(NamedTuple):
    head: str
    seed: int
    image0: str
    image1: str
    same: bool  # the truth
    kind: str
    split: str
    fold: int
    score: float  # calibrated log-odds: above 0, the head says "same"
    probability: float


class CacheReader:
    """The data set and pairs that were current when it was opened. Start with `open_cache`."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._dataset, self._networks = cache.extracted()
        self._numbers = {record.path: number for number, record in enumerate(self._dataset.records)}

    @cached_property
    def _run(self) -> Run:
        return self._cache.run()

    @cached_property
    def _features(self) -> Features:
        return self._cache.stored(self._networks, self._dataset.digests).features

    @cached_property
    def _numbers_by_digest(self) -> dict[str, int]:
        return {key: number for number, key in enumerate(self._dataset.digests)}

    def _number(self, path: str) -> int | None:
        if path in self._numbers or path in self._dataset.left_out:
            return self._numbers.get(path)
        try:
            return self._numbers_by_digest.get(digest(read_bytes(path)))
        except Unreadable:
            return None

    def images(self) -> list[LabelledImage]:
        return [LabelledImage(r.path, r.vehicle, r.camera, r.type, r.color, r.view) for r in self._dataset.records]

    def features(self, image: str | os.PathLike[str]) -> dict[str, np.ndarray]:
        """All that `extract` stored of an image, by column. It is found by its path, or else by its content."""
        path = os.path.abspath(image)
        if (number := self._number(path)) is None:
            why = self._dataset.left_out.get(path, f"it is not an image of {self._dataset.source}")
            raise SameviewError(f"The cache has no features of {path}: {why}. `images()` lists those that it has.")
        columns = (column for network in self._networks.extractors for column in network.columns)
        with self._cache.reading():
            return {column: self._features(column, np.array([number]))[0] for column in columns}

    def pairs(self) -> list[Pair]:
        """Those of the last `match`, of every split."""
        return list(spelt_out(self._run.pairs, self._dataset.records))

    def heads(self) -> list[str]:
        """The names that `scores` takes: the report's rows, with one for each seed."""
        return [result.name for result in saved_results(self._run)]

    def scores(self, head: str | None = None) -> list[Score]:
        """One head's, or every head's, for each pair outside training."""
        results, pairs = saved_results(self._run), self._run.pairs
        held = list(spelt_out(pairs[pairs["split"] != TRAIN], self._dataset.records))
        return [
            Score(result.name, result.seed, *pair, log_odds, probability)
            for result in (results if head is None else [named(results, head)])
            for pair, log_odds, probability in zip(held, result.log_odds.tolist(), sigmoid(result.log_odds).tolist())
        ]


def open_cache(folder: str | os.PathLike[str] | None = None) -> CacheReader:
    """By default, SAMEVIEW_CACHE or `cache`. It runs no network."""
    return CacheReader(Cache(Path(folder or os.environ.get("SAMEVIEW_CACHE") or "cache").absolute()))
