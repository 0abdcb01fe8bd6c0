"""Dates as users write them, whose numbers may be in one of three orders."""

import re
from collections.abc import Collection
from datetime import date

ORDERS = ("dmy", "mdy", "ymd")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
COMPACT = re.compile(r"^(20\d\d)(\d\d)(\d\d)$")
SHORT = re.compile(r"\d\d\D\d\d\D\d\d")  # either end may be the year
HALF_A_YEAR = 183  # days


def read_date(text: str, order: str) -> date | None:
    """The date, if there is one in this order. A leading year in full or a month's name leaves no choice."""
    parts = re.findall(r"\d+|[^\W\d]+", COMPACT.sub(r"\1-\2-\3", text.casefold()))
    if len(parts) != 3:
        return None
    if parts[0].isalpha():
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1].isalpha():
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    try:
        number = MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        return date(int(year) + (2000 if len(year) == 2 else 0), number, int(day))
    except (ValueError, OverflowError):
        return None


def shows_year_first(texts: Collection[str]) -> bool:
    """Whether these are like 26-03-04 and 26-03-05: close together with the year first, and otherwise a year apart."""
    days = [day for text in texts if SHORT.fullmatch(text) and (day := read_date(text, "ymd"))]
    last_numbers = {day.day for day in days}
    return len(days) == len(texts) and len(last_numbers) > 1 and (max(days) - min(days)).days < HALF_A_YEAR


def possible_orders(texts: Collection[str]) -> tuple[str, ...]:
    """Of one camera's dates. A lone 26-03-04 may be ISO 8601 cut short, and has no neighbour to show it."""
    may_be_iso = len(texts) == 1 and all(SHORT.fullmatch(text) and "-" in text for text in texts)
    return ORDERS if may_be_iso else ("dmy", "mdy")
