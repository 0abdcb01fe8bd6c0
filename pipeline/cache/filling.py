"""Computes the image and pair entries that a cache lacks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.cache.digests import report_left_out
from pipeline.cache.folder import Cache, Stored
from pipeline.datasets.images import Unreadable, decode, digest, read_bytes
from pipeline.errors import SameviewError
from pipeline.execution.runner import Resources, Task, Tick, announce, run_tasks
from pipeline.execution.runtime import Engine
from pipeline.networks import features
from pipeline.networks.presets import Network, Networks
from pipeline.storage.shards import Shard, write_shard
from pipeline.storage.store import image_keys

Written = tuple[dict[int, Shard], dict[str, str]]  # by network; and why each unreadable path is


def _write_images(
    networks: Sequence[Network],
    folders: Sequence[Path],
    images: Sequence[tuple[str, str]],
    lacking: np.ndarray,
    engine: Engine,
    tick: Tick,
) -> Written:
    """One task: decodes each (path, digest) once, and writes a shard for each network that lacks some."""
    if not folders[0].parent.parent.is_dir():
        raise SameviewError(f"A worker cannot see {folders[0].parent.parent}. Put the cache on a shared file system.")
    keys: list[list[str]] = [[] for _ in networks]
    results: list[list[features.Arrays]] = [[] for _ in networks]
    unreadable = {}
    step = engine.batch(networks[-1])
    for start in range(0, len(images), step):
        batches: list[list[features.Arrays]] = [[] for _ in networks]
        for (path, key), lacks in zip(images[start : start + step], lacking[start : start + step]):
            try:
                data = read_bytes(path)
            except Unreadable as error:
                raise SameviewError(f"{path} was read a moment ago, but now {error.reason}. Run this again.") from None
            if digest(data) != key:
                raise SameviewError(f"{path} changed while it was being read. Run this again.")
            try:
                image = decode(data)
            except Unreadable as error:
                unreadable[path] = error.reason
                continue
            for number in np.flatnonzero(lacks).tolist():
                batches[number].append(features.prepare(networks[number], image))
                keys[number].append(key)
        for network, batch, result in zip(networks, batches, results):
            if batch:
                result.append(features.describe(engine, network, batch))
        tick(min(step, len(images) - start))
    shards = {
        number: write_shard(folders[number], ".h5", image_keys(keys[number]), features.stack(result))
        for number, result in enumerate(results)
        if result
    }
    return shards, unreadable


def fill_images(
    cache: Cache, networks: Networks, images: Sequence[tuple[str, str]], resources: Resources
) -> dict[str, str]:
    """Computes what the cache lacks for these (path, digest). Returns why each unreadable path is."""
    stores = [cache.store(network) for network in networks.extractors]
    for store in stores:
        store.discard(store.damaged)
    keys = image_keys(key for _, key in images)
    lacking = np.stack([store.find(keys) < 0 for store in stores], 1)
    todo = np.flatnonzero(lacking.any(1))
    size = int(lacking.sum(0) @ [features.record_bytes(network) for network in networks.extractors])
    announce(cache.root, "image", len(images), len(todo), size)
    unreadable: dict[str, str] = {}

    def make(share: np.ndarray) -> Task[Written]:
        folders = [store.folder for store in stores]
        return partial(
            _write_images, networks.extractors, folders, [images[i] for i in todo[share]], lacking[todo[share]]
        )

    def done(written: Written) -> None:
        for number, shard in written[0].items():
            stores[number].add(shard)
        unreadable.update(written[1])

    if len(todo):
        run_tasks(resources, networks.extractors[-1], len(todo), make, done)
        for store in stores:
            store.save()
    unreadable = dict(sorted(unreadable.items()))
    report_left_out(unreadable)
    return unreadable


def _write_pairs(folder: Path, stored: Stored, pairs: np.ndarray, engine: Engine, tick: Tick) -> Shard:
    """One task. It reads its own features, so none pass through a cluster's client."""
    assert stored.networks.matcher
    step, results = engine.batch(stored.networks.matcher), []
    for start in range(0, len(pairs), step):
        results.append(features.match(engine, stored.features, pairs[start : start + step]))
        tick(min(step, len(pairs) - start))
    return write_shard(folder, ".zarr", stored.pair_keys(pairs), features.stack(results))


def fill_pairs(cache: Cache, stored: Stored, pairs: np.ndarray, resources: Resources) -> None:
    """Matches those of the (n, 2) pairs that the cache lacks, each once."""
    matcher = stored.networks.matcher
    assert matcher
    store = cache.store(matcher)
    store.discard(store.damaged)
    distinct = pairs[np.sort(np.unique(pairs @ [len(stored.keys), 1], return_index=True)[1])]
    todo = distinct[store.find(stored.pair_keys(distinct)) < 0]
    announce(cache.root, "pair", len(distinct), len(todo), len(todo) * features.record_bytes(matcher))

    def make(share: np.ndarray) -> Task[Shard]:
        images, renumbered = np.unique(todo[share], return_inverse=True)
        return partial(_write_pairs, store.folder, stored.take(images), renumbered.reshape(-1, 2))

    if len(todo):
        run_tasks(resources, matcher, len(todo), make, store.add)
        store.save()
