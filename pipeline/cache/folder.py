"""What a cache folder remembers between stages: the current data set, networks and pairs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.datasets.records import Dataset, Record
from pipeline.errors import SameviewError, log
from pipeline.networks.features import Features
from pipeline.networks.presets import Network, Networks
from pipeline.storage.files import fingerprint, read_arrays, write_arrays, write_bytes
from pipeline.storage.shards import FORMAT, require_format
from pipeline.storage.store import Rows, Store, image_keys

STATE = "sameview.json"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One holder at a time. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another sameview command that holds %s.", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def labels(record: Record) -> tuple[str, ...]:
    return record.vehicle, record.camera, record.type, record.color, record.view, record.split


@dataclass
class Stored:
    """Some images' entries in the stores of their networks."""

    networks: Networks
    keys: np.ndarray
    rows: list[Rows]

    @property
    def features(self) -> Features:
        return Features(self.networks, *(rows.read for rows in self.rows))

    def take(self, images: np.ndarray) -> "Stored":
        return Stored(self.networks, self.keys[images], [rows.take(images) for rows in self.rows])

    def pair_keys(self, pairs: np.ndarray) -> np.ndarray:
        """Both images' keys, each with its points' checksum: a pair's indices hold only for those very points."""
        crc = self.rows[-1].crc("keypoints" if self.networks.detector else "grid")
        return np.c_[self.keys, crc.astype("<u4")[:, None].view(np.uint8)][pairs].reshape(len(pairs), -1)


@dataclass
class Run:
    """A set of pairs on a data set's features. Its folder holds the models and scores that came from them."""

    folder: Path
    dataset: Dataset
    networks: Networks
    pairs: np.ndarray

    def numbers(self, label: str) -> np.ndarray:
        """A label's value for each image, as a number. -1 is unknown."""
        values = [getattr(record, label) for record in self.dataset.records]
        number = {value: i for i, value in enumerate(sorted(set(values)))} | {"": -1}
        return np.array([number[value] for value in values])

    @property
    def folds(self) -> int:
        return int(self.pairs["fold"].max()) + 1


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        if root.exists() and not root.is_dir():
            raise SameviewError(f"{root} is a file. Give --cache a folder.")
        self.state = self._read_state()

    def _read_state(self) -> dict[str, Any]:
        path = self.root / STATE
        if not path.exists():
            return {}
        try:
            saved = json.loads(path.read_bytes())
            require_format(saved["format"], path)
            if saved["checksum"] == fingerprint(saved["state"]):
                return saved["state"]
        except (ValueError, KeyError, TypeError):
            pass
        raise SameviewError(f"{path} is damaged. Delete it, then run extract and match again: they reuse every shard.")

    def remember(self, **state: Any) -> None:
        self.state |= state
        saved = {"format": FORMAT, "checksum": fingerprint(self.state), "state": self.state}
        write_bytes(self.root / STATE, json.dumps(saved, indent=1).encode())

    @contextmanager
    def writing(self) -> Iterator[None]:
        with locked(self.root / "sameview.lock"):
            self.state = self._read_state()
            yield

    def recall(self, stage: str) -> dict[str, Any]:
        if stage not in self.state:
            command = "extract DATA" if "extract" not in self.state else stage
            raise SameviewError(
                f"The cache {self.root} is not ready. Run `sameview {command}` first, or check --cache."
            )
        return self.state[stage]

    def weights(self, given: Path | None) -> Path | None:
        """The folder given now, or else the last one given, if it is still there."""
        last = self.state.get("weights")
        return given.absolute() if given else Path(last) if last and Path(last).is_dir() else None

    def folder(self, network: Network) -> Path:
        return self.root.absolute() / ("pairs" if network.reads else "features") / network.key

    def store(self, network: Network) -> Store:
        return Store(self.folder(network))

    def stored(self, networks: Networks, digests: Sequence[str]) -> Stored:
        keys = image_keys(digests)
        return Stored(networks, keys, [self.store(network).rows(keys) for network in networks.extractors])

    def dataset_path(self, name: str) -> Path:
        return self.root / "datasets" / f"{name}.npz"

    def save_dataset(self, dataset: Dataset, networks: Networks) -> None:
        """Makes it the current one. `content` leaves paths out, so that moving images changes nothing."""
        columns = dict(zip(Record._fields, zip(*dataset.records)))
        del columns["origin"]
        saved = {
            "source": dataset.source,
            "layout": dataset.layout,
            "left_out": dataset.left_out,
            "images": columns,
        }
        content = fingerprint([values for name, values in columns.items() if name != "path"])
        name = fingerprint(content, columns["path"], dataset.source, dataset.layout, dataset.left_out)
        write_arrays(self.dataset_path(name), saved)
        about = {"source": dataset.source, "summary": dataset.summary(), "networks": asdict(networks)}
        self.remember(extract={"dataset": name, "content": content, **about})

    def load_dataset(self, name: str) -> Dataset | None:
        if not (found := read_arrays(self.dataset_path(name))):
            return None
        saved, columns = found[0], found[0]["images"]
        blank = [""] * len(columns["path"])
        records = list(map(Record._make, zip(*(columns.get(field, blank) for field in Record._fields))))
        return Dataset(saved["source"], saved["layout"], records, saved["left_out"])

    def extracted(self) -> tuple[Dataset, Networks]:
        state = self.recall("extract")
        if not (dataset := self.load_dataset(state["dataset"])):
            raise SameviewError(f"{self.dataset_path(state['dataset'])} is damaged or missing. Run extract again.")
        return dataset, Networks.parse(state["networks"])

    def run_folder(self, name: str) -> Path:
        return self.root / "runs" / name

    def save_run(self, networks: Networks, pairs: np.ndarray, options: dict[str, Any], summary: str) -> None:
        extract = self.recall("extract")
        name = fingerprint(extract["content"], asdict(networks), pairs)
        write_arrays(self.run_folder(name) / "pairs.npz", asdict(networks), pairs=pairs)
        drawn_on = {key: extract[key] for key in ("dataset", "content", "source")}
        self.remember(
            match={"run": name, "networks": asdict(networks), "options": options, "summary": summary, **drawn_on}
        )

    def load_pairs(self, name: str) -> np.ndarray | None:
        found = read_arrays(self.run_folder(name) / "pairs.npz")
        return found[1]["pairs"] if found else None

    def is_matched(self) -> bool:
        """Whether the last `match` was of what the last `extract` found."""
        extract, match = self.recall("extract"), self.state.get("match")
        return bool(
            match
            and (match["content"], match["networks"] | {"matcher": None}) == (extract["content"], extract["networks"])
        )

    def run(self) -> Run:
        state = self.recall("match")
        if not self.is_matched():
            raise SameviewError("The images or networks changed after the last match. Run `sameview match` again.")
        folder, pairs = self.run_folder(state["run"]), self.load_pairs(state["run"])
        if pairs is None:
            raise SameviewError(f"{folder / 'pairs.npz'} is damaged or missing. Run `sameview match` again.")
        return Run(folder, self.extracted()[0], Networks.parse(state["networks"]), pairs)
