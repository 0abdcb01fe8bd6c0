"""A folder of shards that one network wrote, looked up by key."""

import io
import math
import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from pipeline.errors import SameviewError, log
from pipeline.storage.files import read_arrays, remove, write_arrays
from pipeline.storage.shards import SHARD_NAME, Columns, Shard, signature, verify_shard

INDEX = "index.npz"
NO_INDEX: tuple[dict, dict] = {"shards": []}, {}  # what a missing or damaged one reads as


def image_keys(digests: Iterable[str]) -> np.ndarray:
    """(n, 16) bytes."""
    return np.frombuffer(bytes.fromhex("".join(digests)), np.uint8).reshape(-1, 16)


def short_keys(digests: Iterable[str]) -> np.ndarray:
    """The first 8 bytes of each image's key, as uint64. By these a model remembers what it learned from."""
    return image_keys(digests).view("<u8")[:, 0]


def as_strings(keys: np.ndarray) -> np.ndarray:
    """Rows of bytes as single values, which numpy can sort and search."""
    return np.ascontiguousarray(keys).view(f"S{keys.shape[1]}")[:, 0]


def _folded(keys: np.ndarray) -> np.ndarray:
    """One uint64 for each key. Different keys may, rarely, share one."""
    words = np.ascontiguousarray(keys).view("<u8")
    return words @ (2 * np.arange(words.shape[1], dtype="u8") + 1)


def _remedy(folder: Path) -> str:
    return f"Run `sameview {'match' if folder.parent.name == 'pairs' else 'extract'}` again to rebuild it."


def indexed_rows(folder: Path) -> dict[str, int]:
    """Each indexed shard's number of rows, without reading any key."""
    about, _ = read_arrays(folder / INDEX, only=[]) or NO_INDEX
    return {name: rows for name, _, _, rows in about["shards"]}


@dataclass
class Rows:
    """Some of a store's entries. It holds no handle, so a worker can be sent one."""

    folder: Path
    columns: Columns
    shards: list[tuple[str, list[tuple[str, int]]]]  # name and places
    shard: np.ndarray  # (entries,) each one's place in `shards`
    row: np.ndarray  # (entries,) and its row there
    crcs: np.ndarray  # (entries, columns)

    def take(self, index: np.ndarray) -> "Rows":
        used, shard = np.unique(self.shard[index], return_inverse=True)
        return Rows(self.folder, self.columns, [self.shards[i] for i in used], shard, self.row[index], self.crcs[index])

    def crc(self, column: str) -> np.ndarray:
        return self.crcs[:, list(self.columns).index(column)]

    def read(self, column: str, index: np.ndarray) -> np.ndarray:
        """A column's rows for an index of any shape. Each row is checked as it is read."""
        number, (dtype, shape) = list(self.columns).index(column), self.columns[column]
        entries = np.ravel(index)
        out = np.empty((len(entries), math.prod(shape)), dtype)
        size, buffer = out.shape[1] * out.itemsize, out.reshape(-1).view(np.uint8).data
        order = np.argsort(self.shard[entries], kind="stable")  # so that each shard is opened once
        entries = entries[order]
        shards, rows, crcs = self.shard[entries], self.row[entries], self.crcs[entries, number]
        reads = zip(shards.tolist(), rows.tolist(), crcs.tolist(), (order * size).tolist())
        folder = str(self.folder)
        for shard, own_reads in groupby(reads, itemgetter(0)):
            name, places = self.shards[shard]
            inner_path, start = places[number]
            path = f"{folder}/{name}{inner_path}"
            try:
                with io.FileIO(path) as file:
                    for _, row, crc, at in own_reads:
                        target = buffer[at : at + size]
                        file.seek(start + row * size)
                        if file.readinto(target) != size or zlib.crc32(target) != crc:
                            with suppress(OSError):  # a new time makes the next command verify it, and drop it
                                os.utime(path)
                            raise SameviewError(f"{folder}/{name} is damaged. {_remedy(self.folder)}")
            except FileNotFoundError:
                raise SameviewError(f"{path} is missing. {_remedy(self.folder)}") from None
        return out.reshape(*np.shape(index), *shape)


class Store:
    """The shards are the truth. The index only saves verifying those whose sizes and times are unchanged."""

    def __init__(self, folder: Path, thorough: bool = False) -> None:
        self.folder = folder
        self.shards: dict[str, Shard] = {}
        self.damaged: list[str] = []
        known = self._read_index()
        names = sorted(filter(SHARD_NAME.fullmatch, os.listdir(folder))) if folder.is_dir() else []
        self.missing = sorted(known.keys() - names)
        self.changed = bool(self.missing)
        for name in names:
            shard = known.get(name)
            if thorough or not shard or shard.signature != signature(folder / name):
                shard, self.changed = verify_shard(folder / name), True
            if shard:
                self.shards[name] = shard
            else:
                self.damaged.append(name)
        for fault, faulty in (("damaged", self.damaged), ("missing", self.missing)):
            for name in faulty:
                log.warning("%s is %s.", folder / name, fault)
        if not self.missing:  # that record stays until a stage has seen it
            with suppress(OSError):  # a read-only cache
                self.save()

    @property
    def remedy(self) -> str:
        return _remedy(self.folder)

    def _read_index(self) -> dict[str, Shard]:
        about, arrays = read_arrays(self.folder / INDEX) or NO_INDEX
        shards, start = {}, 0
        for name, signed, places, rows in about["shards"]:
            keys, crcs = (arrays[part][start : start + rows] for part in ("keys", "crcs"))
            shards[name] = Shard(name, signed, about["columns"], places, keys, crcs)
            start += rows
        return shards

    def save(self) -> None:
        shards = list(self.shards.values())
        if self.changed and shards:
            listed = [(shard.name, shard.signature, shard.places, len(shard.keys)) for shard in shards]
            keys, crcs = np.concatenate([s.keys for s in shards]), np.concatenate([s.crcs for s in shards])
            write_arrays(self.folder / INDEX, {"columns": shards[0].columns, "shards": listed}, keys=keys, crcs=crcs)
        elif self.changed:
            remove(self.folder / INDEX)
        self.changed = False

    def add(self, shard: Shard) -> None:
        self.shards[shard.name] = shard
        self.changed = True

    def discard(self, names: Sequence[str]) -> None:
        for name in names:
            self.shards.pop(name, None)
            self.changed = True
        self.save()
        for name in names:
            remove(self.folder / name)

    def _ordered(self) -> list[Shard]:
        return [self.shards[name] for name in sorted(self.shards)]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's place among all the rows, or -1. Of two rows with one key, always the same one."""
        if not self.shards:
            return np.full(len(keys), -1)
        stored = np.concatenate([shard.keys for shard in self._ordered()])
        # Numbers sort far faster than strings, and a search in sorted order stays in the processor's cache.
        have, want = _folded(stored), _folded(keys)
        order, asking, places = np.argsort(have, kind="stable"), np.argsort(want), np.full(len(keys), -1)
        at = np.searchsorted(have[order], want[asking])
        while len(asking):  # more than once only where different keys fold to one number
            asking, at = asking[at < len(order)], at[at < len(order)]
            rows = order[at]
            equal = as_strings(stored)[rows] == as_strings(keys)[asking]
            places[asking[equal]] = rows[equal]
            again = ~equal & (have[rows] == want[asking])
            asking, at = asking[again], at[again] + 1
        return places

    def without_any(self, keys: np.ndarray) -> list[str]:
        """The shards that none of these keys is read from."""
        places, shards = self.find(keys), self._ordered()
        ends = np.cumsum([len(shard.keys) for shard in shards])
        used = set(np.searchsorted(ends, places[places >= 0], "right").tolist())
        return [shard.name for number, shard in enumerate(shards) if number not in used]

    def rows(self, keys: np.ndarray) -> Rows:
        places, shards = self.find(keys), self._ordered()
        if absent := int((places < 0).sum()):
            raise SameviewError(f"{self.folder} lacks {absent:,} of {len(keys):,} entries. {_remedy(self.folder)}")
        if not shards:
            return Rows(self.folder, {}, [], places, places, np.empty((0, 0), "u4"))
        starts = np.cumsum([0, *(len(shard.keys) for shard in shards)])
        shard = np.searchsorted(starts, places, side="right") - 1
        crcs = np.concatenate([shard.crcs for shard in shards])[places]
        listed = [(shard.name, shard.places) for shard in shards]
        return Rows(self.folder, shards[0].columns, listed, shard, places - starts[shard], crcs)
