"""The CSV files that users write: manifests, pair lists, and other tools' scores."""

import math
import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pipeline.datasets.decimals import read_numbers
from pipeline.datasets.records import NO_VEHICLE, Dataset, Record
from pipeline.datasets.tables import ImagePaths, read_table
from pipeline.errors import SameviewError, listing, log

SPREADSHEET_ERRORS = ("#n/a", "#nv", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!")
UNKNOWN = {"unknown", "na", "n/a", "nan", "none", "null", "-", "?", *SPREADSHEET_ERRORS}
UNTRACKED = "-1"  # trackers' and re-identification sets' number for no identity
ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")  # what a spreadsheet makes of a long number
QUERY_NAMES = ("query", "queries", "probe")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("easy", "test", "testing", "testset", "holdout", "gallery", *QUERY_NAMES), "easy"),
    "hard": "hard",
}
TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero", "waar"), True),
    **dict.fromkeys(("0", "false", "no", "n", "f", "falsch", "faux", "falso", "onwaar"), False),
}
VIEWS = ("front", "rear", "left", "left front", "left rear", "right", "right front", "right rear")
VIEW_NAMES = {str(number): view for number, view in enumerate(VIEWS)} | {"back": "rear"}


@cache
def label(text: str) -> str:
    """A camera, type, colour or view, in the one spelling by which it is compared."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "" if text in UNKNOWN else text


def _whole(cell: str) -> str:
    """1 for the 1.0, 1,00 or 1E+00 that a number format makes of it."""
    return re.sub(r"(?<=\d)([.,]0+)?([eE]\+0+)?$", "", cell)


def _split(cell: str, where: str) -> str:
    if label(cell) not in SPLIT_NAMES:
        raise SameviewError(f"{where}: the split is {cell!r}. Write train, val, test, easy or hard.")
    return SPLIT_NAMES[label(cell)]


def _identity(cell: str, where: str) -> str:
    """Empty where the cell says that the vehicle is not known."""
    if ROUNDED.fullmatch(cell):
        raise SameviewError(
            f"{where}: the vehicle is {cell}, as a spreadsheet rounds a long number, so several may have become one. "
            "Format that column as text, and fill it in again."
        )
    return unicodedata.normalize("NFC", cell) if label(cell) not in ("", UNTRACKED) else ""


def _warn_of_twins(vehicles: set[str]) -> None:
    spellings = defaultdict(list)
    for vehicle in sorted(vehicles):
        spellings[_whole(vehicle).casefold()].append(vehicle)
    if twins := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        log.warning("These vehicles differ only in letter case or number format, and count as two:%s", listing(twins))


def read_manifest(path: Path) -> Dataset:
    find = ImagePaths(path)
    records, queries, left_out = [], set(), {}
    rows = read_table(path, ("path", "vehicle"), ("camera", "type", "color", "view", "split"), name_unused=True)
    for line, (name, identity, *labels) in rows:
        where, image = f"{path}, line {line}", find(name, line)
        camera, kind, color, view, split = map(label, labels)
        if not (vehicle := _identity(identity, where)):
            left_out[image] = f"{NO_VEHICLE} (line {line} has {identity!r})"
            continue
        if split in QUERY_NAMES:
            queries.add(image)
        view, split = VIEW_NAMES.get(view, view), split and _split(split, where)
        records.append(Record(image, vehicle, camera, kind, color, view, split, f"{path.name} line {line}"))
    find.check()

    cameras = {record.camera for record in records}
    respelt = {camera: _whole(camera) for camera in cameras if _whole(camera) in cameras}
    records = [record._replace(camera=respelt.get(record.camera, record.camera)) for record in records]

    by_path: dict[str, Record] = {}
    for record in records:
        first = by_path.setdefault(record.path, record)
        if first.vehicle != record.vehicle:
            raise SameviewError(f"One image is listed under two vehicles. Remove one row:\n  {first}\n  {record}")
        if first.split != record.split and first.split and record.split:
            raise SameviewError(f"One image is listed in two splits. Remove one row:\n  {first}\n  {record}")
    _warn_of_twins({record.vehicle for record in records})
    left_out = {image: why for image, why in left_out.items() if image not in by_path}
    return Dataset(str(path.absolute()), "manifest", list(by_path.values()), left_out, frozenset(queries))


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
        where, positive = f"{path}, line {line}", TRUTH.get(_whole(label(same)))
        if positive is None:
            raise SameviewError(f"{where}: 'same' is {same!r}. Write 1 or 0.")
        allowed = ("positive",) if positive else ("random", "difficult")
        kind = label(kind) or allowed[0]
        if kind not in allowed:
            raise SameviewError(f"{where}: 'kind' is {kind!r} where 'same' is {same}. Write {' or '.join(allowed)}.")
        pairs.append(LabelledPair(line, find(a, line), find(b, line), kind, _split(split, where)))
    find.check()
    return pairs


def read_folds(path: Path) -> dict[int, int]:
    """The fold of each line of a pair list, renumbered from 0. With no such column, all are in one."""
    cells = {line: _whole(row[2]) for line, row in read_table(path, ("image0", "image1"), ("fold",))}
    if not any(cells.values()):
        return dict.fromkeys(cells, 0)
    for line, cell in cells.items():
        if not (cell.isdecimal() and len(cell) <= 4):
            raise SameviewError(f"{path}, line {line}: the fold is {cell!r}. Write a whole number under 10,000.")
    number = {fold: i for i, fold in enumerate(sorted(set(map(int, cells.values()))))}
    return {line: number[int(cell)] for line, cell in cells.items()}


def read_scores(path: Path) -> dict[frozenset[str], float]:
    """Another tool's score for each pair of image paths. A pair that is scored in both orders gets the mean."""
    find = ImagePaths(path)
    rows = dict(read_table(path, ("image0", "image1", "score")))
    pairs = {line: (find(a, line), find(b, line)) for line, (a, b, _) in rows.items()}
    find.check()
    scores = dict(zip(rows, read_numbers(path, "score", {line: row[2] for line, row in rows.items()})))

    first_lines: dict[tuple[str, str], int] = {}
    both_orders = defaultdict(list)
    for line, pair in pairs.items():
        first = first_lines.setdefault(pair, line)
        if first == line:
            both_orders[frozenset(pair)].append(scores[line])
        elif not math.isclose(scores[first], scores[line], rel_tol=1e-3, abs_tol=1e-5):  # batches round differently
            raise SameviewError(f"{path}, lines {first} and {line}: one pair has two scores. Remove one.")
    return {pair: fmean(values) for pair, values in both_orders.items()}
