"""Labels from a tree of folders whose levels the user has named, with --levels."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pipeline.datasets.cells import label
from pipeline.datasets.manifest import QUERY_NAMES, SPLIT_NAMES
from pipeline.datasets.records import NO_VEHICLE, Dataset, Record, collect
from pipeline.errors import SameviewError

LEVELS = ("split", "camera", "type", "vehicle", "group", "skip")
REPEATABLE = ("group", "skip")
NO_SPLIT = "it is outside the folders that are named as splits"

Folders = tuple[str, ...]  # those that lead to an image, from the top


def _words(folder: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder).casefold())


@cache
def split_of(folder: str) -> str:
    """The split that a name such as Validation, train_set or bounding_box_test stands for, if any."""
    splits = {SPLIT_NAMES[word] for word in _words(folder) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else ""


@cache
def holds_queries(folder: str) -> bool:
    return any(word in QUERY_NAMES for word in _words(folder))


def folders_of(root: Path, files: Sequence[str]) -> dict[str, Folders]:
    start = len(os.path.join(root, ""))
    return {path: tuple(path[start:].split(os.sep)[:-1]) for path in files}


def is_wrapped(tree: Mapping[str, Folders]) -> bool:
    """Whether the top level is a single folder, which tells no image from another."""
    return len({folders[0] for folders in tree.values() if folders}) == 1


def one_down(tree: Mapping[str, Folders]) -> dict[str, Folders]:
    return {path: folders[1:] for path, folders in tree.items()}


def require_one_split_each(records: Sequence[Record], split_folders: Mapping[str, str]) -> None:
    """Refuses a name that is in two split folders. Only queries repeat the vehicles of another folder."""
    first: dict[tuple[str, bool], Record] = {}
    for record in records:
        folder = split_folders[record.path]
        queries = holds_queries(folder)
        alike = first.setdefault((record.vehicle, queries), record)
        counterpart = first.get((record.vehicle, not queries), record)
        other = alike if split_folders[alike.path] != folder else counterpart
        if split_folders[alike.path] != folder or other.split != record.split:
            raise SameviewError(
                f"Vehicle {record.vehicle} is in two splits, '{split_folders[other.path]}' and '{folder}':\n"
                f"  {other.path}\n  {record.path}\n"
                "If each split numbers its vehicles anew, name that level split+group, as in --levels "
                "split+group,vehicle. If this is one vehicle, name it skip, and the splits are drawn afresh."
            )


def _require_one_type_each(records: Sequence[Record]) -> None:
    first: dict[str, Record] = {}
    for record in records:
        if record.type and (other := first.setdefault(record.vehicle, record)).type != record.type:
            raise SameviewError(
                f"Vehicle {record.vehicle} is under two types:\n  {other.path}\n  {record.path}\n"
                "If each type numbers its vehicles anew, name that level type+group in --levels. "
                "If this is one vehicle, name it skip."
            )


def _parse(levels: Sequence[str]) -> list[list[str]]:
    """Each level's roles: one, or several joined by +."""
    roles = [[role.strip().casefold() for role in level.split("+")] for level in levels]
    every = [role for level in roles for role in level]
    for role in every:
        if role not in LEVELS:
            raise SameviewError(f"--levels has {role!r}. Name each folder level one of: {', '.join(LEVELS)}.")
        if role not in REPEATABLE and every.count(role) > 1:
            raise SameviewError(f"--levels has '{role}' twice. Name the upper level group or skip.")
    return roles


def _fit(tree: dict[str, Folders], count: int) -> dict[str, Folders]:
    """The tree without as many wrapping folders as it takes for images to lie `count` folders down."""
    path, folders = max(tree.items(), key=lambda item: len(item[1]))
    while count not in map(len, tree.values()):
        if not is_wrapped(tree):
            raise SameviewError(
                f"--levels names {count} folder levels, but {path} is {len(folders)} down. Name every level."
            )
        tree = one_down(tree)
    return tree


def read_levels(root: Path, files: Sequence[str], levels: Sequence[str], named: Dataset | None) -> Dataset:
    """Without a vehicle level, `named` gives the vehicles, as it read them from the images' names."""
    roles = _parse(levels)
    place = {role: depth for depth, level in enumerate(roles) for role in level}
    if "vehicle" in place:
        named = None
    elif not named:
        raise SameviewError("--levels has no 'vehicle', and the images' names give none. Name the vehicles' level.")
    by_name = {record.path: record for record in named.records} if named else {}
    last = place.get("vehicle", len(roles))
    groups = [depth for depth, level in enumerate(roles[:last]) if "group" in level]
    tree = _fit(folders_of(root, files), len(roles))

    def folder(path: str, role: str) -> str:
        return tree[path][place[role]] if role in place and place[role] < len(tree[path]) else ""

    def read(path: str) -> Record | str:
        record = by_name.get(path, Record(path, folder(path, "vehicle")))
        if not record.vehicle or len(tree[path]) < last:
            return named.left_out.get(path, NO_VEHICLE) if named else NO_VEHICLE
        split = split_of(folder(path, "split"))
        if "split" in place and not split:
            return NO_SPLIT
        return record._replace(
            vehicle="/".join([*(tree[path][depth] for depth in groups), record.vehicle]),
            camera=label(folder(path, "camera")) or record.camera,
            type=label(folder(path, "type")) or record.type,
            split=split,
        )

    dataset = collect(root, f"folders by {','.join(map('+'.join, roles))}", files, read)
    require_one_split_each(dataset.records, {path: folder(path, "split") for path in files})
    if "type" in place:
        _require_one_type_each(dataset.records)
    return dataset
