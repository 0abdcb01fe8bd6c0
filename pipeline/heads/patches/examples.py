"""Training batches: vehicles of one type as two cameras might see them, and loose crops to find a vehicle in."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.random import Generator
from PIL import Image

from pipeline.datasets.images import square
from pipeline.errors import SameviewError
from pipeline.heads.base import Pairs, by_vehicle
from pipeline.heads.patches import cameras, scenes
from pipeline.networks.patches import framer
from pipeline.networks.table.patches import FRAMED, SHOWS

VEHICLES = 16  # in a batch
KEPT, KEPT_SIDE = 4096, 144  # decoded images held in memory
SCENE = 96  # the side at which the framer's examples are put together
BALANCE = 0.35  # a type's share of the batches grows with this power of its vehicles, so that a rare one is learned too
SHARED_BACKGROUND = 0.25  # of the batches
MILD = 0.22  # of the batches, from two good cameras. There the judge learns to ask more of good crops


def _as_seen(image: Image.Image, others: Sequence[Image.Image], rng: Generator, mild: bool = False) -> Image.Image:
    harshness = 0 if mild else rng.choice([0, 0.5, 1], p=[0.35, 0.25, 0.4])
    if not mild and rng.random() < 0.05 + 0.1 * harshness:
        image = scenes.occlude(image, others, rng)
    return cameras.record(cameras.relight(image, harshness, rng), harshness, rng)


def _to_frame(crop: Image.Image, others: Sequence[Image.Image], rng: Generator) -> tuple[np.ndarray, np.ndarray, int]:
    """The framer's input; its box as a centre and log shares of the sides; and what it shows."""
    shows, box = rng.choice(SHOWS, p=[0.73, 0.07, 0.2]), np.array([0, 0, 1, 1.0])
    if rng.random() < 0.15:  # as a camera overhead sees traffic
        crop = crop.transpose(Image.Transpose(int(rng.integers(1, 5))))
    if shows == "no vehicle":
        image = scenes.empty_road(others, SCENE, rng)
    elif shows == "too poor" or rng.random() < 0.25:
        image = scenes.reframe(crop, SCENE, 1, rng)
    elif rng.random() < 0.25:
        image = scenes.close_up(crop, SCENE, rng)
    else:
        size = (rng.uniform(0.38, 0.95) * np.exp(rng.normal(0, 0.13, 2))).clip(0.3, 1)
        corner = (1 - size) * rng.normal(0.5, 0.18, 2).clip(0, 1)
        box = np.concatenate([corner, corner + size])
        image = scenes.paste(scenes.reframe(crop, SCENE, 0.4, rng), scenes.background(others, SCENE, rng), box, rng)
    if shows == "too poor" or (shows == "no vehicle" and rng.random() < 0.2):
        image = cameras.ruin(cameras.relight(image, 0.5, rng), rng)
    else:
        image = _as_seen(image, others, rng)
    target = np.concatenate([box[:2] + box[2:] - 1, np.log(box[2:] - box[:2])])
    return square(image, framer.SIDE), target.astype("f4"), SHOWS.index(shows)


class Examples:
    def __init__(self, pairs: Pairs, read_image: Callable[[int], Image.Image]) -> None:
        positives = pairs.images[pairs.same]
        self._positives = by_vehicle(positives, pairs.labels["vehicle"][positives[:, 0]])
        if len(self._positives) < 2:
            raise SameviewError("The head needs two or more training vehicles with two images each. Add some.")
        types = pairs.labels["type"][[own[0, 0] for own in self._positives]]
        self._types = np.unique(types, return_inverse=True)[1]
        self._crop = lru_cache(KEPT)(lambda image: Image.fromarray(square(read_image(image), KEPT_SIDE)))
        self.steps = math.ceil(len(self._positives) / VEHICLES)  # in an epoch

    def batches(self, rng: Generator) -> list[np.ndarray]:
        """An epoch of (vehicles, 2) image numbers. A type with too few vehicles is filled up from the others."""
        shares = np.bincount(self._types) ** BALANCE
        batches = []
        for kind in rng.choice(len(shares), self.steps, p=shares / shares.sum()):
            chosen = np.argsort((self._types != kind) + rng.random(len(self._types)))[:VEHICLES]
            offered = [self._positives[vehicle] for vehicle in chosen]
            picks = rng.integers([len(own) for own in offered])
            batches.append(np.stack([own[pick] for own, pick in zip(offered, picks)]))
        return batches

    def load(self, batch: np.ndarray, rng: Generator) -> list[np.ndarray]:
        """Each vehicle's two crops in turn, as (2 vehicles, 128, 128, 3); then the framer's inputs and targets."""
        pairs = ([self._crop(image) for image in rng.permutation(pair).tolist()] for pair in batch)
        crops = [crop for pair in pairs for crop in scenes.disguise(pair, rng)]
        scene = scenes.background(crops, KEPT_SIDE, rng) if rng.random() < SHARED_BACKGROUND else None
        mild, seen = rng.random() < MILD, []
        for crop in crops:
            if scene:
                margin = rng.uniform(0, 0.14)
                crop = scenes.paste(crop, scene, np.array([margin, margin, 1 - margin, 1 - margin]), rng)
            strength = 0.25 if mild else rng.choice([0.4, 1])
            seen.append(_as_seen(scenes.reframe(crop, FRAMED, strength, rng), crops, rng, mild))
        to_frame = zip(*(_to_frame(crop, crops, rng) for crop in crops))
        return [np.stack([np.asarray(image) for image in seen]), *map(np.stack, to_frame)]
