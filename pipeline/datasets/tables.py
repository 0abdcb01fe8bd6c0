"""CSV files as spreadsheets save them, and the image paths inside them."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pipeline.datasets.images import media_type
from pipeline.errors import SameviewError, listing, log

MAX_LABEL_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
HEADER_WITHIN = 50  # lines
FOOTER = re.compile(r"((grand )?totals?|sum|mean|average|count):?", re.IGNORECASE)
# What spreadsheets save. Offered more code pages, the detector takes some short Western files for those.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")

# Any of these may number something else, such as rows or videos, so two together are ambiguous.
LOOSE_IDENTITIES = ("id", "pid", "vid", "identity", "carid")
# Other names that a column goes by, the likeliest first.
ALIASES = {
    "path": ("imagepath", "filepath", "image", "file", "filename", "idimage", "imgpath", "img", "imagename", "imgname"),
    "vehicle": ("vehicleid", *LOOSE_IDENTITIES),
    "camera": ("cameraid", "cam", "camid"),
    "type": ("vehicletype",),
    "color": ("colour",),
    "view": ("viewpoint",),
    "score": ("probability", "similarity"),
}
# The two columns of a pair list, which only make sense together. `search` writes query and image.
PAIR_COLUMNS = (
    *((f"{word}{first}", f"{word}{first + 1}") for word in ("image", "img", "path", "file") for first in (0, 1)),
    ("imagea", "imageb"),
    ("query", "image"),
    ("query", "gallery"),
)


def _not_text(path: Path, kind: str) -> SameviewError:
    if kind.startswith("video/"):
        return SameviewError(f"{path} is a video. Cut its vehicles out with `sameview crops`, and give that folder.")
    if kind.startswith("image/"):
        return SameviewError(f"{path} is an image, not a table. Give a CSV file, or a data set's folder.")
    return SameviewError(f"{path} is not text ({kind}). Unpack an archive, or save a spreadsheet as 'CSV UTF-8'.")


def label_file(path: Path) -> Path:
    if not path.is_file():
        raise SameviewError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        with path.open("rb") as file:
            kind = media_type(file.read(4096))
        if kind.startswith("video/"):
            raise _not_text(path, kind)
        raise SameviewError(f"{path} is over the {MAX_LABEL_BYTES >> 20} MiB limit for label files. Split it.")
    return path


def read_text(path: Path, newline: str | None = None) -> str:
    """A label file's text. `newline` is as for `open`."""
    import chardet

    data = label_file(path).read_bytes()
    found = chardet.detect(data, include_encodings=ENCODINGS, max_bytes=len(data) + 1)
    if not found["encoding"]:
        raise _not_text(path, found["mime_type"] or "unknown")
    try:
        return io.TextIOWrapper(io.BytesIO(data), found["encoding"], newline=newline).read()
    except UnicodeError:
        raise SameviewError(f"{path} is cut short, or its encoding is unusual. Save it as 'CSV UTF-8'.") from None


def _column_names(header: Sequence[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).casefold() for cell in header]


def locate(header: Sequence[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    """Where each wanted column stands, whatever its case, spacing and punctuation. Several places are a doubt."""
    names = _column_names(header)
    if "image0" in wanted:
        pair = next((pair for pair in PAIR_COLUMNS if set(pair) <= set(names)), ())
        renamed = dict(zip(pair, PAIR_COLUMNS[0]))
        names = [renamed.get(name, name) for name in names]
    found = {}
    for column in wanted:
        name = next((name for name in (column, *ALIASES.get(column, ())) if name in names), None)
        if name:
            rivals = LOOSE_IDENTITIES if column == "vehicle" and name in LOOSE_IDENTITIES else (name,)
            found[column] = [i for i, other in enumerate(names) if other in rivals]
    return found


def readings(line: str) -> dict[str, list[str]]:
    """A line's cells, for each separator that it might have."""
    return {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"}


def _header(path: Path, lines: io.StringIO, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Reads up to the first line that names the required columns: its number, separator and cells."""
    most, problem = 0, f"{path} has no header row with the columns {', '.join(required)}. Add one."
    for number, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        for separator, cells in readings(line).items():
            found = locate(cells, required)
            if len(found) == len(required) and (len(cells) > 1 or separator == "|"):
                return number, separator, cells
            if most < len(found) < len(required):
                most, lacking = len(found), " or ".join(repr(column) for column in required if column not in found)
                problem = f"{path}, line {number}: no column is named {lacking}. Add it, or rename one:{listing(cells)}"
    raise SameviewError(problem)


def _places(where: str, header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Each wanted column's place. One that is absent stands past the header's end."""
    found = locate(header, wanted)
    for column, places in found.items():
        if len(places) > 1:
            both = " and ".join(repr(header[place]) for place in places[:2])
            raise SameviewError(f"{where}: two columns could be '{column}', {both}. Give that name to just one.")
    return [found.get(column, [len(header)])[0] for column in wanted]


def name_unused(path: Path, known: Sequence[str], unused: Sequence[str]) -> None:
    if unused:
        log.warning("%s: did not use the columns %s. Known ones: %s.", path, ", ".join(unused), ", ".join(known))


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    on_unused: Callable[[list[str]], None] | None = None,
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its required then optional cells. An absent optional cell is empty.

    `on_unused` is given the names of the other columns.
    """
    text = read_text(path, newline="")  # a quoted name may hold a carriage return
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + HEADER_WITHIN:
        raise SameviewError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it.")
    lines, wanted = io.StringIO(text, newline=""), [*required, *optional]
    try:
        start, separator, header = _header(path, lines, required)
        header = [cell.strip() for cell in header]
        places = _places(f"{path}, line {start}", header, wanted)
        if on_unused:
            on_unused([name for place, name in enumerate(header) if name and place not in places])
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
            values = [cells[place] for place in places]
            if not all(values[: len(required)]):
                if FOOTER.fullmatch(cells[0]):
                    log.info("%s: passed over line %d, which sums the table up.", path, line)
                    continue
                raise SameviewError(f"{path}, line {line}: '{wanted[values.index('')]}' is empty. Fill it in.")
            if any("\n" in value or "\r" in value for value in cells):
                _refuse_swallowed_rows(path, line, cells, separator, len(required))
            yield line, values
    except csv.Error as error:
        raise SameviewError(f"{path} is not a readable CSV file ({error}). Check its quotes.") from None


def _refuse_swallowed_rows(path: Path, line: int, cells: list[str], separator: str, columns: int) -> None:
    """A quote that never closes takes every later row into one cell, and the csv module says nothing."""
    last = cells[max(i for i, cell in enumerate(cells) if cell)]
    later_rows = last.splitlines()[1:]
    if later_rows and all(row.count(separator) >= columns - 1 for row in later_rows):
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
    """The path as written, then as our own output, Windows, macOS and an old archive would have meant it."""
    yield cell
    cell = cell.removeprefix("'")  # which keeps a spreadsheet from running a name
    yield cell
    for form in ("NFC", "NFD"):
        yield unicodedata.normalize(form, cell.replace("\\", "/"))
    for encoding in ("utf-8", "cp1252"):  # a name on disk need not be in the system's encoding
        with suppress(UnicodeError):
            yield os.fsdecode(cell.encode(encoding))
