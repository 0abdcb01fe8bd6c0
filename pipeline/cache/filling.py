"""Computes the image and pair entries that a cache lacks."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.cache.indexing import report_left_out
from pipeline.cache.stored import Stored
from pipeline.errors import SameviewError, log
from pipeline.execution.extraction import File, extract
from pipeline.execution.runner import Resources, Work, run
from pipeline.execution.runtime import Engine, Tick
from pipeline.networks import features
from pipeline.networks.presets import Network, Networks
from pipeline.storage.shards import Shard, write_shard
from pipeline.storage.store import Store, image_keys
from pipeline.storage.usage import size_text

Written = tuple[dict[int, Shard], dict[str, str]]  # by network; and why each unreadable path is


def _announce(folder: Path, unit: str, total: int, todo: int, size: int) -> None:
    log.info(f"{total:,} {unit}s: {total - todo:,} cached, {todo:,} to do, taking {size_text(size)} of disk.")
    if todo:
        folder.mkdir(parents=True, exist_ok=True)
    if todo and size > (free := shutil.disk_usage(folder).free):
        raise SameviewError(f"{folder} has only {size_text(free)} free. Make room (`sameview prune`), or move --cache.")


def _write_images(
    networks: Sequence[Network],
    folders: Sequence[Path],
    images: Sequence[tuple[str, str]],
    lacking: np.ndarray,
    engine: Engine,
    tick: Tick,
) -> Written:
    """One task: writes a shard for each network that lacks some of these (path, digest)."""
    if not folders[0].parent.parent.is_dir():
        raise SameviewError(f"A worker cannot see {folders[0].parent.parent}. Put the cache on a shared file system.")
    files = [File(*image) for image in images]
    found = extract(networks, files, lacking, engine, tick)
    shards = {
        number: write_shard(folders[number], ".h5", image_keys(files[i].digest for i in described), records)
        for number, (described, records) in enumerate(zip(found.images, found.records))
        if described
    }
    return shards, {files[i].path: reason for i, reason in found.unreadable.items()}


def fill_images(
    cache: Cache, networks: Networks, images: Sequence[tuple[str, str]], resources: Resources
) -> dict[str, str]:
    """Computes what the cache lacks for these (path, digest). Returns why each unreadable path is."""
    extractors = networks.extractors
    stores = [cache.store(network) for network in extractors]
    for store in stores:
        store.discard(store.damaged)
    keys = image_keys(key for _, key in images)
    lacking = np.stack([store.find(keys) < 0 for store in stores], 1)  # (images, networks)
    todo = np.flatnonzero(lacking.any(1))
    size = int(lacking.sum(0) @ [features.record_bytes(network) for network in extractors])
    _announce(cache.root, "image", len(images), len(todo), size)
    unreadable: dict[str, str] = {}

    def arguments(share: np.ndarray) -> tuple:
        return [store.folder for store in stores], [images[i] for i in todo[share]], lacking[todo[share]]

    def done(written: Written) -> None:
        shards, failed = written
        for number, shard in shards.items():
            stores[number].add(shard)
        unreadable.update(failed)

    if len(todo):
        run(resources, Work(extractors, len(todo), _write_images, arguments), done)
        for store in stores:
            store.save()
    unreadable = dict(sorted(unreadable.items()))
    report_left_out(unreadable)
    return unreadable


def _write_pairs(
    networks: Sequence[Network], folder: Path, stored: Stored, pairs: np.ndarray, engine: Engine, tick: Tick
) -> Shard:
    """One task. It reads its own features, so none pass through a cluster's client."""
    read, batches = stored.features, engine.batches(networks[0], len(pairs), tick)
    records = features.stack(features.match(engine, read, pairs[batch]) for batch in batches)
    return write_shard(folder, ".zarr", stored.pair_keys(pairs), records)


def fill_pairs(cache: Cache, stored: Stored, pairs: np.ndarray, resources: Resources) -> Store:
    """Matches those of the (n, 2) pairs that the cache lacks, each once. Returns the store that has them all."""
    matcher = stored.networks.matcher
    assert matcher
    store = cache.store(matcher)
    store.discard(store.damaged)
    _, first = np.unique(pairs[:, 0].astype(np.int64) * len(stored.keys) + pairs[:, 1], return_index=True)
    distinct = pairs[np.sort(first)]
    todo = distinct[store.find(stored.pair_keys(distinct)) < 0]
    _announce(cache.root, "pair", len(distinct), len(todo), len(todo) * features.record_bytes(matcher))

    def arguments(share: np.ndarray) -> tuple:
        images, renumbered = np.unique(todo[share], return_inverse=True)
        return store.folder, stored.take(images), renumbered.reshape(-1, 2)

    if len(todo):
        run(resources, Work([matcher], len(todo), _write_pairs, arguments), store.add)
        store.save()
    return store
