"""The few crops that stand for a track."""

import os
from collections.abc import Sequence
from itertools import pairwise

from pipeline.datasets.sightings import Track

FAIR_SHARE = 0.6  # of a track's best merit, which a crop needs to be worth its place


def best_spread(merits: Sequence[float], count: int) -> list[int]:
    """Up to `count` places in a track: its good crops are cut into that many stretches, and each gives its best."""
    ranked = sorted(merits, reverse=True)
    if len(ranked) <= count:
        return list(range(len(ranked)))
    best = ranked[len(ranked) // 10]  # not the very best, which may be a box that slipped
    floor = min(FAIR_SHARE * best, ranked[count - 1])
    good = [place for place, merit in enumerate(merits) if merit >= floor]
    edges = [len(good) * stretch // count for stretch in range(count + 1)]
    return [max(good[start:end], key=merits.__getitem__) for start, end in pairwise(edges)]


def file_size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def best_crops(track: Track, count: int) -> tuple[str, ...]:
    """The few crops of a track to extract. No crop is opened: a larger or sharper picture makes a larger file."""
    if len(track.crops) <= count:
        return track.crops
    # At its two ends, a track's vehicle is cut off by the edge of the frame.
    end = min(len(track.crops) // 10, (len(track.crops) - count) // 2)
    inner = track.crops[end : len(track.crops) - end]
    return tuple(inner[place] for place in best_spread([file_size(path) for path in inner], count))
