"""check and prune: verifying a cache, and freeing what nothing uses."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pipeline.cache.folder import Cache, Stored
from pipeline.errors import SameviewError, listing
from pipeline.networks.presets import Networks
from pipeline.storage.files import TEMPORARY, read_arrays, remove
from pipeline.storage.model_file import read_model
from pipeline.storage.shards import NAME
from pipeline.storage.store import INDEX, Store, image_keys
from pipeline.storage.usage import RUN, STORE, children, stores

DATASET = re.compile(r"[0-9a-f]{16}\.npz")
UNFINISHED = re.compile(r".+\.unfinished-[0-9a-f]{16}")


def _needed(cache: Cache) -> Iterator[tuple[Store, np.ndarray | None]]:
    """Each store in use, and the keys that the current data set and pairs need from it. None if not yet known."""
    dataset, networks = cache.extracted()
    keys = image_keys(record.digest for record in dataset.records)
    opened = [cache.store(network) for network in networks.extractors]
    yield from ((store, keys) for store in opened)
    if "match" in cache.state:
        matched = Networks.parse(cache.state["match"]["networks"])
        assert matched.matcher
        pair_keys = None
        if cache.is_matched() and all((store.find(keys) >= 0).all() for store in opened):
            stored = Stored(networks, keys, [store.rows(keys) for store in opened])
            pair_keys = stored.pair_keys(cache.run().pairs["images"])
        yield cache.store(matched.matcher), pair_keys


def check(cache: Cache) -> str:
    """Reads every byte. A damaged shard is flagged, so that the next extract or match rebuilds it."""
    if not stores(cache.root):
        cache.recall("extract")
    faults, shards, files = [], 0, 0
    for folder in stores(cache.root):
        store = Store(folder, thorough=True)
        shards += len(store.shards)
        faults += [f"{folder / name} is damaged. {store.remedy}" for name in store.damaged]
        faults += [f"{folder / name} is missing. {store.remedy}" for name in store.missing]
    for run in children(cache.root / "runs", RUN):
        for path in sorted(run.glob("[!.]*")):
            if path.suffix == ".safetensors":
                files += 1
                try:
                    read_model(path)
                except SameviewError as error:
                    faults.append(str(error))
            elif path.name == "pairs.npz" or path.name.endswith(".scores.npz"):
                files += 1
                if not read_arrays(path):
                    faults.append(f"{path} is damaged. Run {'match' if path.stem == 'pairs' else 'train'} again.")
    if not faults and "extract" in cache.state:
        for store, keys in _needed(cache):
            if keys is not None:
                store.rows(keys)  # refuses if any is lacking
    if faults:
        raise SameviewError(f"The cache {cache.root} needs repair:{listing(faults, 50)}")
    return f"{shards:,} shards and {files:,} other files are whole.\n"


def _unused(cache: Cache) -> list[Path]:
    """Only names that the product gives, in the folders where it gives them. Models and scores always stay."""
    found, kept = [], set()
    for store, keys in _needed(cache):
        kept.add(store.folder)
        if keys is not None:
            found += [store.folder / name for name in [*store.damaged, *store.without_any(keys)]]
    for folder in stores(cache.root.absolute()):
        if folder not in kept:
            found += children(folder, NAME) + children(folder, re.compile(re.escape(INDEX)))
    current = {
        cache.dataset_path(cache.state[stage]["dataset"]) for stage in ("extract", "match") if stage in cache.state
    }
    found += [path for path in children(cache.root / "datasets", DATASET) if path not in current]
    for run in children(cache.root / "runs", RUN):
        if run.name != cache.state.get("match", {}).get("run"):  # `train` could resume there, or be at work
            found += children(run, UNFINISHED)
    for folder in (cache.root, cache.root / "datasets", *stores(cache.root)):
        found += children(folder, TEMPORARY)
    return found


def prune(cache: Cache, agree: Callable[[list[Path]], bool]) -> None:
    """Frees shards that the current data set and pairs have no entry in, once `agree` has seen the list."""
    cache.recall("extract")
    with cache.writing():
        if not agree(unused := _unused(cache)):
            return
        for folder in {path.parent for path in unused}:
            if STORE.fullmatch(folder.name):  # first, or it would list these shards as missing
                remove(folder / INDEX)
        for path in unused:
            remove(path)
        for folder in stores(cache.root):
            if not any(folder.iterdir()):
                folder.rmdir()
