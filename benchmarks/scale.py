"""The cache at VERI-Wild's size and at a tenth of it, with generated labels and small stand-in features."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.timing import Work, machine, show, take_turns
from pipeline.cache import filling
from pipeline.cache.folder import Cache
from pipeline.datasets.images import digest
from pipeline.execution.runner import Resources
from pipeline.heads import make_head
from pipeline.heads.base import Job
from pipeline.networks import features
from pipeline.networks.entry import PAIR_TYPES
from pipeline.protocol.pairs import TRAIN, VAL, draw_pairs
from pipeline.protocol.splits import Protocol
from pipeline.stages import extract, match
from pipeline.stages.run_pairs import open_pairs
from pipeline.storage.files import SETTLED_NS
from pipeline.storage.shards import write_shard
from pipeline.storage.store import image_keys
from pipeline.storage.usage import size_text

IMAGES, PAIRS = 416_000, 1_000_000
TYPES = ("sedan", "SUV", "minivan", "business purpose vehicle/MPV", "sedan", "SUV", "pickup truck", "minibus")


def _noise(count: int, dtype: str, *shape: int) -> np.ndarray:
    return (100 * np.random.default_rng(count).random((count, *shape))).astype(dtype)


def _stand_in_images(networks: list, folders: list[Path], images: list, *rest: object) -> filling.Written:
    keys, count = image_keys(key for _, key in images), len(images)
    columns = {"grid": _noise(count, "i1", 4, 4), "pooled": _noise(count, "f2", 8)}
    return {0: write_shard(folders[0], ".h5", keys, columns)}, {}


def _stand_in_pairs(engine: object, given: object, pairs: np.ndarray) -> features.Arrays:
    shapes = {"descriptors": (2, 2, 8), "positions": (2, 2, 2), "indices": (2, 2)}
    return {name: _noise(len(pairs), PAIR_TYPES[name], *shape) for name, shape in shapes.items()}


@dataclass(frozen=True)
class Scale:
    folder: Path
    weights: Path
    images: int
    pairs: int

    def build(self) -> None:
        """A tree in VERI-Wild's layout, ten images to a vehicle, through the real stages with stand-in networks."""
        rng, lines = np.random.default_rng(0), ["id/image;Camera ID;Time;Model;Type;Color"]
        for vehicle in range(self.images // 10):
            os.makedirs(folder := f"{self.folder}/data/images/{vehicle:05}")
            kind, colour = rng.choice(TYPES), rng.integers(12)
            for image, camera in enumerate(rng.integers(174, size=10), 10 * vehicle):
                Path(f"{folder}/{image:06}.jpg").write_text(digest(str(image).encode()))
                lines.append(f"{vehicle:05}/{image:06};{camera};2018-03-01 12:00:00;model;{kind};colour {colour}")
        (self.folder / "data/train_test_split").mkdir()
        (self.folder / "data/train_test_split/vehicle_info.txt").write_text("\n".join(lines))
        time.sleep(SETTLED_NS / 1e9)
        with patch.object(filling, "_write_images", _stand_in_images), patch.object(features, "match", _stand_in_pairs):
            self.extract()()
            self.match()()

    @property
    def cache(self) -> Cache:
        return Cache(self.folder / "cache")

    def draw(self) -> Work:
        return partial(draw_pairs, self.cache.extracted()[0].records, Protocol(self.pairs), np.asarray)

    def open(self) -> Work:
        return lambda: open_pairs(self.cache, self.cache.run())

    def extract(self) -> Work:
        return lambda: extract.extract(self.folder / "data", self.cache, Resources(self.weights), "dense")

    def match(self) -> Work:
        return lambda: match.match(self.cache, Resources(self.weights), match.MatchOptions(Protocol(self.pairs)))

    def epoch(self) -> Work:
        run, head = self.cache.run(), make_head("drnet-lg32", {"m": 0})
        pairs = open_pairs(self.cache, run)
        train, val = (pairs[run.pairs["split"] == split] for split in (TRAIN, VAL))
        return partial(head.fit, train, val, Job(epochs=1))


WORK: dict[str, Callable[[Scale], Work]] = {
    "Drawing pairs": Scale.draw,
    "Opening the cache": Scale.open,
    "extract with nothing to do": Scale.extract,
    "match with nothing to do": Scale.match,
    "An epoch of a small DRnet": Scale.epoch,
}


def run(data: Path, folder: Path, weights: Path, turns: int) -> None:
    sizes = {str(n): Scale(folder / str(n), weights, IMAGES // n, PAIRS // n) for n in (10, 1)}
    for scale in sizes.values():
        scale.build()

    def rows() -> Iterator[list[str]]:
        for title, make in WORK.items():
            contenders = {name: partial(make, scale) for name, scale in sizes.items()}
            small, large = take_turns(contenders, 1 if make is Scale.epoch else min(turns, 3)).values()
            cells = (f"{timing.median:.2f} s, {size_text(timing.peak)}" for timing in (small, large))
            yield [title, *cells, f"{large.median / small.median:.1f}x"]

    show(f"Scale, on {machine()}", ["Work", "A tenth", f"{IMAGES:,} images, {PAIRS:,} pairs", "Growth"], rows())
