"""Scores to log-odds, and log-odds to decisions, from validation pairs."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.errors import SameviewError

KEPT_NEGATIVES = 2000
LIMIT = 30.0  # log-odds beyond this mean nothing more, and would round to 0 or 1


def sigmoid(x: np.ndarray) -> np.ndarray:
    """As scipy.special.expit, whose import would add 0.1 s to every `verify` and `report`."""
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
    """Logistic regression's coefficients under a Gaussian prior and lower bounds. The last is the intercept.

    scikit-learn's has no bounds, soft targets or prior away from 0.
    """
    from scipy.optimize import minimize

    design = np.column_stack([x, np.ones(len(x))])

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, from_prior = design @ coefficients, coefficients - prior
        cross_entropy = weights @ (np.logaddexp(0, log_odds) - targets * log_odds)
        gradient = design.T @ (weights * (sigmoid(log_odds) - targets))
        return cross_entropy + precision @ from_prior**2 / 2, gradient + precision * from_prior

    return minimize(loss_and_gradient, prior, jac=True, method="L-BFGS-B", bounds=[(low, None) for low in lowest]).x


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
        scores, positives, negatives = scores.astype(float), int(same.sum()), int((~same).sum())
        if log_odds:
            centre, spread = 0.0, 1.0
            targets, precision = same.astype(float), np.array([10.0, 4.0])
        else:
            centre, spread = scores.mean(), scores.std() or 1.0
            targets = np.where(same, 1 - 1 / (positives + 2), 1 / (negatives + 2))  # Platt's, short of certainty
            precision = np.full(2, 1e-3)
        slope, offset = logistic(
            (scores - centre) / spread,
            targets,
            balanced(same),
            prior=np.array([1.0, 0]),
            precision=precision,
            lowest=np.array([0.01, -np.inf]),
        )
        slope, offset = float(slope / spread), float(offset - slope * centre / spread)
        of_negatives = (slope * scores[~same] + offset).clip(-LIMIT, LIMIT)
        return cls(slope, offset, negatives, sorted(of_negatives.tolist(), reverse=True)[:KEPT_NEGATIVES])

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
