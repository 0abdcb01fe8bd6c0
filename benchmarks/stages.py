"""extract, match, a DRnet epoch and shuffled reads, beside the stock way."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from benchmarks import agreement
from benchmarks.timing import STOCK_THREADS, Timing, Work, machine, matrix_throughput, ratio, show, take_turns
from pipeline.cache.folder import Cache
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.execution.runner import Resources
from pipeline.heads import make_head
from pipeline.heads.base import Job
from pipeline.networks.presets import Network
from pipeline.protocol.splits import Protocol
from pipeline.reporting.csv_text import csv_text
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.run_pairs import open_pairs
from pipeline.storage.shards import write_shard
from pipeline.storage.store import Store
from pipeline.storage.usage import size_text

if TYPE_CHECKING:
    from benchmarks.stock import Stock

Contenders = dict[str, Callable[[], Work]]

PAIRS_PER_IMAGE = 2  # in the row for both stages: the paper's 100,000 pairs of VeRi-776's 50,000 images
VEHICLES = {"paper": 2, "aliked": 24}  # on a CPU, with two images each
STOCK_BATCH = {"paper": 2, "aliked": 8}  # on a CPU, what the stock way tries beside single items
GPU_SCALE = 16  # times as many of both on a GPU
EPOCH_PAIRS = 256
READ_PAIRS = 4096
HEADER = [
    "Work",
    "Stock, ms each",
    "Ours, ms each",
    "Ratio (range)",
    "Peak memory: stock, ours",
    "Of matrix rate",
    "Agreement",
    "Stock's fastest setting",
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

    @property
    def scale(self) -> int:
        return 1 if self.resources.device == "cpu" else GPU_SCALE

    @property
    def epoch_pairs(self) -> int:
        return EPOCH_PAIRS * (1 if self.resources.device == "cpu" else 100)

    def _stock(self, **options: Any) -> "Stock":
        os.environ.update(STOCK_THREADS)  # before this contender's process imports torch
        from benchmarks.stock import Stock

        assert self.resources.weights
        return Stock(self.preset, self.resources.weights, self.resources.device, **options)

    def stock_output(self, contender: str) -> Path:
        return self.folder / f"{contender}.h5"

    def stock_setting(self, contender: str) -> str:
        with h5py.File(self.stock_output(contender)) as file:
            return str(file.attrs["settings"])

    def our_extract(self) -> Work:
        def work() -> None:
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
            extract(self.folder / "manifest.csv", self.cache(), self.resources, self.preset)

        return work

    def stock_extract(self, contender: str) -> Work:
        """With the backbone at the size that we run it at, unless another is given."""
        from benchmarks.stock import read_images

        paths = [record.path for record in self.cache().extracted()[0].records]
        stock = self._stock()
        for network in ("resnet", "detector"):
            stock.tune(network, read_images(paths[: STOCK_BATCH[self.preset] * self.scale]))
        return partial(stock.extract_all, paths, self.stock_output(contender))

    def our_match(self, layers: int | None) -> Work:
        root = shutil.copytree(self.folder / "cache", self.folder / str(layers))

        def work() -> None:
            shutil.rmtree(root / "pairs", ignore_errors=True)
            match(Cache(root), self.resources, MatchOptions(Protocol(), layers=layers))

        return work

    def stock_match(self, contender: str, adaptive: bool) -> Work:
        """From our features, so that the matchers are compared on the same points."""
        from benchmarks.stock import read_pairs

        run, stock, given = (
            self.cache(9).run(),
            self._stock(adaptive=adaptive),
            self.folder / f"given to {contender}.h5",
        )
        features, pairs = open_pairs(self.cache(9), run).features, run.pairs["images"]
        with h5py.File(given, "w") as file:
            for image in range(len(run.dataset.records)):
                file.create_group(str(image)).update(agreement.as_stock(features, image))  # type: ignore[arg-type]
            stock.tune("matcher", read_pairs(file, pairs[: STOCK_BATCH[self.preset] * self.scale]))
        return partial(stock.match_all, given, pairs, self.stock_output(contender))

    def epoch(self) -> Work:
        pairs, head = open_pairs(self.cache(9), self.cache(9).run()), make_head("drnet", {})
        head.device = self.resources.device
        return partial(head.fit, pairs[np.arange(self.epoch_pairs) % len(pairs)], pairs[:8], Job(epochs=1))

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
        with h5py.File(self.stock_output("stock 9")) as given:
            record = read_group(given, 0)
        for number in range(READ_PAIRS):
            file.create_group(str(number)).update({name: record[name] for name in record if name.startswith("desc")})
        return lambda: [len([read_group(file, number) for number in batch]) for batch in self._shuffled()]

    def agreement(self, stage: str) -> str:
        from benchmarks.stock import read_group

        with h5py.File(self.stock_output("stock" if stage == "keypoints" else "stock 9")) as file:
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


def _operations(networks: Sequence[Network], weights: Path | None) -> int:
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


def _summed(*parts: tuple[int, Timing]) -> Timing:
    seconds = sum(times * np.array(timing.seconds) for times, timing in parts)
    return Timing(np.array(seconds).tolist(), max(timing.peak for _, timing in parts))


@dataclass(frozen=True)
class Table:
    """Measures the rows for one device. Later rows reuse the caches and the times of earlier ones."""

    records: list[Record]
    folder: Path
    resources: Resources
    turns: int
    rate: float  # FLOP/s of a large matrix product
    times: dict[str, Timing] = field(default_factory=dict)  # of one item, by preset and contender

    def _bench(self, preset: str) -> Bench:
        return Bench(self.folder / preset, preset, self.resources)

    def _per_item(self, contenders: Contenders, count: Callable[[], int]) -> dict[str, Timing]:
        timings = take_turns(contenders, self.turns)
        return {name: Timing([s / count() for s in timing.seconds], timing.peak) for name, timing in timings.items()}

    def _row(
        self,
        work: str,
        stock: Timing,
        ours: Timing,
        networks: Sequence[Network] = (),
        agrees: str = "",
        setting: str = "",
    ) -> list[str]:
        share = f"{_operations(networks, self.resources.weights) / ours.median / self.rate:.0%}" if networks else ""
        times = (f"{1000 * timing.median:,.{1 if timing.median > 0.002 else 3}f}" for timing in (stock, ours))
        memory = f"{size_text(stock.peak)}, {size_text(ours.peak)}"
        return [work, *times, ratio(stock.seconds, ours.seconds), memory, share, agrees, setting]

    def extract(self, preset: str) -> Iterator[list[str]]:
        bench = self._bench(preset)
        vehicles = np.random.default_rng(0).permutation(sorted({record.vehicle for record in self.records})).tolist()
        chosen = vehicles[: VEHICLES[preset] * bench.scale]
        sample = [r._replace(type="") for v in chosen for r in [r for r in self.records if r.vehicle == v][:2]]
        write_manifest(bench.folder / "manifest.csv", sample)

        contenders: Contenders = {"ours": bench.our_extract, "stock": partial(bench.stock_extract, "stock")}
        times = self._per_item(contenders, lambda: len(sample))
        self.times.update({f"{preset} {name}": timing for name, timing in times.items()})
        networks, work = bench.cache().extracted()[1].extractors, f"extract, {preset}"
        agrees = bench.agreement("keypoints")
        yield self._row(work, times["stock"], times["ours"], networks, agrees, bench.stock_setting("stock"))

    def match(self) -> Iterator[list[str]]:
        bench = self._bench("aliked")
        contenders: Contenders = {
            "ours 9": partial(bench.our_match, 9),
            "ours": partial(bench.our_match, None),
            "stock 9": partial(bench.stock_match, "stock 9", adaptive=False),
            "adaptive": partial(bench.stock_match, "adaptive", adaptive=True),
        }
        times = self._per_item(contenders, lambda: len(bench.cache(9).run().pairs))
        fastest = min(("stock 9", "adaptive"), key=lambda name: times[name].median)
        self.times["match stock"] = times[fastest]
        nine, default = ([bench.cache(layers).run().networks.every[-1]] for layers in (9, None))
        agrees, setting = bench.agreement("matches"), bench.stock_setting("stock 9")
        yield self._row("match, 9 layers", times["stock 9"], times["ours 9"], nine, agrees, setting)
        setting = f"{'early exit and pruning' if fastest == 'adaptive' else '9 layers'}; {bench.stock_setting(fastest)}"
        yield self._row("match, aliked's defaults", times[fastest], times["ours"], default, setting=setting)

        stock = _summed((1, self.times["paper stock"]), (PAIRS_PER_IMAGE, times[fastest]))
        ours = _summed((1, self.times["aliked ours"]), (PAIRS_PER_IMAGE, times["ours"]))
        yield self._row(f"An image and {PAIRS_PER_IMAGE} pairs: aliked against stock paper", stock, ours)

    def training(self) -> Iterator[list[str]]:
        bench = self._bench("aliked")
        epoch = self._per_item({"ours": bench.epoch}, lambda: bench.epoch_pairs)["ours"]
        for preset in VEHICLES:
            uncached = _summed((2, self.times[f"{preset} stock"]), (1, self.times["match stock"]), (1, epoch))
            yield self._row(f"A pair of a DRnet epoch, against running {preset}'s networks", uncached, epoch)
        reads = self._per_item({"ours": bench.our_reads, "stock": bench.stock_reads}, lambda: READ_PAIRS)
        yield self._row(f"A shuffled read ({1 / reads['ours'].median:,.0f} pairs/s)", reads["stock"], reads["ours"])

    def rows(self) -> Iterator[list[str]]:
        return chain(self.extract("paper"), self.extract("aliked"), self.match(), self.training())


def run(data: Path, folder: Path, weights: Path, turns: int) -> None:
    import torch

    for device in ["cpu", *(["cuda:0"] if torch.cuda.is_available() else [])]:
        processor = f"{machine()} with {torch.backends.cpu.get_cpu_capability()}"
        name, rate = processor if device == "cpu" else torch.cuda.get_device_name(device), matrix_throughput(device)
        title = f"Stages on {name}, whose matrix rate is {rate / 1e9:,.0f} GFLOP/s; {turns} turns"
        table = Table(read_dataset(data).records, folder / device[:3], Resources(weights, device), turns, rate)
        show(title, HEADER, table.rows())
    print("\nRatios depend on the processor, and most on whether it has AVX-512.")
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device, so the GPU is not measured.")
