"""extract: images to features in HDF5."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.datasets.images import Unreadable, decode, digest, read_bytes
from pipeline.datasets.records import Dataset
from pipeline.errors import SameviewError, log
from pipeline.networks import features, weights
from pipeline.networks.presets import Network, Networks
from pipeline.networks.runtime import Engine
from pipeline.stages.cache import Cache
from pipeline.stages.survey import report_left_out, require_images, survey
from pipeline.stages.tasks import Task, Tick, Where, announce, run_tasks
from pipeline.storage.shards import Shard, write_shard
from pipeline.storage.store import image_keys

Written = tuple[dict[int, Shard], dict[str, str]]  # by network; and why each unreadable path is


def _write(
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


def fill(cache: Cache, networks: Networks, images: Sequence[tuple[str, str]], where: Where) -> dict[str, str]:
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
        return partial(_write, networks.extractors, folders, [images[i] for i in todo[share]], lacking[todo[share]])

    def done(written: Written) -> None:
        for number, shard in written[0].items():
            stores[number].add(shard)
        unreadable.update(written[1])

    if len(todo):
        run_tasks(where, networks.extractors[-1], len(todo), make, done)
        for store in stores:
            store.save()
    unreadable = dict(sorted(unreadable.items()))
    report_left_out(unreadable)
    return unreadable


def extract(
    data: Path,
    cache: Cache,
    where: Where,
    preset: str | None = None,
    size: int | None = None,
    points: int | None = None,
) -> Dataset:
    """Without a preset, goes on with the cache's last one, or starts with `paper`."""
    with cache.writing():
        dataset = survey(data, cache.root)
        if not preset and "extract" in cache.state:
            last = Networks.parse(cache.state["extract"]["networks"])
            preset, options = last.preset, last.detector.options if last.detector else {}
            size, points = size or options.get("size"), points or options.get("points")
        where = Where(cache.weights(where.weights), where.device, where.scheduler)
        networks = weights.for_extraction(preset or "paper", size, points, where.weights)
        log.info("Preset %s.", networks.preset)
        # Saved before the work, so that `prune` keeps the shards of a run that was cut short.
        cache.state["weights"] = where.weights and str(where.weights)
        cache.save_dataset(dataset, networks)
        if unreadable := fill(cache, networks, [(r.path, r.digest) for r in dataset.records], where):
            dataset = require_images(dataset.without(unreadable))
            cache.save_dataset(dataset, networks)
    return dataset
