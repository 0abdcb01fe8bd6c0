"""The DRnet paper's Table 1: every method on the same pairs, for vehicle types seen in training and for the others."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.held_out import write_split
from benchmarks.timing import each_device, show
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


# Each took 15 to 30 minutes of 2 cores on the open set, whose vehicles have two images each.
RIVALS = {
    "bot-full": Settings({"size": 128, "instances": 2}, epochs=120),
    "transreid": Settings({"size": 128, "instances": 2}, epochs=16),
    "dcc": Settings({"size": 128, "batch": 16}, epochs=64),
}


def settings_on(device: str, head: str) -> Settings:
    """A GPU takes the defaults, which are the authors' settings."""
    return RIVALS[head] if head in RIVALS and device == "cpu" else Settings({})


def _rows(cache: Cache, weights: Path | None, device: str) -> Iterator[list[str]]:
    tested = cache.run().pairs[cache.run().pairs["split"] != TRAIN]  # in the order of a result's log-odds
    same, clock = tested["kind"] == POSITIVE, time.process_time if device == "cpu" else time.perf_counter
    for head in ROWS:
        settings, start = settings_on(device, head), clock()
        with threadpool_limits(1):  # idle threads spin, which would count as CPU time
            trained = train(cache, head, settings.options, settings.epochs, device=device, weights=weights)
        seconds, log_odds, figures = clock() - start, trained.result.log_odds, []
        for split in (tested["split"] == EASY, tested["split"] == HARD):
            figures += [np.mean((log_odds[split] > 0) == same[split]), roc_auc_score(same[split], log_odds[split])]
        yield [head, *(f"{100 * figure:.1f}" for figure in figures), f"{seconds:,.0f}", str(settings)]


def fill_cache(data: Path, folder: Path, resources: Resources) -> Cache:
    """`cache` in that folder, with the table's pairs."""
    cache = Cache(folder / "cache")
    extract(write_split(folder / "split.csv", read_dataset(data).records, SEEN_TYPES), cache, resources, "aliked")
    match(cache, resources, MatchOptions(Protocol(easy_types=SEEN_TYPES)))
    return cache


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    """Trains each head once on each device, whatever `turns` is."""
    for device, name in each_device().items():
        (own := folder / device[:3]).mkdir()
        cache = fill_cache(data, own, Resources(weights, device))
        seen, unseen = ((cache.run().pairs["split"] == split).sum() for split in (EASY, HARD))
        training = "Training, CPU s" if device == "cpu" else "Training, s"
        show(
            f"In %, on {seen} pairs of seen types and {unseen} of unseen ones, on {name}",
            ["Head", "Seen accuracy", "Seen AUC", "Unseen accuracy", "Unseen AUC", training, "Settings"],
            _rows(cache, weights, device),
        )
