"""Gives each image its digest, reading only the files that changed since they were last seen."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline.datasets.images import DEEP_SUFFIXES, Unreadable, digest, read_bytes
from pipeline.progress import progress
from pipeline.storage.files import file_stamp, read_arrays, write_arrays
from pipeline.storage.store import image_keys

MEMO = "sameview-digests.npz"
MEMO_ENTRIES = 2_000_000


def _stamp(path: str) -> tuple[str, bool]:
    """A digest of the file's path and stamp, and whether the file can be remembered by it."""
    try:
        numbers, settled = file_stamp(path)
    except (OSError, ValueError):
        return digest(os.fsencode(path)), False
    stamp = " ".join([path, *map(str, numbers)])
    if path.lower().endswith(DEEP_SUFFIXES):  # under the plain stamp, a memo may hold a dim file's unmarked digest
        stamp += " deep"
    return digest(os.fsencode(stamp)), settled


def _read_memo(cache: Path) -> dict[str, np.ndarray]:
    """`stamps` and their `digests`, as (n, 16) bytes each, with the oldest first."""
    saved, empty = read_arrays(cache / MEMO), np.empty((0, 16), np.uint8)
    return saved[1] if saved else {"stamps": empty, "digests": empty}


def digests(paths: Sequence[str], cache: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each readable path's digest, and why each other one has none."""
    memo = _read_memo(cache)
    known_stamps = memo["stamps"].view("V16").ravel().tolist()  # as bytes objects
    memo_rows = dict(zip(known_stamps, range(len(known_stamps))))

    found, failed, new = {}, {}, {}
    with progress("read", len(paths), "image") as bar:
        for path in paths:
            stamp, settled = _stamp(path)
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
