"""Simulated traffic past two cameras, written as the manifests that `link` reads."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.datasets.synthetic import draw_sample
from pipeline.datasets.times import Clock, Form
from pipeline.storage.files import write_bytes

START = 1_772_607_600  # 2026-03-04T07:00:00
CROP_SECONDS = 0.2  # between a track's crops


@dataclass(frozen=True)
class Traffic:
    """Vehicles come at random. Both cameras see as many, and travel times are log-normal."""

    share: float = 0.5  # of each camera's vehicles, those that pass the other
    seconds: float = 3600  # that the study lasts
    travel: float = 60  # the median
    scatter: float = 0.27  # the deviation of its logarithm
    queue: tuple[float, float] = (0, 0)  # vehicles that leave between these seconds take three times as long

    def times(self, vehicles: int, seed: int = 0) -> np.ndarray:
        """(2, vehicles): when each passes A and B, in seconds from the start, or NaN if it does not."""
        rng = np.random.default_rng(seed)
        departures = rng.uniform(0, self.seconds, vehicles)
        queued = (departures >= self.queue[0]) & (departures < self.queue[1])
        travel = self.travel * np.where(queued, 3, 1) * rng.lognormal(0, self.scatter, vehicles)
        times = np.stack([departures, departures + travel])
        at_one_only = rng.permutation(vehicles)[math.ceil(vehicles * self.share / (2 - self.share)) :]
        times[0, at_one_only[::2]] = times[1, at_one_only[1::2]] = np.nan
        return times


def write_cameras(
    folder: Path, times: np.ndarray, crops: Callable[[int, int], Sequence[object]], timed: bool = True
) -> tuple[Path, Path]:
    """`crops` gives the paths for a camera and a vehicle. A track is named for its vehicle's number, as a7 or b7."""
    manifests, clock = (folder / "a.csv", folder / "b.csv"), Clock(Form.DATED)
    for camera, manifest in enumerate(manifests):
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(["path", "track", "time"])
        for vehicle in np.flatnonzero(np.isfinite(times[camera])).tolist():
            paths = crops(camera, vehicle)
            first = START + times[camera, vehicle] - CROP_SECONDS * (len(paths) - 1) / 2
            for number, path in enumerate(paths):
                stamp = clock.text(first + CROP_SECONDS * number) if timed else ""
                writer.writerow([path, f"{manifest.stem}{vehicle}", stamp])
        write_bytes(manifest, text.getvalue().encode())
    return manifests


def draw_study(folder: Path, vehicles: int = 180) -> tuple[Path, Path]:
    """Drawn vehicles on a morning with a queue. Gives the two cameras' manifests."""
    draw_sample(folder, vehicles, seed=1)
    with (folder / "manifest.csv").open(newline="") as file:
        paths = {(int(row["camera"]) - 1, int(row["vehicle"])): [row["path"]] for row in csv.DictReader(file)}
    times = Traffic(seconds=5400, scatter=0.15, queue=(1800, 3600)).times(vehicles)
    return write_cameras(folder, times, lambda camera, vehicle: paths[camera, vehicle])
