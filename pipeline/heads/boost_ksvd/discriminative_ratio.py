"""Eq. 14, by which the dictionary's size is chosen."""

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics.pairwise import euclidean_distances


def log_discriminative_ratio(pair_codes: np.ndarray, same: np.ndarray) -> float:
    """Each positive pair's nearest positive against its nearest negative. A logarithm, since the ratio underflows."""
    positives, negatives = pair_codes[same].astype(float), pair_codes[~same]
    to_positives = euclidean_distances(positives, squared=True)
    np.fill_diagonal(to_positives, np.inf)
    to_negatives = euclidean_distances(positives, negatives, squared=True)
    return float(logsumexp(to_negatives.min(1) - to_positives.min(1)))
