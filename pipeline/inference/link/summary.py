"""The through share with its interval, and the table by interval."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from pipeline.datasets.times import Clock
from pipeline.errors import SameviewError
from pipeline.reporting.study import Interval

MAX_INTERVALS = 100_000
PAUSE_SECONDS, PAUSE_GAPS = 300, 15  # with no track for so long, and for so many of the usual gaps, a camera was off
IDLE_GAPS = 2  # for which a camera is taken to have run before its first track and after its last
END_GAPS = 3
SAMPLED_LINKS = 32  # whose travel times stand for a vehicle's own


class Share(NamedTuple):
    estimate: float | None
    low: float
    high: float


@dataclass(frozen=True)
class Departures:
    """What is known of each of A's tracks."""

    matched: np.ndarray  # the probability that it is one of its scored pairs
    wrong: np.ndarray  # that its link is wrong; 0 with no link
    overlooked: np.ndarray  # that it is one of its scored pairs, and not linked so
    seconds: np.ndarray  # its link's travel time, or NaN
    linked: np.ndarray
    watched: np.ndarray  # the probability that B was recording when it would have arrived; 0 with no usable crop
    visible: float  # of the vehicles that both cameras saw, the share that are among the scored pairs and stand out

    def missed(self, tracks: slice) -> float:
        """The vehicles that both cameras saw, and that have no right link."""
        return float(self.overlooked[tracks].sum() + self.matched[tracks].sum() * (1 / self.visible - 1))

    def share(self, tracks: slice) -> Share:
        """Of these very vehicles, not of others on another day. So the doubt is in the links, and in those unseen."""
        count, observed = len(self.watched[tracks]), self.watched[tracks].sum()
        if observed < 0.5:
            return Share(None, 0.0, 1.0)
        through = self.matched[tracks].sum() / self.visible
        estimate = min(through / observed, 1)
        # Mistakes come by chance, and their expected count is itself good only to a factor of about 2.
        mistakes = self.wrong[tracks].sum() + self.missed(tracks)
        of_links = (1 + mistakes + (mistakes / 2) ** 2) / observed**2
        # The observed vehicles are a sample of all, drawn without replacement.
        smoothed = min((through + 1) / (observed + 2), 1)
        of_sample = smoothed * (1 - smoothed) / observed * (1 - observed / count)
        margin = 1.96 * np.sqrt(of_links + of_sample)
        return Share(*(round(float(np.clip(estimate + sign * margin, 0, 1)), 4) for sign in (0, -1, 1)))


def _recording(times: np.ndarray) -> np.ndarray:
    """The times at which a camera started and stopped, in turn, judged from its tracks."""
    gaps = np.diff(times) if len(times) > 1 else np.array([np.inf])
    usual = median_filter(gaps, 41, mode="mirror") / np.log(2)  # the mean, for random arrivals
    pauses = np.flatnonzero((gaps > PAUSE_SECONDS) & (gaps > PAUSE_GAPS * usual))
    idle = (IDLE_GAPS * usual).clip(1)
    # Traffic that thins out towards an end was not cut off there.
    outermost = np.delete(gaps, pauses)
    before, after = (IDLE_GAPS * np.mean(own) for own in (outermost[:END_GAPS], outermost[-END_GAPS:]))
    starts = np.hstack([times[0] - max(idle[0], before), times[pauses + 1] - idle[pauses]])
    stops = np.hstack([times[pauses] + idle[pauses], times[-1] + max(idle[-1], after)])
    return np.column_stack([starts, stops]).ravel()


def watched(departures: np.ndarray, arrivals: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For each departure, the share of nearby links' travel times that would bring it to B while B was recording."""
    switches = _recording(arrivals)

    def recorded(times: np.ndarray) -> np.ndarray:
        return np.searchsorted(switches, times) % 2 == 1

    linked = np.flatnonzero(np.isfinite(seconds))
    if not len(linked):
        return recorded(departures).astype(float)
    # Near the study's end only the quick are linked, so those links are no fair sample.
    fair = linked[recorded(departures[linked, None] + np.quantile(seconds[linked], [0.05, 0.95])).all(1)]
    linked = fair if len(fair) >= SAMPLED_LINKS / 4 else linked
    size = min(SAMPLED_LINKS, len(linked))
    first = (np.searchsorted(linked, np.arange(len(departures))) - size // 2).clip(0, len(linked) - size)
    return recorded(departures[:, None] + seconds[linked[first[:, None] + np.arange(size)]]).mean(1)


def interval_edges(times: tuple[np.ndarray, ...], clock: Clock, length: float) -> np.ndarray:
    """On the clock's round times, from before the first track to after the last."""
    ends = [(end - clock.origin) // length for own in times for end in (own[0], own[-1])]
    first, last = min(ends), max(ends)
    if last - first >= MAX_INTERVALS:
        start, end = (clock.text(clock.origin + number * length) for number in (first, last))
        raise SameviewError(
            f"The tracks run from {start} to {end}, which is over the limit of {MAX_INTERVALS:,} intervals. "
            "Check those times, or give a longer --interval."
        )
    return clock.origin + np.arange(first, last + 2) * length


def interval(found: Departures, tracks: slice, arrivals: int, start: str | None, end: str | None) -> Interval:
    seconds = found.seconds[tracks][np.isfinite(found.seconds[tracks])]
    median, p15, p85 = np.percentile(seconds, [50, 15, 85]).round(3).tolist() if len(seconds) else 3 * [None]
    linked, wrong = found.linked[tracks], round(float(found.wrong[tracks].sum()), 2)
    return Interval(start, end, len(linked), arrivals, int(linked.sum()), median, p15, p85, *found.share(tracks), wrong)


def intervals(found: Departures, times: tuple[np.ndarray, ...], edges: np.ndarray, clock: Clock) -> list[Interval]:
    at_a, at_b = (np.searchsorted(own, edges).tolist() for own in times)
    stamps = [clock.text(edge) for edge in edges.tolist()]
    return [
        interval(found, slice(at_a[i], at_a[i + 1]), at_b[i + 1] - at_b[i], stamps[i], stamps[i + 1])
        for i in range(len(edges) - 1)
    ]
