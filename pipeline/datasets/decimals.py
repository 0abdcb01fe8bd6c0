"""A column of numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import SameviewError

# The marks between thousands that cannot be decimal ones, and spaces around a sign.
SPACES = re.compile(r"[\s'’](?=\d{3}(?!\d))|(?<!\d)\s|\s(?!\d)")
ACCOUNTING_MINUS = re.compile(r"\((.+)\)|(.+)-")
# A number whose last separator is the decimal mark, with the other one, if any, between thousands.
WRITTEN = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d*)?(e[+-]?\d+)?%?", re.IGNORECASE)
    for mark, other in (".,", ",.")
}


def read_number(cell: str, mark: str) -> float:
    """NaN unless the cell is a number with this decimal mark."""
    text = SPACES.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-")
    if negative := ACCOUNTING_MINUS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    if not WRITTEN[mark].fullmatch(text):
        return math.nan
    plain = text.replace("," if mark == "." else ".", "").replace(mark, ".")
    try:
        return float(plain.removesuffix("%")) / (100 if plain.endswith("%") else 1)
    except ValueError:  # no digit at all
        return math.nan


def read_numbers(path: Path, column: str, cells: Mapping[int, str]) -> list[float]:
    """The finite number in each line's cell. One like 1,234 is read as the rest of its column shows."""
    readings = {line: {mark: read_number(cell, mark) for mark in ".,"} for line, cell in cells.items()}
    shown = set()
    for line, values in readings.items():
        fitting = [mark for mark, value in values.items() if math.isfinite(value)]
        if not fitting:
            raise SameviewError(f"{path}, line {line}: the {column} is {cells[line]!r}. Write a finite number.")
        if len(fitting) == 1:
            shown.add(fitting[0])

    numbers = []
    for line, values in readings.items():
        possible = {value for value in values.values() if math.isfinite(value)}
        if len(possible) == 1:
            numbers.append(possible.pop())
        elif len(shown) == 1:
            numbers.append(values[min(shown)])
        elif not shown and "," not in cells[line]:
            numbers.append(values["."])
        else:
            raise SameviewError(
                f"{path}, line {line}: the {column} {cells[line]!r} could be {values['.']:g} or {values[',']:g}. "
                "Save the column with decimal points, and no marks between thousands."
            )
    return numbers
