"""The label files of the published data sets: VeRi-776, CityFlow, VERI-Wild and VehicleID."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from pipeline.datasets.cells import label
from pipeline.datasets.images import image_files, is_junk
from pipeline.datasets.manifest import VIEW_NAMES
from pipeline.datasets.records import NO_VEHICLE, Dataset, Record, collect
from pipeline.datasets.tables import label_file, locate, read_text, readings
from pipeline.errors import SameviewError, log

VERI_FOLDERS = ("image_train", "image_test", "image_query")
VERI_NAME = re.compile(r"(\d+)_(c\d+)_\d+_\d+\.")
VERI_TYPES = dict(enumerate(["sedan", "suv", "van", "hatchback", "mpv", "pickup", "bus", "truck", "estate"], 1))
VERI_COLORS = dict(
    enumerate(["yellow", "orange", "green", "gray", "red", "blue", "white", "golden", "brown", "black"], 1)
)
LONGEST_LINE = 10_000


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path.replace("\\", "/")))[0]


def _lines(*paths: Path) -> Iterator[tuple[str, str]]:
    """The lines with something on them, each after where it stands."""
    for path in paths:
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if line.strip():
                yield f"{path}, line {number}", line.strip()


def _xml_items(path: Path) -> list[dict[str, str]]:
    """Each item's labels, under the names of a manifest's columns. Types and colours are codes."""
    try:
        parsed = etree.iterparse(label_file(path), tag="Item", resolve_entities=False, no_network=True)
        items = [dict(item.attrib) for _, item in parsed]
    except etree.XMLSyntaxError as error:
        raise SameviewError(f"{path} is not well-formed XML ({error.msg}). Unpack it again.") from None
    attributes = sorted({name for item in items for name in item})
    found = locate(attributes, ("path", "vehicle", "camera", "typeid", "colorid"))
    columns = {attributes[place]: column for column, places in found.items() for place in places}
    if unused := [name for name in attributes if name not in columns]:
        log.warning("%s: did not use the attributes %s.", path, ", ".join(unused))
    labels = [{columns[name]: value.strip() for name, value in item.items() if name in columns} for item in items]
    if any(len(own) < len(item.keys() & columns.keys()) for own, item in zip(labels, items)):
        raise SameviewError(f"{path}: two of the attributes {', '.join(columns)} give the same label. Remove one.")
    return labels


def _veri_views(root: Path) -> dict[str, str]:
    views = {}
    for where, line in _lines(*sorted(root.glob("keypoint_t*.txt"))):
        cells = line.split()
        if VERI_NAME.match(_stem(cells[0]) + "."):
            if len(cells) != 42 or cells[-1] not in VIEW_NAMES:
                raise SameviewError(f"{where}: expected a name, 40 coordinates and a view from 0 to 7.")
            views[_stem(cells[0])] = VIEW_NAMES[cells[-1]]
    return views


def read_veri(root: Path, files: list[str]) -> Dataset:
    """VeRi-776, and CityFlow, which has its label files but tells nothing in its image names."""
    items = {
        (part, _stem(item.get("path", ""))): item
        for part in ("train", "test")
        for path in root.glob(f"{part}_label.xml")
        for item in _xml_items(path)
    }
    views = _veri_views(root)

    def named(names: dict[int, str], code: str) -> str:
        return names.get(int(code), "") if code.isdecimal() else label(code)

    def read(path: str) -> Record | str:
        stem, folder = _stem(path), os.path.basename(os.path.dirname(path))
        item = items.get(("train" if folder == "image_train" else "test", stem), {})
        name = VERI_NAME.match(os.path.basename(path))
        if not name and folder == "image_query":  # CityFlow numbers each folder's images from 1
            return NO_VEHICLE
        vehicle, camera = name.groups() if name else (item.get("vehicle", ""), item.get("camera", ""))
        kind, color = named(VERI_TYPES, item.get("typeid", "")), named(VERI_COLORS, item.get("colorid", ""))
        return Record(path, vehicle, label(camera), kind, color, views.get(stem, "")) if vehicle else NO_VEHICLE

    veri = any(VERI_NAME.match(os.path.basename(path)) for path in files)
    return collect(root, "VeRi-776" if veri else "CityFlow", files, read)


def _vehicle_info(path: Path) -> dict[str, tuple[str, ...]]:
    """Each image's camera, type and colour. Some copies have no header."""
    labels: dict[str, tuple[str, ...]] = {}
    places, expected = [0, 1, 4, 5], "expected vehicle/image;camera;time;model;type;colour."
    for where, line in _lines(path):
        cells = line.split(";")
        if len(cells) != 6 or '"' in line:
            cells = max(readings(line[:LONGEST_LINE]).values(), key=len)
        if not labels and len(named := locate(cells, ("path", "camera", "type", "color"))) == 4:
            places = [found[0] for found in named.values()]
        elif len(cells) > max(places) and re.search(r"\d[/\\]", cells[places[0]]):
            labels[_stem(cells[places[0]].strip())] = tuple(label(cells[place]) for place in places[1:])
        elif labels and line.strip(";,"):
            raise SameviewError(f"{where}: {expected}")
    if not labels:
        raise SameviewError(f"{path} has no rows of labels: {expected} Unpack it again, or remove it.")
    return labels


def read_veri_wild(root: Path) -> Dataset:
    lists = root / "train_test_split"
    labels = _vehicle_info(lists / "vehicle_info.txt") if (lists / "vehicle_info.txt").exists() else {}
    if not labels:  # the lists give cameras at least; their vehicle numbers are not the folders'
        rows = (line.split() for _, line in _lines(*(p for p in sorted(lists.glob("*.txt")) if not is_junk(p.name))))
        labels = {_stem(cells[0]): (label(cells[2]),) for cells in rows if len(cells) == 3}

    def read(path: str) -> Record:
        return Record(path, os.path.basename(os.path.dirname(path)), *labels.get(_stem(path), ()))

    return collect(root, "VERI-Wild", image_files(root / "images"), read)


def _two_columns(path: Path, key: str, value: str) -> dict[str, str]:
    """One of VehicleID's lists, which gives each `key` a `value`. Title lines are passed over."""
    found: dict[str, tuple[str, str]] = {}
    for where, line in _lines(path):
        cells = re.split(r"[\s,;]+", line)
        if len(cells) == 2:
            first, earlier = found.setdefault(_stem(cells[0]), (where, cells[1]))
            if earlier != cells[1]:
                raise SameviewError(f"One {key} is listed under two {value}s. Remove one:\n  {first}\n  {where}")
        elif found:
            raise SameviewError(f"{where}: expected two cells, the {key} and its {value}.")
    return {name: cell for name, (_, cell) in found.items()}


def read_vehicle_id(root: Path) -> Dataset:
    """A vehicle's model stands for its type. Only some vehicles have a model or a colour."""
    lists = root / "attribute"
    vehicles = _two_columns(lists / "img2vid.txt", "image", "vehicle")
    models, colors = (
        _two_columns(path, "vehicle", name) if (path := lists / f"{name}_attr.txt").exists() else {}
        for name in ("model", "color")
    )

    def read(path: str) -> Record | str:
        if not (vehicle := vehicles.get(_stem(path))):
            return NO_VEHICLE
        return Record(path, vehicle, type=label(models.get(vehicle, "")), color=label(colors.get(vehicle, "")))

    return collect(root, "VehicleID", image_files(root / "image"), read)
