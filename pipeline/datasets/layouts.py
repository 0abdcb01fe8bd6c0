"""Recognises a data set's layout, and hands it to that layout's reader."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.datasets.images import image_files, is_folder, is_junk
from pipeline.datasets.levels import folders_of, holds_queries
from pipeline.datasets.manifest import read_manifest
from pipeline.datasets.pair_lists import read_image_rows
from pipeline.datasets.published import VERI_FOLDERS, read_vehicle_id, read_veri, read_veri_wild
from pipeline.datasets.records import SYNTHETIC, Dataset
from pipeline.datasets.trees import read_tree
from pipeline.errors import SameviewError, listing, log

SYNTHETIC_MARK = "SYNTHETIC.txt"


def _read_veri_folders(root: Path, parts: Sequence[Path]) -> Dataset:
    """Other trees borrow VeRi's folder names, and have neither its label files nor its image names."""
    dataset = read_veri(root, [path for part in parts for path in image_files(part)])
    return dataset if dataset.records else read_tree(root)


def _reader(folder: Path) -> Callable[[], Dataset] | None:
    """What reads this folder, if it holds a known layout's label files or folders."""
    names = {name.casefold(): folder / name for name in os.listdir(folder)}
    if "manifest.csv" in names:
        return lambda: read_manifest(names["manifest.csv"])
    if "train_test_split" in names and "images" in names:
        return lambda: read_veri_wild(folder)
    if "attribute" in names and (folder / "attribute" / "img2vid.txt").is_file():
        return lambda: read_vehicle_id(folder)
    if parts := [names[name] for name in VERI_FOLDERS if name in names]:
        return lambda: _read_veri_folders(folder, parts)
    return None


def _read_folder(root: Path) -> Dataset:
    level = [root]
    for _ in range(3):  # archives often unpack one or two folders down
        readers = {str(folder): read for folder in level if (read := _reader(folder))}
        if len(readers) > 1:
            raise SameviewError(f"{root} holds several data sets. Name one:{listing(sorted(readers))}")
        if readers:
            found, read = readers.popitem()
            if found != str(root):
                log.info("Reading the data set in %s, and nothing beside it.", found)
            return read()
        entries = (entry for folder in level for entry in os.scandir(folder))
        level = [Path(e) for e in entries if is_folder(e) and not is_junk(e.name) and os.access(e, os.R_OK)]
    return read_tree(root)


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


def _query_paths(dataset: Dataset) -> frozenset[str]:
    """The images below a folder such as query or image_query."""
    tree = folders_of(Path(dataset.source), [record.path for record in dataset.records])
    return frozenset(path for path, folders in tree.items() if any(map(holds_queries, folders)))


def read_dataset(data: Path, levels: Sequence[str] = ()) -> Dataset:
    """The labelled images of a data set's folder, or of a manifest. `levels` names the folder levels, from the top."""
    data = Path(os.path.abspath(data))
    if not data.exists():
        raise SameviewError(f"{data} does not exist. Name a data set's folder or a manifest.")
    if data.is_dir():
        dataset = read_tree(data, levels) if levels else _read_folder(data)
    elif levels:
        raise SameviewError(f"--levels names the levels of a folder, and {data} is a file. Drop it.")
    else:
        dataset = read_manifest(data)
    if not dataset.records:
        raise SameviewError(
            f"Found no labelled images in {data}. Give it a manifest.csv with the columns path and vehicle, "
            "or put each vehicle's images in a folder of their own."
            + listing([f"{path}: {why}" for path, why in dataset.left_out.items()], 3)
        )
    if dataset.layout != "manifest":
        dataset.queries = _query_paths(dataset)
    if (Path(dataset.source).parent / SYNTHETIC_MARK).exists():
        dataset.layout = SYNTHETIC
    return dataset
