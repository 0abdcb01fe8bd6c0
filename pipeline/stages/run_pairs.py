"""A run's pairs, as a head learns from them and scores them."""

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.cache.runs import Run
from pipeline.errors import SameviewError
from pipeline.heads.base import Pairs
from pipeline.protocol.pairs import POSITIVE
from pipeline.protocol.splits import SPLITS


def open_pairs(cache: Cache, run: Run) -> Pairs:
    """Every pair of the run, in its order."""
    assert run.networks.matcher
    stored = cache.stored(run.networks, run.dataset.digests)
    images = run.pairs["images"]
    records = cache.store(run.networks.matcher).rows(stored.pair_keys(images))
    labels = {name: run.numbers(name) for name in ("vehicle", "camera", "type", "view")}
    return Pairs(images, np.arange(len(images)), stored.features, records.read, run.pairs["kind"] == POSITIVE, labels)


def require_both_kinds(run: Run, split: int, fold: int) -> np.ndarray:
    """A split's pairs, as a mask."""
    chosen = (run.pairs["split"] == split) & (run.pairs["fold"] == fold)
    if len(np.unique(run.pairs["kind"][chosen] == POSITIVE)) < 2:
        raise SameviewError(f"The '{SPLITS[split]}' split needs both positive and negative pairs. Add some to --pairs.")
    return chosen
