"""A folder of images with no label files. Names or folders give the vehicles, where only one reading fits."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pipeline.datasets.cells import UNTRACKED, label
from pipeline.datasets.images import image_files
from pipeline.datasets.levels import (
    LEVELS,
    NO_SPLIT,
    Folders,
    folders_of,
    is_wrapped,
    one_down,
    read_levels,
    require_one_split_each,
    split_of,
)
from pipeline.datasets.names import NOT_A_VEHICLE
from pipeline.datasets.published import VERI_FOLDERS, VERI_NAME, read_veri
from pipeline.datasets.records import NO_VEHICLE, Dataset, Record, collect
from pipeline.errors import SameviewError, listing, log

OPEN_NAME = re.compile(r"([a-z]+)_(\d+)_(cam\d+)\.", re.IGNORECASE)
MARKET_NAME = re.compile(r"(-1|\d+)_(c\d+)(?:s\d+)?_", re.IGNORECASE)
MARKET = "Market-1501 names"
MARKET_JUNK = (UNTRACKED, "0000")
MOST_SPLIT_FOLDERS = 5


def _mostly(answers: Sequence[object]) -> bool:
    return 2 * sum(map(bool, answers)) > len(answers)


def _open_record(path: str) -> Record | str:
    if not (name := OPEN_NAME.match(os.path.basename(path))):
        return NO_VEHICLE
    kind, number, camera = map(label, name.groups())
    return Record(path, f"{kind}_{number}", camera, kind)


def _market_record(path: str) -> Record | str:
    if not (name := MARKET_NAME.match(os.path.basename(path))):
        return NO_VEHICLE
    if name[1] in MARKET_JUNK:
        return f"vehicle {name[1]} marks junk or a distractor in Market-1501's names"
    return Record(path, name[1], label(name[2]))


def _by_names(root: Path, files: list[str]) -> Dataset | None:
    """The labels in the images' names, if most follow a known pattern."""
    names = [os.path.basename(path) for path in files]
    if _mostly([OPEN_NAME.match(name) for name in names]):
        return collect(root, "type_number_camera names", files, _open_record)
    if _mostly([VERI_NAME.match(name) for name in names]):
        return read_veri(root.parent if root.name in VERI_FOLDERS else root, files)
    if _mostly([MARKET_NAME.match(name) for name in names]):
        return collect(root, MARKET, files, _market_record)
    return None


def _unwrapped(tree: dict[str, Folders]) -> dict[str, Folders]:
    while is_wrapped(tree):
        tree = one_down(tree)
    return tree


def _take_splits(tree: dict[str, Folders]) -> tuple[dict[str, str], dict[str, Folders]]:
    """Each image's split folder and the folders below it, if the top level is of splits. Others' images drop out."""
    inside = {path: folders for path, folders in tree.items() if folders and split_of(folders[0])}
    # Many folders that hold their images themselves are vehicles, even if they are called test_1, test_2...
    few = len({folders[0] for folders in tree.values() if folders}) <= MOST_SPLIT_FOLDERS
    if not _mostly([path in inside and (few or len(folders) > 1) for path, folders in tree.items()]):
        return {}, tree
    split_folders, below = {}, {}
    for path, folders in inside.items():
        nested = len(folders) > 2 and split_of(folders[1]) == split_of(folders[0])  # test/query, or train/train
        depth = 2 if nested else 1
        split_folders[path], below[path] = "/".join(folders[:depth]), folders[depth:]
    while is_wrapped(below) and any(len(folders) > 1 for folders in below.values()):
        below = one_down(below)
    return split_folders, below


def _ambiguous(root: Path, doubt: str, paths: Sequence[str], examples: str) -> SameviewError:
    return SameviewError(
        f"{root} can be read in two ways: {doubt}{listing(paths, 2)}\n"
        f"Name each folder level with --levels, from {', '.join(LEVELS)}. {examples}"
    )


def _names_hold(root: Path, named: Dataset, tree: dict[str, Folders]) -> bool:
    """Whether the names' numbers are vehicles. In a folder per vehicle, frame_12_cam1.jpg only looks like one."""
    first: dict[tuple[str, str], str] = {}
    in_folders = [record for record in named.records if tree.get(record.path)]
    for record in in_folders:
        other = first.setdefault((record.vehicle, record.camera), record.path)
        if tree[other][0] != tree[record.path][0]:
            raise _ambiguous(
                root,
                "by their names these are one vehicle, and by their folders two.",
                [other, record.path],
                "To go by folders, give --levels vehicle. To go by names, give --levels skip.",
            )
    vehicles, tops = {record.vehicle for record in in_folders}, {tree[record.path][0] for record in in_folders}
    each_named_once = len(vehicles) == len(in_folders) > len(tops)
    return not each_named_once


def _require_vehicles_on_top(root: Path, tree: dict[str, Folders]) -> None:
    """Refuses a tree unless each top folder is plainly one vehicle."""
    branches: dict[str, dict[Folders, str]] = defaultdict(dict)
    for path, folders in tree.items():
        if folders:
            branches[folders[0]].setdefault(folders, path)
    for top, images in branches.items():
        if len(images) > 1:
            raise _ambiguous(
                root,
                f"'{top}' may be one vehicle, or hold several.",
                list(images.values()),
                "For example: vehicle,camera or camera,vehicle; or group,type,vehicle for video/class/track, where "
                "each video numbers its tracks anew.",
            )
    if _mostly([NOT_A_VEHICLE.fullmatch(top) for top in branches]):
        raise _ambiguous(
            root,
            "its folders are named like cameras or classes, not vehicles.",
            list(branches),
            "If each is one vehicle, give --levels vehicle. If not, list the vehicles in a manifest.",
        )


def read_tree(root: Path, levels: Sequence[str] = ()) -> Dataset:
    files = image_files(root)
    named = _by_names(root, files)
    if levels and files:
        return read_levels(root, files, levels, named)
    split_folders, tree = _take_splits(_unwrapped(folders_of(root, files)))

    if named and _names_hold(root, named, tree):
        dataset = named
        if split_folders and named.layout != MARKET:  # the papers split these two sets afresh
            log.info("The splits are drawn afresh. To keep those of the folders, name that level with --levels split.")
            return dataset
    else:
        _require_vehicles_on_top(root, tree)
        vehicles = {path: Record(path, folders[0]) for path, folders in tree.items() if folders}
        dataset = collect(root, "a folder per vehicle", files, lambda path: vehicles.get(path, NO_VEHICLE))

    if split_folders:
        dataset = dataset.without({path: NO_SPLIT for path in files if path not in split_folders})
        dataset.records = [record._replace(split=split_of(split_folders[record.path])) for record in dataset.records]
        require_one_split_each(dataset.records, split_folders)
    return dataset
