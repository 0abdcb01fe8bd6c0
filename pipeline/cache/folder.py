"""A cache folder, as the stages and inference use it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.cache import locks
from pipeline.cache.datasets import dataset_path, load_dataset, write_dataset
from pipeline.cache.runs import PAIRS_FILE, Run, load_pairs, run_folder, write_pairs
from pipeline.cache.state import LastExtract, LastMatch, MatchOptions, read_state, write_state
from pipeline.cache.stored import Stored
from pipeline.datasets.records import Dataset
from pipeline.errors import SameviewError
from pipeline.execution.runner import Resources
from pipeline.networks.presets import Network, Networks
from pipeline.storage.store import Store, image_keys


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.links = root / "links"  # the scores that `link` keeps
        if root.exists() and not root.is_dir():
            raise SameviewError(f"{root} is a file. Give --cache a folder.")
        self.state = read_state(root)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Held to change the state, which is read afresh since another writer may just have finished."""
        with locks.locked(self.root / locks.WRITER):
            self.state = read_state(self.root)
            yield

    def reading(self) -> AbstractContextManager[None]:
        """Held to read or add entries: `prune` waits, and nothing else does. It makes the folder, and may be nested."""
        return locks.reading(self.root)

    def weights(self, given: Path | None) -> Path | None:
        """The folder given now, or else the last one given, if it is still there."""
        last = self.state.weights
        return given.absolute() if given else Path(last) if last and Path(last).is_dir() else None

    def adopt_weights(self, resources: Resources) -> Resources:
        """The resources with that folder, which is remembered once the stage saves its data set or run."""
        folder = self.weights(resources.weights)
        self.state = replace(self.state, weights=str(folder) if folder else None)
        return replace(resources, weights=folder)

    def folder(self, network: Network) -> Path:
        return self.root.absolute() / ("pairs" if network.takes_pairs else "features") / network.key

    def store(self, network: Network) -> Store:
        return Store(self.folder(network))

    def stored(self, networks: Networks, digests: Sequence[str]) -> Stored:
        keys = image_keys(digests)
        return Stored(networks, keys, [self.store(network).rows(keys) for network in networks.extractors])

    def _not_ready(self, command: str) -> SameviewError:
        return SameviewError(f"The cache {self.root} is not ready. Run `sameview {command}` first, or check --cache.")

    def last_extract(self) -> LastExtract:
        if not self.state.extract:
            raise self._not_ready("extract DATA")
        return self.state.extract

    def save_dataset(self, dataset: Dataset, networks: Networks) -> None:
        """Makes it the current one."""
        name, content = write_dataset(self.root, dataset)
        extract = LastExtract(name, content, dataset.source, dataset.summary(), networks)
        self.state = replace(self.state, extract=extract)
        write_state(self.root, self.state)

    def extracted(self) -> tuple[Dataset, Networks]:
        extract = self.last_extract()
        if not (dataset := load_dataset(self.root, extract.dataset)):
            raise SameviewError(f"{dataset_path(self.root, extract.dataset)} is damaged or missing. Run extract again.")
        return dataset, extract.networks

    def save_run(self, networks: Networks, pairs: np.ndarray, options: MatchOptions, summary: str) -> None:
        """Makes it the current one."""
        extract = self.last_extract()
        name = write_pairs(self.root, extract.content, networks, pairs)
        match = LastMatch(name, networks, options, summary, extract.dataset, extract.content, extract.source)
        self.state = replace(self.state, match=match)
        write_state(self.root, self.state)

    def run(self) -> Run:
        self.last_extract()
        if not self.state.match:
            raise self._not_ready("match")
        if not (match := self.state.current_match):
            raise SameviewError("The images or networks changed after the last match. Run `sameview match` again.")
        folder, pairs = run_folder(self.root, match.run), load_pairs(self.root, match.run)
        if pairs is None:
            raise SameviewError(f"{folder / PAIRS_FILE} is damaged or missing. Run `sameview match` again.")
        dataset, _ = self.extracted()
        return Run(folder, dataset, match.networks, pairs)
