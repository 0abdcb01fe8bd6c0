"""link on real crops of vehicles that the model did not learn from. Their tracks and times are simulated."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.degradations import mild
from benchmarks.held_out import held_out, write_split
from benchmarks.timing import show
from pipeline.cache.folder import Cache
from pipeline.datasets.images import decode
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.datasets.synthetic_study import Traffic, write_cameras
from pipeline.errors import log
from pipeline.execution.runner import Resources
from pipeline.inference.image_set import ImageSet
from pipeline.inference.link import link
from pipeline.inference.scoring import Scorer, load_scorer
from pipeline.protocol.splits import Protocol
from pipeline.reporting.study import Study
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.train import train

RUNS_A_TURN = 4
HEADWAY = 3  # seconds between a camera's vehicles: 1,200 an hour
LONGEST_TRACK = 5  # crops
JITTER = 0.04  # the most that a tracker's box cuts off each side
INTERVAL = 900
QUEUE = Traffic(seconds=5400, queue=(1800, 3600))
FIGURES = (
    "Precision (%)",
    "Recall (%)",
    "Share's mean error (points)",
    "Share's mean absolute error (points)",
    "Runs whose interval holds the share",
    "Interval's half width (points)",
    "Wrong links",
    "Expected wrong links",
)

Tracks = list[tuple[list[Path], list[Path]]]  # each vehicle's crops at A and at B


@dataclass(frozen=True)
class Trial:
    study: Study
    times: np.ndarray  # the truth, as `Traffic.times` gives it

    @property
    def right(self) -> int:
        return sum(found.track0[1:] == found.track1[1:] for found in self.study)

    @property
    def shared(self) -> int:
        return int(np.isfinite(self.times).all(0).sum())

    def median_errors(self) -> Iterator[float]:
        """For each interval with a through vehicle, the error of its median as a share of the true one."""
        travel, first = self.times[1] - self.times[0], np.nanmin(self.times) // INTERVAL
        for number, row in enumerate(self.study.intervals):
            if len(own := travel[np.isfinite(travel) & (self.times[0] // INTERVAL == first + number)]):
                yield abs((row.median_seconds or 0) / np.median(own) - 1)


class Remembering(Scorer):
    """Scores each pair of crops once, however many runs ask for it."""

    def __init__(self, scorer: Scorer) -> None:
        vars(self).update(vars(scorer))
        self.known: dict[tuple[str, ...], float] = {}

    def log_odds(self, images: ImageSet, pairs: np.ndarray, keep_matches: bool = False) -> np.ndarray:
        keys = list(map(tuple, images.keys[pairs].tolist()))
        if new := [place for place, key in enumerate(keys) if key not in self.known]:
            self.known.update(zip((keys[place] for place in new), super().log_odds(images, pairs[new])))
        return np.array([self.known[key] for key in keys])


def _tracks(records: Sequence[Record], folder: Path, degraded: bool) -> Tracks:
    """A track is its vehicle's one crop under boxes that jitter. `degraded` spoils every crop at B."""
    seen, rng = defaultdict(list), np.random.default_rng(0)
    for record in sorted(records, key=lambda record: (record.vehicle, record.camera)):
        seen[record.vehicle].append(record.path)
    folder.mkdir()

    def track(vehicle: int, camera: int, source: str) -> list[Path]:
        image, paths = decode(source), []
        for number in range(rng.integers(1, LONGEST_TRACK + 1)):
            (left, top), (right, bottom) = rng.uniform(0, JITTER, (2, 2)) * image.size
            crop = image.crop((left, top, image.width - right, image.height - bottom))
            if degraded and camera:
                crop = mild(crop, vehicle, rng)
            paths.append(folder / f"{vehicle}-{camera}-{number}.jpg")
            crop.save(paths[-1], quality=92)
        return paths

    return [(track(number, 0, own[0]), track(number, 1, own[-1])) for number, own in enumerate(seen.values())]


def _trials(scorer: Scorer, tracks: Tracks, traffic: Traffic, timed: bool, folder: Path, runs: int) -> list[Trial]:
    trials = []
    for seed in range(runs):
        times = traffic.times(len(tracks), seed)
        cameras = write_cameras(folder, times, lambda camera, vehicle: tracks[vehicle][camera], timed)
        trials.append(Trial(link(scorer, *cameras, interval=INTERVAL), times))
    return trials


def _figures(trials: list[Trial]) -> list[str]:
    studies = [trial.study for trial in trials]
    links, right = sum(map(len, studies)), sum(trial.right for trial in trials)
    truth = np.array([trial.shared / trial.study.count0 for trial in trials])
    shares = [(study.through_share, study.through_share_low, study.through_share_high) for study in studies]
    estimate, low, high = np.array(shares, float).T
    return [
        f"{100 * right / max(links, 1):.1f}",
        f"{100 * right / sum(trial.shared for trial in trials):.1f}",
        f"{100 * np.mean(estimate - truth):+.1f}",
        f"{100 * np.mean(np.abs(estimate - truth)):.1f}",
        f"{((low <= truth) & (truth <= high)).sum()}",
        f"{50 * np.mean(high - low):.1f}",
        f"{links - right}",
        f"{sum(study.expected_wrong for study in studies):.1f}",
    ]


def measure(scorer: Scorer, records: Sequence[Record], folder: Path, runs: int) -> None:
    """`records` has a crop from each of two cameras for each vehicle. Each run draws who passes where, and when."""
    log.setLevel(logging.ERROR)
    scorer = Remembering(scorer)
    clean, degraded = (_tracks(records, folder / name, name == "degraded") for name in ("clean", "degraded"))
    steady = Traffic(seconds=HEADWAY * len(clean) * 2 / 3)
    queued = _trials(scorer, clean, QUEUE, True, folder, runs)
    cases = {
        "With times": (clean, steady, True),
        "No times": (clean, steady, False),
        "B degraded, with times": (degraded, steady, True),
        "B degraded, no times": (degraded, steady, False),
    }
    rows = [[name, *_figures(_trials(scorer, *case, folder, runs))] for name, case in cases.items()]
    title = f"{scorer.title} on {len(clean)} vehicles, in {runs} runs with simulated tracks and times"
    show(title, ["Study", *FIGURES], [*rows, ["A queue", *_figures(queued)]])

    errors = np.array([error for trial in queued for error in trial.median_errors()])
    row = [len(errors), (errors <= 0.05).sum(), f"{100 * errors.max():.1f}"]
    show("A queue that triples travel times", ["Intervals", "Medians within 5%", "Worst error (%)"], [row])

    def unshared(timed: bool) -> list[object]:
        studies = [trial.study for trial in _trials(scorer, clean, replace(steady, share=0), timed, folder, runs)]
        said = sum(any("share no vehicles" in note for note in study.notes) for study in studies)
        return ["With times" if timed else "No times", studies[0].count0, max(map(len, studies)), said]

    show("No shared vehicle", ["Study", "Tracks", "Most links", "Runs that say so"], map(unshared, (True, False)))


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    """The built-in model may have learned from any of the vehicles, so its head is trained anew without these."""
    records, resources, cache = read_dataset(data).records, Resources(weights), Cache(folder / "cache")
    extract(write_split(folder / "split.csv", records), cache, resources, "fast")
    match(cache, resources, MatchOptions(Protocol()))
    train(cache, "patches", {}, out=(model := folder / "patches.safetensors"))
    scorer, unseen = load_scorer(model, cache.root, weights), held_out(records)
    measure(scorer, [record for record in records if record.vehicle in unseen], folder, RUNS_A_TURN * turns)
