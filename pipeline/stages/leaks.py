"""What a model, or a backbone that was trained here, has seen: tests on those vehicles are flagged or refused."""

from pathlib import Path

import numpy as np

from pipeline.cache.contents import run_folders
from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run, load_pairs
from pipeline.datasets.records import Dataset, label_numbers
from pipeline.errors import SameviewError, listing
from pipeline.networks import backbones
from pipeline.networks.backbones import trained
from pipeline.networks.presets import Network
from pipeline.protocol.pairs import TRAIN, VAL
from pipeline.storage.files import checksum
from pipeline.storage.store import short_keys


def distinct_keys(run: Run, images: np.ndarray) -> np.ndarray:
    """The short key of each of these image numbers, once."""
    return short_keys(run.dataset.records[image].digest for image in np.unique(images))


def seen_vehicles(dataset: Dataset, learned_from: np.ndarray) -> np.ndarray:
    """A mask of the records whose vehicle has any image among these short keys."""
    vehicles = label_numbers(dataset.records, "vehicle")
    return np.isin(vehicles, vehicles[np.isin(short_keys(dataset.digests), learned_from)])


def _seen_in(pairs: np.ndarray, dataset: Dataset, learned_from: np.ndarray) -> set[str]:
    """The vehicles of these pairs that were learned from."""
    images = np.unique(pairs["images"])
    return {dataset.records[image].vehicle for image in images[seen_vehicles(dataset, learned_from)[images]]}


def inflation(run: Run, learned_from: np.ndarray) -> str:
    """A remark for the report, if a test vehicle has any image among these short keys."""
    seen = _seen_in(run.pairs[run.pairs["split"] > VAL], run.dataset, learned_from)
    return f"learned from {len(seen):,} of these test vehicles, so its figures are inflated" if seen else ""


def _trained_on(cache: Cache, model: Path, keys: np.ndarray, learned_from: np.ndarray) -> np.ndarray:
    """Those of `learned_from` that moved its weights, if this cache trained it and so can tell. Otherwise all."""
    size = model.stat().st_size
    for run in run_folders(cache.root):
        alike = [kept for kept in run.glob("*.safetensors") if kept.stat().st_size == size]
        pairs = load_pairs(cache.root, run.name) if alike and checksum(model) in map(checksum, alike) else None
        if pairs is not None and pairs["images"].max() < len(keys):
            pairs = pairs[(pairs["fold"] == 0) & (pairs["split"] <= VAL)]
            if np.array_equal(np.unique(keys[pairs["images"]]), learned_from):  # so its image numbers still hold
                return keys[pairs["images"][pairs["split"] == TRAIN]]
    return learned_from


def refuse_seen_vehicles(cache: Cache, dataset: Dataset, backbone: Network, pairs: np.ndarray) -> None:
    """One image that it learned from rules out all of that vehicle's, in every fold."""
    last = cache.state.backbone
    if not (model := backbones.trained_file(backbone, cache.weights(None), last.name if last else None)):
        return
    _, learned_from = trained.read(model)
    trained_on = _trained_on(cache, model, short_keys(dataset.digests), learned_from)
    tested = _seen_in(pairs[pairs["split"] > VAL], dataset, learned_from)
    validated = _seen_in(pairs[pairs["split"] == VAL], dataset, trained_on)
    if tested or validated:
        raise SameviewError(
            f"The backbone {model} learned from {len(tested):,} of these test vehicles and {len(validated):,} of the "
            "validation ones, so the figures would be inflated. Match as it was matched, with no --folds, in the cache "
            "that trained it. Or put its vehicles under `train` in a manifest's split column, with others under `val` "
            f"and `test`. Or train it on other vehicles.{listing(sorted(tested | validated), 5)}"
        )
