"""Figures from log-odds. One that too few pairs support is None.

Importing sklearn.metrics takes 0.5 s and scipy.stats 0.4 s, where all of `report` takes 0.3 s. So the ROC and
Wilson's interval are written here, and tests hold them to those libraries' values.
"""

import numpy as np

from pipeline.heads.calibration import sigmoid
from pipeline.protocol.pairs import KINDS, POSITIVE

FEWEST = 10  # pairs of a kind
FEWEST_FOR_TAILS = 100  # negatives, for 1% of them to be a whole pair
RESAMPLES = 1000
MOST_WEIGHTS = 2**22  # in memory at once: pairs by resamples
CALIBRATION_BINS = 10
Z_95 = 1.96


def enough_of_both(same: np.ndarray) -> bool:
    return bool(min(same.sum(), (~same).sum()) >= FEWEST)


def roc(log_odds: np.ndarray, same: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true accept rates at every distinct threshold, from (0, 0)."""
    highest_first = np.argsort(-log_odds)
    last_of_tie = np.append(np.diff(log_odds[highest_first]) != 0, True)

    def accept_rates(kind: np.ndarray) -> np.ndarray:
        accepted = np.cumsum(kind[highest_first])[last_of_tie]
        return np.append(0, accepted / kind.sum())

    return accept_rates(~same), accept_rates(same)


def calibration_error(log_odds: np.ndarray, same: np.ndarray) -> float:
    """The gap between probability and outcome in equal bins, weighted by their pairs."""
    probability = sigmoid(log_odds)
    bins = (probability * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    summed_gaps = np.bincount(bins, weights=probability - same)
    return float(np.abs(summed_gaps).sum() / len(same))


def resampled_accuracies(correct: np.ndarray, vehicles: np.ndarray) -> np.ndarray:
    """(heads, resamples), from (heads, pairs) outcomes and each pair's two vehicles.

    Vehicles are drawn with replacement, the same for every head, and a pair counts as often as it would then occur.
    """
    distinct, numbers = np.unique(vehicles, return_inverse=True)
    vehicle0, vehicle1 = numbers.reshape(-1, 2).T
    count, outcomes, rng = len(distinct), correct.astype("f4"), np.random.default_rng(0)
    at_once = max(1, min(RESAMPLES, MOST_WEIGHTS // len(vehicles)))
    accuracies = []
    for _ in range(RESAMPLES // at_once):
        times_drawn = rng.multinomial(count, np.full(count, 1 / count), at_once).T.astype("f4")
        weights = times_drawn[vehicle0] * np.where((vehicle0 == vehicle1)[:, None], 1, times_drawn[vehicle1])
        totals = weights.sum(0)
        accuracies.append((outcomes @ weights)[:, totals > 0] / totals[totals > 0])
    return np.concatenate(accuracies, 1)


def wilson_interval(accuracy: np.ndarray, pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """The 95% limits for independent pairs."""
    pull = Z_95**2 / pairs  # towards one half
    centre = (accuracy + pull / 2) / (1 + pull)
    half_width = np.sqrt(pull * accuracy * (1 - accuracy) + pull**2 / 4) / (1 + pull)
    return centre - half_width, centre + half_width


def intervals(correct: np.ndarray, vehicles: np.ndarray) -> np.ndarray:
    """(heads, 2) 95% limits of accuracy, by resampling vehicles.

    That gives no width where a head made no mistake, so the limits are never inside Wilson's.
    """
    low, high = np.percentile(resampled_accuracies(correct, vehicles), [2.5, 97.5], axis=1)
    wilson_low, wilson_high = wilson_interval(correct.mean(1), len(vehicles))
    return np.column_stack([np.minimum(low, wilson_low), np.maximum(high, wilson_high)]).clip(0, 1)


def figures(log_odds: np.ndarray, kinds: np.ndarray) -> dict[str, float | None]:
    same = kinds == POSITIVE
    correct = (log_odds > 0) == same
    found: dict[str, float | None] = {}
    for kind, name in enumerate(KINDS):
        own = correct[kinds == kind]
        found[f"accuracy_{name}"] = float(own.mean()) if len(own) >= FEWEST else None
    found |= dict.fromkeys(("auc", "eer", "tar_at_1pct_far", "calibration_error"))
    if enough_of_both(same):
        false_rates, true_rates = roc(log_odds, same)
        found["auc"] = float(np.trapezoid(true_rates, false_rates))
        # False accepts equal false rejects where the two accept rates sum to 1.
        found["eer"] = float(np.interp(1, false_rates + true_rates, false_rates))
        if (~same).sum() >= FEWEST_FOR_TAILS:
            found["tar_at_1pct_far"] = float(true_rates[false_rates <= 0.01].max())
            found["calibration_error"] = calibration_error(log_odds, same)
    return found
