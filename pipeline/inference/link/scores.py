"""From two cameras' tracks to scored pairs of them, which the cache keeps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.datasets.best_crops import best_crops
from pipeline.datasets.sightings import Camera
from pipeline.errors import SameviewError
from pipeline.heads.base import Flaw
from pipeline.inference.assignment import ScoredPairs
from pipeline.inference.link.candidates import Side, Window, find_candidates
from pipeline.storage.files import fingerprint, read_arrays, write_arrays

if TYPE_CHECKING:
    from pipeline.inference.image_set import ImageSet
    from pipeline.inference.scoring import Scorer

MOST_CROPS, CROPS_BUDGET = 3, 80_000  # of each track; and of all, beyond which each track gets one fewer
VERSION = 3  # of the way that pairs are chosen and scored


@dataclass(frozen=True)
class Scores:
    pairs: ScoredPairs  # by their places among the usable tracks
    unlisted: np.ndarray  # for each pair, if true, the true pairs that it suggests the shortlist missed
    usable: tuple[np.ndarray, np.ndarray]  # each camera's tracks that have a crop to compare
    unusable: float  # of B's vehicles, the share whose crops are unreadable or too poor to tell


def _usable(scorer: "Scorer", images: "ImageSet", numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(tracks, crops a track) image numbers, with -1 for each crop that cannot be compared; and which are vehicles.

    A track that is unreadable or too poor to tell is taken for a vehicle. One that shows an empty road is not.
    """
    readable, flaws = numbers >= 0, np.full(numbers.shape, -1)
    if readable.any():
        flaws[readable] = scorer.flaw_codes(images, numbers[readable])
    is_vehicle = np.logical_or(np.isin(flaws, (Flaw.NONE, Flaw.TOO_POOR)).any(1), ~readable.any(1))
    return np.where(flaws == Flaw.NONE, numbers, -1), is_vehicle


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
        own, arrays[f"is_vehicle{side}"] = _usable(scorer, images, own)
        arrays[f"usable{side}"] = tracks = np.flatnonzero(own.max(1) >= 0)
        if not len(tracks):
            raise SameviewError(
                f"No crop in {camera.source} is readable and shows a vehicle clearly. Check its images."
            )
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
    pairs = ScoredPairs(arrays["rows"], arrays["columns"], arrays["log_odds"], (len(usable[0]), len(usable[1])), pool)
    return Scores(pairs, arrays["unlisted"], usable, 1 - len(usable[1]) / int(arrays["is_vehicle1"].sum()))
