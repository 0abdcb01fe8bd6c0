"""link on a whole day and on a tenth of its traffic: time, memory and cache. Crops, tracks and times are generated."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.processes import SAMEVIEW, measure
from benchmarks.timing import machine, show
from pipeline.datasets.synthetic import COLOURS, SHAPES, draw_vehicle, photograph
from pipeline.datasets.synthetic_study import Traffic, write_cameras
from pipeline.storage.usage import size_of, size_text

TRACKS, CROPS = 20_000, 10  # at each camera, and of each track
DAY = Traffic(seconds=86_400, queue=(36_000, 37_800))


def _draw(folder: Path, tracks: int) -> None:
    """A track's crops are one picture, with a byte after it that makes each a file of its own to extract."""

    def crops(camera: int, vehicle: int) -> list[str]:
        rng = np.random.default_rng(vehicle)
        drawn = draw_vehicle(rng.choice(list(SHAPES)), rng.choice(list(COLOURS)), rng)
        picture = photograph(drawn, camera + 1, np.random.default_rng([vehicle, camera + 1]))
        (folder / (track := f"{camera}/{vehicle}")).mkdir(parents=True)
        for number, path in enumerate(paths := [f"{track}/{number}.jpg" for number in range(CROPS)]):
            (folder / path).write_bytes(picture + bytes([number]))
        return paths

    write_cameras(folder, DAY.times(tracks * 3 // 2), crops)


def _link(folder: Path, weights: Path | None, *options: str) -> list[str]:
    """One run of the command, with its table and page: seconds, CPU seconds, peak memory and the cache's size."""
    outputs = "--out", "links.csv", "--summary", "summary.csv", "--report", "study.html"
    words = "link", "a.csv", "b.csv", "--cache", "cache", *outputs, *(("--weights", str(weights)) if weights else ())
    used = measure(*SAMEVIEW, *words, *options, folder=folder)
    return [
        f"{used.seconds:.1f}",
        f"{used.cpu_seconds:.1f}",
        size_text(used.peak),
        size_text(size_of(folder / "cache")),
    ]


def _rows(folder: Path, weights: Path | None, tracks: int) -> Iterator[list[object]]:
    def links() -> list[dict[str, str]]:
        with (folder / "links.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def row(title: str, *options: str) -> list[object]:
        costs = _link(folder, weights, *options)
        return [f"{tracks:,}", title, *costs, len(links()), sum(r["track0"][1:] == r["track1"][1:] for r in links())]

    _draw(folder, tracks)
    yield row("First")
    decisions = (f"{found['track0']},{found['track1']},accept\n" for found in links()[:100])
    (folder / "decisions.csv").write_text("".join(["track0,track1,decision\n", *decisions]))
    yield row("Another interval, reviewed", "--interval", "5m", "--reviewed", "decisions.csv")


def run(data: Path, folder: Path, weights: Path | None, turns: int, tracks: int = TRACKS) -> None:
    header = ["Tracks a camera", "Run", "Seconds", "CPU seconds", "Memory", "Cache", "Links", "Right links"]
    rows = (row for size in (tracks // 10, tracks) for row in _rows(folder / str(size), weights, size))
    show(f"A day with {CROPS} crops a track, half of them through, on {machine()}", header, rows)
