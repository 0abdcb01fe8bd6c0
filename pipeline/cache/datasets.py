"""The data sets that a cache has seen, in `datasets`: each image's path, labels and digest."""

from pathlib import Path

from pipeline.datasets.records import Dataset, Record
from pipeline.storage.files import fingerprint, read_arrays, write_arrays


def dataset_path(root: Path, name: str) -> Path:
    return root / "datasets" / f"{name}.npz"


def content_of(dataset: Dataset) -> str:
    """A fingerprint that leaves paths out, so that moving images changes nothing."""
    columns = zip(Record._fields, zip(*dataset.records))
    return fingerprint([values for field, values in columns if field not in ("path", "origin")])


def write_dataset(root: Path, dataset: Dataset) -> tuple[str, str]:
    """Its name, and the fingerprint of its content."""
    columns, content = dict(zip(Record._fields, zip(*dataset.records))), content_of(dataset)
    del columns["origin"]
    name = fingerprint(content, columns["path"], dataset.source, dataset.layout, dataset.left_out)
    saved = {"source": dataset.source, "layout": dataset.layout, "left_out": dataset.left_out, "images": columns}
    write_arrays(dataset_path(root, name), saved)
    return name, content


def load_dataset(root: Path, name: str) -> Dataset | None:
    """None if its file is missing or damaged."""
    if not (found := read_arrays(dataset_path(root, name))):
        return None
    saved, _ = found
    blank = [""] * len(saved["images"]["path"])
    columns = (saved["images"].get(field, blank) for field in Record._fields)
    records = list(map(Record._make, zip(*columns)))
    return Dataset(saved["source"], saved["layout"], records, saved["left_out"])
