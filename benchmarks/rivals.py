"""What the heads that train from images cost on each device: an epoch, its memory, and then a search."""

import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.processes import SAMEVIEW, Usage, measure
from benchmarks.table1 import Settings, fill_cache, settings_on
from benchmarks.timing import each_device, show
from pipeline.datasets.layouts import read_dataset
from pipeline.execution.runner import Resources
from pipeline.heads import FROM_IMAGES
from pipeline.reporting.csv_text import csv_text
from pipeline.storage.usage import size_text

EPOCHS = 2
SEARCHED = 100  # crops on each side
HEADER = ["Head", "Options", "An epoch, s", "Waiting for data, %", "Peak memory", "A search, s"]


def _rows(folder: Path, weights: Path | None, device: str) -> Iterator[list[object]]:
    shared = ["--device", device, *(["--weights", str(weights)] if weights else [])]

    def command(*words: object, cache: str = "cache") -> Usage:
        return measure(*SAMEVIEW, *words, *shared, "--cache", cache, folder=folder)

    for head in FROM_IMAGES:
        settings = Settings(settings_on(device, head).options)
        options = [f"--option={name}={value}" for name, value in settings.options.items()]
        trained = command("train", "--head", head, *options, "--epochs", EPOCHS, "--out", head)
        [(seconds, waiting)] = re.findall(r"in ([\d.]+) s, with (\d+)% of the time", trained.log)
        searched = command("search", "0.csv", "1.csv", "--model", head, cache=f"{head}-{device[:3]}")
        epoch = f"{float(seconds) / EPOCHS:.1f}"
        yield [head, settings, epoch, waiting, size_text(trained.peak), f"{searched.seconds:.1f}"]


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    """Trains each head once on each device, whatever `turns` is."""
    fill_cache(data, folder, Resources(weights))
    paths = [record.path for record in read_dataset(data).records]
    for side, listed in enumerate((paths[:SEARCHED], paths[-SEARCHED:])):
        (folder / f"{side}.csv").write_text(csv_text(["path"], zip(listed)))
    for device, name in each_device().items():
        show(f"Training from images on {name}", HEADER, _rows(folder, weights, device))
