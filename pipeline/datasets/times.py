"""Times as users write them, put on one axis of seconds for both cameras."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from enum import Enum
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from pipeline.datasets.dates import possible_orders, read_date, shows_year_first
from pipeline.datasets.decimals import read_number
from pipeline.errors import SameviewError, log

HOUR, DAY = 3600, 86_400
EPOCH = datetime(1970, 1, 1)
LONGEST_STUDY = 1e8  # seconds; a larger number counts from 1970
YEARS_2000_TO_2100 = (946_684_800, 4_102_444_800)
SPREADSHEET_DAYS = (36_526, 73_051)  # the same years, in days since 1900
BREAK = 3 * HOUR  # with no vehicle for this long, the cameras were off

NUMBER = re.compile(r"[-+]?[\d.,][\d.,'’\s]*(e[-+]?\d+)?", re.IGNORECASE)
STAMP = re.compile(
    r"""(?:(?P<date>.*?\d)\.?(?:T|_|,?\s+))??
    (?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?
    \s*(?:(?P<half>[ap])\.?\s?m\.?)?
    \s*(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[-+](?:[01]\d)(?::?[0-5]\d)?)?""",
    re.IGNORECASE | re.VERBOSE,
)
COMPACT_ISO = re.compile(r"(\d{4})(\d\d)(\d\d)[T_](\d\d)(\d\d)(\d\d)")
HHMMSS = re.compile(r"^([01]\d|2[0-3])([0-5]\d)([0-5]\d(?:[.,]\d+)?)$")
START_LIKE_CLOCK = re.compile(r"([01]?\d|2[0-3])[.,]?[0-5]\d([0-5]\d)?")  # 0700, 7.30 or 173000
LOST_HOUR = re.compile(r"\d\d:\d\d[.,]\d+")
REFORMAT = "Export the times again, and keep a spreadsheet from changing them by importing that column as text."


class Form(Enum):
    """What a time says, in the words of a message."""

    SECONDS = "seconds from a start"
    TIME_OF_DAY = "a time of day with no date"
    DATED = "a date and time"


class Cell(NamedTuple):
    text: str
    source: str
    line: int = 0
    day: str = ""  # from a column of its own
    in_seconds: bool = False  # the column's name says so

    @property
    def where(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def refused(self, cause: str) -> SameviewError:
        return SameviewError(f"{self.where}: the time {self.text!r} {cause}")


@dataclass(frozen=True)
class Clock:
    """Turns seconds on a study's axis back into text. With dates, the axis counts from 1970."""

    form: Form = Form.SECONDS
    offset: int | None = None  # of the study's zone, in seconds east of UTC
    origin: float = 0.0  # where intervals start: the local midnight before the first vehicle

    def text(self, seconds: float) -> str:
        """ISO 8601 or plain seconds, to the millisecond."""
        if self.form is Form.SECONDS:
            return f"{seconds:.3f}"
        local = EPOCH + timedelta(milliseconds=round(1000 * (seconds + (self.offset or 0))))
        if self.offset is not None:
            local = local.replace(tzinfo=timezone(timedelta(seconds=self.offset)))
        return (local if self.form is Form.DATED else local.timetz()).isoformat(timespec="milliseconds")


class Moment(NamedTuple):
    """A time whose date is still text, since only the whole study shows which of its numbers is the month."""

    cell: Cell
    form: Form
    seconds: float  # after that date's midnight, or on the axis if there is no such date
    day: str = ""
    offset: int | None = None
    has_seconds: bool = True


def _decimal_mark(cells: Sequence[Cell]) -> str:
    """The point or the comma, whichever this column does not use to group thousands."""
    for mark, other in (".,", ",."):
        if any(cell.text.count(other) > 1 or 0 <= cell.text.find(other) < cell.text.find(mark) for cell in cells):
            return mark
    mark = "," if any("," in cell.text for cell in cells) else "."
    marked = [cell for cell in cells if mark in cell.text]
    whole = [cell for cell in cells if mark not in cell.text]
    like_thousands = all(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell.text) for cell in marked)
    # Beside 950, a column of 1.020 and 1.250 may count thousands. A few such cells with a point are only chance.
    enough = len(marked) >= (1 if mark == "," else 10)
    if enough and like_thousands and whole and all(len(cell.text) <= 3 for cell in whole):
        raise marked[0].refused("may hold decimals or thousands. Write times with no thousands separator.")
    return mark


def _number(cell: Cell, decimal_mark: str) -> Moment:
    value = read_number(cell.text, decimal_mark)
    if math.isnan(value):  # a column that was pasted together may use both marks
        value = read_number(cell.text, "." if decimal_mark == "," else ",")
    if math.isnan(value):
        raise cell.refused("is not a number. Correct it.")
    if abs(value) < LONGEST_STUDY:
        return Moment(cell, Form.SECONDS, value)
    digits, rounded, _ = cell.text.lower().partition("e")
    if rounded and len(digits) < 10:
        raise cell.refused(f"has lost its last digits. {REFORMAT}")
    for per_second in (1, 1e3, 1e6, 1e9):
        if YEARS_2000_TO_2100[0] <= value / per_second < YEARS_2000_TO_2100[1]:
            return Moment(cell, Form.DATED, value / per_second, offset=0)
    raise cell.refused("is neither seconds nor milliseconds since 1970. Write it as 2026-03-04T23:45:10.")


@cache
def _offset(zone: str | None) -> int | None:
    if not zone:
        return None
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (int(digits[:2]) * HOUR + int(digits[2:]) * 60)


def _stamp(cell: Cell) -> Moment:
    found = STAMP.fullmatch(cell.text) or STAMP.fullmatch(COMPACT_ISO.sub(r"\1-\2-\3T\4:\5:\6", cell.text))
    if not found:
        if LOST_HOUR.fullmatch(cell.text):
            raise cell.refused(f"has lost its date and hour. {REFORMAT}")
        raise cell.refused("cannot be read. Write it as 2026-03-04T23:45:10, or as seconds from a start.")
    day, hour_text, minute, second, half, zone = found.groups()
    hour = int(hour_text)
    if hour > (12 if half else 24):
        raise cell.refused("has no such hour. Correct it.")
    if half:
        hour = hour % 12 + (12 if half in "pP" else 0)
    seconds = hour * HOUR + int(minute) * 60 + float((second or "0").replace(",", "."))
    return Moment(cell, Form.DATED if day else Form.TIME_OF_DAY, seconds, day or "", _offset(zone), bool(second))


def _with_day(cell: Cell) -> Cell:
    """A time of day, after the date from its row. Beside a date, 070150 is one."""
    text = cell.text if cell.in_seconds else HHMMSS.sub(r"\1:\2:\3", cell.text)
    return cell._replace(text=f"{cell.day} {text}") if re.match(r"\d\d?:", text) else cell


def _moments(cells: Sequence[Cell]) -> list[Moment]:
    cells = [_with_day(cell) if cell.day else cell for cell in cells]
    numeric = [bool(NUMBER.fullmatch(cell.text)) for cell in cells]
    mark = _decimal_mark([cell for cell, is_number in zip(cells, numeric) if is_number])
    return [_number(cell, mark) if is_number else _stamp(cell) for cell, is_number in zip(cells, numeric)]


def _refuse_spreadsheet_damage(moments: Sequence[Moment]) -> None:
    """Of one camera: columns in which each cell looks sound."""
    first = moments[0]
    if not any(moment.has_seconds for moment in moments):
        raise first.cell.refused(f"has no seconds, and nor has any other. {REFORMAT}")
    if first.form is Form.SECONDS:
        earliest, latest = min(moment.seconds for moment in moments), max(moment.seconds for moment in moments)
        finer_than_milliseconds = any(round(moment.seconds, 3) != moment.seconds for moment in moments)
        if SPREADSHEET_DAYS[0] < earliest < latest < min(earliest + 8, SPREADSHEET_DAYS[1]) and finer_than_milliseconds:
            raise first.cell.refused("looks like a spreadsheet's count of days. Format it as yyyy-mm-dd hh:mm:ss.")


def _fits_clock(seconds: float) -> bool:
    """Whether a number's digits could be hhmmss."""
    return 0 <= seconds < 240_000 and seconds // 100 % 100 < 60 and seconds % 100 < 60


def _refuse_doubtful_seconds(moments: Sequence[Moment]) -> None:
    """Of both cameras: numbers that may not be seconds from one start."""
    numbers = [moment for moment in moments if moment.form is Form.SECONDS]
    unnamed = [moment for moment in numbers if not moment.cell.in_seconds]
    if unnamed and all(_fits_clock(moment.seconds) for moment in unnamed):
        padded = any(re.match(r"0\d{3}", moment.cell.text) for moment in unnamed)
        # A spreadsheet makes 70150 of 070150. Within one minute, both readings give the same travel times.
        minutes = {moment.seconds // 100 for moment in unnamed}
        if padded or (len(minutes) > 1 and max(minutes) >= 100):
            raise unnamed[0].cell.refused(
                "may be a time of day or a count of seconds. Write it as 07:01:50, or name its column `seconds`."
            )
    cells = list({moment.cell.day: moment.cell for moment in numbers if moment.cell.day}.values())
    if len(cells) > 1:
        raise cells[1].refused(
            f"is a number, and its date is not that of {cells[0].where}. Write it as 07:01:50, or remove the "
            "column `date` if all times are seconds from one start."
        )


def _refuse_mixed_forms(moments: Sequence[Moment]) -> None:
    first = moments[0]
    for moment in moments:
        if moment.form is not first.form:
            raise moment.cell.refused(
                f"is {moment.form.value}, but {first.cell.text!r} ({first.cell.where}) is {first.form.value}. "
                "Write all times in one way: `crops --start` gives dates."
            )
        if (moment.offset is None) != (first.offset is None):
            zoned, bare = (first, moment) if moment.offset is None else (moment, first)
            how = "has one" if zoned.day or zoned.form is Form.TIME_OF_DAY else "counts from 1970 in UTC"
            raise bare.cell.refused(
                f"has no time zone, but {zoned.cell.text!r} ({zoned.cell.where}) {how}. "
                "Give all times a zone, such as +01:00, or none."
            )


Calendar = dict[str, date]  # what each date of one camera means


def _calendars(moments: Sequence[Moment], order: str | None, dots_day_first: bool) -> list[Calendar]:
    """The ways to read a camera's dates."""
    cells = {moment.day: moment.cell for moment in reversed(moments) if moment.day}
    calendars: list[Calendar] = []
    failures = []
    for tried in (order,) if order else possible_orders(cells):
        read = {text: read_date(text, "dmy" if dots_day_first and "." in text else tried) for text in cells}
        calendar = {text: day for text, day in read.items() if day and day.year >= 1970}
        if len(calendar) < len(cells):
            failures.append(min((cells[text] for text in cells if text not in calendar), key=lambda cell: cell.line))
        elif calendar not in calendars:
            calendars.append(calendar)
    if not calendars:
        cause = "in the order of the other rows" if order is None else "in the order that --date-order gives"
        raise max(failures, key=lambda cell: cell.line).refused(f"has no real date, read {cause}. Correct it.")
    return calendars


def _on_axis(moments: Sequence[Moment], calendar: Calendar) -> list[float]:
    midnights = {text: (day - EPOCH.date()).days * DAY for text, day in calendar.items()}
    return [midnights.get(moment.day, 0) + moment.seconds - (moment.offset or 0) for moment in moments]


def _dated(cameras: Sequence[Sequence[Moment]], order: str | None) -> list[list[float]] | None:
    """Each camera's seconds since 1970, or None if all fall on one day whose month is in doubt."""
    days = {moment.day for moments in cameras for moment in moments}
    order = order or ("ymd" if shows_year_first(days) else None)
    # Dates with dots are European. --date-order overrules that only where it can mean nothing else.
    dots_day_first = order is None or not all("." in day for day in days)
    options = [
        [_on_axis(moments, calendar) for calendar in _calendars(moments, order, dots_day_first)] for moments in cameras
    ]
    certain = [seconds for readings in options if len(readings) == 1 for seconds in readings[0]]
    if certain:  # of two readings, one may leave the cameras weeks apart
        start, end = min(certain) - DAY, max(certain) + DAY
        options = [
            [seconds for seconds in readings if start < min(seconds) and max(seconds) < end] or readings
            for readings in options
        ]
    in_doubt = [moments[0].cell for moments, readings in zip(cameras, options) if len(readings) > 1]
    if not in_doubt:
        return [readings[0] for readings in options]
    doubt = in_doubt[0].refused("may have the day or the month first, or the year. Give --date-order dmy, mdy or ymd.")
    if len({(read_date(day, "dmy"), read_date(day, "mdy")) for day in days}) > 1:
        raise doubt
    log.warning("%s Travel times do not depend on it, so times are printed without their date.", doubt)
    return None


def _across_midnight(cameras: Sequence[Sequence[Moment]]) -> list[list[float]]:
    """Times of day, with those after midnight on a second day if the study runs through it."""
    local = cameras[0][0].offset or 0
    times = [[(seconds + local) % DAY for seconds in _on_axis(moments, {})] for moments in cameras]
    ordered = sorted(seconds for camera in times for seconds in camera)
    start = ordered[0]
    if ordered[0] + DAY - ordered[-1] < BREAK:
        longest_gap, after_gap = max((later - earlier, later) for earlier, later in pairwise(ordered))
        if longest_gap >= BREAK:
            start = after_gap
        else:  # round the clock: only rows in order show that it began at midnight
            for moments in cameras:
                for earlier, later in pairwise(moments):
                    if earlier.seconds - later.seconds > DAY / 2:
                        raise later.cell.refused("may be on either day of a round-the-clock study. Add dates.")
    return [[seconds - local + (DAY if seconds < start else 0) for seconds in camera] for camera in times]


def read_times(cameras: Sequence[Sequence[Cell]], order: str | None = None) -> tuple[list[list[float]], Clock]:
    """Each camera's times as seconds on one axis, and that axis's clock. A camera may have none."""
    timed = [_moments(cells) for cells in cameras if cells]
    if not timed:
        return [[] for _ in cameras], Clock()
    everything = [moment for moments in timed for moment in moments]
    for moments in timed:
        _refuse_spreadsheet_damage(moments)
    _refuse_doubtful_seconds(everything)
    _refuse_mixed_forms(everything)

    form = everything[0].form
    seconds = [_on_axis(moments, {}) for moments in timed]
    if form is Form.TIME_OF_DAY:
        seconds = _across_midnight(timed)
    elif form is Form.DATED:
        dated = _dated(timed, order)
        form, seconds = (form, dated) if dated else (Form.TIME_OF_DAY, seconds)

    # A zone that was written out says more than the UTC of seconds since 1970.
    offset = next((moment for moment in everything if moment.day), everything[0]).offset
    first_day = (min(map(min, seconds)) + (offset or 0)) // DAY
    origin = 0.0 if form is Form.SECONDS else first_day * DAY - (offset or 0)
    return [seconds.pop(0) if cells else [] for cells in cameras], Clock(form, offset, origin)


def read_start(text: str) -> tuple[float, Clock]:
    """When a video's first frame was taken. One time has no others to show its date's order."""
    cell = Cell(text.strip(), "--start")
    if START_LIKE_CLOCK.fullmatch(cell.text):
        raise cell.refused(f"may be a time of day or a count of seconds. Write it as 07:00:00, or as {cell.text}s.")
    (moment,) = _moments([cell._replace(text=re.sub(r"^([\d.,]+)s$", r"\1", cell.text))])
    calendars = _calendars([moment], None, dots_day_first=True)
    if len(calendars) > 1:
        raise moment.cell.refused("may have the day or the month first, or the year. Write it as 2026-03-04T23:45:10.")
    return _on_axis([moment], calendars[0])[0], Clock(moment.form, moment.offset)
