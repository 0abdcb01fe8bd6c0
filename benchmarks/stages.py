"""extract, match, a DRnet epoch and shuffled reads, beside the stock way."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from benchmarks import agreement
from benchmarks.timing import Timing, Work, machine, matrix_throughput, ratio, show, take_turns
from pipeline.cache.folder import Cache
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.execution.runner import Resources
from pipeline.heads import make_head
from pipeline.heads.base import Job
from pipeline.networks.presets import Network
from pipeline.protocol.splits import Protocol
from pipeline.reporting.tables import csv_text
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.train import open_pairs
from pipeline.storage.shards import write_shard
from pipeline.storage.store import Store
from pipeline.storage.usage import size_text

if TYPE_CHECKING:
    from benchmarks.stock import Stock

PAIRS_PER_IMAGE = 2  # in the row for both stages: the paper's 100,000 pairs of VeRi-776's 50,000 images
EPOCH_PAIRS = 512
READ_PAIRS = 8192
HEADER = [
    "Work",
    "Stock, ms each",
    "Ours, ms each",
    "Ratio (range)",
    "Peak memory: stock, ours",
    "Of matrix rate",
    "Agreement",
]


def write_manifest(path: Path, records: list[Record]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(csv_text(Record._fields[:6], (record[:6] for record in records)))
    return path


@dataclass(frozen=True)
class Bench:
    """One preset on one manifest. Its methods that return Work run in the contenders' processes."""

    folder: Path
    preset: str
    resources: Resources

    def cache(self, name: object = "cache") -> Cache:
        return Cache(self.folder / str(name))

    def _stock(self) -> "Stock":
        from benchmarks.stock import Stock

        assert self.resources.weights
        return Stock(self.preset, self.resources.weights, self.resources.device)

    def our_extract(self) -> Work:
        def work() -> None:
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
            extract(self.folder / "manifest.csv", self.cache(), self.resources, self.preset)

        return work

    def stock_extract(self) -> Work:
        paths = [record.path for record in self.cache().extracted()[0].records]
        return partial(self._stock().extract_all, paths, self.folder / "features.h5")

    def our_match(self, layers: int | None) -> Work:
        root = shutil.copytree(self.folder / "cache", self.folder / str(layers))

        def work() -> None:
            shutil.rmtree(root / "pairs", ignore_errors=True)
            match(Cache(root), self.resources, MatchOptions(Protocol(), layers=layers))

        return work

    def stock_match(self) -> Work:
        """From our features, so that the two matchers are compared on the same points."""
        run = self.cache(9).run()
        features = open_pairs(self.cache(9), run).features
        with h5py.File(self.folder / "given.h5", "w") as file:
            for image in range(len(run.dataset.records)):
                file.create_group(str(image)).update(agreement.as_stock(features, image))  # type: ignore[arg-type]
        return partial(self._stock().match_all, self.folder / "given.h5", run.pairs["images"], self.folder / "pairs.h5")

    def epoch(self) -> Work:
        pairs, head = open_pairs(self.cache(9), self.cache(9).run()), make_head("drnet", {})
        head.device = self.resources.device
        count = EPOCH_PAIRS * (1 if head.device == "cpu" else 50)
        return partial(head.fit, pairs[np.arange(count) % len(pairs)], pairs[:8], Job(epochs=1))

    def _shuffled(self) -> list[np.ndarray]:
        return np.split(np.random.default_rng(0).permutation(READ_PAIRS), READ_PAIRS // 256)

    def our_reads(self) -> Work:
        pairs, folder = open_pairs(self.cache(9), self.cache(9).run()), self.folder / "reads"
        records = {c: pairs[np.arange(256) % len(pairs)].pair(c) for c in ("descriptors", "positions", "indices")}
        keys = np.random.default_rng(0).integers(0, 256, (READ_PAIRS, 40), "u1")
        for part in np.split(keys, READ_PAIRS // 256):
            write_shard(folder, ".zarr", part, records)
        rows = Store(folder).rows(keys)
        return lambda: [len(rows.read(column, batch)) for batch in self._shuffled() for column in records]

    def stock_reads(self) -> Work:
        from benchmarks.stock import read_group

        file = h5py.File(self.folder / "reads.h5", "w")
        with h5py.File(self.folder / "pairs.h5") as given:
            record = read_group(given, 0)
        for number in range(READ_PAIRS):
            file.create_group(str(number)).update({name: record[name] for name in record if name.startswith("desc")})
        return lambda: [len([read_group(file, number) for number in batch]) for batch in self._shuffled()]

    def agreement(self, stage: str) -> str:
        from benchmarks.stock import read_group

        with h5py.File(self.folder / ("features.h5" if stage == "keypoints" else "pairs.h5")) as file:
            theirs = [read_group(file, number) for number in range(len(file))]
        if stage == "keypoints":
            dataset, networks = self.cache().extracted()
            features = self.cache().stored(networks, [record.digest for record in dataset.records]).features
            found = [agreement.of_images(agreement.as_stock(features, i), stock) for i, stock in enumerate(theirs)]
        else:
            pairs = open_pairs(self.cache(9), self.cache(9).run())
            ours = {column: pairs.pair(column) for column in ("indices", "descriptors", "matches")}
            found = [agreement.of_pairs({c: ours[c][i] for c in ours}, stock) for i, stock in enumerate(theirs)]
        share, cosines = np.mean([share for share, _ in found]), np.concatenate([cosines for _, cosines in found])
        low = f"{(cosines <= 0.999).sum()} of {len(cosines):,} cosines under 0.999"
        return f"{share:.2%} of {stage}; {low}, lowest {cosines.min():.4f}"


def _operations(networks: list[Network], weights: Path | None) -> int:
    """FLOP of our own networks' convolutions and matrix products, for one item."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    from pipeline.networks.weights import build

    total = 0
    for network in networks:
        module = build(network, weights)
        if network.reads:
            inputs = [torch.zeros(1, 2, 256, 128), torch.zeros(1, 2, 256, 2), torch.ones(1, 2, 256, dtype=torch.bool)]
        else:
            inputs = [torch.zeros(1, network.side, network.side, *([] if network.encoder.grey else [3]))]
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            module(*inputs)
        total += counter.get_total_flops()
    return total


def _rows(data: Path, folder: Path, resources: Resources, turns: int, rate: float) -> Iterator[list[str]]:
    def each(timings: dict[str, Timing], count: int) -> dict[str, Timing]:
        return {name: Timing([s / count for s in timing.seconds], timing.peak) for name, timing in timings.items()}

    def summed(*parts: tuple[int, Timing]) -> Timing:
        seconds = sum(times * np.array(timing.seconds) for times, timing in parts)
        return Timing(np.array(seconds).tolist(), max(timing.peak for _, timing in parts))

    def row(work: str, stock: Timing, ours: Timing, networks: list[Network], agrees: str = "") -> list[str]:
        share = f"{_operations(networks, resources.weights) / ours.median / rate:.0%}" if networks else ""
        times = (f"{1000 * timing.median:,.{1 if timing.median > 0.002 else 3}f}" for timing in (stock, ours))
        memory = f"{size_text(stock.peak)}, {size_text(ours.peak)}"
        return [work, *times, ratio(stock.seconds, ours.seconds), memory, share, agrees]

    records, extracts = read_dataset(data).records, {}
    vehicles = np.random.default_rng(0).permutation(sorted({record.vehicle for record in records})).tolist()
    for preset, count in (("paper", 4), ("aliked", 48)):
        bench, chosen = (
            Bench(folder / preset, preset, resources),
            vehicles[: count * (1 if resources.device == "cpu" else 8)],
        )
        sample = [r._replace(type="") for v in chosen for r in [r for r in records if r.vehicle == v][:2]]
        write_manifest(bench.folder / "manifest.csv", sample)
        timings = take_turns({"ours": bench.our_extract, "stock": bench.stock_extract}, turns)
        extracts[preset] = timings = each(timings, len(sample))
        networks = bench.cache().extracted()[1].extractors
        yield row(f"extract, {preset}", timings["stock"], timings["ours"], networks, bench.agreement("keypoints"))

    contenders = {
        "9": partial(bench.our_match, 9),
        "default": partial(bench.our_match, None),
        "stock": bench.stock_match,
    }
    matches = take_turns(contenders, turns)  # type: ignore[arg-type]
    matches = each(matches, len(bench.cache(9).run().pairs))
    for name, layers, agrees in (("9", 9, bench.agreement("matches")), ("default", None, "")):
        matcher = bench.cache(layers).run().networks.every[-1]
        yield row(f"match, {matcher.options['layers']} layers", matches["stock"], matches[name], [matcher], agrees)

    stock = summed((1, extracts["paper"]["stock"]), (PAIRS_PER_IMAGE, matches["stock"]))
    ours = summed((1, extracts["aliked"]["ours"]), (PAIRS_PER_IMAGE, matches["default"]))
    yield row(f"An image and {PAIRS_PER_IMAGE} pairs: aliked against stock paper", stock, ours, [])
    count = EPOCH_PAIRS * (1 if resources.device == "cpu" else 50)
    epoch = each(take_turns({"ours": bench.epoch}, turns), count)["ours"]
    for preset, timings in extracts.items():
        uncached = summed((2, timings["stock"]), (1, matches["stock"]), (1, epoch))
        yield row(f"A pair of a DRnet epoch, against running {preset}'s networks", uncached, epoch, [])
    reads = each(take_turns({"ours": bench.our_reads, "stock": bench.stock_reads}, turns), READ_PAIRS)
    yield row(f"A shuffled read ({1 / reads['ours'].median:,.0f} pairs/s)", reads["stock"], reads["ours"], [])


def run(data: Path, folder: Path, weights: Path, turns: int) -> None:
    import torch

    for device in ["cpu", *(["cuda:0"] if torch.cuda.is_available() else [])]:
        name, rate = machine() if device == "cpu" else torch.cuda.get_device_name(device), matrix_throughput(device)
        title = f"Stages on {name}, whose matrix rate is {rate / 1e9:,.0f} GFLOP/s; {turns} turns"
        show(title, HEADER, _rows(data, folder / device[:3], Resources(weights, device), turns, rate))
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so the GPU is not measured.")
