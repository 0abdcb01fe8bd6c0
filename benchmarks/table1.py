"""The DRnet paper's Table 1: every method on the same pairs, for vehicle types seen in training and for the others."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.held_out import write_split
from benchmarks.timing import machine, show
from pipeline.cache.folder import Cache
from pipeline.datasets.layouts import read_dataset
from pipeline.execution.runner import Resources
from pipeline.protocol.pairs import EASY, HARD, POSITIVE, TRAIN
from pipeline.protocol.splits import Protocol
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.train import train

SEEN_TYPES = ("car", "motorcycle")
ROWS = ("ratio", "bot", "bot-full", "transreid", "dcc", "drnet", "boost-ksvd", "fusion", "patches")


@dataclass(frozen=True)
class Settings:
    options: dict[str, object]
    epochs: int | None = None

    def __str__(self) -> str:
        given = self.options | ({"epochs": self.epochs} if self.epochs else {})
        return ", ".join(f"{name}={value}" for name, value in given.items()) or "defaults"


# Each takes a little over 30 minutes of one core on the open set, whose vehicles have two images each.
RIVALS = {
    "bot-full": Settings({"size": 128, "instances": 2}, epochs=120),
    "transreid": Settings({"size": 128, "instances": 2}, epochs=48),
    "dcc": Settings({"size": 128, "batch": 16}, epochs=64),
}


def _rows(cache: Cache, tested: np.ndarray) -> Iterator[list[str]]:
    """`tested` holds the pairs outside training, in the order of a result's log-odds."""
    same = tested["kind"] == POSITIVE
    for head in ROWS:
        settings, start = RIVALS.get(head, Settings({})), time.process_time()
        with threadpool_limits(1):  # idle threads spin, which would count as CPU time
            log_odds = train(cache, head, settings.options, settings.epochs, device="cpu").result.log_odds
        seconds, figures = time.process_time() - start, []
        for split in (tested["split"] == EASY, tested["split"] == HARD):
            figures += [np.mean((log_odds[split] > 0) == same[split]), roc_auc_score(same[split], log_odds[split])]
        yield [head, *(f"{100 * figure:.1f}" for figure in figures), f"{seconds:,.0f}", str(settings)]


def fill_cache(data: Path, folder: Path, weights: Path | None) -> Cache:
    """`cache` in that folder, with the table's pairs."""
    resources, cache = Resources(weights), Cache(folder / "cache")
    extract(write_split(folder / "split.csv", read_dataset(data).records, SEEN_TYPES), cache, resources, "aliked")
    match(cache, resources, MatchOptions(Protocol(easy_types=SEEN_TYPES)))
    return cache


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    """Trains each head once, whatever `turns` is."""
    cache = fill_cache(data, folder, weights)
    pairs = cache.run().pairs
    seen, unseen = ((pairs["split"] == split).sum() for split in (EASY, HARD))
    show(
        f"In %, on {seen} pairs of seen types and {unseen} of unseen ones, on {machine()}",
        ["Head", "Seen accuracy", "Seen AUC", "Unseen accuracy", "Unseen AUC", "Training, CPU s", "Settings"],
        _rows(cache, pairs[pairs["split"] != TRAIN]),
    )
