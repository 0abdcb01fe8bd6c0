"""Fusion: how well two images agree once they are aligned, in place of what either looks like.

What a vehicle looks like does not carry over to other types, and neither does the number of matches: a car has more
than a motorcycle, whether it is the same one or not. Local correlations do, since chance gives 0 on any type.
"""

import numpy as np

from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.calibration import balanced, logistic
from pipeline.heads.fusion.overlay import Overlay, average, centre_prior
from pipeline.heads.vectors import cosine
from pipeline.networks.features import cells
from pipeline.networks.presets import GRID

MOST_PAIRS = 10_000  # of the pool: ample for so few weights

# Each weight's pull towards zero. The last three vary with the type, so they need more evidence to count.
PRECISION = {
    "structure": 1.0,
    "detail": 1.0,
    "detail near matches": 1.0,
    "colour": 1.0,
    "cut off": 10.0,
    "change of view": 10.0,
    "appearance": 30.0,
}


def evidence(pairs: Pairs) -> np.ndarray:
    """(n, 7), in PRECISION's order. A change of framing or view excuses some disagreement, so it counts in favour."""
    overlay = Overlay.of(pairs)
    weights, detail = overlay.weights, overlay.detail()
    difference, amount = (average(part, weights) for part in overlay.chroma())
    central = np.broadcast_to(np.sqrt(centre_prior(cells(GRID))).reshape(GRID, GRID), weights.shape)
    both_ways = [
        average(overlay.structure(), weights),
        average(detail, weights),
        average(detail, weights * overlay.support),
        -np.log(difference / (amount + 0.001) + 0.02),
        average(~overlay.inside, central),
        np.sqrt(np.linalg.norm(overlay.alignment.motion, axis=(2, 3))),
    ]
    return np.c_[np.mean(both_ways, 2).T, cosine(np.sqrt(pairs.image("pooled").astype("f4")))]


class Fusion(Head):
    log_odds = True
    batch = 16  # its maps stay in the processor's cache

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        train = train.sample(MOST_PAIRS, job.seed)
        x = train.map(evidence, self.batch).astype(float)
        mean, spread = x.mean(0), x.std(0) + 1e-6
        precision = np.array([*PRECISION.values(), 1e-3])
        lowest = np.r_[np.zeros(len(PRECISION)), -np.inf]  # more agreement never speaks against a pair
        fitted = logistic((x - mean) / spread, train.same, balanced(train.same), 0 * precision, precision, lowest)
        weights = fitted[:-1] / spread
        self.arrays = {"weights": weights, "bias": np.array(fitted[-1] - weights @ mean), "highest": x.max(0)}

    def score(self, pairs: Pairs) -> np.ndarray:
        # An excuse is trusted only as far as training saw it: unrelated images can give any warp at all.
        excuses = np.isin(list(PRECISION), ["cut off", "change of view"])
        x = np.minimum(pairs.map(evidence, self.batch), np.where(excuses, self.arrays["highest"], np.inf))
        return x @ self.arrays["weights"] + self.arrays["bias"]
