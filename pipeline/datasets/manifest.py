"""A manifest: the CSV file that lists a data set's images, with their vehicles and other labels."""

import re
import unicodedata
from collections import defaultdict
from functools import partial
from pathlib import Path

from pipeline.datasets.cells import UNTRACKED, label, whole
from pipeline.datasets.records import NO_VEHICLE, Dataset, Record
from pipeline.datasets.tables import ImagePaths, name_unused, read_table
from pipeline.errors import SameviewError, listing, log

REQUIRED, OPTIONAL = ("path", "vehicle"), ("camera", "type", "color", "view", "split")
ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")  # what a spreadsheet makes of a long number
QUERY_NAMES = ("query", "queries", "probe")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "valset", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("easy", "test", "testing", "testset", "holdout", "gallery", *QUERY_NAMES), "easy"),
    "hard": "hard",
}
VIEWS = ("front", "rear", "left", "left front", "left rear", "right", "right front", "right rear")
VIEW_NAMES = {str(number): view for number, view in enumerate(VIEWS)} | {"back": "rear"}


def read_split(cell: str, where: str) -> str:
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
        spellings[whole(vehicle).casefold()].append(vehicle)
    if twins := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        log.warning("These vehicles differ only in letter case or number format, and count as two:%s", listing(twins))


def read_manifest(path: Path) -> Dataset:
    find = ImagePaths(path)
    records, queries, left_out = [], set(), {}
    rows = read_table(path, REQUIRED, OPTIONAL, partial(name_unused, path, REQUIRED + OPTIONAL))
    for line, (name, identity, *labels) in rows:
        where, image = f"{path}, line {line}", find(name, line)
        camera, kind, color, view, split = map(label, labels)
        if not (vehicle := _identity(identity, where)):
            left_out[image] = f"{NO_VEHICLE} (line {line} has {identity!r})"
            continue
        if split in QUERY_NAMES:
            queries.add(image)
        view, split = VIEW_NAMES.get(view, view), split and read_split(split, where)
        records.append(Record(image, vehicle, camera, kind, color, view, split, f"{path.name} line {line}"))
    find.check()

    cameras = {record.camera for record in records}
    respelt = {camera: whole(camera) for camera in cameras if whole(camera) in cameras}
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
