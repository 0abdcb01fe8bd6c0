"""check: reads every byte of a cache, and names what is damaged or missing."""

from pathlib import Path

from pipeline.cache.contents import needed_entries, require_cache, run_folders, store_folders
from pipeline.cache.folder import Cache
from pipeline.cache.runs import PAIRS_FILE
from pipeline.errors import SameviewError, listing
from pipeline.storage.files import read_arrays
from pipeline.storage.model_file import read_model
from pipeline.storage.store import Store

RUN_FILES = (PAIRS_FILE, "[!.]*.safetensors", "[!.]*.scores.npz")


def _fault(path: Path) -> str | None:
    """What is wrong with one of a run's files."""
    if path.suffix == ".npz":
        stage = "match" if path.name == PAIRS_FILE else "train"
        return None if read_arrays(path) else f"{path} is damaged. Run {stage} again."
    try:
        read_model(path)
    except SameviewError as error:
        return str(error)
    return None


def check(cache: Cache) -> str:
    """A damaged shard is flagged, so that the next command that needs its entries rebuilds it."""
    require_cache(cache)
    faults, shards = [], 0
    with cache.reading():
        for folder in store_folders(cache.root):
            store = Store(folder, thorough=True)
            shards += len(store.shards)
            remedy = store.remedy if cache.state.extract else "The next search rebuilds it, and `prune` frees it."
            faults += [f"{folder / name} is damaged. {remedy}" for name in store.damaged]
            faults += [f"{folder / name} is missing. {remedy}" for name in store.missing]
        files = [path for run in run_folders(cache.root) for names in RUN_FILES for path in sorted(run.glob(names))]
        faults += filter(None, map(_fault, files))
        if faults:
            raise SameviewError(f"The cache {cache.root} needs repair:{listing(faults, 50)}")
        for store, keys in needed_entries(cache):
            if keys is not None:
                store.rows(keys)  # refuses if any is lacking
    return f"{shards:,} shards and {len(files):,} other files are whole.\n"
