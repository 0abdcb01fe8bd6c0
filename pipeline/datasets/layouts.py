"""Recognises a data set's layout, and reads its labels."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lxml import etree

from pipeline.datasets.images import image_files, is_junk
from pipeline.datasets.manifest import VIEW_NAMES, label, read_image_rows, read_manifest
from pipeline.datasets.records import Dataset, Record
from pipeline.datasets.tables import label_file, locate, read_text, readings
from pipeline.errors import SameviewError, listing

SYNTHETIC_MARK = "SYNTHETIC.txt"
VERI_FOLDERS = ("image_train", "image_test", "image_query")
VERI_NAME = re.compile(r"(\d+)_(c\d+)_\d+_\d+\.")
VERI_TYPES = dict(enumerate(["sedan", "suv", "van", "hatchback", "mpv", "pickup", "bus", "truck", "estate"], 1))
VERI_COLORS = dict(
    enumerate(["yellow", "orange", "green", "gray", "red", "blue", "white", "golden", "brown", "black"], 1)
)
OPEN_NAME = re.compile(r"([a-z]+)_(\d+)_(cam\d+)\.", re.IGNORECASE)
LONGEST_LINE = 10_000
SPLIT_FOLDERS = {"train", "val", "test", "query", "gallery"}


def _collect(root: Path, layout: str, files: list[str], read: Callable[[str], Record | None]) -> Dataset:
    found = {path: read(path) for path in files}
    left_out = {path: "nothing says which vehicle it shows" for path, record in found.items() if not record}
    return Dataset(str(root), layout, [record for record in found.values() if record], left_out)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path.replace("\\", "/")))[0]


def _lines(*paths: Path) -> Iterator[tuple[str, str]]:
    """The lines with something on them, each after where it stands."""
    for path in paths:
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if line.strip():
                yield f"{path}, line {number}", line.strip()


def _xml_items(path: Path) -> Iterator[dict[str, str]]:
    try:
        for _, item in etree.iterparse(label_file(path), tag="Item", resolve_entities=False, no_network=True):
            yield {key.casefold(): value.strip() for key, value in item.attrib.items()}
            item.clear()
    except etree.XMLSyntaxError as error:
        raise SameviewError(f"{path} is not well-formed XML ({error.msg}). Unpack it again.") from None


def _veri(root: Path, files: list[str]) -> Dataset:
    """VeRi-776, and CityFlow, which has its label files but tells nothing in its image names."""
    items = {
        (part, _stem(item.get("imagename", ""))): item
        for part in ("train", "test")
        for path in root.glob(f"{part}_label.xml")
        for item in _xml_items(path)
    }
    views = {}
    for where, line in _lines(*sorted(root.glob("keypoint_t*.txt"))):
        cells = line.split()
        if VERI_NAME.match(_stem(cells[0]) + "."):
            if len(cells) != 42 or cells[-1] not in VIEW_NAMES:
                raise SameviewError(f"{where}: expected a name, 40 coordinates and a view from 0 to 7.")
            views[_stem(cells[0])] = VIEW_NAMES[cells[-1]]

    def named(names: dict[int, str], code: str) -> str:
        return names.get(int(code), "") if code.isdecimal() else label(code)

    def read(path: str) -> Record | None:
        stem, folder = _stem(path), os.path.basename(os.path.dirname(path))
        item = items.get(("train" if folder == "image_train" else "test", stem), {})
        name = VERI_NAME.match(os.path.basename(path))
        if not name and folder == "image_query":  # CityFlow numbers each folder's images from 1
            return None
        vehicle, camera = name.groups() if name else (item.get("vehicleid", ""), item.get("cameraid", ""))
        kind, color = named(VERI_TYPES, item.get("typeid", "")), named(VERI_COLORS, item.get("colorid", ""))
        return Record(path, vehicle, label(camera), kind, color, views.get(stem, "")) if vehicle else None

    veri = any(VERI_NAME.match(os.path.basename(path)) for path in files)
    return _collect(root, "VeRi-776" if veri else "CityFlow", files, read)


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


def _veri_wild(root: Path) -> Dataset:
    lists = root / "train_test_split"
    labels = _vehicle_info(lists / "vehicle_info.txt") if (lists / "vehicle_info.txt").exists() else {}
    if not labels:  # the lists give cameras at least; their vehicle numbers are not the folders'
        rows = (line.split() for _, line in _lines(*(p for p in sorted(lists.glob("*.txt")) if not is_junk(p.name))))
        labels = {_stem(cells[0]): (label(cells[2]),) for cells in rows if len(cells) == 3}

    def read(path: str) -> Record:
        return Record(path, os.path.basename(os.path.dirname(path)), *labels.get(_stem(path), ()))

    return _collect(root, "VERI-Wild", image_files(root / "images"), read)


def _vehicle_id(root: Path) -> Dataset:
    vehicles: dict[str, tuple[str, str]] = {}
    for where, line in _lines(root / "attribute" / "img2vid.txt"):
        cells = re.split(r"[\s,;]+", line)
        if len(cells) == 2:
            first, vehicle = vehicles.setdefault(_stem(cells[0]), (where, cells[1]))
            if vehicle != cells[1]:
                raise SameviewError(f"One image is listed under two vehicles. Remove one:\n  {first}\n  {where}")
        elif vehicles:
            raise SameviewError(f"{where}: expected an image number and a vehicle.")

    def read(path: str) -> Record | None:
        return Record(path, vehicles[_stem(path)][1]) if _stem(path) in vehicles else None

    return _collect(root, "VehicleID", image_files(root / "image"), read)


def _plain(root: Path) -> Dataset:
    """A folder with no label files: the vehicle is in each image's name, or is its folder."""
    files = image_files(root)

    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.match(os.path.basename(path))) for path in files) > len(files)

    def by_name(path: str) -> Record | None:
        name = OPEN_NAME.match(os.path.basename(path))
        return Record(path, f"{label(name[1])}_{name[2]}", label(name[3]), label(name[1])) if name else None

    if mostly(OPEN_NAME):
        return _collect(root, "type_number_camera names", files, by_name)
    if mostly(VERI_NAME):
        return _veri(root.parent if root.name in VERI_FOLDERS else root, files)
    top = os.path.commonpath([os.path.dirname(path) for path in files] or [str(root)])

    def by_folder(path: str) -> Record | None:
        folders = path[len(top) + 1 :].split(os.sep)[:-1]
        if len(folders) > 1 and folders[0].casefold() in SPLIT_FOLDERS:
            del folders[0]
        return Record(path, folders[0]) if folders else None

    return _collect(root, "a folder per vehicle", files, by_folder)


def _reader(folder: Path) -> Callable[[], Dataset] | None:
    """What reads this folder, if it holds a known layout's label files or folders."""
    names = {name.casefold(): folder / name for name in os.listdir(folder)}
    if "manifest.csv" in names:
        return lambda: read_manifest(names["manifest.csv"])
    if "train_test_split" in names and "images" in names:
        return lambda: _veri_wild(folder)
    if "attribute" in names and (folder / "attribute" / "img2vid.txt").is_file():
        return lambda: _vehicle_id(folder)
    if parts := [names[name] for name in VERI_FOLDERS if name in names]:
        return lambda: _veri(folder, [path for part in parts for path in image_files(part)])
    return None


def _read_folder(root: Path) -> Dataset:
    level = [root]
    for _ in range(3):  # archives often unpack one or two folders down
        readers = {str(folder): read for folder in level if (read := _reader(folder))}
        if len(readers) > 1:
            raise SameviewError(f"{root} holds several data sets. Name one:{listing(sorted(readers))}")
        if readers:
            return readers.popitem()[1]()
        entries = (entry for folder in level for entry in os.scandir(folder))
        level = [Path(e) for e in entries if e.is_dir() and not is_junk(e.name) and os.access(e, os.R_OK)]
    return _plain(root)


def list_images(path: Path) -> list[str]:
    """The image itself, or those of a folder or a manifest. None needs a label."""
    if not path.exists():
        raise SameviewError(f"{path} does not exist. Name an image, a folder or a manifest.")
    if path.is_dir():
        found = image_files(path)
    elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
        found = list(dict.fromkeys(image.path for (image,) in read_image_rows(path, "path")))
    else:
        found = [os.path.abspath(path)]
    if not found:
        raise SameviewError(f"Found no images in {path}. Check the path.")
    return found


def read_dataset(data: Path, levels: Sequence[str] = ()) -> Dataset:
    """The labelled images of a data set's folder, or of a manifest."""
    if levels:
        raise SameviewError("--levels is not read yet. Give a manifest.")
    data = Path(os.path.abspath(data))
    if not data.exists():
        raise SameviewError(f"{data} does not exist. Name a data set's folder or a manifest.")
    dataset = _read_folder(data) if data.is_dir() else read_manifest(data)
    if not dataset.records:
        raise SameviewError(
            f"Found no labelled images in {data}. Give it a manifest.csv with the columns path and vehicle, "
            "or put each vehicle's images in a folder of their own."
        )
    if (Path(dataset.source).parent / SYNTHETIC_MARK).exists():
        dataset.layout = "synthetic"
    return dataset
