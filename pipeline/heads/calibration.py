"""Scores to log-odds, and log-odds to decisions, from validation pairs."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.errors import SameviewError

KEPT_NEGATIVES = 2000
LIMIT = 30.0  # log-odds beyond this mean nothing more, and would round to 0 or 1


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))


def balanced(same: np.ndarray) -> np.ndarray:
    """Weights that give positives and negatives half each, and average 1."""
    return np.where(same, 0.5 / same.mean(), 0.5 / (1 - same.mean()))


def logistic(
    x: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    prior: np.ndarray,
    precision: np.ndarray,
    lowest: np.ndarray,
) -> np.ndarray:
    """Logistic regression's coefficients under a Gaussian prior and lower bounds. The last is the intercept."""
    from scipy.optimize import minimize

    x = np.c_[x, np.ones(len(x))]

    def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
        z, pull = x @ w, precision * (w - prior)
        value = weights @ (np.logaddexp(0, z) - targets * z) + pull @ (w - prior) / 2
        return value, x.T @ (weights * (sigmoid(z) - targets)) + pull

    return minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=[(low, None) for low in lowest]).x


@dataclass(frozen=True)
class Calibration:
    """Platt scaling, for pairs that are as likely to be the same as not. The default threshold is one half."""

    slope: float
    offset: float
    negatives: int
    highest: list[float]  # the negatives' log-odds, from the top

    @classmethod
    def fit(cls, scores: np.ndarray, same: np.ndarray, log_odds: bool) -> "Calibration":
        """A few dozen pairs cannot place a threshold well, so scores that are log-odds already move little."""
        scores = scores.astype(float)
        if log_odds:
            centre, spread, targets, precision = 0.0, 1.0, same * 1.0, np.array([10.0, 4.0])
        else:
            centre, spread, precision = scores.mean(), scores.std() or 1.0, np.full(2, 1e-3)
            targets = np.where(same, 1 - 1 / (same.sum() + 2), 1 / ((~same).sum() + 2))
        slope, offset = logistic(
            (scores - centre) / spread,
            targets,
            balanced(same),
            np.array([1.0, 0]),
            precision,
            np.array([0.01, -np.inf]),
        )
        slope, offset = float(slope / spread), float(offset - slope * centre / spread)
        highest = -np.sort(-(slope * scores[~same] + offset).clip(-LIMIT, LIMIT))[:KEPT_NEGATIVES]
        return cls(slope, offset, int((~same).sum()), highest.tolist())

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (self.slope * scores.astype(float) + self.offset).clip(-LIMIT, LIMIT)

    def threshold(self, false_accept_rate: float | None) -> float:
        """The log-odds that a pair must exceed."""
        if false_accept_rate is None:
            return 0.0
        if not 0 < false_accept_rate < 1:
            raise SameviewError(
                f"The false-accept rate is {false_accept_rate}. Give a share between 0 and 1, such as 0.01."
            )
        if rank := math.floor(false_accept_rate * (self.negatives + 1)):
            return self.highest[min(rank, len(self.highest)) - 1]
        # Too few negatives to see that rate. A likelihood ratio passes 1/r for at most a share r of them (Markov).
        return max(self.highest[0], -math.log(false_accept_rate))
