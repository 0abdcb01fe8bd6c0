"""Which travel times are possible, and what the links show of the two cameras' clocks."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.datasets.sightings import Camera
from pipeline.errors import SameviewError
from pipeline.inference.link.candidates import Window
from pipeline.inference.link.travel import Neighbours

CLOCK_SLACK = 180  # seconds by which two clocks may differ unnoticed
USUAL_TRAVEL = 600  # seconds, at most, where the recordings do not overlap and no --travel says more
FEWEST_LINKS, LEAST_SHARE = 3, 0.05  # of the sure links, those that make a pattern and not a mistake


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


def travel_limits(rows: np.ndarray, seconds: np.ndarray, travel: Window | None) -> Limits:
    """From the sure links of a search that allowed any travel time.

    A wrong clock moves every link alike. So it explains arrivals before departures only where those run on into the
    other links, and not a stray few far below them.
    """
    least, greatest = travel or (0, math.inf)
    pattern, behind, notes = max(FEWEST_LINKS, LEAST_SHARE * len(seconds)), None, []
    if len(seconds) >= FEWEST_LINKS and least >= 0:
        fence = np.quantile(seconds, 0.25) - Neighbours.of(rows, seconds).knee
        if len(early := seconds[(seconds >= fence) & (seconds < 0)]) >= pattern:
            least, behind = fence, round(-float(early.min()), 1)
            notes.append(
                f"There is a clock offset: {len(early):,} of {len(seconds):,} sure links arrive before they leave. "
                f"B's clock is at least {behind:,.0f} s behind A's, or else the cameras are in the wrong order. "
                "The links stand, but every travel time is too short by the offset. Measure it, and give "
                "--clock-offset."
            )
    outside = seconds[(seconds < least) | (seconds > greatest)]
    if travel and len(outside) >= pattern:
        notes.append(
            f"--travel leaves out {len(outside):,} of {len(seconds):,} sure links, which take "
            f"{np.median(outside):,.0f} s at the median. That may be a queue or a clock offset, and it lowers the "
            "through share. Widen --travel or leave it out, or give --clock-offset."
        )
    return Limits(least, greatest, behind, notes)
