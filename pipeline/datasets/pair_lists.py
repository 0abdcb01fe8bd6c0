"""The CSV files that list pairs of images: to verify, with labels and folds, or with another tool's scores."""

import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pipeline.datasets.cells import label, truth, whole
from pipeline.datasets.decimals import read_numbers
from pipeline.datasets.manifest import read_split
from pipeline.datasets.tables import ImagePaths, read_table
from pipeline.errors import SameviewError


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
        where, positive = f"{path}, line {line}", truth(same)
        if positive is None:
            raise SameviewError(f"{where}: 'same' is {same!r}. Write 1 or 0.")
        allowed = ("positive",) if positive else ("random", "difficult")
        kind = label(kind) or allowed[0]
        if kind not in allowed:
            raise SameviewError(f"{where}: 'kind' is {kind!r} where 'same' is {same}. Write {' or '.join(allowed)}.")
        pairs.append(LabelledPair(line, find(a, line), find(b, line), kind, read_split(split, where)))
    find.check()
    return pairs


def read_folds(path: Path) -> dict[int, int]:
    """The fold of each line of a pair list, renumbered from 0. With no such column, all are in one."""
    cells = {line: whole(row[2]) for line, row in read_table(path, ("image0", "image1"), ("fold",))}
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
