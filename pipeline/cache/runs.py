"""A run: a set of pairs on a data set's features. Its folder in `runs` holds the models and scores made from them."""

import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from pipeline.datasets.records import Dataset, label_numbers
from pipeline.networks.presets import Networks
from pipeline.storage.files import fingerprint, read_arrays, write_arrays

PAIRS_FILE = "pairs.npz"
RUN_NAME = re.compile(r"[0-9a-f]{16}")
UNFINISHED_NAME = re.compile(r".+\.unfinished-[0-9a-f]{16}")


@dataclass(frozen=True)
class Run:
    folder: Path
    dataset: Dataset
    networks: Networks
    pairs: np.ndarray  # PAIR rows

    def numbers(self, label: str) -> np.ndarray:
        return label_numbers(self.dataset.records, label)

    @property
    def folds(self) -> int:
        return int(self.pairs["fold"].max()) + 1

    @property
    def writable(self) -> bool:
        return os.access(self.folder, os.W_OK)

    def file(self, row: str, suffix: str) -> Path:
        """Where a report row keeps one of its files. No two rows share a name, even where letter case is ignored."""
        plain = re.sub(r"[^a-z0-9,=.-]", "_", row)[:100]
        stem = plain if plain == row else f"{plain}-{fingerprint(row)}"
        return self.folder / (stem + suffix)


def run_folder(root: Path, name: str) -> Path:
    return root / "runs" / name


def write_pairs(root: Path, content: str, networks: Networks, pairs: np.ndarray) -> str:
    """The run's name, which is the same whenever the same pairs are chosen again."""
    name = fingerprint(content, asdict(networks), pairs)
    write_arrays(run_folder(root, name) / PAIRS_FILE, asdict(networks), pairs=pairs)
    return name


def load_pairs(root: Path, name: str) -> np.ndarray | None:
    """None if their file is missing or damaged."""
    found = read_arrays(run_folder(root, name) / PAIRS_FILE)
    return found[1]["pairs"] if found else None
