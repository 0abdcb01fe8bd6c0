"""Our way and the stock way of doing each stage, as work that can be timed."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from benchmarks import agreement
from benchmarks.timing import STOCK_THREADS, Work
from pipeline.cache.folder import Cache
from pipeline.execution.runner import Resources
from pipeline.heads import make_head
from pipeline.heads.base import Job
from pipeline.networks.presets import FLOAT32
from pipeline.networks.table import NETWORKS
from pipeline.networks.weights import identify
from pipeline.protocol.splits import Protocol
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.run_pairs import open_pairs
from pipeline.storage.shards import write_shard
from pipeline.storage.store import Store

if TYPE_CHECKING:
    from benchmarks.stock import Stock

STOCK_BATCH = {"paper": 2, "aliked": 8}  # on a CPU, what the stock way tries beside single items
GPU_SCALE = 16  # times as many items on a GPU
EPOCH_PAIRS = 256
READ_PAIRS = 4096


@dataclass(frozen=True)
class Bench:
    """One preset on one manifest. Its methods that return Work run in the contenders' processes."""

    folder: Path
    preset: str
    resources: Resources

    def features(self, precision: str = FLOAT32) -> Cache:
        return Cache(self.folder / precision)

    def matched(self, precision: str = FLOAT32, layers: int | None = 9) -> Cache:
        return Cache(self.folder / f"{precision}, {layers} layers")

    @property
    def scale(self) -> int:
        return 1 if self.resources.device == "cpu" else GPU_SCALE

    @property
    def epoch_pairs(self) -> int:
        return EPOCH_PAIRS * (1 if self.resources.device == "cpu" else 100)

    def _pass_for_published(self) -> None:
        """Seeded weights are as fast as real ones, so they get int8 too."""
        for name, entry in list(NETWORKS.items()):
            if entry.int8:
                published = replace(entry.int8, measured_on=identify(name, self.resources.weights))
                NETWORKS[name] = replace(entry, int8=published)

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

    def our_extract(self, precision: str) -> Work:
        def work() -> None:
            shutil.rmtree(self.features(precision).root, ignore_errors=True)
            manifest, cache = self.folder / "manifest.csv", self.features(precision)
            extract(manifest, cache, self.resources, self.preset, precision=precision)

        self._pass_for_published()
        return work

    def stock_extract(self, contender: str, bfloat16: bool = False) -> Work:
        from benchmarks.stock import read_images

        paths = [record.path for record in self.features().extracted()[0].records]
        stock = self._stock(bfloat16=bfloat16)
        for network in ("resnet", "detector"):
            stock.tune(network, read_images(paths[: STOCK_BATCH[self.preset] * self.scale]))
        return partial(stock.extract_all, paths, self.stock_output(contender))

    def our_match(self, precision: str, layers: int | None) -> Work:
        root = shutil.copytree(self.features(precision).root, self.matched(precision, layers).root)
        self._pass_for_published()

        def work() -> None:
            shutil.rmtree(root / "pairs", ignore_errors=True)
            match(Cache(root), self.resources, MatchOptions(Protocol(), layers=layers))

        return work

    def stock_match(self, contender: str, adaptive: bool, bfloat16: bool = False) -> Work:
        """From our features, so that the matchers are compared on the same points."""
        from benchmarks.stock import read_pairs

        run, stock = self.matched().run(), self._stock(adaptive=adaptive, bfloat16=bfloat16)
        given = self.folder / f"given to {contender}.h5"
        features, pairs = open_pairs(self.matched(), run).features, run.pairs["images"]
        with h5py.File(given, "w") as file:
            for image in range(len(run.dataset.records)):
                file.create_group(str(image)).update(agreement.as_stock(features, image))  # type: ignore[arg-type]
            stock.tune("matcher", read_pairs(file, pairs[: STOCK_BATCH[self.preset] * self.scale]))
        return partial(stock.match_all, given, pairs, self.stock_output(contender))

    def epoch(self) -> Work:
        pairs, head = open_pairs(self.matched(), self.matched().run()), make_head("drnet", {})
        head.device = self.resources.device
        return partial(head.fit, pairs[np.arange(self.epoch_pairs) % len(pairs)], pairs[:8], Job(epochs=1))

    def _shuffled(self) -> list[np.ndarray]:
        return np.split(np.random.default_rng(0).permutation(READ_PAIRS), READ_PAIRS // 256)

    def our_reads(self) -> Work:
        pairs, folder = open_pairs(self.matched(), self.matched().run()), self.folder / "reads"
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
            dataset, networks = self.features().extracted()
            features = self.features().stored(networks, [record.digest for record in dataset.records]).features
            found = [agreement.of_images(agreement.as_stock(features, i), stock) for i, stock in enumerate(theirs)]
        else:
            pairs = open_pairs(self.matched(), self.matched().run())
            ours = {column: pairs.pair(column) for column in ("indices", "descriptors", "matches")}
            found = [agreement.of_pairs({c: ours[c][i] for c in ours}, stock) for i, stock in enumerate(theirs)]
        share, cosines = np.mean([share for share, _ in found]), np.concatenate([cosines for _, cosines in found])
        low = f"{(cosines <= 0.999).sum()} of {len(cosines):,} cosines under 0.999"
        return f"{share:.2%} of {stage}; {low}, lowest {cosines.min():.4f}"
