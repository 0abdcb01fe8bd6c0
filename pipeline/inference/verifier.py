"""The Verifier: a trained model, answering for images that it has not seen."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from pipeline.cache.folder import Cache
from pipeline.datasets.images import ImageLike, decode
from pipeline.datasets.layouts import list_images
from pipeline.errors import SameviewError, log
from pipeline.execution.devices import devices
from pipeline.execution.runner import Resources
from pipeline.heads.base import Pairs
from pipeline.heads.calibration import sigmoid
from pipeline.heads.model import Model, featureless
from pipeline.inference import image_set, search
from pipeline.inference.image_set import ImageSet
from pipeline.networks.weights import require

PathLike = str | os.PathLike[str]
Images = ImageLike | Iterable[ImageLike]

SCORED_AT_ONCE = 2048  # pairs, whose records are then let go


@dataclass(frozen=True)
class Verdict:
    """`probability` is that of one vehicle, for a pair that was as likely to be one as two."""

    probability: float
    same: bool
    reason: str = ""  # why the images could not be compared, if so

    def __str__(self) -> str:
        answer = "The same vehicle" if self.same else "Not the same vehicle"
        return f"{answer}{self.reason and ': ' + self.reason}. Probability of the same: {self.probability:.4f}"


@dataclass(frozen=True)
class Match:
    """A file is named by its absolute path, and an image in memory by its place in the list, from 0."""

    query: str | int
    rank: int
    image: str | int
    probability: float  # allows for the gallery's size
    same: bool


def _listed(images: Images) -> tuple[list[ImageLike], list[str | int]]:
    sources: list[ImageLike]
    if isinstance(images, str | os.PathLike):
        sources = [*list_images(Path(images))]
    elif isinstance(images, Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
        sources = [images]
    else:
        sources = list(images)
    return sources, [os.path.abspath(s) if isinstance(s, str | os.PathLike) else i for i, s in enumerate(sources)]


class Verifier:
    """Takes paths, PIL images, and RGB or grey arrays. Start with `Verifier.load`."""

    def __init__(self, model: Model, resources: Resources, cache: Path | None, false_accept_rate: float | None) -> None:
        self._model, self._resources, self._folder, self._rate = model, resources, cache, false_accept_rate
        self._threshold = model.calibration.threshold(false_accept_rate)
        model.head.device = devices(resources.device)[0]
        for network in model.networks.every:
            require(network, resources.weights)

    @classmethod
    def load(
        cls,
        model: PathLike,
        *,
        weights: PathLike | None = None,
        device: str = "auto",
        cache: PathLike | None = None,
        false_accept_rate: float | None = None,
    ) -> Self:
        """Reads a model file, and loads its networks.

        weights: a folder, by default SAMEVIEW_WEIGHTS. What it lacks comes from the hub.
        cache: a folder that keeps files' features. Without one, they last as long as the Verifier.
        false_accept_rate: the share of different pairs that may pass. By default, `same` is a probability over 0.5.
        """
        loaded, folder = Model.load(Path(model)), Path(cache) if cache else None
        given = weights or os.environ.get("SAMEVIEW_WEIGHTS")
        resources = Resources(
            Path(given).absolute() if given else Cache(folder).weights(None) if folder else None, device
        )
        verifier = cls(loaded, resources, folder, false_accept_rate)
        verifier.verify(*np.zeros((2, 8, 8), np.uint8))  # so that the first answer waits for nothing
        return verifier

    @cached_property
    def _cache(self) -> Cache:
        if self._folder:
            if os.access(next(p for p in (self._folder, *self._folder.absolute().parents) if p.exists()), os.W_OK):
                return Cache(self._folder)
            log.warning("%s cannot be written to, so features are not kept.", self._folder)
        self._temporary = tempfile.TemporaryDirectory(prefix="sameview-")
        return Cache(Path(self._temporary.name))

    def _matched(self, images: ImageSet, pairs: np.ndarray) -> Pairs:
        return Pairs(pairs, np.arange(len(pairs)), images.features, images.pair_records(pairs, self._resources))

    def _log_odds(self, images: ImageSet, pairs: np.ndarray) -> np.ndarray:
        distinct, back = np.unique(images.in_order(pairs), axis=0, return_inverse=True)
        parts = (distinct[start : start + SCORED_AT_ONCE] for start in range(0, len(distinct), SCORED_AT_ONCE))
        return np.concatenate([[], *(self._model.log_odds(self._matched(images, part)) for part in parts)])[back]

    def _verdicts(self, images: ImageSet, pairs: np.ndarray, log_odds: np.ndarray) -> list[Verdict]:
        blank = featureless(images.features, np.arange(len(images.keys)))[pairs]
        which = ("", "the first image is", "the second image is", "both images are")
        return [
            Verdict(p, not case and odds > self._threshold, which[case] and f"{which[case]} featureless")
            for p, odds, case in zip(sigmoid(log_odds).tolist(), log_odds.tolist(), (blank @ [1, 2]).tolist())
        ]

    def _one(self, a: ImageLike, b: ImageLike) -> tuple[Verdict, Pairs]:
        images = image_set.in_memory(self._model.networks, [a, b], self._resources)
        both = images.numbers[None]
        pair = self._matched(images, images.in_order(both))
        return self._verdicts(images, both, self._model.log_odds(pair))[0], pair

    def verify(self, a: ImageLike, b: ImageLike) -> Verdict:
        return self._one(a, b)[0]

    def explain(self, a: ImageLike, b: ImageLike) -> tuple[Verdict, Image.Image]:
        """The verdict, and a picture of the two crops with their matches and the places where they disagree."""
        from pipeline.reporting.explain import picture

        verdict, pair = self._one(a, b)
        return verdict, picture([decode(a), decode(b)], pair, str(verdict))

    def verify_pairs(self, pairs: Iterable[tuple[ImageLike, ImageLike]]) -> list[Verdict | None]:
        """A verdict for each pair, in order. None where an image is unreadable."""
        sources = [image for a, b in pairs for image in (a, b)]
        if not sources:
            return []
        images = image_set.through_cache(self._model.networks, sources, self._cache, self._resources)
        numbers = images.numbers.reshape(-1, 2)
        readable = numbers.min(1) >= 0
        usable = numbers[readable]
        verdicts = iter(self._verdicts(images, usable, self._log_odds(images, usable)) if len(usable) else [])
        return [next(verdicts) if fine else None for fine in readable]

    def search(self, query: Images, gallery: Images, *, top: int = 5, one_to_one: bool = False) -> list[Match]:
        """Each query's best `top` gallery images. Either side is an image, a folder, a manifest, or a list of images.

        With `one_to_one`, only the pairs that the best assignment accepts: a query with no counterpart has none.
        """
        if top < 1:
            raise SameviewError(f"top is {top}. Give 1 or more.")
        (queries, query_names), (others, other_names) = _listed(query), _listed(gallery)
        if not (queries and others):
            raise SameviewError("There is nothing to search. Give at least one query and one gallery image.")
        search.require_size(len(queries), len(others))
        names = [f"query {name}" for name in query_names] + [f"gallery image {name}" for name in other_names]
        images = image_set.through_cache(self._model.networks, queries + others, self._cache, self._resources, names)
        sides = np.split(images.numbers, [len(queries)])
        rows, columns = (np.flatnonzero(side >= 0) for side in sides)
        if not (len(rows) and len(columns)):
            raise SameviewError(f"No {'gallery' if len(rows) else 'query'} image is readable. Check those named above.")

        # A query is taken to have a counterpart half the time, so each gallery image starts at odds of 1 in n.
        prior = -np.log(len(columns))
        threshold = self._model.calibration.threshold(self._rate / len(columns)) if self._rate else -prior
        score = partial(self._log_odds, images)
        found = search.candidates(images.features, sides[0][rows], sides[1][columns], score, top, threshold)
        chosen = search.assign(found, threshold) if one_to_one else search.best(found, top)
        if one_to_one:
            log.info(f"Matched {len(chosen):,} of {len(rows):,} queries, among {len(columns):,} gallery images.")
        return [
            Match(query_names[rows[row]], rank, other_names[columns[column]], p, odds > threshold)
            for (row, column, odds, rank), p in zip(chosen.tolist(), sigmoid(chosen["log_odds"] + prior).tolist())
        ]
