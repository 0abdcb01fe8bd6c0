"""search: a shortlist from ResNet's grid, the model on that alone, then a ranking or an assignment."""

from collections.abc import Callable

import numpy as np

from pipeline.errors import SameviewError
from pipeline.heads.fusion.overlay import centre_prior
from pipeline.networks.features import Features, cells
from pipeline.networks.presets import GRID
from pipeline.progress import progress

CANDIDATE = np.dtype([("query", "i4"), ("image", "i4"), ("log_odds", "f8"), ("rank", "i4")])
SHORTLIST = 5
LONG_LIST = 15  # for a query that the shortlist gave no match
MAX_COMPARISONS = 100_000_000
FEWEST_FOR_BASELINE = 8
QUERIES_AT_ONCE, GALLERY_AT_ONCE = 512, 16


def require_size(queries: int, gallery: int) -> None:
    if queries * gallery > MAX_COMPARISONS:
        raise SameviewError(
            f"{queries:,} queries by {gallery:,} gallery images is over the limit of {MAX_COMPARISONS:,} "
            "comparisons. Search a shorter stretch of time, or fewer queries at once."
        )


def dense_evidence(features: Features, queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """(queries, gallery): how well each central cell of the gallery image is matched somewhere in the query."""
    central = np.abs(cells(GRID)).max(1) < 0.8
    weights = centre_prior(cells(GRID)[central])
    scores = np.empty((len(queries), len(gallery)), "f4")
    with progress("shortlist", scores.size, "pair") as bar:
        for row in range(0, len(queries), QUERIES_AT_ONCE):
            grids = np.ascontiguousarray(features("grid", queries[row : row + QUERIES_AT_ONCE])[:, central])
            for column in range(0, len(gallery), GALLERY_AT_ONCE):
                block = features("grid", gallery[column : column + GALLERY_AT_ONCE])[:, central]
                block = np.ascontiguousarray(block.reshape(-1, block.shape[-1]).T)
                found = np.stack([(grid @ block).max(0) for grid in grids]).reshape(len(grids), -1, len(weights))
                scores[row : row + QUERIES_AT_ONCE, column : column + GALLERY_AT_ONCE] = found @ weights
                bar.update(found[..., 0].size)
    if len(queries) >= FEWEST_FOR_BASELINE:  # some images resemble everything
        scores -= scores.mean(0)
    return scores


def candidates(
    features: Features,
    queries: np.ndarray,
    gallery: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray],
    top: int,
    threshold: float,
) -> np.ndarray:
    """CANDIDATE rows for the pairs that the model scored. `query` and `image` are places in the two lists."""
    short, long = max(top, SHORTLIST), max(top, LONG_LIST)
    order = np.stack(
        [np.argsort(-row, kind="stable")[:long].copy() for row in dense_evidence(features, queries, gallery)]
    )

    def scored(rows: np.ndarray, places: slice) -> np.ndarray:
        listed = order[rows, places]
        found = np.zeros(listed.size, CANDIDATE)
        found["query"], found["image"] = rows.repeat(listed.shape[1]), listed.ravel()
        found["log_odds"] = score(np.c_[queries[found["query"]], gallery[found["image"]]])
        return found

    first = scored(np.arange(len(queries)), slice(short))
    unsettled = np.flatnonzero(first["log_odds"].reshape(len(queries), -1).max(1) <= threshold)
    return np.r_[first, scored(unsettled, slice(short, None))]


def best(found: np.ndarray, top: int) -> np.ndarray:
    found = found[np.lexsort((-found["log_odds"], found["query"]))]
    found["rank"] = np.arange(len(found)) - np.searchsorted(found["query"], found["query"]) + 1
    return found[found["rank"] <= top]


def assign(found: np.ndarray, threshold: float) -> np.ndarray:
    """The pairs that together pass the threshold by the most, with no image in two of them."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    found = found[found["log_odds"] > threshold]
    if not len(found):
        return found
    # Each query has a column of its own for "no counterpart". All weights are raised by 1, as 0 is no edge.
    queries, images = np.arange(found["query"].max() + 1), found["image"].max() + 1
    weights = np.r_[found["log_odds"] - threshold, np.zeros(len(queries))] + 1
    edges = np.r_[found["query"], queries].astype("i4"), np.r_[found["image"], images + queries].astype("i4")
    partner = min_weight_full_bipartite_matching(csr_array((weights, edges)), maximize=True)[1]
    return best(found[partner[found["query"]] == found["image"]], 1)
