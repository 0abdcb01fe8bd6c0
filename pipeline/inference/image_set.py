"""The features of images that arrive to be answered for: files through a cache, and the rest in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.cache.digests import digests, report_left_out
from pipeline.cache.filling import fill_images
from pipeline.cache.folder import Cache
from pipeline.datasets.images import ImageLike, decode, digest, read_bytes
from pipeline.execution.runner import Resources, map_batches
from pipeline.execution.runtime import Engine
from pipeline.networks import features
from pipeline.networks.features import Arrays, Features, Read
from pipeline.networks.presets import Networks


@dataclass
class ImageSet:
    features: Features
    keys: np.ndarray  # each distinct image's digest
    numbers: np.ndarray  # for each image given, its number here, or -1 if it is unreadable

    def in_order(self, pairs: np.ndarray) -> np.ndarray:
        """(n, 2) pairs with the lower digest first, as `match` has them, so that (A, B) is exactly (B, A)."""
        return np.take_along_axis(pairs, np.argsort(self.keys[pairs], 1), 1)


def _describe(networks: Networks, sources: Sequence[ImageLike], engine: Engine, batch: np.ndarray) -> Arrays:
    keys, prepared = [], []
    for source in (sources[i] for i in batch):
        data = read_bytes(source) if isinstance(source, str | os.PathLike) else None
        image = decode(data, source) if data else decode(source)
        prepared.append([features.prepare(network, image) for network in networks.extractors])
        keys.append(digest(data or prepared[-1][0]["pixels"].tobytes()))
    described = map(partial(features.describe, engine), networks.extractors, zip(*prepared))
    return {"key": np.array(keys)} | {name: column for arrays in described for name, column in arrays.items()}


def in_memory(networks: Networks, sources: Sequence[ImageLike], resources: Resources) -> ImageSet:
    """Refuses an unreadable image."""
    arrays = map_batches(resources, networks.extractors[-1], len(sources), partial(_describe, networks, sources))
    read = features.in_memory(arrays)
    return ImageSet(Features(networks, *[read] * len(networks.extractors)), arrays["key"], np.arange(len(sources)))


def _stored(networks: Networks, paths: Sequence[str], cache: Cache, resources: Resources) -> ImageSet:
    found, failed = digests(list(dict.fromkeys(paths)), cache.root)
    report_left_out(failed)
    one_path = {key: path for path, key in found.items()}
    unreadable = fill_images(cache, networks, [(path, key) for key, path in one_path.items()], resources)
    number = {key: i for i, key in enumerate(key for key, path in one_path.items() if path not in unreadable)}
    numbers = np.array([number.get(found.get(path, ""), -1) for path in paths], int)
    return ImageSet(cache.stored(networks, list(number)).features, np.array(list(number), str), numbers)


def _joined(first: Read, second: Read, count: int, column: str, index: np.ndarray) -> np.ndarray:
    late = index >= count
    rest = second(column, index[late] - count)
    rows = np.empty((*index.shape, *rest.shape[1:]), rest.dtype)
    rows[late] = rest
    if not late.all():
        rows[~late] = first(column, index[~late])
    return rows


def through_cache(networks: Networks, sources: Sequence[ImageLike], cache: Cache, resources: Resources) -> ImageSet:
    """Names an unreadable file and goes on without it."""
    paths = {i: os.path.abspath(s) for i, s in enumerate(sources) if isinstance(s, str | os.PathLike)}
    others = [i for i in range(len(sources)) if i not in paths]
    if not paths:
        return in_memory(networks, sources, resources)
    files = _stored(networks, list(paths.values()), cache, resources)
    if not others:
        return files
    rest, count = in_memory(networks, [sources[i] for i in others], resources), len(files.keys)
    numbers = np.r_[files.numbers, count + rest.numbers][np.argsort([*paths, *others])]
    reads = (partial(_joined, *both, count) for both in zip(files.features.reads, rest.features.reads))
    return ImageSet(Features(networks, *reads), np.r_[files.keys, rest.keys], numbers)
