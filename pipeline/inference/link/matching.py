"""From scored pairs to each pair's probability, with times and a reviewer's decisions."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.inference.assignment import ScoredPairs, assign, probabilities
from pipeline.inference.link.candidates import Window
from pipeline.inference.link.clocks import travel_limits
from pipeline.inference.link.scores import Scores
from pipeline.inference.link.travel import time_evidence
from pipeline.inference.ordering import ranks

SURE = 0.9
TIED = 0.4


@dataclass(frozen=True)
class Matching:
    """Pairs of tracks, by their places in the cameras."""

    rows: np.ndarray
    columns: np.ndarray
    probability: np.ndarray
    accepted: np.ndarray
    if_shared: np.ndarray  # the probability, were it known that the cameras share some vehicles
    visible: float  # of the vehicles that both cameras saw, the share that are among these pairs and stand out
    on_site: bool  # whether the scores were calibrated on this site
    behind: float | None  # B's clock is at least this many seconds behind A's
    notes: list[str]


def _accepted(pairs: ScoredPairs, found: np.ndarray) -> np.ndarray:
    """Those likelier than not. A vehicle that was tracked twice is not lost for the tie between its two tracks."""
    best = (ranks(pairs.rows, found) == 0) & (ranks(pairs.columns, found) == 0)
    matched = np.maximum(*(np.bincount(tracks, found)[tracks] for tracks in (pairs.rows, pairs.columns)))
    return best & (found > np.where(matched > SURE, TIED, 0.5))


def match(
    scores: Scores, times: tuple[np.ndarray, ...], travel: Window | None, decisions: dict[tuple[int, int], bool]
) -> Matching:
    """`times` is empty if there are none. Decisions settle their own tracks, and leave the calibration as it is."""
    pairs, behind, notes = scores.pairs, None, []
    rows, columns = scores.usable[0][pairs.rows], scores.usable[1][pairs.columns]
    if times:
        assignment = assign(pairs, partial(time_evidence, times[0][scores.usable[0]], times[1][scores.usable[1]]))
        seconds = times[1][columns] - times[0][rows]
        sure = assignment.shared * probabilities(pairs, assignment.log_odds) > SURE
        limits = travel_limits(seconds[sure][np.argsort(rows[sure])], travel)
        possible, behind, notes = (seconds >= limits.least) & (seconds <= limits.greatest), limits.behind, limits.notes
    else:
        assignment, possible = assign(pairs), np.ones(len(rows), bool)

    accepted = np.array([pair for pair, same in decisions.items() if same], int).reshape(-1, 2)
    possible &= ~np.isin(rows, accepted[:, 0]) & ~np.isin(columns, accepted[:, 1])
    if decisions:
        possible &= np.array([pair not in decisions for pair in zip(rows.tolist(), columns.tolist())])
    found = probabilities(pairs[possible], assignment.log_odds[possible])

    listed = 1 / (1 + found @ scores.unlisted[possible] / (found.sum() + 1))
    certain = np.ones(len(accepted))
    return Matching(
        np.hstack([rows[possible], accepted[:, 0]]),
        np.hstack([columns[possible], accepted[:, 1]]),
        np.hstack([assignment.shared * found, certain]),
        np.hstack([_accepted(pairs[possible], assignment.shared * found), certain > 0]),
        np.hstack([found, certain]),
        assignment.visible * listed * (1 - scores.unusable),
        assignment.on_site,
        behind,
        notes,
    )
