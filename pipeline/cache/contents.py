"""The stores and runs in a cache folder, and the entries that its current data set and pairs need."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipeline.cache import locks
from pipeline.cache.folder import Cache
from pipeline.cache.runs import RUN_NAME
from pipeline.cache.stored import Stored
from pipeline.networks.table import NETWORKS
from pipeline.storage.store import Store, image_keys
from pipeline.storage.usage import children


def store_folders(root: Path) -> list[Path]:
    """Only those named for a network in the table, so that a user's `old-resnet-...` is left alone."""
    name = re.compile(f"({'|'.join(map(re.escape, NETWORKS))})-[0-9a-f]{{16}}")
    return [path for kind in ("features", "pairs") for path in children(root / kind, name) if path.is_dir()]


def run_folders(root: Path) -> list[Path]:
    return children(root / "runs", RUN_NAME)


def require_cache(cache: Cache) -> None:
    """Refuses a folder that no command has used as a cache. One that has only searched has no data set."""
    if not (store_folders(cache.root) or (cache.root / locks.GATE).exists()):
        cache.last_extract()


def needed_entries(cache: Cache) -> Iterator[tuple[Store, np.ndarray | None]]:
    """Each store in use, and the keys that the current data set and pairs need from it. None if not yet known."""
    if not cache.state.extract:
        return
    dataset, networks = cache.extracted()
    keys = image_keys(dataset.digests)
    stores = [cache.store(network) for network in networks.extractors]
    yield from ((store, keys) for store in stores)
    if match := cache.state.match:
        assert match.networks.matcher
        pair_keys = None
        if cache.state.current_match and all((store.find(keys) >= 0).all() for store in stores):
            stored = Stored(networks, keys, [store.rows(keys) for store in stores])
            pair_keys = stored.pair_keys(cache.run().pairs["images"])
        yield cache.store(match.networks.matcher), pair_keys
