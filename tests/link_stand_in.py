"""A scorer that knows a crop's vehicle from its file's name, so that a study of any size needs no network."""

import os
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.datasets.images import digest
from pipeline.datasets.synthetic_study import write_cameras
from pipeline.heads.base import Flaw

WIDTH = 48
FLAWS = {"blank.jpg": Flaw.NO_VEHICLE, "poor.jpg": Flaw.TOO_POOR}


class StandIn:
    """Crops are named VEHICLE-ANYTHING.jpg. Every fifth vehicle is a van, and vans look more alike."""

    title = "stand-in 1"

    def __init__(self, noise=0.6):
        self.cache, self.noise, self.work = Cache(Path("cache")), noise, Counter()
        self.identity = f"noise {noise}"

    @contextmanager
    def images(self, sources):
        self.work["crops"] += len(sources)
        names = [os.path.basename(source) for source in sources]
        vehicles = np.array([int(name.split("-")[0]) for name in names])
        looks = np.random.default_rng(0).normal(size=(vehicles.max() + 1, WIDTH))
        looks[::5] = 0.8 * looks[::5] + 0.6 * np.sign(looks[0])
        vectors = looks[vehicles] + self.noise * np.random.default_rng(1).normal(size=(len(names), WIDTH))
        yield SimpleNamespace(
            numbers=np.where(["unreadable" in name for name in names], -1, np.arange(len(names))),
            keys=np.array([digest(os.fsencode(source)) for source in sources]),
            vectors=vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
            names=names,
        )

    def embeddings(self, images, numbers):
        coarse = images.vectors[numbers, : WIDTH // 3]
        return coarse / np.linalg.norm(coarse, axis=1, keepdims=True)

    def similarities(self, images, rows, columns):
        self.work["similarities"] += len(rows) * len(columns)
        return images.vectors[rows] @ images.vectors[columns].T

    def log_odds(self, images, pairs):
        self.work["log_odds"] += len(np.unique(pairs, axis=0))
        return -4 + 24 * images.vectors[pairs].prod(1).sum(1).clip(0) ** 2

    def flaw_codes(self, images, numbers):
        return np.array([FLAWS.get(images.names[number].rpartition("-")[2], Flaw.NONE) for number in numbers])


def cameras(times, names=lambda camera, vehicle: [f"{vehicle}-{camera}.jpg"], timed=True):
    """The manifests of a study in the current folder. Its crops are empty files."""

    def crops(camera, vehicle):
        for name in (own := names(camera, vehicle)):
            os.close(os.open(name, os.O_CREAT))
        return own

    return write_cameras(Path(), times, crops, timed)
