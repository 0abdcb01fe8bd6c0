"""A model at work: images to features, and pairs of them to scores. verify, search, link and rank all use it."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.datasets.images import ImageLike
from pipeline.errors import log
from pipeline.execution.devices import devices
from pipeline.execution.runner import Resources
from pipeline.heads.base import Flaw, Pairs
from pipeline.heads.model import BUILT_IN, Model
from pipeline.inference import image_set, shortlist
from pipeline.inference.image_set import ImageSet
from pipeline.networks.features import in_memory
from pipeline.networks.weights import require
from pipeline.progress import progress

PathLike = str | os.PathLike[str]

AT_ONCE = 2048  # pairs or images, whose arrays are then let go

# What is said of one image, and of two.
FLAWS = {
    Flaw.NONE: ("", ""),
    Flaw.TOO_POOR: ("is too small, blurred or dark to tell", "are too small, blurred or dark to tell"),
    Flaw.NO_VEHICLE: ("shows no vehicle", "show no vehicle"),
    Flaw.FEATURELESS: ("is featureless", "are featureless"),
}


class Scorer:
    def __init__(self, model: Model, name: str, resources: Resources, folder: Path | None) -> None:
        self.model, self.resources, self._folder = model, resources, folder
        self._cache: Cache | None = None
        self._opening = threading.Lock()
        self.identity = model.version
        self.title = f"{name} ({model.name}, version {self.identity[:8]})"
        model.head.device = devices(resources.device)[0]
        for network in model.needs.every:
            require(network, resources.weights)

    @property
    def cache(self) -> Cache:
        """The user's, or one that lasts as long as the Scorer. The first thread to need it opens it for all."""
        with self._opening:
            self._cache = self._cache or self._open_cache()
            return self._cache

    def _open_cache(self) -> Cache:
        if self._folder:
            nearest = next(path for path in (self._folder, *self._folder.parents) if path.exists())
            if os.access(nearest, os.W_OK):
                return Cache(self._folder)
            log.warning("%s cannot be written to, so features are not kept.", self._folder)
        self._temporary = tempfile.TemporaryDirectory(prefix="sameview-")
        return Cache(Path(self._temporary.name))

    @contextmanager
    def images(self, sources: Sequence[ImageLike], names: Sequence[str] | None = None) -> Iterator[ImageSet]:
        """Files go through the cache, which is not pruned meanwhile. An unreadable image is named and left out."""
        with self.cache.reading():
            yield image_set.through_cache(self.model.needs, sources, self.cache, self.resources, names)

    def pairs(self, images: ImageSet, pairs: np.ndarray, keep_matches: bool = False) -> Pairs:
        """What the head reads, for (n, 2) image numbers."""
        records = in_memory({})
        if self.model.needs.matcher:
            records = images.pair_records(pairs, self.resources, self.cache if keep_matches else None)
        return Pairs(pairs, np.arange(len(pairs)), images.features, records)

    def log_odds(self, images: ImageSet, pairs: np.ndarray, keep_matches: bool = False) -> np.ndarray:
        """The model's answer for (n, 2) image numbers. `keep_matches` stores a matcher's work in the cache."""
        distinct, back = np.unique(images.in_order(pairs), axis=0, return_inverse=True)
        found = np.empty(len(distinct))
        with progress("score", len(distinct), "pair") as bar:
            for start in range(0, len(distinct), AT_ONCE):
                batch = distinct[start : start + AT_ONCE]
                found[start : start + AT_ONCE] = self.model.log_odds(self.pairs(images, batch, keep_matches))
                bar.update(len(batch))
        return found[back]

    def flaw_codes(self, images: ImageSet, numbers: np.ndarray) -> np.ndarray:
        batches = np.array_split(numbers, len(numbers) // AT_ONCE + 1)
        return np.concatenate([self.model.flaws(images.features, batch) for batch in batches])

    def flaws(self, images: ImageSet, numbers: np.ndarray) -> list[str]:
        """Why each image cannot be compared, or nothing."""
        return [FLAWS[flaw][0] for flaw in self.flaw_codes(images, numbers)]

    def embeddings(self, images: ImageSet, numbers: np.ndarray) -> np.ndarray:
        return shortlist.embeddings(partial(self.model.head.appearance, images.features), numbers)

    def similarities(self, images: ImageSet, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        appearance = partial(self.model.head.appearance, images.features)
        return shortlist.similarities(appearance, rows, columns, self.model.head.device, images.recent)


def load_scorer(
    model: PathLike | None,
    cache: PathLike | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> Scorer:
    """Without a model, the built-in one. Without weights, SAMEVIEW_WEIGHTS or the cache's last."""
    path, name = (BUILT_IN, "built-in") if model is None else (Path(model), Path(model).name)
    loaded, folder = Model.load(path), Path(cache).absolute() if cache else None
    given = weights or os.environ.get("SAMEVIEW_WEIGHTS")
    remembered = Cache(folder).weights(None) if folder else None
    return Scorer(loaded, name, Resources(Path(given).absolute() if given else remembered, device, scheduler), folder)
