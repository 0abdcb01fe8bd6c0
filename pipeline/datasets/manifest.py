"""The CSV files that users write: manifests, pair lists, and other tools' scores."""

import math
import unicodedata
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.datasets.records import Dataset, Record
from pipeline.datasets.tables import ImagePaths, read_table
from pipeline.errors import SameviewError, listing, log

UNKNOWN = {"unknown", "na", "n/a", "#n/a", "nan", "none", "null", "-", "?"}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("easy", "test", "query", "gallery"), "easy"),
    "hard": "hard",
}
TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
VIEWS = ("front", "rear", "left", "left front", "left rear", "right", "right front", "right rear")
VIEW_NAMES = {str(number): view for number, view in enumerate(VIEWS)} | {"back": "rear"}


@cache
def label(text: str) -> str:
    """A camera, type, colour or view, in the one spelling by which it is compared."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "" if text in UNKNOWN else text


def _split(cell: str, where: str) -> str:
    if label(cell) not in SPLIT_NAMES:
        raise SameviewError(f"{where}: the split is {cell!r}. Write train, val, test, easy or hard.")
    return SPLIT_NAMES[label(cell)]


def read_manifest(path: Path) -> Dataset:
    find = ImagePaths(path)
    records: list[Record] = []
    for line, cells in read_table(path, ("path", "vehicle"), ("camera", "type", "color", "view", "split")):
        camera, kind, color, view, split = map(label, cells[2:])
        origin = f"{path.name} line {line}"
        vehicle = unicodedata.normalize("NFC", cells[1])
        split = split and _split(split, f"{path}, line {line}")
        view = VIEW_NAMES.get(view, view)
        records.append(Record(find(cells[0], line), vehicle, camera, kind, color, view, split, origin))
    find.check()

    by_path: dict[str, Record] = {}
    by_spelling: dict[str, str] = {}
    for record in records:
        first = by_path.setdefault(record.path, record)
        if first.vehicle != record.vehicle:
            raise SameviewError(f"One image is listed under two vehicles. Remove one row:\n  {first}\n  {record}")
        by_spelling.setdefault(record.vehicle.casefold(), record.vehicle)
    twins = {
        f"{by_spelling[r.vehicle.casefold()]} and {r.vehicle}"
        for r in records
        if by_spelling[r.vehicle.casefold()] != r.vehicle
    }
    if twins:
        log.warning("These vehicles differ only in letter case, and count as two:%s", listing(sorted(twins)))
    return Dataset(str(path.absolute()), "manifest", list(by_path.values()))


class Listed(NamedTuple):
    """An image that a table names: where it is, and how the table spelt it."""

    path: str
    name: str


def read_image_rows(path: Path, *columns: str) -> list[tuple[Listed, ...]]:
    """The images in these columns, a tuple for each row."""
    find = ImagePaths(path)
    rows = [tuple(Listed(find(cell, line), cell) for cell in cells) for line, cells in read_table(path, columns)]
    find.check()
    return rows


class LabelledPair(NamedTuple):
    line: int
    image0: str
    image1: str
    kind: str
    split: str


def read_labelled_pairs(path: Path) -> list[LabelledPair]:
    find = ImagePaths(path)
    pairs = []
    for line, (a, b, same, split, kind) in read_table(path, ("image0", "image1", "same", "split"), ("kind",)):
        where = f"{path}, line {line}"
        if label(same) not in TRUTH:
            raise SameviewError(f"{where}: 'same' is {same!r}. Write 1 or 0.")
        allowed = ("positive",) if TRUTH[label(same)] else ("random", "difficult")
        kind = label(kind) or allowed[0]
        if kind not in allowed:
            raise SameviewError(f"{where}: 'kind' is {kind!r} where 'same' is {same}. Write {' or '.join(allowed)}.")
        pairs.append(LabelledPair(line, find(a, line), find(b, line), kind, _split(split, where)))
    find.check()
    return pairs


def read_scores(path: Path) -> dict[frozenset[str], float]:
    """Another tool's score for each pair of image paths, in either order."""
    find = ImagePaths(path)
    scores = {}
    for line, (a, b, cell) in read_table(path, ("image0", "image1", "score")):
        try:
            score = float(cell.replace(",", "."))
        except ValueError:
            score = math.nan
        if not math.isfinite(score):
            raise SameviewError(f"{path}, line {line}: the score is {cell!r}. Write a finite number.")
        scores[frozenset((find(a, line), find(b, line)))] = score
    find.check()
    return scores
