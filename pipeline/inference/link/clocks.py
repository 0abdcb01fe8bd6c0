"""Which travel times are possible, and what the links show of the two cameras' clocks."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import percentile_filter

from pipeline.datasets.sightings import Camera
from pipeline.errors import SameviewError
from pipeline.inference.link.candidates import Window

CLOCK_SLACK = 180  # seconds by which two clocks may differ unnoticed
USUAL_TRAVEL = 600  # seconds, at most, where the recordings do not overlap and no --travel says more
FEWEST_LINKS, LEAST_SHARE = 3, 0.05  # of the sure links, those that make a pattern and not a mistake
NEIGHBOURS = 21  # links, which show the usual travel time there


@dataclass(frozen=True)
class Limits:
    least: float
    greatest: float
    behind: float | None  # B's clock is at least this many seconds behind A's
    notes: list[str]


def require_overlap(cameras: tuple[Camera, Camera], times: tuple[np.ndarray, ...], travel: Window | None) -> None:
    (departures, arrivals), (least, greatest) = times, travel or (0, USUAL_TRAVEL)
    too_early = arrivals[-1] - departures[0] < min(least, 0) - CLOCK_SLACK
    if too_early or arrivals[0] - departures[-1] > greatest + CLOCK_SLACK:
        a, b = (f"{each.source} runs from {each.tracks[0].stamp} to {each.tracks[-1].stamp}" for each in cameras)
        raise SameviewError(
            f"The cameras never overlap in time: {a}, and {b}. Check their dates, zones and `crops --start`. "
            "Give --clock-offset if a clock is wrong, or --travel if the journey takes that long."
        )


def _early(seconds: np.ndarray) -> tuple[np.ndarray, float]:
    """The negative travel times that a wrong clock would explain, and how far travel times scatter.

    A clock moves every link alike. So those must run on into their neighbours', and not lie far below them.
    """
    if len(seconds) < FEWEST_LINKS:
        return seconds[:0], 0.0
    scatter = max(8 * np.quantile(np.abs(np.diff(seconds)), 0.25), 10)  # 3.6 deviations, if they are normal
    usual = percentile_filter(seconds, 75, NEIGHBOURS, mode="mirror")  # quartiles, which many strays do not move
    return seconds[(seconds < 0) & (seconds >= usual - scatter)], scatter


def travel_limits(seconds: np.ndarray, travel: Window | None) -> Limits:
    """From the sure links, in order of departure, of a search that allowed any travel time."""
    least, greatest = travel or (0, math.inf)
    pattern, behind, notes = max(FEWEST_LINKS, LEAST_SHARE * len(seconds)), None, []
    early, scatter = _early(seconds)
    if least >= 0 and len(early) >= pattern:
        least, behind = early.min() - scatter / 2, round(-float(early.min()), 1)
        notes.append(
            f"There is a clock offset: {len(early):,} of {len(seconds):,} sure links arrive before they leave. "
            f"B's clock is at least {behind:,.0f} s behind A's, or else the cameras are in the wrong order. "
            "The links stand, but every travel time is too short by the offset. Measure it, and give --clock-offset."
        )
    elif least >= 0 and len(seconds) and seconds.max() < 0:
        notes.append(
            "The only pairs that look alike would arrive before they leave, and are too few to show a clock offset. "
            "They are not linked. Check the cameras' order and clocks."
        )
    outside = seconds[(seconds < least) | (seconds > greatest)]
    if travel and len(outside) >= pattern:
        notes.append(
            f"--travel leaves out {len(outside):,} of {len(seconds):,} sure links, which take "
            f"{np.median(outside):,.0f} s at the median. That may be a queue or a clock offset, and it lowers the "
            "through share. Widen --travel or leave it out, or give --clock-offset."
        )
    return Limits(least, greatest, behind, notes)
