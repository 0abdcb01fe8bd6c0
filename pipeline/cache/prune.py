"""prune: frees what the current data set and pairs do not use.

It takes only names that sameview gives, in the folders where it gives them. Models and reports' scores always stay.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pipeline.cache import locks
from pipeline.cache.contents import needed_entries, require_cache, run_folders, store_folders
from pipeline.cache.folder import Cache
from pipeline.cache.runs import UNFINISHED_NAME
from pipeline.storage.files import TEMPORARY, remove
from pipeline.storage.shards import SHARD_NAME
from pipeline.storage.store import INDEX
from pipeline.storage.usage import children

FINGERPRINTED_FILE = re.compile(r"[0-9a-f]{16}\.npz")  # a data set, or the scores that `link` kept


def _unused_shards(cache: Cache) -> Iterator[Path]:
    in_use = set()
    for store, keys in needed_entries(cache):
        in_use.add(store.folder)
        if keys is not None:
            yield from (store.folder / name for name in [*store.damaged, *store.without_any(keys)])
    for folder in store_folders(cache.root.absolute()):
        if folder not in in_use:
            yield from children(folder, SHARD_NAME)
            yield from children(folder, re.compile(re.escape(INDEX)))


def _leftovers(cache: Cache) -> Iterator[Path]:
    """Earlier data sets, the scores that `link` kept, and what killed commands left."""
    extract, match = cache.state.extract, cache.state.match
    datasets = children(cache.root / "datasets", FINGERPRINTED_FILE)
    if datasets:
        cache.last_extract()  # the state was deleted, so every shard would seem unused
    in_use = {stage.dataset for stage in (extract, match) if stage}
    yield from (path for path in datasets if path.stem not in in_use)
    yield from children(cache.links, FINGERPRINTED_FILE)
    runs = run_folders(cache.root)
    for run in runs:
        if not (match and run.name == match.run):  # `train` could resume there
            yield from children(run, UNFINISHED_NAME)
    for folder in (cache.root, cache.root / "datasets", cache.links, *store_folders(cache.root), *runs):
        yield from children(folder, TEMPORARY)


def prune(cache: Cache, agree: Callable[[list[Path]], bool]) -> None:
    """Deletes once `agree` has seen the list."""
    require_cache(cache)
    with locks.alone(cache.root):
        cache = Cache(cache.root)  # as the command that it waited for left it
        unused = [*_unused_shards(cache), *_leftovers(cache)]
        if not agree(unused):
            return
        stores = store_folders(cache.root.absolute())
        for folder in {path.parent for path in unused}.intersection(stores):
            remove(folder / INDEX)  # first, or it would list these shards as missing
        for path in unused:
            remove(path)
        for folder in stores:
            if not any(folder.iterdir()):
                folder.rmdir()
