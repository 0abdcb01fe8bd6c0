"""What a report is made from."""

from collections.abc import Sequence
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
    averaged: bool = False  # whether it is one of the seeds that `--seeds` asked for, which share a row

    @property
    def unseeded(self) -> str:
        """The name that its head's other seeds have too."""
        return self.name.removesuffix(f",seed={self.seed}") if self.seed else self.name


@dataclass
class Evaluation:
    dataset: Dataset
    preset: str
    pairs: np.ndarray  # PAIR rows, outside training
    vehicles: np.ndarray  # (pairs, 2)
    results: list[Result]
    precision: str

    @property
    def same(self) -> np.ndarray:
        return self.pairs["kind"] == POSITIVE

    @property
    def rows(self) -> list[list[Result]]:
        """The seeds behind each row of the report. The first gives the row its name."""
        rows: dict[tuple[str, bool], list[Result]] = {}
        for result in self.results:
            rows.setdefault((result.unseeded if result.averaged else result.name, result.averaged), []).append(result)
        return list(rows.values())

    def correct(self, results: Sequence[Result], chosen: np.ndarray) -> np.ndarray:
        """(results, chosen pairs): whether each answer is right."""
        return np.array([(result.log_odds[chosen] > 0) == self.same[chosen] for result in results])

    @property
    def folds(self) -> int:
        return int(self.pairs["fold"].max()) + 1

    @property
    def views_filtered(self) -> bool:
        return any(record.view for record in self.dataset.records)
