"""What a report is made from."""

from dataclasses import dataclass, field

import numpy as np

from pipeline.datasets.records import Dataset
from pipeline.protocol.pairs import POSITIVE


@dataclass
class Result:
    """One row's calibrated log-odds for each pair outside training. Above 0 is "same"."""

    name: str
    remark: str
    log_odds: np.ndarray
    diagnostics: dict[str, np.ndarray] = field(default_factory=dict)
    seed: int = 0
    epochs: int | None = None  # None: the head's own schedule


@dataclass
class Evaluation:
    dataset: Dataset
    preset: str
    pairs: np.ndarray  # PAIR rows, outside training
    vehicles: np.ndarray  # (pairs, 2)
    results: list[Result]

    @property
    def same(self) -> np.ndarray:
        return self.pairs["kind"] == POSITIVE

    @property
    def folds(self) -> int:
        return int(self.pairs["fold"].max()) + 1

    @property
    def views_filtered(self) -> bool:
        return any(record.view for record in self.dataset.records)
