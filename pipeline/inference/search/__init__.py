"""search: a shortlist by quick similarities, the model on that alone, then a ranking or an assignment."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.datasets.images import ImageLike
from pipeline.datasets.layouts import list_images
from pipeline.errors import SameviewError, listing, log
from pipeline.heads.calibration import sigmoid
from pipeline.inference.image_set import ImageSet
from pipeline.inference.scoring import Scorer
from pipeline.inference.search import candidates

Images = ImageLike | Iterable[ImageLike]

MAX_COMPARISONS = 100_000_000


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


def _require_size(queries: int, gallery: int) -> None:
    if queries * gallery > MAX_COMPARISONS:
        raise SameviewError(
            f"{queries:,} queries by {gallery:,} gallery images is over the limit of {MAX_COMPARISONS:,} "
            "comparisons. Search for fewer queries at once, or use `link` for two cameras' traffic."
        )


def _first_copies(numbers: np.ndarray) -> np.ndarray:
    """The places of the readable images, with copies left out."""
    distinct, places = np.unique(numbers, return_index=True)
    return np.sort(places[distinct >= 0])


def _name_flawed(scorer: Scorer, images: ImageSet, names: list[str]) -> np.ndarray:
    """Whether each image has a flaw. Those that have are named."""
    flaws = scorer.flaws(images, np.arange(len(images.keys)))
    lines = [f"{name} {flaws[n]}" for name, n in zip(names, images.numbers.tolist()) if n >= 0 and flaws[n]]
    if lines:
        log.warning(f"{len(lines):,} images can match nothing:%s", listing(lines))
    return np.array(flaws) != ""


@dataclass(frozen=True)
class _Comparison:
    """Queries against a gallery. Both choices give CANDIDATE rows, and the log-odds above which one is "same"."""

    scorer: Scorer
    images: ImageSet
    queries: np.ndarray  # image numbers
    gallery: np.ndarray
    is_own: np.ndarray  # for each query, whether it is itself in the gallery
    false_accept_rate: float | None  # for a query

    def _log_odds(self, first: np.ndarray, second: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.scorer.log_odds(self.images, np.column_stack([first[rows], second[columns]]), keep_matches=True)

    def _similarities(self) -> np.ndarray:
        similarities = self.scorer.similarities(self.images, self.queries, self.gallery)
        for row in np.flatnonzero(self.is_own):
            similarities[row, self.gallery == self.queries[row]] = -np.inf
        if self.is_own.all() and len(self.gallery) == 1:
            log.warning("The gallery holds only the query itself, and a file is never its own match.")
        return similarities

    def _threshold(self, default: float) -> float:
        rate = self.false_accept_rate
        return self.scorer.model.calibration.threshold(rate / len(self.gallery)) if rate else default

    def ranked(self, top: int) -> tuple[np.ndarray, float]:
        # A query is taken to have a counterpart half the time, so each gallery image starts at odds of 1 in n.
        prior = -np.log(len(self.gallery))
        score, threshold = partial(self._log_odds, self.queries, self.gallery), self._threshold(-prior)
        chosen = candidates.best(candidates.for_ranking(self._similarities(), score, top, threshold), top)
        chosen["log_odds"] += prior
        return chosen, threshold + prior

    def assigned(self) -> tuple[np.ndarray, float]:
        shape = len(self.queries), len(self.gallery)
        if not all(shape):
            return np.empty(0, candidates.CANDIDATE), 0.0
        found = candidates.for_assignment(self._similarities(), partial(self._log_odds, self.queries, self.gallery))
        within: dict[str, candidates.Score] = {
            "query": partial(self._log_odds, self.queries, self.queries),
            "image": partial(self._log_odds, self.gallery, self.gallery),
        }
        return candidates.assign(found, self._threshold(-np.inf), shape, within), 0.0


def search(
    scorer: Scorer, query: Images, gallery: Images, top: int, one_to_one: bool, false_accept_rate: float | None
) -> list[Match]:
    """As `Verifier.search` describes it."""
    if top < 1:
        raise SameviewError(f"top is {top}. Give 1 or more.")
    queries, others = _Side.of(query), _Side.of(gallery)
    if not (queries.sources and others.sources):
        raise SameviewError("There is nothing to search. Give at least one query and one gallery image.")
    _require_size(len(queries.sources), len(others.sources))
    names = [f"query {queries.name(place)}" for place in range(len(queries.sources))]
    names += [f"gallery image {others.name(place)}" for place in range(len(others.sources))]

    with scorer.images(queries.sources + others.sources, names) as images:
        asked, offered = np.split(images.numbers, [len(queries.sources)])
        rows = _first_copies(asked) if one_to_one else np.flatnonzero(asked >= 0)
        columns = _first_copies(offered)
        if not (len(rows) and len(columns)):
            side = "gallery" if len(rows) else "query"
            raise SameviewError(f"No {side} image is readable. Check those named above.")
        if copies := (offered >= 0).sum() - len(columns):
            log.info(f"{copies:,} exact copies in the gallery count once.")
        flawed = _name_flawed(scorer, images, names)
        sound_query: np.ndarray = ~flawed[asked]
        sound_image: np.ndarray = ~flawed[offered]
        if one_to_one:  # an image that is too poor to tell would be a rival to every pair
            rows, columns = rows[sound_query[rows]], columns[sound_image[columns]]

        like_a_query = np.flatnonzero(np.isin(offered, asked[rows]))
        in_gallery = {others.origin(place) for place in like_a_query.tolist()}
        is_own = np.array([queries.origin(place) in in_gallery for place in rows.tolist()])
        comparison = _Comparison(scorer, images, asked[rows], offered[columns], is_own, false_accept_rate)
        chosen, threshold = comparison.assigned() if one_to_one else comparison.ranked(top)

    query_places, image_places = rows[chosen["query"]], columns[chosen["image"]]
    same = (chosen["log_odds"] > threshold) & sound_query[query_places] & sound_image[image_places]
    answers = zip(query_places, chosen["rank"], image_places, sigmoid(chosen["log_odds"]), same)
    matches = [
        Match(queries.name(asking), int(rank), others.name(found), float(probability), bool(accepted))
        for asking, rank, found, probability, accepted in answers
        if accepted or not one_to_one
    ]
    if one_to_one:
        log.info(f"Matched {len(matches):,} of {len(rows):,} queries, among {len(columns):,} gallery images.")
    return matches
