"""Scores of queries against a whole gallery: the model's own, or its own for a shortlist where all cost too much."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipeline.errors import SameviewError, log
from pipeline.heads.base import EmbeddingHead
from pipeline.heads.calibration import LIMIT
from pipeline.heads.vectors import unit
from pipeline.inference.image_set import ImageSet
from pipeline.inference.scoring import AT_ONCE, Scorer
from pipeline.inference.search import MAX_COMPARISONS
from pipeline.protocol.retrieval import Retrieval

# Each is about ten minutes of a CPU. They are counts and not times, so that every machine gives the same figures.
AFFORDABLE_PAIRS = 1_200_000
AFFORDABLE_MATCHED_PAIRS = 24_000
SHORTEST_LIST = 20
MAX_COSINES = 2_000_000_000
BELOW_ANY_COSINE = -2


@dataclass(frozen=True)
class GalleryScores:
    # (queries, gallery) scores, from query numbers and a mask of that shape: the pairs whose scores will be read.
    of: Callable[[np.ndarray, np.ndarray], np.ndarray]
    shortlist: int | None = None


def require_size(retrieval: Retrieval, cosines: bool) -> None:
    queries, gallery, most = len(retrieval.queries), len(retrieval.gallery), MAX_COSINES if cosines else MAX_COMPARISONS
    if queries * gallery > most:
        raise SameviewError(
            f"{queries:,} queries by {gallery:,} gallery images is over the limit of {most:,} comparisons. Rank a part "
            "of the set: a manifest whose split column says query or gallery."
        )


def by_cosine(retrieval: Retrieval, embeddings: np.ndarray, flawed: np.ndarray | None = None) -> GalleryScores:
    """`embeddings` and `flawed` have a row for each record. A flawed image matches nothing."""
    gallery = unit(embeddings[retrieval.gallery])

    def scores(queries: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        cosines = unit(embeddings[queries]) @ gallery.T
        if flawed is not None:
            cosines[flawed[queries]] = cosines[:, flawed[retrieval.gallery]] = BELOW_ANY_COSINE
        return cosines

    return GalleryScores(scores)


def _reads_matches(scorer: Scorer, images: ImageSet) -> bool:
    """A model names its preset's matcher whether or not its head has a use for it. One pair shows which."""
    pair, columns = scorer.pairs(images, np.zeros((1, 2), int)), []

    def records(column: str, rows: np.ndarray) -> np.ndarray:
        columns.append(column)
        return pair.records(column, rows)

    scorer.model.log_odds(replace(pair, records=records))
    return bool(columns)


def by_model(retrieval: Retrieval, scorer: Scorer, images: ImageSet, shortlist: int | None) -> GalleryScores:
    """`images` holds the retrieval's records. Without `shortlist`, it is as long as is affordable."""
    model, gallery = scorer.model, images.numbers[retrieval.gallery]
    if isinstance(model.head, EmbeddingHead):
        every = np.arange(len(images.keys))
        batches = np.array_split(every, len(every) // AT_ONCE + 1)
        embeddings = np.concatenate([model.head.embed(images.features, batch) for batch in batches])
        flawed = scorer.flaw_codes(images, every) > 0
        return by_cosine(retrieval, embeddings[images.numbers], flawed[images.numbers])

    if model.needs.matcher and not _reads_matches(scorer, images):
        scorer.model = model = replace(model, networks=replace(model.networks, matcher=None))
    affordable = AFFORDABLE_MATCHED_PAIRS if model.needs.matcher else AFFORDABLE_PAIRS
    length = min(shortlist or max(affordable // len(retrieval.queries), SHORTEST_LIST), len(gallery))
    log.info(f"Scoring up to {length:,} images for each of {len(retrieval.queries):,} queries; --shortlist sets that.")

    def scores(queries: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        rows, found = images.numbers[queries], np.zeros(wanted.shape)
        if length < len(gallery):
            similarities = np.where(wanted, scorer.similarities(images, rows, gallery), -np.inf)
            places = np.argsort(np.argsort(-similarities, kind="stable"))
            wanted = wanted & (places < length)
            found = similarities.astype(float) - 2 * LIMIT  # below all log-odds
        in_rows, in_gallery = np.nonzero(wanted)
        found[wanted] = scorer.log_odds(images, np.column_stack([rows[in_rows], gallery[in_gallery]]))
        return found

    return GalleryScores(scores, length if length < len(gallery) else None)
