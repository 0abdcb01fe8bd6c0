"""Figures from log-odds. One that too few pairs support is None."""

import numpy as np

from pipeline.heads.calibration import sigmoid
from pipeline.protocol.pairs import KINDS, POSITIVE

FEWEST = 10  # pairs of a kind
FEWEST_FOR_TAILS = 100  # negatives, for 1% of them to be a whole pair
RESAMPLES = 1000


def roc(log_odds: np.ndarray, same: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true accept rates at every distinct threshold, from (0, 0)."""
    order = np.argsort(-log_odds)
    last = np.r_[np.diff(log_odds[order]) != 0, True]
    false, true = (np.r_[0, np.cumsum(kind[order])[last] / kind.sum()] for kind in (~same, same))
    return false, true


def calibration_error(log_odds: np.ndarray, same: np.ndarray) -> float:
    """The gap between probability and outcome in ten equal bins, weighted by their pairs."""
    probability = sigmoid(log_odds)
    return float(np.abs(np.bincount((probability * 10).astype(int).clip(max=9), probability - same)).sum() / len(same))


def intervals(correct: np.ndarray, vehicles: np.ndarray) -> np.ndarray:
    """(heads, 2) 95% limits of accuracy, from (heads, pairs) outcomes and each pair's two vehicles.

    Vehicles are resampled, and a pair counts as often as it would occur. That gives no width where a head made no
    mistake, so the limits are never inside Wilson's for independent pairs.
    """
    a, b = np.unique(vehicles, return_inverse=True)[1].reshape(-1, 2).T
    count, pairs, rng = max(a.max(), b.max()) + 1, len(a), np.random.default_rng(0)
    step, outcomes, means = max(1, min(RESAMPLES, 2**22 // pairs)), correct.astype("f4"), []
    for _ in range(RESAMPLES // step):
        drawn = rng.multinomial(count, np.full(count, 1 / count), step).T.astype("f4")
        weights = drawn[a] * np.where((a == b)[:, None], 1, drawn[b])
        totals = weights.sum(0)
        means.append((outcomes @ weights)[:, totals > 0] / totals[totals > 0])
    low, high = np.percentile(np.concatenate(means, 1), [2.5, 97.5], axis=1)
    accuracy, z2 = correct.mean(1), 1.96**2 / pairs
    centre, half = (
        (accuracy + z2 / 2) / (1 + z2),
        np.sqrt(z2 * accuracy * (1 - accuracy) + z2**2 / 4) / (1 + z2),
    )
    return np.c_[np.minimum(low, centre - half), np.maximum(high, centre + half)].clip(0, 1)


def figures(log_odds: np.ndarray, kinds: np.ndarray) -> dict[str, float | None]:
    same = kinds == POSITIVE
    correct = (log_odds > 0) == same
    found: dict[str, float | None] = {
        f"accuracy_{name}": float(correct[kinds == kind].mean()) if (kinds == kind).sum() >= FEWEST else None
        for kind, name in enumerate(KINDS)
    } | dict.fromkeys(("auc", "eer", "tar_at_1pct_far", "calibration_error"))
    if min(same.sum(), (~same).sum()) >= FEWEST:
        false, true = roc(log_odds, same)
        found["auc"] = float(np.trapezoid(true, false))
        found["eer"] = float(np.interp(1, false + true, false))
        if (~same).sum() >= FEWEST_FOR_TAILS:
            found["tar_at_1pct_far"] = float(true[false <= 0.01].max())
            found["calibration_error"] = calibration_error(log_odds, same)
    return found
