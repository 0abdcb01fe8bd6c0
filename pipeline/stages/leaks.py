"""What a model, or a backbone that was trained here, has seen: tests on those vehicles are flagged or refused."""

from pathlib import Path

import numpy as np

from pipeline.cache.contents import run_folders
from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run, load_pairs
from pipeline.datasets.records import Dataset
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


def inflation(run: Run, learned_from: np.ndarray) -> str:
    """A remark for the report, if any test image is among these short keys."""
    tested = distinct_keys(run, run.pairs["images"][run.pairs["split"] > VAL])
    seen = int(np.isin(tested, learned_from).sum())
    return f"it learned from {seen:,} of these {len(tested):,} test images, so its figures are inflated" if seen else ""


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
    keys = short_keys(dataset.digests)
    vehicles = np.array([record.vehicle for record in dataset.records])

    def seen(chosen: np.ndarray, known: np.ndarray) -> np.ndarray:
        return np.intersect1d(vehicles[np.unique(pairs["images"][chosen])], vehicles[np.isin(keys, known)])

    tested = seen(pairs["split"] > VAL, learned_from)
    validated = seen(pairs["split"] == VAL, _trained_on(cache, model, keys, learned_from))
    if len(tested) or len(validated):
        raise SameviewError(
            f"The backbone {model} learned from {len(tested):,} of these test vehicles and {len(validated):,} of the "
            "validation ones, so the figures would be inflated. Match as it was matched, with no --folds, in the cache "
            "that trained it. Or put its vehicles under `train` in a manifest's split column, with others under `val` "
            f"and `test`. Or train it on other vehicles.{listing(np.union1d(tested, validated).tolist(), 5)}"
        )
