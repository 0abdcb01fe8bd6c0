"""The built-in model's speed: a whole search beside stock ResNet-50 embeddings, a cold verify, and a loaded one."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.processes import SAMEVIEW, measure
from benchmarks.timing import STOCK_THREADS, each_device, ratio, show, timed
from pipeline import Verifier
from pipeline.datasets.layouts import read_dataset
from pipeline.reporting.csv_text import csv_text

SEARCHED = 190
STOCK_SEARCH = (sys.executable, "-m", "benchmarks.stock_search")


def _rows(data: Path, folder: Path, weights: Path, turns: int, device: str) -> list[list[str]]:
    records = read_dataset(data).records
    sides = [
        [r.path for r in records if r.camera == camera][:SEARCHED] for camera in sorted({r.camera for r in records})
    ]
    manifests = [folder / "queries.csv", folder / "gallery.csv"]
    for manifest, paths in zip(manifests, sides):
        manifest.write_text(csv_text(["path"], zip(paths)))
    verifier = Verifier.load(device=device)  # which also compiles the networks, for the processes below
    loaded = [timed(partial(verifier.verify, *pair)) for pair in zip(*sides[:2])]
    cold, ours, stock = [], [], []
    for turn in range(turns):
        options = "--device", device, "--cache", folder / f"{device[:3]}-{turn}"  # an empty cache each time
        cold.append(measure(*SAMEVIEW, "verify", sides[0][turn], sides[1][turn], *options).seconds)
        ours.append(measure(*SAMEVIEW, "search", *manifests, *options).seconds)
        stock.append(measure(*STOCK_SEARCH, *manifests, weights, device, environment=STOCK_THREADS).seconds)
    title = f"search, {len(sides[0])} by {len(sides[1])}, from files, a whole process"
    return [
        [title, f"{np.median(stock):.2f}", f"{np.median(ours):.2f}", ratio(stock, ours)],
        ["verify, a whole process", "", f"{np.median(cold):.2f}", ""],
        ["A loaded Verifier, two new files", "", f"{np.median(loaded):.4f}", ""],
    ]


def run(data: Path, folder: Path, weights: Path, turns: int) -> None:
    """The built-in model needs the real ResNet-18, from SAMEVIEW_WEIGHTS or the hub. The stock way takes `weights`."""
    for device, name in each_device().items():
        header = ["Work", "Stock, s", "Ours, s", "Ratio (range)"]
        show(f"The built-in model on {name}; {turns} turns", header, _rows(data, folder, weights, turns, device))
