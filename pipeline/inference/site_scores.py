"""How a site's scores lie, for rivals and for true pairs, fitted to pairs that are only probably one or the other.

A pair's baseline is the usual score of its two tracks' nearest rivals. It is high for a white van among white vans.
Rivals pass their baseline by a generalised Pareto excess, the law of any distribution's upper tail. True pairs' scores
follow a Student t, whose low tail holds the vehicles that were half hidden.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import stdtr

from pipeline.inference.ordering import ranks

NEAREST = 6  # of a track's scores, those that make its baseline

# Weak priors, which matter only where there are few pairs. None has a unit, so they suit any model's scores.
TAIL_SHAPE, TAIL_SHAPE_DEVIATION = 0.3, 0.1  # 0 would be exponential; look-alikes make it heavier
WIDENING_DEVIATION = 0.5
SPREAD, SPREAD_PAIRS = 0.35, 6  # true pairs' scatter as a share of their mean excess, and the pairs that this is worth
SLOPE_PAIRS = 20
FAINT = 0.2  # of true pairs' mean excess
FREEDOM = 6  # of the Student t
LOG_T_PEAK = np.log(15 / 16 / np.sqrt(6))  # its density at 0


def baselines(rows: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each pair, the mean score of its two tracks' nearest rivals, or its own score if they have none.

    Those leave out the pair itself and the best of the others, which may be the counterpart. So a look-alike has the
    same baseline whether or not the counterpart is there, and tracks that have one teach us about those that do not.
    """
    total, count = np.zeros((2, len(scores)))
    for tracks in (rows, columns):
        place = ranks(tracks, scores)
        near, second = (place >= 1) & (place < NEAREST), place == 1
        left_out = np.where(near, scores, np.bincount(tracks, second * scores)[tracks])
        total += np.bincount(tracks, near * scores)[tracks] - left_out
        count += (np.bincount(tracks, near)[tracks] - 1).clip(0)
    return np.divide(total, count, out=scores.astype(float), where=count > 0)


@dataclass(frozen=True)
class Excesses:
    """The pairs that score above their baseline. No other is taken for a true pair."""

    excess: np.ndarray
    crowding: np.ndarray  # the baseline, standardised
    compared: float  # the number of pairs that these came from


@dataclass(frozen=True)
class Rivals:
    log_scale: float
    widening: float  # of the log scale, for each unit of crowding
    shape: float
    share: float  # of all pairs, those that are rivals and pass their baseline

    @classmethod
    def fit(cls, pairs: Excesses, weights: np.ndarray, start: "Rivals | None" = None) -> "Rivals":
        """`weights` is each pair's probability of being two vehicles."""
        total = weights.sum() + 1

        def cost(values: np.ndarray) -> float:
            rivals = cls(values[0], values[1], values[2], 1.0)
            return -(weights @ rivals.log_density(pairs) + rivals.log_prior) / total

        typical = np.log(np.median(pairs.excess))
        first = (start.log_scale, start.widening, start.shape) if start else (typical, 0, TAIL_SHAPE)
        bounds = [(typical - 5, typical + 5), (-2, 2), (0.02, 2)]
        log_scale, widening, shape = minimize(cost, first, method="L-BFGS-B", bounds=bounds, tol=1e-7).x
        return cls(log_scale, widening, shape, total / pairs.compared)

    @property
    def log_prior(self) -> float:
        return (
            -(((self.shape - TAIL_SHAPE) / TAIL_SHAPE_DEVIATION) ** 2 + (self.widening / WIDENING_DEVIATION) ** 2) / 2
        )

    def log_density(self, pairs: Excesses) -> np.ndarray:
        log_scale = self.log_scale + self.widening * pairs.crowding
        decay = (1 + 1 / self.shape) * np.log1p(self.shape * pairs.excess * np.exp(-log_scale))
        return np.log(self.share) - log_scale - decay

    def passed_by(self, share: float) -> float:
        """The excess that this share of all pairs reach by chance."""
        return np.exp(self.log_scale) / self.shape * ((self.share / share) ** self.shape - 1)

    def log_posterior(self, pairs: Excesses) -> float:
        """Of these parameters, were every pair a rival."""
        return self.log_density(pairs).sum() - self.share * pairs.compared + self.log_prior


@dataclass(frozen=True)
class TruePairs:
    centre: float  # of their excess
    slope: float  # of that centre, for each unit of crowding
    spread: float
    visible: float  # the share of true pairs that pass their baseline

    @classmethod
    def fit(cls, pairs: Excesses, weights: np.ndarray, lowest: float, start: "TruePairs | None" = None) -> "TruePairs":
        """One step of expectation-maximisation. `weights` is each pair's probability of being one vehicle.

        The centre stays above `lowest`, or with no true pairs it would sink and take rivals for them.
        """
        weights = weights + 1e-12
        trust = weights * (FREEDOM + 1) / (FREEDOM + start._residuals(pairs) ** 2) if start else weights
        design = np.column_stack([np.ones(len(trust)), pairs.crowding])
        centre, slope = np.linalg.solve(
            design.T * trust @ design + np.diag([0, SLOPE_PAIRS]), design.T * trust @ pairs.excess
        )
        centre = max(centre, lowest)
        squares = trust @ (pairs.excess - design @ [centre, slope]) ** 2 + SPREAD_PAIRS * (SPREAD * centre) ** 2
        spread = np.sqrt(squares / (weights.sum() + SPREAD_PAIRS))
        # Where scores are skewed, the t's low tail is too heavy. No more lie below the baseline than just above it.
        faint = weights[pairs.excess < FAINT * centre].sum() / weights.sum()
        return cls(centre, slope, spread, max(stdtr(FREEDOM, centre / spread), 1 / (1 + faint)))

    def _residuals(self, pairs: Excesses) -> np.ndarray:
        return (pairs.excess - self.centre - self.slope * pairs.crowding) / self.spread

    def log_density(self, pairs: Excesses, rising: bool = False) -> np.ndarray:
        """With `rising`, it stays at its peak beyond the centre, so that a higher score never counts against a pair."""
        residuals = np.minimum(self._residuals(pairs), 0 if rising else np.inf)
        return LOG_T_PEAK - np.log(self.spread) - (FREEDOM + 1) / 2 * np.log1p(residuals**2 / FREEDOM)
