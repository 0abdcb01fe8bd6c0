"""The third of a data set's vehicles that is set aside, so that no choice is made on it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pipeline.datasets.records import Record
from pipeline.reporting.csv_text import csv_text


def held_out(records: Sequence[Record]) -> set[str]:
    """Every third vehicle of each type, in the order of the SHA-256 of their names."""
    chosen: set[str] = set()
    for kind in {record.type for record in records}:
        vehicles = {record.vehicle for record in records if record.type == kind}
        chosen.update(sorted(vehicles, key=lambda name: hashlib.sha256(name.encode()).digest())[::3])
    return chosen


def write_split(path: Path, records: Sequence[Record], types: Sequence[str] = ()) -> Path:
    """A manifest that tests on the held-out vehicles. With `types`, every other type is the hard test."""
    tested = held_out(records)

    def split(record: Record) -> str:
        if types and record.type not in types:
            return "hard"
        return "test" if record.vehicle in tested else "train"

    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ((r.path, r.vehicle, r.camera, r.type, split(r)) for r in records)
    path.write_text(csv_text(["path", "vehicle", "camera", "type", "split"], rows))
    return path
