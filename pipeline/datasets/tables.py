"""CSV files as spreadsheets save them, and the image paths inside them."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from pipeline.errors import SameviewError, listing

MAX_LABEL_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
HEADER_WITHIN = 50  # lines

# Other names that a column goes by, the likeliest first.
ALIASES = {
    "path": ("imagepath", "filepath", "image", "file", "filename", "idimage"),
    "vehicle": ("vehicleid", "id"),
    "camera": ("cameraid", "cam"),
    "color": ("colour",),
    "score": ("probability", "similarity"),
}


def label_file(path: Path) -> Path:
    if not path.is_file():
        raise SameviewError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise SameviewError(f"{path} is over the {MAX_LABEL_BYTES >> 20} MiB limit for label files. Split it.")
    return path


def read_text(path: Path) -> str:
    try:
        return label_file(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SameviewError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as 'CSV UTF-8' or as UTF-8 text."
        ) from None


def locate(header: Sequence[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    """Where each wanted column stands, whatever its case, spacing and punctuation."""
    names = [re.sub(r"[\W_]", "", cell).casefold() for cell in header]
    found = {}
    for column in wanted:
        name = next((name for name in (column, *ALIASES.get(column, ())) if name in names), None)
        if name:
            found[column] = [i for i, other in enumerate(names) if other == name]
    return found


def readings(line: str) -> dict[str, list[str]]:
    """A line's cells, for each separator that it might have."""
    return {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"}


def _header(path: Path, lines: io.StringIO, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Reads up to the first line that names the required columns: its number, separator and cells."""
    for number, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        for separator, cells in readings(line).items():
            if len(locate(cells, required)) == len(required) and (len(cells) > 1 or separator == "|"):
                return number, separator, cells
    raise SameviewError(f"{path} has no header row with the columns {', '.join(required)}. Add one.")


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its required then optional cells. An absent optional cell is empty."""
    text = read_text(path)
    if text.count("\n") > MAX_ROWS + HEADER_WITHIN:
        raise SameviewError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it.")
    lines, wanted = io.StringIO(text), [*required, *optional]
    try:
        start, separator, header = _header(path, lines, required)
        found = locate(header, wanted)
        for column, places in found.items():
            if len(places) > 1:
                raise SameviewError(f"{path}, line {start}: two columns are named '{column}'. Remove one.")
        order = [found.get(column, [len(header)])[0] for column in wanted]
        header = [cell.strip() for cell in header]
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for row in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in row]
            if not any(cells) or cells == header:
                continue
            if any(cells[len(header) :]):
                raise SameviewError(
                    f"{path}, line {line}: more cells than the header has. Quote cells that hold {separator!r}."
                )
            cells += [""] * (len(header) + 1 - len(cells))
            values = [cells[i] for i in order]
            if not all(values[: len(required)]):
                raise SameviewError(f"{path}, line {line}: '{wanted[values.index('')]}' is empty. Fill it in.")
            if any("\n" in value for value in cells):
                _refuse_swallowed_rows(path, line, cells, separator, len(required))
            yield line, values
    except csv.Error as error:
        raise SameviewError(f"{path} is not a readable CSV file ({error}). Check its quotes.") from None


def _refuse_swallowed_rows(path: Path, line: int, cells: list[str], separator: str, columns: int) -> None:
    """A quote that never closes takes every later row into one cell, and the csv module says nothing."""
    last = cells[max(i for i, cell in enumerate(cells) if cell)]
    if "\n" in last and all(row.count(separator) >= columns - 1 for row in last.splitlines()[1:]):
        raise SameviewError(f"{path}: a quote opens before line {line} and never closes. Close or remove it.")


class ImagePaths:
    """Finds the images that a table names, and reports all the missing ones together."""

    def __init__(self, table: Path) -> None:
        self.table, self.folder = table, os.path.dirname(os.path.abspath(table))
        self.known: dict[str, str] = {}
        self.missing: list[str] = []

    def __call__(self, cell: str, line: int) -> str:
        if cell not in self.known:
            spelt = (os.path.abspath(os.path.join(self.folder, name)) for name in _spellings(cell))
            self.known[cell] = next(filter(os.path.isfile, spelt), "")
            if not self.known[cell]:
                self.missing.append(f"line {line}: {cell}")
        return self.known[cell]

    def check(self) -> None:
        if self.missing:
            raise SameviewError(
                f"{self.table} names files that do not exist. Paths are absolute, or relative to "
                f"{self.folder}. Correct or remove:{listing(self.missing)}"
            )


def _spellings(cell: str) -> Iterable[str]:
    """The path as written, then as Windows and macOS would have meant it."""
    yield cell
    for form in ("NFC", "NFD"):
        yield unicodedata.normalize(form, cell.replace("\\", "/"))
