"""extract, match, a DRnet epoch and shuffled reads, beside the stock way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.contenders import READ_PAIRS, Bench
from benchmarks.timing import Timing, Work, each_device, matrix_throughput, ratio, show, take_turns
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Record
from pipeline.execution.devices import has_bfloat16
from pipeline.execution.runner import Resources
from pipeline.networks.presets import FLOAT32, INT8, PRESETS, Network
from pipeline.reporting.csv_text import csv_text
from pipeline.storage.usage import size_text

Contenders = dict[str, Callable[[], Work]]

PAIRS_PER_IMAGE = 2  # in the row for both stages: the paper's 100,000 pairs of VeRi-776's 50,000 images
VEHICLES = {"paper": 2, "aliked": 24}  # on a CPU, with two images each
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

    @property
    def _on_cpu(self) -> bool:
        """A GPU has one precision, float16, whichever is asked for."""
        return self.resources.device == "cpu"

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

        contenders: Contenders = {
            FLOAT32: partial(bench.our_extract, FLOAT32),
            "stock": partial(bench.stock_extract, "stock"),
        }
        if PRESETS[preset].int8 and self._on_cpu:
            contenders[INT8] = partial(bench.our_extract, INT8)
        if has_bfloat16(self.resources.device) and (INT8 in contenders or not self._on_cpu):
            contenders["bfloat16"] = partial(bench.stock_extract, "bfloat16", bfloat16=True)
        times = self._per_item(contenders, lambda: len(sample))
        self.times.update({f"{preset} {name}": timing for name, timing in times.items()})
        networks, work = bench.features().extracted()[1].extractors, f"extract, {preset}"
        agrees, setting = bench.agreement("keypoints"), bench.stock_setting("stock")
        yield self._row(work, times["stock"], times[FLOAT32], networks, agrees, setting)
        yield from self._in_fewer_bits(times["stock"], times)

    def _in_fewer_bits(self, stock: Timing, times: dict[str, Timing]) -> Iterator[list[str]]:
        if INT8 in times:
            yield self._row("The same, in int8 (the default)", stock, times[INT8])
        if "bfloat16" in times:
            yield self._row("The same, against stock in bfloat16", times["bfloat16"], times.get(INT8, times[FLOAT32]))

    def match(self) -> Iterator[list[str]]:
        bench = self._bench("aliked")
        contenders: Contenders = {
            "ours 9": partial(bench.our_match, FLOAT32, 9),
            FLOAT32: partial(bench.our_match, FLOAT32, None),
            "stock 9": partial(bench.stock_match, "stock 9", adaptive=False),
            "adaptive": partial(bench.stock_match, "adaptive", adaptive=True),
        }
        if self._on_cpu:
            contenders[INT8] = partial(bench.our_match, INT8, None)
        if has_bfloat16(self.resources.device):
            contenders["bfloat16"] = partial(bench.stock_match, "bfloat16", adaptive=True, bfloat16=True)
        times = self._per_item(contenders, lambda: len(bench.matched().run().pairs))
        fastest = min(("stock 9", "adaptive"), key=lambda name: times[name].median)
        self.times["match stock"] = times[fastest]
        nine, five = ([bench.matched(FLOAT32, layers).run().networks.every[-1]] for layers in (9, None))
        agrees, setting = bench.agreement("matches"), bench.stock_setting("stock 9")
        yield self._row("match, 9 layers", times["stock 9"], times["ours 9"], nine, agrees, setting)
        setting = f"{'early exit and pruning' if fastest == 'adaptive' else '9 layers'}; {bench.stock_setting(fastest)}"
        yield self._row("match, 5 layers", times[fastest], times[FLOAT32], five, setting=setting)
        yield from self._in_fewer_bits(times[fastest], times)

        stock = _summed((1, self.times["paper stock"]), (PAIRS_PER_IMAGE, times[fastest]))
        default = INT8 if self._on_cpu else FLOAT32
        ours = _summed((1, self.times[f"aliked {default}"]), (PAIRS_PER_IMAGE, times[default]))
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
    for device, name in each_device().items():
        rate = matrix_throughput(device)
        title = f"Stages on {name}, whose matrix rate is {rate / 1e9:,.0f} GFLOP/s; {turns} turns"
        table = Table(read_dataset(data).records, folder / device[:3], Resources(weights, device), turns, rate)
        show(title, HEADER, table.rows())
    print("\nRatios depend on the processor, and most on whether it has AVX-512.")
