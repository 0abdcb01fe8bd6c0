"""A data set: labelled images, and the ones that were left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

NO_VEHICLE = "nothing says which vehicle it shows"
SYNTHETIC = "synthetic"  # the layout of a sample that sameview drew
SYNTHETIC_NOTE = "SYNTHETIC data: this shows that the pipeline runs, and says nothing of real accuracy."
TYPES_SHOWN = 15


class Record(NamedTuple):
    """One image. Labels are text, and empty where unknown."""

    path: str
    vehicle: str
    camera: str = ""
    type: str = ""
    color: str = ""
    view: str = ""
    split: str = ""
    origin: str = ""  # the label row that it came from, for messages
    digest: str = ""  # of the file's bytes, once they have been read

    @property
    def labels(self) -> tuple[str, ...]:
        return self.vehicle, self.camera, self.type, self.color, self.view, self.split

    def __str__(self) -> str:
        return f"{self.path} (vehicle {self.vehicle}{self.origin and ', ' + self.origin})"


@dataclass
class Dataset:
    source: str
    layout: str
    records: list[Record]
    left_out: dict[str, str] = field(default_factory=dict)  # path: why
    # The paths that the data set itself calls queries. A cache does not keep them.
    queries: frozenset[str] = frozenset()

    @property
    def digests(self) -> list[str]:
        return [record.digest for record in self.records]

    @property
    def is_synthetic(self) -> bool:
        return self.layout == SYNTHETIC

    def without(self, reasons: dict[str, str]) -> "Dataset":
        kept = [record for record in self.records if record.path not in reasons]
        return replace(self, records=kept, left_out=self.left_out | reasons)

    def query_numbers(self) -> list[int]:
        """Where the data set's own query images stand in `records`: VeRi's image_query, say. There may be none."""
        return [number for number, record in enumerate(self.records) if record.path in self.queries]

    def summary(self) -> str:
        vehicles = {record.vehicle for record in self.records}
        cameras = {record.camera for record in self.records} - {""}
        types = Counter(kind for _, kind in {(r.vehicle, r.type) for r in self.records if r.type})
        named = ", ".join(f"{kind} {count:,}" for kind, count in sorted(types.items())) or "not labelled"
        if len(types) > TYPES_SHOWN:
            named = f"{len(types):,} different ones"
        return (
            f"{self.layout}: {len(self.records):,} images, {len(vehicles):,} vehicles, "
            f"{len(cameras) or 'no labelled'} cameras; types: {named}"
        )


def label_numbers(records: Sequence[Record], label: str) -> np.ndarray:
    """A label's value for each record, as a number. -1 is unknown."""
    values = [getattr(record, label) for record in records]
    number = {value: i for i, value in enumerate(sorted(set(values)))} | {"": -1}
    return np.array([number[value] for value in values])


def collect(root: Path, layout: str, files: Iterable[str], read: Callable[[str], Record | str]) -> Dataset:
    """`read` gives a file's record, or else the reason to leave it out."""
    found = {path: read(path) for path in files}
    records = [record for record in found.values() if isinstance(record, Record)]
    return Dataset(str(root), layout, records, {path: why for path, why in found.items() if isinstance(why, str)})
