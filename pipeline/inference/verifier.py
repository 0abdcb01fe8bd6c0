"""The Verifier: a trained model, answering for images that it has not seen."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from pipeline.datasets.images import ImageLike, decode
from pipeline.datasets.layouts import list_images
from pipeline.errors import SameviewError, listing, log
from pipeline.heads.base import Flaw, Pairs
from pipeline.heads.calibration import sigmoid
from pipeline.inference import image_set, search
from pipeline.inference.image_set import ImageSet
from pipeline.inference.scoring import FLAWS, PathLike, Scorer, load_scorer

if TYPE_CHECKING:
    from pipeline.inference.link.durations import Duration, Travel
    from pipeline.reporting.study import Study

Images = ImageLike | Iterable[ImageLike]


@dataclass(frozen=True)
class Verdict:
    """`probability` is that of one vehicle, for a pair that was as likely to be one as two."""

    probability: float
    same: bool
    reason: str = ""  # why the images could not be compared, if so
    model: str = ""  # its name and version

    def __str__(self) -> str:
        answer = "The same vehicle" if self.same else "Not the same vehicle"
        if self.reason.endswith(FLAWS[Flaw.TOO_POOR]):
            answer = "Undecided"
        return f"{answer}{self.reason and ': ' + self.reason}. Probability of the same: {self.probability:.4f}"


@dataclass(frozen=True)
class Match:
    """A file is named by its absolute path, and an image in memory by its place in the list, from 0."""

    query: str | int
    rank: int
    image: str | int
    probability: float  # allows for the gallery's size
    same: bool


@dataclass(frozen=True)
class _Side:
    """A search's queries, or its gallery."""

    sources: list[ImageLike]

    @classmethod
    def of(cls, images: Images) -> Self:
        if isinstance(images, str | os.PathLike):
            return cls([*list_images(Path(images))])
        is_one_array = getattr(images, "ndim", 4) < 4  # numpy's, or a tensor
        return cls(list(images) if isinstance(images, Iterable) and not is_one_array else [images])  # type: ignore[list-item]

    def name(self, place: int) -> str | int:
        source = self.sources[place]
        return os.path.abspath(source) if isinstance(source, str | os.PathLike) else int(place)

    def origin(self, place: int) -> object:
        """Equal only for one file, by whatever name, or for one object in memory."""
        source = self.sources[place]
        return os.path.realpath(source) if isinstance(source, str | os.PathLike) else id(source)


def _reason(first: Flaw, second: Flaw) -> str:
    if first == second:
        return f"both images {FLAWS[first][1]}" if first else ""
    return f"the first image {FLAWS[first][0]}" if first > second else f"the second image {FLAWS[second][0]}"


def _first_copies(numbers: np.ndarray) -> np.ndarray:
    """The places of the readable images, with copies left out."""
    distinct, places = np.unique(numbers, return_index=True)
    return np.sort(places[distinct >= 0])


class Verifier:
    """Takes paths, PIL images, and RGB or grey arrays. Start with `Verifier.load`."""

    def __init__(self, scorer: Scorer, false_accept_rate: float | None = None) -> None:
        self._scorer, self._rate = scorer, false_accept_rate
        self._threshold = scorer.model.calibration.threshold(false_accept_rate)

    @classmethod
    def load(
        cls,
        model: PathLike | None = None,
        *,
        weights: PathLike | None = None,
        device: str = "auto",
        cache: PathLike | None = None,
        false_accept_rate: float | None = None,
        scheduler: str | None = None,
    ) -> Self:
        """Reads a model file, or the built-in model, and loads its networks.

        weights: a folder, by default SAMEVIEW_WEIGHTS. What it lacks comes from the hub.
        cache: a folder that keeps files' features. Without one, they last as long as the Verifier.
        false_accept_rate: the share of different pairs that may pass. By default, `same` is a probability over 0.5.
        scheduler: the address of a Dask cluster that extracts files' features, into a cache that it can see.
        """
        verifier = cls(load_scorer(model, cache, weights, device, scheduler), false_accept_rate)
        verifier.verify(*np.zeros((2, 8, 8), np.uint8))  # so that the first answer waits for nothing
        return verifier

    @property
    def model(self) -> str:
        """The model's name and version."""
        return self._scorer.title

    def _verdicts(self, images: ImageSet, pairs: np.ndarray, log_odds: np.ndarray) -> list[Verdict]:
        flaws = self._scorer.flaw_codes(images, np.arange(len(images.keys)))[pairs]
        same = (log_odds > self._threshold) & ~flaws.any(1)
        answers = zip(sigmoid(log_odds).tolist(), same.tolist(), (_reason(*both) for both in flaws.tolist()))
        return [Verdict(*answer, self.model) for answer in answers]

    def _one(self, a: ImageLike, b: ImageLike) -> tuple[Verdict, Pairs]:
        images = image_set.in_memory(self._scorer.model.needs, [a, b], self._scorer.resources)
        both = images.numbers[None]
        pair = self._scorer.pairs(images, images.in_order(both))
        return self._verdicts(images, both, self._scorer.model.log_odds(pair))[0], pair

    def verify(self, a: ImageLike, b: ImageLike) -> Verdict:
        return self._one(a, b)[0]

    def explain(self, a: ImageLike, b: ImageLike) -> tuple[Verdict, Image.Image]:
        """The verdict, and a picture of the two crops with their matches and the places where they disagree."""
        from pipeline.reporting.explain import picture

        verdict, pair = self._one(a, b)
        explanation = None if verdict.reason else self._scorer.model.head.explain(pair)
        if explanation and pair.images[0, 0] > pair.images[0, 1]:
            explanation = explanation.swapped()
        names = [os.fspath(image) if isinstance(image, str | os.PathLike) else "" for image in (a, b)]
        return verdict, picture([decode(a), decode(b)], names, explanation, str(verdict), self.model)

    def verify_pairs(self, pairs: Iterable[tuple[ImageLike, ImageLike]]) -> list[Verdict | None]:
        """A verdict for each pair, in order. None where an image is unreadable."""
        sources = [image for a, b in pairs for image in (a, b)]
        if not sources:
            return []
        with self._scorer.images(sources) as images:
            numbers = images.numbers.reshape(-1, 2)
            readable = numbers.min(1) >= 0
            if not readable.any():
                return [None] * len(numbers)
            log_odds = self._scorer.log_odds(images, numbers[readable], keep_matches=True)
            verdicts = iter(self._verdicts(images, numbers[readable], log_odds))
        return [next(verdicts) if usable else None for usable in readable]

    def search(self, query: Images, gallery: Images, *, top: int = 5, one_to_one: bool = False) -> list[Match]:
        """Each query's best `top` gallery images. Either side is an image, a folder, a manifest, or a list of images.

        With `one_to_one`, only the pairs that the assignment accepts: a query with no counterpart has none.
        """
        if top < 1:
            raise SameviewError(f"top is {top}. Give 1 or more.")
        queries, others = _Side.of(query), _Side.of(gallery)
        if not (queries.sources and others.sources):
            raise SameviewError("There is nothing to search. Give at least one query and one gallery image.")
        search.require_size(len(queries.sources), len(others.sources))
        names = [f"query {queries.name(place)}" for place in range(len(queries.sources))]
        names += [f"gallery image {others.name(place)}" for place in range(len(others.sources))]

        with self._scorer.images(queries.sources + others.sources, names) as images:
            asked, offered = np.split(images.numbers, [len(queries.sources)])
            rows = _first_copies(asked) if one_to_one else np.flatnonzero(asked >= 0)
            columns = _first_copies(offered)
            if not (len(rows) and len(columns)):
                side = "gallery" if len(rows) else "query"
                raise SameviewError(f"No {side} image is readable. Check those named above.")
            if copies := (offered >= 0).sum() - len(columns):
                log.info(f"{copies:,} exact copies in the gallery count once.")
            flawed = self._name_flawed(images, names)
            if one_to_one:  # an image that is too poor to tell would be a rival to every pair
                rows, columns = rows[~flawed[asked[rows]]], columns[~flawed[offered[columns]]]

            in_gallery = {others.origin(place) for place in np.flatnonzero(offered >= 0).tolist()}
            is_own = np.array([queries.origin(place) in in_gallery for place in rows.tolist()])
            chosen, threshold = self._rank(images, asked[rows], offered[columns], is_own, top, one_to_one)

        query_places, image_places = rows[chosen["query"]], columns[chosen["image"]]
        same = (chosen["log_odds"] > threshold) & ~flawed[asked[query_places]] & ~flawed[offered[image_places]]
        answers = zip(query_places, chosen["rank"], image_places, sigmoid(chosen["log_odds"]), same)
        matches = [
            Match(queries.name(asking), int(rank), others.name(found), float(probability), bool(accepted))
            for asking, rank, found, probability, accepted in answers
            if accepted or not one_to_one
        ]
        if one_to_one:
            log.info(f"Matched {len(matches):,} of {len(rows):,} queries, among {len(columns):,} gallery images.")
        return matches

    def link(
        self,
        a: PathLike,
        b: PathLike,
        *,
        travel: "Travel | None" = None,
        interval: "Duration" = "15m",
        reviewed: PathLike | None = None,
        date_order: str | None = None,
        clock_offset: "Duration" = 0,
    ) -> "Study":
        """The vehicles that passed camera A and then B, with their travel times. The options are the command's."""
        from pipeline.inference.link import link

        return link(
            self._scorer,
            a,
            b,
            travel=travel,
            interval=interval,
            reviewed=reviewed,
            date_order=date_order,
            clock_offset=clock_offset,
        )

    def _name_flawed(self, images: ImageSet, names: list[str]) -> np.ndarray:
        """Whether each image has a flaw. Those that have are named."""
        flaws = self._scorer.flaws(images, np.arange(len(images.keys)))
        lines = [f"{name} {flaws[n]}" for name, n in zip(names, images.numbers.tolist()) if n >= 0 and flaws[n]]
        if lines:
            log.warning(f"{len(lines):,} images can match nothing:%s", listing(lines))
        return np.array(flaws) != ""

    def _rank(
        self, images: ImageSet, queries: np.ndarray, gallery: np.ndarray, is_own: np.ndarray, top: int, one_to_one: bool
    ) -> tuple[np.ndarray, float]:
        """CANDIDATE rows to show, and the log-odds above which one is "same". `is_own` queries are in the gallery."""

        def between(first: np.ndarray, second: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return self._scorer.log_odds(images, np.column_stack([first[rows], second[columns]]), keep_matches=True)

        if not (len(queries) and len(gallery)):
            return np.empty(0, search.CANDIDATE), 0.0
        score = partial(between, queries, gallery)
        similarities = self._scorer.similarities(images, queries, gallery)
        for row in np.flatnonzero(is_own):
            similarities[row, gallery == queries[row]] = -np.inf
        if is_own.all() and len(gallery) == 1:
            log.warning("The gallery holds only the query itself, and a file is never its own match.")
        by_rate = self._scorer.model.calibration.threshold(self._rate / len(gallery)) if self._rate else None
        if one_to_one:
            found = search.rivals(similarities, score)
            within: dict[str, search.Score] = {
                "query": partial(between, queries, queries),
                "image": partial(between, gallery, gallery),
            }
            return search.assign(found, -np.inf if by_rate is None else by_rate, similarities.shape, within), 0.0

        # A query is taken to have a counterpart half the time, so each gallery image starts at odds of 1 in n.
        prior = -np.log(len(gallery))
        threshold = -prior if by_rate is None else by_rate
        chosen = search.best(search.candidates(similarities, score, top, threshold), top)
        chosen["log_odds"] += prior
        return chosen, threshold + prior
