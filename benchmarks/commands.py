"""What users wait for: every command and the Python API, on few crops and many, tiny and huge, with less of the CPU."""

import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.processes import ROOT, SAMEVIEW, beside_a_busy_process, in_new_process, measure, on_one_core
from benchmarks.timing import machine, show, timed
from pipeline import Verifier, open_cache
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.datasets.synthetic import draw_sample
from pipeline.reporting.csv_text import csv_text
from pipeline.storage.usage import size_text

HEADS = ("fusion", "drnet", "boost-ksvd", "bot")
FEWEST_TO_TRAIN = 100  # vehicles
MOST_QUERIES = 100
MAKE = ("make", "-C", ROOT, "ARGS=", "CACHE=", "WEIGHTS=")  # or it would inherit those of `make bench`
Times = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Case:
    title: str
    vehicles: int  # with a crop from each of two cameras
    size: tuple[int, int] | None = None  # that the crops are stretched to
    condition: Callable[[], AbstractContextManager[None]] = nullcontext
    preset: str = "aliked"


CASES = (
    Case("200 crops", 100),  # first, as its models serve the sets that are too small to train on
    Case("On one core", 100, condition=on_one_core),
    Case("Beside a busy process", 100, condition=beside_a_busy_process),
    Case("10 crops", 5),
    Case("10 of 24 pixels", 5, (24, 24)),
    Case("10 of 12 megapixels", 5, (4000, 3000)),
    Case("20,000 crops", 10_000, preset="fast"),
)


def _lay_out(case: Case, records: list[Record], folder: Path) -> None:
    """`data/1` and `data/2` hold each camera's crops. Where the set has too few vehicles, they are drawn."""
    if len({record.vehicle for record in records}) < case.vehicles:
        draw_sample(folder / "drawn", case.vehicles)
        records = read_dataset(folder / "drawn").records
    by_vehicle: dict[str, dict[str, str]] = {}
    for record in records:
        by_vehicle.setdefault(record.vehicle, {})[record.camera] = record.path
    seen_twice = [sorted(paths.items())[:2] for paths in by_vehicle.values() if len(paths) > 1]
    rows = []
    for vehicle, sightings in enumerate(seen_twice[: case.vehicles]):
        for camera, (_, path) in enumerate(sightings, 1):
            (new := folder / "data" / str(camera) / f"{vehicle}.jpg").parent.mkdir(parents=True, exist_ok=True)
            if case.size:
                Image.open(path).resize(case.size, Image.Resampling.BICUBIC).save(new, quality=92)
            else:
                shutil.copy(path, new)
            rows.append((new, vehicle, camera, "query" if camera == 1 else "gallery"))
    firsts, seconds = rows[::2], rows[1::2]
    lists = {
        "data/manifest.csv": csv_text(["path", "vehicle", "camera"], (row[:3] for row in rows)),
        "ranked.csv": csv_text(["path", "vehicle", "camera", "split"], firsts[:MOST_QUERIES] + seconds),
        "queries.csv": csv_text(["path"], (row[:1] for row in firsts[:MOST_QUERIES])),
        "listed.csv": csv_text(["image0", "image1"], ((a[0], b[0]) for a, b in zip(firsts, seconds))),
    }
    for camera, side in enumerate((firsts, seconds)):  # a vehicle every 3 s, which takes a minute or so
        passages = ((path, 3 * vehicle + camera * (60 + vehicle % 11)) for path, vehicle, *_ in side)
        lists[f"camera{camera}.csv"] = csv_text(["path", "time"], passages)
    for name, text in lists.items():
        (folder / name).write_text(text)


def _from_python(folder: Path, weights: Path | None, trained: bool) -> dict[str, float]:
    """In a process of its own, with the cache that the commands filled."""
    pairs = [[folder / "data" / camera / f"{vehicle}.jpg" for camera in "12"] for vehicle in range(5)]
    times = {"Verifier.load": timed(partial(Verifier.load, weights=weights))}
    verifier = Verifier.load(weights=weights, cache=folder / "answers")
    for name, call in (("verify", verifier.verify), ("explain", verifier.explain)):
        times[f"Verifier.{name}"] = statistics.median(timed(partial(call, *pair)) for pair in pairs)
    times["Verifier.search, one query"] = timed(partial(verifier.search, pairs[0][0], folder / "data/2"))
    if trained:
        times["open_cache, with pairs and scores"] = timed(
            lambda: [(read := open_cache(folder / "cache")).pairs(), read.scores()]
        )
        reader = open_cache(folder / "cache")
        times["CacheReader.features"] = statistics.median(timed(partial(reader.features, a)) for a, _ in pairs)
    return times


@dataclass
class Column:
    """One case's commands, in an order in which each finds what it needs."""

    case: Case
    folder: Path
    models: Path
    weights: Path | None
    turns: int
    peaks: list[int] = field(default_factory=list)

    def _time(self, *words: object, turns: int = 1, program: tuple[object, ...] = SAMEVIEW) -> float:
        weights = {"SAMEVIEW_WEIGHTS": str(self.weights)} if self.weights else {}
        where = {"SAMEVIEW_CACHE": str(self.folder / "cache")} | weights
        used = [measure(*program, *words, folder=self.folder, environment=where) for _ in range(turns)]
        self.peaks += [usage.peak for usage in used]
        return statistics.median(usage.seconds for usage in used)

    def _answers(self) -> Times:
        time, pair = (
            lambda *words, **more: self._time(*words, "--cache", "answers", **more),
            ("data/1/0.jpg", "data/2/0.jpg"),
        )
        yield "verify", time("verify", *pair, turns=self.turns)
        yield "verify --explain", time("verify", *pair, "--explain", "why.png", turns=self.turns)
        yield "verify --pairs, which extracts all", time("verify", "--pairs", "listed.csv")
        yield "search", time("search", "queries.csv", "data/2")
        yield "search, as a page", time("search", "queries.csv", "data/2", "--out", "found.html")
        yield "search --one-to-one", time("search", "queries.csv", "data/2", "--one-to-one")
        yield "link, with its page", time("link", "camera0.csv", "camera1.csv", "--report", "study.html")
        yield "rank --shortlist 20", time("rank", "ranked.csv", "--shortlist", 20)

    def _research(self) -> Times:
        quick = partial(self._time, turns=self.turns)
        yield "pairs", self._time("pairs", "data")
        yield "match", self._time("match")
        yield "match again", quick("match")
        yield "make match again", quick("match", program=MAKE)
        for head in HEADS:
            epochs = ["--epochs", 1] if head in ("drnet", "bot") else []
            yield (
                " ".join(["train", head, *map(str, epochs)]),
                self._time("train", "--head", head, *epochs, "--out", head),
            )
        yield "score", self._time("score", "--model", "fusion")
        for words in ("report", "report --format html", "report --paper", "compare fusion boost-ksvd", "export"):
            yield words, quick(*words.split())

    def times(self) -> Times:
        trains, quick = self.case.vehicles >= FEWEST_TO_TRAIN, partial(self._time, turns=self.turns)
        yield "--help", quick("--help")
        yield from self._answers()
        yield "extract", self._time("extract", "data", "--preset", self.case.preset if self.weights else "fast")
        yield "extract again", quick("extract", "data")
        if trains:
            yield from self._research()
        for head in HEADS[:2]:
            model = (self.folder if trains else self.models) / head
            yield f"verify, with a {head} model", quick("verify", "data/1/0.jpg", "data/2/0.jpg", "--model", model)
        for words in ("status", "check", "prune --yes"):
            yield words, quick(*words.split())
        yield from in_new_process(_from_python, self.folder, self.weights, trains).items()


def run(data: Path, folder: Path, weights: Path | None, turns: int, cases: tuple[Case, ...] = CASES) -> None:
    """The first case runs twice, so that no time includes compiling a network."""
    records, peaks = read_dataset(data).records, {}
    columns: dict[str, dict[str, float]] = {}
    for number, case in enumerate([cases[0], *cases]):
        _lay_out(case, records, place := folder / str(number))
        column = Column(case, place, folder / "0", weights, turns if number else 1)
        with case.condition():
            for work, seconds in column.times():
                columns.setdefault(case.title, {})[work] = seconds
                print(f"{case.title}: {work}: {seconds:.3g} s", file=sys.stderr)  # the table is long in coming
        peaks[case.title] = size_text(max(column.peaks))
    rows = [
        [
            work,
            *(
                f"{times[work]:#.{2 if times[work] < 10 else 3}g}".rstrip(".") if work in times else ""
                for times in columns.values()
            ),
        ]
        for work in columns[cases[0].title]
    ]
    show(f"Seconds, on {machine()}", ["Work", *columns], [*rows, ["Peak memory", *peaks.values()]])
