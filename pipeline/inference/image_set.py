"""The features of images that arrive to be answered for: files through a cache, and the rest in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pipeline.cache.digests import digests
from pipeline.cache.filling import fill_images, fill_pairs
from pipeline.cache.folder import Cache
from pipeline.cache.indexing import report_left_out
from pipeline.cache.stored import Stored
from pipeline.datasets.images import ImageLike, Unreadable, decode, digest, read_bytes
from pipeline.execution.extraction import File, extract
from pipeline.execution.runner import Resources, Work, collect, map_batches
from pipeline.execution.runtime import Engine
from pipeline.inference.shortlist import Recent
from pipeline.networks import features
from pipeline.networks.entry import Arrays
from pipeline.networks.features import Features, Read
from pipeline.networks.presets import Networks


@dataclass(frozen=True)
class ImageSet:
    """Distinct, readable images, numbered as they first appear, with those that a cache holds before the rest."""

    features: Features
    keys: np.ndarray  # each one's digest
    numbers: np.ndarray  # for each image given, its number here, which copies share, or -1 if it is unreadable
    stored: Stored | None = None
    recent: Recent = field(default_factory=dict)  # what the shortlist last made of them

    def in_order(self, pairs: np.ndarray) -> np.ndarray:
        """(n, 2) pairs with the lower digest first, as `match` has them, so that (A, B) is exactly (B, A)."""
        return np.take_along_axis(pairs, np.argsort(self.keys[pairs], 1), 1)

    def pair_records(self, pairs: np.ndarray, resources: Resources, cache: Cache | None = None) -> Read:
        """A row for each of the (n, 2) pairs. Given the cache that has the files, pairs of files go through it."""
        if not (cache and self.stored):
            return self._matched(pairs, resources)
        of_files = (pairs < len(self.stored.keys)).all(1)
        if not of_files.any():
            return self._matched(pairs, resources)
        store = fill_pairs(cache, self.stored, pairs[of_files], resources)
        kept = store.rows(self.stored.pair_keys(pairs[of_files])).read
        if of_files.all():
            return kept
        rest, count = self._matched(pairs[~of_files], resources), int(of_files.sum())
        place = np.argsort(np.argsort(~of_files, kind="stable"))  # with the pairs of files first
        return lambda column, index: _joined(kept, rest, count, column, place[index])

    def _matched(self, pairs: np.ndarray, resources: Resources) -> Read:
        def match(engine: Engine, batch: np.ndarray) -> Arrays:
            return features.match(engine, self.features, pairs[batch])

        assert self.features.networks.matcher
        return features.in_memory(map_batches(resources, self.features.networks.matcher, len(pairs), match))


def _joined(first: Read, second: Read, count: int, column: str, index: np.ndarray) -> np.ndarray:
    """Reads as if the rows of `second` came after the `count` rows of `first`."""
    late = index >= count
    rest = second(column, index[late] - count)
    rows = np.empty((*index.shape, *rest.shape[1:]), rest.dtype)
    rows[late] = rest
    if not late.all():
        rows[~late] = first(column, index[~late])
    return rows


def _numbered(keys: Sequence[str | None], distinct: Sequence[str]) -> np.ndarray:
    number: dict[str | None, int] = {key: place for place, key in enumerate(distinct)}
    return np.array([number.get(key, -1) for key in keys], int)


def _identified(source: ImageLike) -> tuple[str, File | ImageLike]:
    """A digest that copies share, of a file's bytes or of an image's pixels, and what to extract from."""
    if isinstance(source, str | os.PathLike):
        file = File(os.fspath(source), digest(read_bytes(source)))
        return file.digest, file
    image = decode(source)
    return digest(repr(image.size).encode() + image.tobytes()), source


def _computed(
    networks: Networks, sources: Sequence[ImageLike], resources: Resources
) -> tuple[ImageSet, dict[int, Unreadable]]:
    """The set, and the fault of each source that is left out of it."""
    keys: list[str | None] = [None] * len(sources)
    distinct: dict[str, File | ImageLike] = {}
    faults = {}
    for place, source in enumerate(sources):
        try:
            key, identified = _identified(source)
        except Unreadable as error:
            faults[place] = error
        else:
            keys[place] = key
            distinct.setdefault(key, identified)

    extractors, todo = networks.extractors, list(distinct.items())

    def arguments(share: np.ndarray) -> tuple:
        return [todo[i][1] for i in share], np.ones((len(share), len(extractors)), bool)

    results = collect(resources, Work(extractors, len(todo), extract, arguments)) if todo else []
    reasons = {todo[share[i]][0]: reason for share, found in results for i, reason in found.unreadable.items()}
    faults |= {place: Unreadable(sources[place], reasons[key]) for place, key in enumerate(keys) if key in reasons}
    by_network = zip(*(found.records for _, found in results if found.images[0]))
    reads = [features.in_memory(features.stack(records)) for records in by_network]
    usable = [key for key in distinct if key not in reasons]
    return ImageSet(Features(networks, *reads), np.array(usable, str), _numbered(keys, usable)), faults


def in_memory(networks: Networks, sources: Sequence[ImageLike], resources: Resources) -> ImageSet:
    """Keeps nothing on disk, and refuses an unreadable image."""
    images, faults = _computed(networks, sources, resources)
    if faults:
        raise faults[min(faults)]
    return images


def _stored(networks: Networks, paths: Sequence[str], cache: Cache, resources: Resources) -> ImageSet:
    found, failed = digests(list(dict.fromkeys(paths)), cache.root)
    report_left_out(failed)
    one_path = {key: path for path, key in found.items()}
    unreadable = fill_images(cache, networks, [(path, key) for key, path in one_path.items()], resources)
    usable = [key for key, path in one_path.items() if path not in unreadable]
    stored = cache.stored(networks, usable)
    return ImageSet(stored.features, np.array(usable, str), _numbered(list(map(found.get, paths)), usable), stored)


def through_cache(
    networks: Networks,
    sources: Sequence[ImageLike],
    cache: Cache,
    resources: Resources,
    names: Sequence[str] | None = None,
) -> ImageSet:
    """Names each unreadable image and goes on without it. One in memory goes by its number, or by its `names`."""
    paths = {place: os.path.abspath(s) for place, s in enumerate(sources) if isinstance(s, str | os.PathLike)}
    others = [place for place in range(len(sources)) if place not in paths]
    rest, faults = _computed(networks, [sources[place] for place in others], resources)
    reasons = {others[number]: fault.reason for number, fault in sorted(faults.items())}
    report_left_out({names[place] if names else f"image {place}": reason for place, reason in reasons.items()})
    if not paths:
        return rest

    files = _stored(networks, list(paths.values()), cache, resources)
    count, numbers = len(files.keys), np.empty(len(sources), int)
    numbers[list(paths)] = files.numbers
    numbers[others] = np.where(rest.numbers < 0, -1, count + rest.numbers)
    if not len(rest.keys):
        return replace(files, numbers=numbers)
    keys = np.concatenate([files.keys, rest.keys])
    reads = (partial(_joined, *both, count) for both in zip(files.features.reads, rest.features.reads))
    return ImageSet(Features(networks, *reads), keys, numbers, files.stored)
