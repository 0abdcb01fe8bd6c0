"""Gives each image its digest, reading only the files that changed since they were last seen."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline.datasets.images import DEEP_SUFFIXES, Unreadable, digest, read_bytes
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Dataset, Record
from pipeline.errors import SameviewError, listing, log
from pipeline.progress import progress
from pipeline.storage.files import SETTLED_NS, read_arrays, write_arrays
from pipeline.storage.store import image_keys

MEMO = "sameview-digests.npz"
MEMO_ENTRIES = 2_000_000


def _stamp(path: str, now: int) -> tuple[str, bool]:
    """A digest of what changes when the file does, and whether the file is old enough to be remembered by it."""
    try:
        info = os.stat(path)
    except (OSError, ValueError):
        return digest(os.fsencode(path)), False
    # No program can set ctime back, so an edit shows even if it keeps the size and mtime.
    stamp = f"{path} {info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
    if path.lower().endswith(DEEP_SUFFIXES):  # under the plain stamp, a memo may hold a dim file's unmarked digest
        stamp += " deep"
    return digest(os.fsencode(stamp)), now - info.st_ctime_ns > SETTLED_NS


def _read_memo(cache: Path) -> dict[str, np.ndarray]:
    """`stamps` and their `digests`, as (n, 16) bytes each, with the oldest first."""
    saved, empty = read_arrays(cache / MEMO), np.empty((0, 16), np.uint8)
    return saved[1] if saved else {"stamps": empty, "digests": empty}


def digests(paths: Sequence[str], cache: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each readable path's digest, and why each other one has none."""
    memo = _read_memo(cache)
    known_stamps = memo["stamps"].view("V16").ravel().tolist()  # as bytes objects
    memo_rows = dict(zip(known_stamps, range(len(known_stamps))))

    found, failed, new, now = {}, {}, {}, time.time_ns()
    with progress("read", len(paths), "image") as bar:
        for path in paths:
            stamp, settled = _stamp(path, now)
            if (row := memo_rows.get(bytes.fromhex(stamp))) is not None:
                found[path] = memo["digests"][row].tobytes().hex()
            else:
                try:
                    found[path] = digest(read_bytes(path))
                    if settled:
                        new[stamp] = found[path]
                except Unreadable as error:
                    failed[path] = error.reason
            bar.update()
    if new and cache.is_dir():
        added = {"stamps": image_keys(new), "digests": image_keys(new.values())}
        latest = {name: np.concatenate([memo[name], added[name]])[-MEMO_ENTRIES:] for name in added}
        with suppress(OSError):  # a read-only cache
            write_arrays(cache / MEMO, None, **latest)
    return found, failed


def report_left_out(reasons: dict[str, str]) -> None:
    if reasons:
        log.warning(
            f"Left out {len(reasons):,} images:%s", listing([f"{path}: {why}" for path, why in reasons.items()])
        )


def require_images(dataset: Dataset) -> Dataset:
    if not dataset.records:
        raise SameviewError(f"No image in {dataset.source} can be used. Check the files named above.")
    return dataset


def index_dataset(data: Path, cache: Path, levels: Sequence[str] = ()) -> Dataset:
    """A data set's distinct images in the order of their digests, so that no two splits can share one."""
    dataset = read_dataset(data, levels)
    found, failed = digests([record.path for record in dataset.records], cache)
    copies: dict[str, list[Record]] = defaultdict(list)
    for record in dataset.records:
        if record.path in found:
            copies[found[record.path]].append(record)
    records, queries, repeats = [], set(), 0
    for key, same in sorted(copies.items()):
        if len(same) == 1 or len({record.vehicle for record in same}) == 1:
            kept = min(same, key=lambda record: (record.labels, record.path))
            records.append(kept._replace(digest=key))
            if any(record.path in dataset.queries for record in same):
                queries.add(kept.path)
            repeats += len(same) - 1
            continue
        for record in same:
            other = next(other for other in same if other.vehicle != record.vehicle)
            failed[record.path] = (
                f"vehicle {record.vehicle}{record.origin and ', ' + record.origin}, but the same image as {other}"
            )
    dataset = Dataset(dataset.source, dataset.layout, records, dataset.left_out | failed, frozenset(queries))
    log.info("Found %s.", dataset.summary() + (f"; {repeats:,} exact copies count once" if repeats else ""))
    report_left_out(dataset.left_out)
    return require_images(dataset)
