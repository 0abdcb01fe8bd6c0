"""What times say of a pair of tracks, learned from the links of the vehicles that left just before and just after.

A travel time's density is a mixture of kernel estimates, each over some of those neighbours. Those before and those
after have parts of their own, so the density jumps where a queue starts, and no trend is assumed. One last part allows
any time at all.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import expit

from pipeline.inference.assignment import Evidence, ScoredPairs

NEAR, FAR = 5, 24  # links on each side
STRAGGLING = 4  # times the bandwidth, for a vehicle that stopped on the way
BANDWIDTHS = (0.03, 0.06, 0.12, 0.25)  # about shares of the travel time
MOST_FITTED = 1000  # links, to choose the bandwidth and the parts' weights on
LOCAL_TRACKS = 129  # over which flows and the through share are taken as steady
PAIRS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Neighbours:
    """The links so far, in order of departure."""

    rows: np.ndarray
    seconds: np.ndarray
    knee: float  # travel times vary in proportion above this many seconds, and evenly below, even below zero

    @classmethod
    def of(cls, rows: np.ndarray, seconds: np.ndarray) -> "Neighbours":
        order = np.argsort(rows, kind="stable")
        step = np.median(np.abs(np.diff(seconds[order])))
        return cls(rows[order], seconds[order], max(3 * step, 10.0))

    def densities(self, rows: np.ndarray, seconds: np.ndarray, bandwidth: float) -> np.ndarray:
        """(pairs, 4) per second: by the links just before, just after, all around, and all around for a straggler.

        A row's own link is left out, or it would vouch for itself.
        """
        before, after = np.searchsorted(self.rows, rows, "left"), np.searchsorted(self.rows, rows, "right")
        places = np.column_stack([before[:, None] + np.arange(-FAR, 0), after[:, None] + np.arange(FAR)])
        exists = (places >= 0) & (places < len(self.rows))
        apart = np.arcsinh(seconds / self.knee)[:, None] - np.arcsinh(self.seconds / self.knee).take(
            places, mode="clip"
        )

        def kernels(width: float) -> np.ndarray:
            logistic = expit(apart / width)
            return exists * logistic * (1 - logistic) / width

        narrow, just_before, just_after = kernels(bandwidth), slice(FAR - NEAR, FAR), slice(FAR, FAR + NEAR)
        sums = narrow[:, just_before], narrow[:, just_after], narrow, kernels(STRAGGLING * bandwidth)
        counts = exists[:, just_before], exists[:, just_after], exists, exists
        means = [each.sum(1) / count.sum(1).clip(1) for each, count in zip(sums, counts)]
        return np.stack(means, 1) / np.hypot(seconds, self.knee)[:, None]


def _mixture(parts: np.ndarray) -> tuple[float, np.ndarray]:
    """The best mixture of (links, parts) densities: its log-likelihood and weights. Each part is granted a link."""
    weights = np.full(parts.shape[1], 1 / parts.shape[1])
    for _ in range(20):
        weights = weights * (parts.T @ (1 / (parts @ weights))) + 1
        weights /= weights.sum()
    return np.log(parts @ weights).sum(), weights


def _flow(times: np.ndarray) -> np.ndarray:
    """Tracks a second, around each track. A pause in the recording is not a lull in the traffic."""
    gaps = np.gradient(times)
    gaps = np.minimum(gaps, 10 * np.quantile(gaps, 0.95))
    return 1 / uniform_filter1d(gaps, LOCAL_TRACKS).clip(1e-3)


def _local_share(tracks: np.ndarray, found: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """The share of tracks that are linked around each pair's track, drawn towards that of the whole study; and that."""
    linked = np.bincount(tracks, found, count).clip(0, 1)
    whole = (linked.sum() + 1) / (count + 2)
    return 0.8 * uniform_filter1d(linked, LOCAL_TRACKS)[tracks] + 0.2 * whole, whole


def time_evidence(departures: np.ndarray, arrivals: np.ndarray, pairs: ScoredPairs) -> Evidence:
    """How much likelier each pair's times make it than any of its pool. Both cameras' times are in order."""
    seconds = arrivals[pairs.columns] - departures[pairs.rows]

    def evidence(found: np.ndarray) -> np.ndarray:
        linked = np.flatnonzero(found > 0.5)
        if len(linked) < 3 or np.ptp(arrivals) == 0:
            return np.zeros(len(found))
        neighbours = Neighbours.of(pairs.rows[linked], seconds[linked])
        pool_seconds = pairs.pool / _flow(arrivals)[pairs.columns]

        def parts(which: np.ndarray, bandwidth: float) -> np.ndarray:
            densities = neighbours.densities(pairs.rows[which], seconds[which], bandwidth)
            return np.column_stack([densities * pool_seconds[which, None], np.ones(len(which))])

        fitted = linked[:: 1 + len(linked) // MOST_FITTED]
        fits = {bandwidth: _mixture(parts(fitted, bandwidth)) for bandwidth in BANDWIDTHS}
        bandwidth = max(fits, key=lambda tried: fits[tried][0])
        blocks = np.split(np.arange(len(found)), range(PAIRS_AT_ONCE, len(found), PAIRS_AT_ONCE))
        ratio = np.concatenate([parts(block, bandwidth) @ fits[bandwidth][1] for block in blocks])

        through, usual = _local_share(pairs.rows, found, len(departures))
        taken, usually_taken = _local_share(pairs.columns, found, len(arrivals))
        return np.log(ratio * through / usual * (1 - usual) / (1 - through) * (1 - usually_taken) / (1 - taken))

    return evidence
