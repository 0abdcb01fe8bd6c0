"""Lengths of time as users give them: 90s, 15m or 1.5h."""

import math
import re
from datetime import timedelta

from pipeline.errors import SameviewError

Duration = str | float | timedelta  # a number is seconds
Travel = str | tuple[Duration, Duration]

WRITTEN = re.compile(r"(-?\d+(?:\.\d+)?)\s*(|s|sec|secs|seconds?|m|min|mins|minutes?|h|hr|hours?)", re.IGNORECASE)
UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
SURELY_SECONDS = 120  # an interval of 15 or 60 with no unit may well mean minutes


def _seconds(duration: Duration, option: str) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str):
        return float(duration)
    if not (written := WRITTEN.fullmatch(duration.strip())):
        raise SameviewError(f"{option}: {duration!r} is not a length of time. Write it as 90s, 15m or 1.5h.")
    return float(written[1]) * UNITS[written[2][:1].lower()]


def _lacks_unit(duration: Duration) -> bool:
    return isinstance(duration, str) and duration.strip()[-1:].isdigit()


def read_interval(interval: Duration) -> float:
    seconds = _seconds(interval, "--interval")
    if not 1 <= seconds < math.inf:
        raise SameviewError(f"--interval is {interval}. Give a second or more, such as 15m.")
    if _lacks_unit(interval) and seconds <= SURELY_SECONDS:
        raise SameviewError(f"--interval is {interval}, with no unit. Write {interval}m or {interval}s.")
    return seconds


def read_offset(offset: Duration) -> float:
    if not math.isfinite(seconds := _seconds(offset, "--clock-offset")):
        raise SameviewError(f"--clock-offset is {offset}. Give a length of time, such as 90s or -2m.")
    return seconds


def read_travel(travel: Travel) -> tuple[float, float]:
    """MIN..MAX, of which either may be left out."""
    ends = tuple(travel.split("..")) if isinstance(travel, str) else travel
    if len(ends) != 2:
        raise SameviewError(f"--travel is {travel!r}. Give the least and the greatest travel time, such as 30s..10m.")
    low = _seconds(ends[0] or 0, "--travel")
    high = math.inf if ends[1] == "" else _seconds(ends[1], "--travel")
    if low and _lacks_unit(ends[0]) and re.search("[mh]", str(ends[1]), re.IGNORECASE):
        raise SameviewError(f"--travel is {travel!r}, with a unit at one end only. Give both one, as in 30s..10m.")
    if not -math.inf < low < high:
        raise SameviewError(f"--travel is {travel!r}. Give the lesser time first, as in 30s..10m.")
    return low, high
