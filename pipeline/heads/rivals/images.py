"""Training images: loading, augmenting, and drawing batches of vehicles."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from pipeline.datasets.images import square
from pipeline.errors import SameviewError
from pipeline.heads.base import by_vehicle

KEPT_BYTES = 2**28  # of decoded images
PADDING = 10 / 256  # of the side
ERASED_AREA, ERASED_ASPECT = (0.02, 0.4), (0.3, 1 / 0.3)
MEAN_COLOUR = (124, 116, 104)  # ImageNet's


def _erase(pixels: np.ndarray, rng: np.random.Generator) -> None:
    """Random erasing (Zhong et al., 2020), in place."""
    size = height = width = len(pixels)
    while max(height, width) >= size:
        area, aspect = rng.uniform(*ERASED_AREA) * size**2, rng.uniform(*ERASED_ASPECT)
        height, width = round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)
    top, left = rng.integers(size - height + 1), rng.integers(size - width + 1)
    pixels[top : top + height, left : left + width] = MEAN_COLOUR


def augment(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A copy of (S, S, 3) that is padded and cropped, and flipped and partly erased half of the time each."""
    size, padding = len(pixels), round(PADDING * len(pixels))
    if rng.random() < 0.5:
        pixels = pixels[:, ::-1]
    top, left = rng.integers(2 * padding + 1, size=2)
    pixels = np.pad(pixels, [(padding, padding), (padding, padding), (0, 0)])[top : top + size, left : left + size]
    if rng.random() < 0.5:
        _erase(pixels, rng)
    return pixels


class Loader:
    """Image numbers (n,) to augmented pixels (n, size, size, 3). Several threads may call it."""

    def __init__(self, read_image: Callable[[int], Image.Image], size: int) -> None:
        self._pixels = lru_cache(KEPT_BYTES // (3 * size**2))(lambda number: square(read_image(number), size))

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.stack([augment(self._pixels(int(number)), rng) for number in images])


class VehicleSampler:
    """Batches of a few vehicles by a few images each, as a batch-hard triplet loss needs. An epoch is about a pass."""

    def __init__(self, images: np.ndarray, vehicle_of: np.ndarray, vehicles: int, instances: int) -> None:
        """`vehicle_of` has a vehicle's number for each image of the data set."""
        if min(vehicles, instances) < 2:
            raise SameviewError("A batch needs 2 or more vehicles, and 2 or more instances of each. Raise the option.")
        self.groups = by_vehicle(images, vehicle_of[images])
        counts = np.array([len(group) for group in self.groups])
        if (counts >= 2).sum() < 2:
            raise SameviewError(
                f"This head learns from vehicles with 2 or more images each, and training has {(counts >= 2).sum()}. "
                "Add images of each vehicle, with its name in the vehicle column, or train a head that learns from "
                "pairs, such as fusion."
            )
        self.vehicles, self.instances = min(vehicles, len(counts)), instances
        self.turns = np.maximum(counts // instances, 1)  # of each vehicle in an epoch
        self.steps = math.ceil(self.turns.sum() / self.vehicles)

    def __call__(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Each batch is (2, vehicles * instances): image numbers, and their vehicles' places in `groups`."""
        shuffled = [rng.permutation(group) for group in self.groups]
        taken, batches = np.zeros_like(self.turns), []
        for _ in range(self.steps):
            # By the turns that each has left. Those with none fill the last batches.
            chances = np.maximum(self.turns - taken, 1e-6)
            chosen = rng.choice(len(chances), self.vehicles, replace=False, p=chances / chances.sum())
            places = taken[chosen, None] * self.instances + np.arange(self.instances)
            images = [shuffled[vehicle].take(own, mode="wrap") for vehicle, own in zip(chosen, places)]
            batches.append(np.stack([np.concatenate(images), chosen.repeat(self.instances)]))
            taken[chosen] += 1
        return batches
