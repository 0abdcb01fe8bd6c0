"""Which pairs of tracks the model is asked about, and its score for each.

Each step is dearer than the last, and sees fewer pairs: times, embeddings, similarities, log-odds. A track gets a fixed
number of comparisons at each step, so the work grows as the number of tracks does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from pipeline.inference.assignment import ScoredPairs
from pipeline.inference.ordering import highest, ranks
from pipeline.inference.site_scores import NEAREST
from pipeline.progress import progress

if TYPE_CHECKING:
    from pipeline.inference.image_set import ImageSet
    from pipeline.inference.scoring import Scorer

EVERY_PAIR_UP_TO = 512  # tracks at B; such a study needs no shortlist
CONTENDERS = 2  # of each track's best pairs, those that are scored on every crop
UNTIMED_COMPARISONS = 4_000_000  # similarities, beyond which a study with no times gets the shortest lists
REACH = 8192  # B's tracks, nearest in time, that one of A's may be linked to
SCOUT_EVERY = 8  # tracks
NEAR_SCOUTS = 8  # on each side of a track
ROWS_AT_ONCE = 32
LAGS = 60 * np.sinh(np.linspace(-8, 8, 801))  # seconds from A to B, finest near 0, up to a day either way

Window = tuple[float, float]  # the least and the greatest travel time, in seconds
Compare = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from A's tracks and B's to a table of similarities


@dataclass(frozen=True)
class Side:
    """One camera's tracks that can be compared, in order of time."""

    crops: np.ndarray  # (tracks, crops a track): image numbers; a short track repeats its own
    embeddings: np.ndarray  # (tracks, d)
    times: np.ndarray  # empty if there are none

    @classmethod
    def of(cls, scorer: "Scorer", images: "ImageSet", crops: np.ndarray, times: np.ndarray) -> "Side":
        """Puts each track's most typical crop first, so not one that a passing bus hides."""
        ordered, embeddings = [], []
        for block in np.split(crops, range(1024, len(crops), 1024)):
            each = scorer.embeddings(images, block.ravel()).reshape(*block.shape, -1)
            mean = each.mean(1)
            typicality = np.einsum("tcd,td->tc", each, mean)
            ordered.append(np.take_along_axis(block, np.argsort(-typicality.round(5), kind="stable"), 1))
            embeddings.append(mean / np.linalg.norm(mean, axis=1, keepdims=True).clip(1e-9))
        return cls(np.concatenate(ordered), np.concatenate(embeddings), times)


@dataclass(frozen=True)
class Shortlist:
    """How many of B's tracks one of A's is compared with."""

    pool: int  # the likeliest by time; the others are not considered
    timely: int  # of the pool, the likeliest by time, whatever they look like
    alike: int  # of the rest of the pool, the nearest by embedding

    def unlisted(self, places: np.ndarray) -> np.ndarray:
        """For a true pair at each place in a list, how many more are expected beyond the list's end.

        Each doubling of the list would find fewer than the last one did: we take half as many.
        """
        doublings = max(np.log2(max(self.pool - self.timely, 1) / self.alike), 0)
        return (places >= self.timely + self.alike / 2) * doublings / 2


SCOUTING = Shortlist(pool=REACH, timely=128, alike=384)
TIMED = Shortlist(pool=1024, timely=64, alike=128)


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))


def _by_looks(a: Side, b: Side, rows: np.ndarray, sizes: Shortlist) -> np.ndarray:
    """(rows, length of a list): shortlists from all of B's tracks."""
    return np.stack([highest(own, sizes.alike) for own in a.embeddings[rows] @ b.embeddings.T])


def _by_times(a: Side, b: Side, rows: np.ndarray, sizes: Shortlist, lag_density: np.ndarray) -> np.ndarray:
    """The same from each row's pool, which is the tracks whose times that density makes likeliest."""

    def pool(departure: float) -> np.ndarray:
        expected = np.searchsorted(b.times, departure + LAGS[lag_density.argmax()])
        first = max(0, min(int(expected) - REACH // 2, len(b.times) - REACH))
        return first + highest(np.interp(b.times[first : first + REACH] - departure, LAGS, lag_density), sizes.pool)

    pools = np.stack([pool(departure) for departure in a.times[rows]])
    union, places = np.unique(pools, return_inverse=True)
    likeness = np.take_along_axis(a.embeddings[rows] @ b.embeddings[union].T, places.reshape(pools.shape), 1)
    likeness[:, : sizes.timely] = np.inf
    return np.stack([own[highest(alike, sizes.timely + sizes.alike)] for own, alike in zip(pools, likeness)])


def _similarities(compare: Compare, rows: np.ndarray, lists: np.ndarray, title: str) -> np.ndarray:
    """Each row's similarity to each member of its list."""
    found = []
    with progress(title, len(rows), "track") as bar:
        for block in _blocks(np.arange(len(rows))):
            union = np.unique(lists[block])
            if len(union) <= 2 * lists.shape[1]:  # reading a crop costs about as much as comparing it
                found.append(np.take_along_axis(compare(rows[block], union), np.searchsorted(union, lists[block]), 1))
            else:
                found += [compare(row, own) for row, own in zip(rows[block, None], lists[block])]
            bar.update(len(block))
    return np.concatenate(found)


def _lag_density(lags: np.ndarray) -> np.ndarray:
    """Over LAGS: a peak at each of these, wider for a longer one, with tails that rank every other."""
    width = 20 + 0.15 * np.abs(lags)
    return (1 / width / (1 + ((LAGS[:, None] - lags) / width) ** 2) ** 2).sum(1) / max(len(lags), 1)


def _prior_lags(travel: Window | None) -> np.ndarray:
    low, high = travel or (0, 600)
    return np.linspace(low, min(high, low + 3600), 16)


def _by_scouts(compare: Compare, a: Side, b: Side, travel: Window | None) -> np.ndarray:
    """A few tracks look for their counterparts hours either way. The others look where the nearest of those found one.

    So no window is fixed beforehand, and the search follows a queue or a clock that is wrong.
    """
    tracks, prior = np.arange(len(a.times)), _lag_density(_prior_lags(travel))
    scouts = tracks[::SCOUT_EVERY]
    lists = np.concatenate([_by_times(a, b, block, SCOUTING, prior) for block in _blocks(scouts)])
    similarities = _similarities(compare, scouts, lists, "scout")
    best, second, tenth = -np.sort(-similarities)[:, [0, 1, 9]].T
    clear = best - second > second - tenth  # true of most counterparts, and of a fifth of rivals, which scatter
    found = lists[np.arange(len(scouts)), similarities.argmax(1)]
    scouts, lags = scouts[clear], (b.times[found] - a.times[scouts])[clear]
    all_day = (prior + _lag_density(lags)) / 2

    def near_scouts(block: np.ndarray) -> np.ndarray:
        first, last = np.searchsorted(scouts, block[[0, -1]])
        density = all_day + _lag_density(lags[max(0, first - NEAR_SCOUTS) : last + NEAR_SCOUTS])
        return _by_times(a, b, block, TIMED, density)

    return np.concatenate([near_scouts(block) for block in _blocks(tracks)])


def _track_log_odds(
    scorer: "Scorer", images: "ImageSet", a: Side, b: Side, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The mean likelihood ratio of two tracks' crops, first with first and so on. Mere rivals get the first alone.

    Between two vehicles that mean is expected to be 1 however many crops there are, so a long track gains nothing. One
    clear pair of crops still carries it.
    """
    crops = np.stack([a.crops[rows], b.crops[columns]], 2)  # (pairs, crops a track, 2)
    first = scorer.log_odds(images, crops[:, 0])
    each = first[:, None].repeat(crops.shape[1], 1)
    contending = np.minimum(ranks(rows, first), ranks(columns, first)) < CONTENDERS
    if (further := contending[:, None] & (crops != crops[:, :1]).any(2)).any():
        each[further] = scorer.log_odds(images, crops[further])
    return np.logaddexp.reduce(each, axis=1) - np.log(each.shape[1])


def find_candidates(
    scorer: "Scorer", images: "ImageSet", a: Side, b: Side, travel: Window | None
) -> tuple[ScoredPairs, np.ndarray]:
    """Each track's most similar few, with the model's log-odds; and for each pair, `Shortlist.unlisted`."""

    def compare(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return scorer.similarities(images, a.crops[rows, 0], b.crops[columns, 0])

    tracks, pool = np.arange(len(a.crops)), len(b.crops)
    if len(a.times) and pool > EVERY_PAIR_UP_TO and len(tracks) * pool > EVERY_PAIR_UP_TO**2:
        sizes, lists = replace(TIMED, pool=min(pool, TIMED.pool)), _by_scouts(compare, a, b, travel)
    else:
        sizes = Shortlist(pool, 0, max(EVERY_PAIR_UP_TO, UNTIMED_COMPARISONS // len(tracks)))
        lists = np.concatenate([_by_looks(a, b, block, sizes) for block in _blocks(tracks)])
    similarities = _similarities(compare, tracks, lists, "shortlist")

    rows, columns = tracks.astype("i4").repeat(lists.shape[1]), lists.ravel().astype("i4")
    kept = (ranks(rows, similarities.ravel()) < NEAREST) | (ranks(columns, similarities.ravel()) < NEAREST)
    rows, columns = rows[kept], columns[kept]
    log_odds = _track_log_odds(scorer, images, a, b, rows, columns)
    pairs = ScoredPairs(rows, columns, log_odds, (len(tracks), len(b.crops)), sizes.pool)
    return pairs, sizes.unlisted(np.flatnonzero(kept) % lists.shape[1])
