"""pairs: what `extract DATA` and `match` would work on, as a table. Another tool trains on its `train` rows."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.cache.datasets import content_of
from pipeline.cache.folder import Cache
from pipeline.cache.indexing import index_dataset, report_left_out, require_images
from pipeline.cache.state import MatchOptions
from pipeline.datasets.images import THUMBNAIL, Unreadable, decode, square
from pipeline.datasets.records import Dataset
from pipeline.errors import log
from pipeline.execution.extraction import File, prepare_image
from pipeline.progress import progress
from pipeline.protocol.colours import Thumbnails
from pipeline.stages.choices import Changes, last_pairs, match_options
from pipeline.stages.pairs import Pair, choose_pairs, describe, spelt_out
from pipeline.storage.store import image_keys


def _lack_features(cache: Cache, dataset: Dataset) -> np.ndarray:
    """A mask of the records."""
    if not cache.state.extract:
        return np.ones(len(dataset.records), bool)
    return cache.store(cache.state.extract.networks.backbone).find(image_keys(dataset.digests)) < 0


def _readable(cache: Cache, dataset: Dataset) -> Dataset:
    """An image that has features needs no trial decoding."""
    doubtful = [dataset.records[image].path for image in np.flatnonzero(_lack_features(cache, dataset))]
    unreadable = {}
    with progress("decode", len(doubtful), "image") as bar:
        for path in doubtful:
            try:
                decode(path)
            except Unreadable as error:
                unreadable[path] = error.reason
            bar.update()
    report_left_out(unreadable)
    return require_images(dataset.without(unreadable))


def _thumbnails(cache: Cache, dataset: Dataset) -> Thumbnails:
    """Those that `extract` stores, which depend on how the cache's backbone has an image decoded."""
    backbone = cache.state.extract.networks.backbone if cache.state.extract else None
    if backbone and not _lack_features(cache, dataset).any():
        stored = cache.store(backbone).rows(image_keys(dataset.digests))
        return lambda images: stored.read("thumbnail", np.array(images))

    def thumbnail(image: int) -> np.ndarray:
        record = dataset.records[image]
        if not backbone:
            return square(decode(record.path), THUMBNAIL)
        return prepare_image([backbone], File(record.path, record.digest))[0]["thumbnail"]

    return lambda images: np.stack([thumbnail(image) for image in images])


def _as_if_extracted(cache: Cache, dataset: Dataset) -> Cache:
    """The cache with this as its data set, in memory only. That decides what it recalls of the last match."""
    imagined = copy(cache)
    if last := cache.state.extract:
        extract = replace(last, content=content_of(dataset), source=dataset.source)
        imagined.state = replace(cache.state, extract=extract)
    return imagined


def pair_table(
    data: Path, cache: Cache, changes: Changes, levels: Sequence[str] = ()
) -> tuple[Sequence[str], Iterator[tuple[str | int, ...]]]:
    """The header and the rows. It runs no network."""
    dataset = _readable(cache, index_dataset(data, cache.root, levels))
    cache = _as_if_extracted(cache, dataset)
    options = match_options(cache.state, MatchOptions(), changes)
    if (pairs := last_pairs(cache, options)) is None:
        pairs = choose_pairs(cache, dataset, options, _thumbnails(cache, dataset))
    log.info("Pairs: %s.", describe(pairs))
    header = [name for name in Pair._fields if name != "fold" or pairs["fold"].any()]
    rows = spelt_out(pairs, dataset.records)
    return header, ((pair.image0, pair.image1, int(pair.same), *pair[3 : len(header)]) for pair in rows)
