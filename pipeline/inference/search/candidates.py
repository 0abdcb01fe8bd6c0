"""Which pairs of a search the model scores, and which of those are shown. Images are places in the two lists."""

from collections.abc import Callable

import numpy as np

from pipeline.inference.ordering import highest, ranks

CANDIDATE = np.dtype([("query", "i4"), ("image", "i4"), ("log_odds", "f8"), ("rank", "i4")])
SHORTLIST = 5
LONG_LIST = 15  # for a query that the shortlist gave no match
ONE_VEHICLE = np.log(1000)  # log-odds, which frames of one vehicle pass and look-alikes seldom do
CONTENDING = 0.005  # the least probability of a pair that has a part in a tie

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]  # log-odds, from places among the queries and in the gallery


def _nearest(similarities: np.ndarray, count: int) -> np.ndarray:
    """(rows, count) columns, from the most similar."""
    return np.stack([highest(row, count) for row in similarities])


def _listed(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(n, 2) places, from (rows,) and (rows, k)."""
    return np.column_stack([rows.repeat(columns.shape[1]), columns.ravel()])


def _scored(places: np.ndarray, similarities: np.ndarray, score: Score) -> np.ndarray:
    queries, images = places[similarities[*places.T] > -np.inf].T
    found = np.zeros(len(queries), CANDIDATE)
    found["query"], found["image"], found["log_odds"] = queries, images, score(queries, images)
    return found


def for_ranking(similarities: np.ndarray, score: Score, top: int, threshold: float) -> np.ndarray:
    """CANDIDATE rows for each query's shortlist. A similarity of minus infinity rules a pair out."""
    queries, short = np.arange(len(similarities)), max(top, SHORTLIST)
    nearest = _nearest(similarities, max(top, LONG_LIST))
    first = _scored(_listed(queries, nearest[:, :short]), similarities, score)
    unsettled = np.setdiff1d(queries, first["query"][first["log_odds"] > threshold])
    second = _scored(_listed(unsettled, nearest[unsettled, short:]), similarities, score)
    return np.concatenate([first, second])


def for_assignment(similarities: np.ndarray, score: Score) -> np.ndarray:
    """CANDIDATE rows for an assignment: each query's nearest images, and each image's nearest queries."""
    from pipeline.inference.site_scores import NEAREST

    queries, images = map(np.arange, similarities.shape)
    places = _listed(queries, _nearest(similarities, NEAREST))
    if len(images) <= NEAREST * len(queries):  # or most of the gallery would be scored for nothing
        places = np.concatenate([places, _listed(images, _nearest(similarities.T, NEAREST))[:, ::-1]])
    return _scored(np.unique(places, axis=0), similarities, score)


def best(found: np.ndarray, top: int) -> np.ndarray:
    """Each query's `top` rows, ranked."""
    found = found[np.lexsort((-found["log_odds"], found["query"]))]
    found["rank"] = ranks(found["query"], found["log_odds"]) + 1
    return found[found["rank"] <= top]


def _pool_ties(found: np.ndarray, probabilities: np.ndarray, within: dict[str, Score]) -> np.ndarray:
    """Frames of one vehicle split a counterpart's probability, so none would pass. The likeliest gets their sum."""
    likeliest = (ranks(found["query"], probabilities) == 0) & (ranks(found["image"], probabilities) == 0)
    doubtful = np.flatnonzero(likeliest & (probabilities <= 0.5))
    gained = np.zeros(len(found))
    for side, score in within.items():
        counterparts = found["image" if side == "query" else "query"]
        leader_at = np.full(counterparts.max() + 1, -1)
        leader_at[counterparts[doubtful]] = doubtful
        tied = np.flatnonzero((leader_at[counterparts] >= 0) & ~likeliest & (probabilities > CONTENDING))
        leaders = leader_at[counterparts[tied]]
        one_vehicle = score(found[side][leaders], found[side][tied]) > ONE_VEHICLE
        gained = np.maximum(gained, np.bincount(leaders, probabilities[tied] * one_vehicle, len(found)))
    return probabilities + gained


def assign(found: np.ndarray, threshold: float, shape: tuple[int, int], within: dict[str, Score]) -> np.ndarray:
    """The pairs over the threshold that are likelier than not, given every rival, and their log-odds of being so.

    No image is in two of them. `shape` counts the queries and the gallery. `within` scores two of one side's images,
    for "query" and for "image".
    """
    from scipy.special import logit

    from pipeline.inference.assignment import one_to_one

    if not len(found):
        return found
    probabilities = one_to_one(found["query"], found["image"], found["log_odds"], shape)
    probabilities = _pool_ties(found, probabilities, within)
    accepted = (probabilities > 0.5) & (found["log_odds"] > threshold)
    chosen = found[accepted]
    chosen["log_odds"] = logit(probabilities[accepted].clip(max=1 - 1e-12))
    return best(chosen, 1)
