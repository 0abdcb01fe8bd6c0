"""A data set: labelled images, and the ones that were left out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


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

    def __str__(self) -> str:
        return f"{self.path} (vehicle {self.vehicle}{self.origin and ', ' + self.origin})"


@dataclass
class Dataset:
    source: str
    layout: str
    records: list[Record]
    left_out: dict[str, str] = field(default_factory=dict)  # path: why

    def without(self, reasons: dict[str, str]) -> "Dataset":
        kept = [record for record in self.records if record.path not in reasons]
        return Dataset(self.source, self.layout, kept, self.left_out | reasons)

    def summary(self) -> str:
        vehicles = {record.vehicle for record in self.records}
        cameras = {record.camera for record in self.records} - {""}
        types = Counter(kind for _, kind in {(r.vehicle, r.type) for r in self.records if r.type})
        named = ", ".join(f"{kind} {count:,}" for kind, count in sorted(types.items())) or "not labelled"
        return (
            f"{self.layout}: {len(self.records):,} images, {len(vehicles):,} vehicles, "
            f"{len(cameras) or 'no labelled'} cameras; types: {named}"
        )
