"""Choosing pairs: drawn by the protocol, or taken from the user's file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.cache.digests import digests
from pipeline.cache.folder import Cache
from pipeline.cache.state import MatchOptions
from pipeline.datasets.pair_lists import read_folds, read_labelled_pairs
from pipeline.datasets.records import Dataset, Record
from pipeline.errors import SameviewError, listing, log
from pipeline.protocol.colours import Thumbnails
from pipeline.protocol.pairs import KINDS, POSITIVE, draw_pairs, given_pairs
from pipeline.protocol.splits import SPLITS
from pipeline.stages.choices import last_draw


class Pair(NamedTuple):
    image0: str
    image1: str
    same: bool
    kind: str  # positive, difficult or random
    split: str  # train, val, easy or hard
    fold: int


def spelt_out(pairs: np.ndarray, records: Sequence[Record]) -> Iterator[Pair]:
    """PAIR rows, with paths and names in place of their numbers."""
    columns = (pairs[name].tolist() for name in ("images", "kind", "split", "fold"))
    for (a, b), kind, split, fold in zip(*columns):
        yield Pair(records[a].path, records[b].path, kind == POSITIVE, KINDS[kind], SPLITS[split], fold)


def describe(pairs: np.ndarray) -> str:
    counts = np.bincount(pairs["split"], minlength=len(SPLITS))
    return ", ".join(f"{name} {count:,}" for name, count in zip(SPLITS, counts) if count)


def image_numbers(paths: Sequence[str], dataset: Dataset, cache: Cache) -> dict[str, int]:
    """Each path's place in the data set, by name or else by content. -1 if `extract` left it out."""
    numbers = {record.path: i for i, record in enumerate(dataset.records)} | dict.fromkeys(dataset.left_out, -1)
    if others := sorted(set(paths) - numbers.keys()):
        by_digest = {record.digest: i for i, record in enumerate(dataset.records)}
        numbers |= {path: by_digest[key] for path, key in digests(others, cache.root)[0].items() if key in by_digest}
    return numbers


def users_pairs(path: Path, dataset: Dataset, cache: Cache) -> np.ndarray:
    listed = read_labelled_pairs(path)
    numbers = image_numbers([image for pair in listed for image in (pair.image0, pair.image1)], dataset, cache)
    if strange := [f"line {p.line}: {image}" for p in listed for image in (p.image0, p.image1) if image not in numbers]:
        raise SameviewError(
            f"{path} names images that are not in {dataset.source}. Extract a data set that has them.{listing(strange)}"
        )
    usable = [pair for pair in listed if min(numbers[pair.image0], numbers[pair.image1]) >= 0]
    if len(usable) < len(listed):
        log.warning("Left out %d pairs whose images extract left out.", len(listed) - len(usable))
    if not usable:
        raise SameviewError(f"{path} has no usable pairs. Add rows under its header.")
    images, folds = np.array([(numbers[pair.image0], numbers[pair.image1]) for pair in usable]), read_folds(path)
    return given_pairs(usable, images, [folds[pair.line] for pair in usable], dataset.records)


def choose_pairs(cache: Cache, dataset: Dataset, options: MatchOptions, thumbnails: Thumbnails) -> np.ndarray:
    """The user's pairs, or the last draw if it still holds, or a new one."""
    assert options.protocol
    if options.pairs:
        pairs = users_pairs(Path(options.pairs), dataset, cache)
    elif (kept := last_draw(cache, dataset, options.protocol)) is not None:
        pairs = kept
    else:
        pairs = draw_pairs(dataset.records, options.protocol, thumbnails)
    pairs["images"].sort(axis=1)  # (A, B) and (B, A) are one entry
    return pairs
