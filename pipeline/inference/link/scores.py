"""From two cameras' tracks to scored pairs of them, which the cache keeps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.datasets.sightings import Camera, best_crops
from pipeline.errors import SameviewError, listing, log
from pipeline.inference.assignment import ScoredPairs
from pipeline.inference.link.candidates import Side, Window, find_candidates
from pipeline.storage.files import fingerprint, read_arrays, write_arrays

if TYPE_CHECKING:
    from pipeline.inference.image_set import ImageSet
    from pipeline.inference.scoring import Scorer

MOST_CROPS, CROPS_BUDGET = 3, 80_000  # of each track; and of all, beyond which each track gets one fewer
VERSION = 2  # of the way that pairs are chosen and scored


@dataclass(frozen=True)
class Scores:
    pairs: ScoredPairs  # by their places among the usable tracks
    unlisted: np.ndarray  # for each pair, if true, the true pairs that it suggests the shortlist missed
    usable: tuple[np.ndarray, np.ndarray]  # each camera's tracks that have a crop to compare
    unreadable: float  # the share of B's tracks that have no readable crop


def _usable(scorer: "Scorer", images: "ImageSet", numbers: np.ndarray) -> np.ndarray:
    """(tracks, crops a track) image numbers, with -1 for each crop that cannot be compared."""
    readable = np.unique(numbers[numbers >= 0])
    flawed = readable[np.array(scorer.flaws(images, readable), object) != ""] if len(readable) else readable
    return np.where(np.isin(numbers, flawed), -1, numbers)


def _scored(
    scorer: "Scorer",
    images: "ImageSet",
    cameras: tuple[Camera, Camera],
    numbers: list[np.ndarray],
    times: tuple[np.ndarray, ...],
    travel: Window | None,
) -> tuple[int, dict[str, np.ndarray]]:
    """What the cache keeps: the pool's size, and arrays."""
    sides, arrays = [], {}
    for side, (camera, own) in enumerate(zip(cameras, numbers)):
        own = _usable(scorer, images, own)
        arrays[f"usable{side}"] = tracks = np.flatnonzero(own.max(1) >= 0)
        if not len(tracks):
            raise SameviewError(f"No crop in {camera.source} is readable and shows a vehicle. Check its images.")
        crops = np.array([np.resize(crops[crops >= 0], len(crops)) for crops in own[tracks]])
        sides.append(Side.of(scorer, images, crops, times[side][tracks] if times else np.empty(0)))
    pairs, unlisted = find_candidates(scorer, images, sides[0], sides[1], travel)
    arrays |= {"rows": pairs.rows, "columns": pairs.columns, "log_odds": pairs.log_odds, "unlisted": unlisted}
    return pairs.pool, arrays


def score_tracks(
    scorer: "Scorer", cameras: tuple[Camera, Camera], times: tuple[np.ndarray, ...], travel: Window | None
) -> Scores:
    tracks = [*cameras[0].tracks, *cameras[1].tracks]
    count = MOST_CROPS if MOST_CROPS * len(tracks) <= CROPS_BUDGET else MOST_CROPS - 1
    chosen = [best_crops(track, count) for track in tracks]
    with scorer.images([path for crops in chosen for path in crops]) as images:
        numbers = np.full((len(chosen), count), -1)
        numbers[np.arange(count) < np.array([len(crops) for crops in chosen])[:, None]] = images.numbers
        sides = np.split(numbers, [len(cameras[0].tracks)])

        digests = np.append(images.keys, "")[numbers].astype("S")
        name = fingerprint(VERSION, scorer.identity, digests, len(sides[0]), *times, travel)
        path = scorer.cache.links / f"{name}.npz"
        if not (kept := read_arrays(path)):
            kept = _scored(scorer, images, cameras, sides, times, travel)
            write_arrays(path, kept[0], **kept[1])

    pool, arrays = kept
    usable = arrays["usable0"], arrays["usable1"]
    for camera, own in zip(cameras, usable):
        if names := [camera.tracks[track].name for track in np.setdiff1d(np.arange(len(camera.tracks)), own)]:
            message = "In %s, %s tracks have no crop that is readable and shows a vehicle clearly."
            message += " They are counted, but not linked:%s"
            log.warning(message, camera.source, f"{len(names):,}", listing(names, 5))
    pairs = ScoredPairs(arrays["rows"], arrays["columns"], arrays["log_odds"], (len(usable[0]), len(usable[1])), pool)
    return Scores(pairs, arrays["unlisted"], usable, float((sides[1].max(1) < 0).mean()))
