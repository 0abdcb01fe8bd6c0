"""One-to-one assignment with no labels: each scored pair's probability, allowing for every rival on both sides.

A matching's weight is the product of its pairs' odds, and any track may go unmatched. Expectation-maximisation takes
turns between the pairs' probabilities and what the odds are made of: the site's scores, the through share and times.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, xlogy

from pipeline.inference.ordering import ranks
from pipeline.inference.site_scores import Excesses, Rivals, TruePairs, baselines

FEWEST_TRACKS = 30  # on each side, to learn the site's scores from
MOST_ROUNDS, MODEL_ROUNDS, MOST_MESSAGES = 40, 5, 100
SETTLED = 0.002  # the change of the probabilities in a round, for each link
LIMIT = 25.0  # of log-odds, so that a sum of odds less one of its terms keeps some digits
STANDING_OUT, LINEUP = 0.05, 200  # the most chance that a lineup of rivals reaches a typical true pair's score
MODEL_LINKS = 4  # with this many links, the site's calibration and the model's count equally
CHANCE_GAIN = 10.0  # in log-likelihood, more than fitting true pairs gains where there are none
MISFIT_GAIN = 0.25  # the same for each link in a large study, where any flaw in the rivals' law adds up

# From each pair's probability so far, the log-odds that something other than its score adds.
Evidence = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ScoredPairs:
    """A sparse list of distinct pairs, with the model's log-odds."""

    rows: np.ndarray
    columns: np.ndarray
    log_odds: np.ndarray
    shape: tuple[int, int]  # the tracks on each side
    pool: int  # the columns that each row's pairs were shortlisted from

    def __getitem__(self, which: np.ndarray) -> "ScoredPairs":
        return replace(self, rows=self.rows[which], columns=self.columns[which], log_odds=self.log_odds[which])


@dataclass(frozen=True)
class Assignment:
    log_odds: np.ndarray  # each pair's, against leaving both its tracks unmatched
    visible: float = 1.0  # the share of true pairs that score high enough to be noticed
    shared: float = 1.0  # the probability that the two sides have any vehicle in common
    on_site: bool = False  # whether the scores were calibrated on these pairs


def _others(tracks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each pair, the sum of the values of its track's other pairs."""
    return (np.bincount(tracks, values)[tracks] - values).clip(0)


def _propagate(pairs: ScoredPairs, log_odds: np.ndarray) -> np.ndarray:
    """Belief propagation over the matchings (Williams and Lau, 2014)."""
    odds, column_free = np.exp(log_odds.clip(None, LIMIT)), np.ones(len(log_odds))
    for _ in range(MOST_MESSAGES):
        bids = odds / (1 + _others(pairs.rows, odds * column_free))
        previous, column_free = column_free, 1 / (1 + _others(pairs.columns, bids))
        if np.allclose(column_free, previous, rtol=1e-3, atol=0):
            break
    return bids * column_free / (1 + bids * column_free)


def probabilities(pairs: ScoredPairs, log_odds: np.ndarray) -> np.ndarray:
    """Each pair's probability. Those over one half have no track in common."""
    found = _propagate(pairs, log_odds)
    # Where two links could swap partners, belief propagation is sure of the better way, however slight its lead.
    likely = (found > 0.5) & (ranks(pairs.rows, found) == 0)
    owner, own = np.full(pairs.shape[1], -1), np.full(pairs.shape[0], np.inf)
    owner[pairs.columns[likely]], own[pairs.rows[likely]] = pairs.rows[likely], log_odds[likely]
    taken = (owner[pairs.columns] >= 0) & ~likely
    instead = np.exp((log_odds[taken] - own[pairs.rows[taken]]).clip(None, LIMIT))
    takes = csr_array((instead, (pairs.rows[taken], owner[pairs.columns[taken]])), shape=(pairs.shape[0],) * 2)
    swaps = takes.multiply(takes.T).tocsr()
    staying = 1 / (1 + swaps.sum(1))
    found[likely] = np.minimum(found[likely], staying[pairs.rows[likely]])
    if taken.any():
        swapped = swaps[pairs.rows[taken], owner[pairs.columns[taken]]] * staying[pairs.rows[taken]]
        found[taken] = np.maximum(found[taken], swapped)
    for tracks in (pairs.rows, pairs.columns):
        found /= np.bincount(tracks, found)[tracks].clip(1)
    return found


def _prior_log_odds(pairs: ScoredPairs, links: float, visible: float = 1.0) -> float:
    """That a row has a counterpart rather than none, and that it is one given column of those that are free."""
    rows, columns = pairs.shape
    through = (links + 1) / (rows + 2)
    free = (columns - links + 1) / (columns + 1)
    return np.log(through / visible / (1 - through) / (pairs.pool * free))


def _log_evidence(pairs: ScoredPairs, log_odds: np.ndarray) -> float:
    """The log-likelihood of all matchings over that of the empty one, by the Bethe approximation."""
    found = _propagate(pairs, log_odds)
    entropy = (xlogy(1 - found, 1 - found) - xlogy(found, found)).sum()
    for tracks in (pairs.rows, pairs.columns):
        unmatched = (1 - np.bincount(tracks, found)).clip(0)
        entropy -= xlogy(unmatched, unmatched).sum()
    links = found.sum()
    left_unmatched = sum(count * np.log1p(-links / (count + 1)) for count in pairs.shape) + links
    return found @ log_odds + entropy + left_unmatched


def _by_model(pairs: ScoredPairs, evidence: Evidence) -> np.ndarray:
    """Log-odds that take the model's own as they are, and learn the rest."""
    log_odds = pairs.log_odds + _prior_log_odds(pairs, min(pairs.shape) / 2)
    for _ in range(MODEL_ROUNDS):
        found = _propagate(pairs, log_odds)
        log_odds = pairs.log_odds + _prior_log_odds(pairs, found.sum()) + evidence(found)
    return log_odds


def _by_site(pairs: ScoredPairs, baseline: np.ndarray, evidence: Evidence) -> Assignment:
    """For pairs that pass their baseline."""
    crowding = ((baseline - baseline.mean()) / (baseline.std() + 1e-9)).clip(-3, 3)
    excesses = Excesses(pairs.log_odds - baseline, crowding, pairs.shape[0] * pairs.pool)
    mutual = (ranks(pairs.rows, excesses.excess) == 0) & (ranks(pairs.columns, excesses.excess) == 0)
    found = 0.9 * (mutual & (excesses.excess >= np.median(excesses.excess[mutual])))
    rivals = true = None
    for _ in range(MOST_ROUNDS):
        rivals = Rivals.fit(excesses, 1 - found, rivals)
        true = TruePairs.fit(excesses, found, rivals.passed_by(STANDING_OUT / min(pairs.pool, LINEUP)), true)
        prior = _prior_log_odds(pairs, found.sum(), true.visible) + evidence(found)
        log_odds = prior + true.log_density(excesses) - rivals.log_density(excesses)
        previous, found = found, _propagate(pairs, log_odds)
        if np.abs(found - previous).sum() < SETTLED * (found.sum() + 1):
            break
    assert rivals and true

    # Rivals have an upper tail too. There are true pairs only if they explain the scores better than that alone.
    only_rivals = Rivals.fit(excesses, np.ones(len(found)), rivals)
    gain = _log_evidence(pairs, log_odds) + rivals.log_posterior(excesses) - only_rivals.log_posterior(excesses)
    # The model has a say too, less whatever it grants to mere rivals here. It counts where there are few links.
    model = replace(pairs, log_odds=pairs.log_odds - baseline.clip(0))
    model_gain = np.clip(_log_evidence(pairs, _by_model(model, np.zeros_like)) / 2, 0, CHANCE_GAIN / 2)
    site = true.log_density(excesses, rising=True) - rivals.log_density(excesses)
    trust = found.sum() / (found.sum() + MODEL_LINKS)
    log_odds = prior + trust * site + (1 - trust) * model.log_odds
    shared = expit(gain + model_gain - max(CHANCE_GAIN, MISFIT_GAIN * found.sum()))
    return Assignment(log_odds, true.visible, float(shared), on_site=True)


def assign(pairs: ScoredPairs, evidence: Callable[[ScoredPairs], Evidence] = lambda _: np.zeros_like) -> Assignment:
    """`evidence` is given the pairs that stand a chance, and makes the Evidence for those."""
    baseline = baselines(pairs.rows, pairs.columns, pairs.log_odds)
    above = pairs.log_odds > baseline + 1e-6
    if min(pairs.shape) < FEWEST_TRACKS or above.sum() < FEWEST_TRACKS:
        return Assignment(_by_model(pairs, evidence(pairs)))
    assignment = _by_site(pairs[above], baseline[above], evidence(pairs[above]))
    log_odds = np.full(len(above), -np.inf)
    log_odds[above] = assignment.log_odds
    return replace(assignment, log_odds=log_odds)


def one_to_one(rows: np.ndarray, columns: np.ndarray, log_odds: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Each pair's probability, with no times. Accept those over one half: they have no row or column in common.

    The pairs are distinct places in a table of that shape. List at least each row's `rivals.NEAREST` best, and if you
    can each column's too, since rivals are what the scores are calibrated on.
    """
    pairs = ScoredPairs(rows, columns, log_odds.astype(float), shape, pool=shape[1])
    assignment = assign(pairs)
    return assignment.shared * probabilities(pairs, assignment.log_odds)
