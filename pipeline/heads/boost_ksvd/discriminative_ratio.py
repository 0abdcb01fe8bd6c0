"""Eq. 14, by which the dictionary's size is chosen."""

import numpy as np
from scipy.special import logsumexp

from pipeline.heads.vectors import squared_distances


def log_discriminative_ratio(pair_codes: np.ndarray, same: np.ndarray) -> float:
    """Each positive pair's nearest positive against its nearest negative. A logarithm, since the ratio underflows."""
    positives, negatives = pair_codes[same].astype(float), pair_codes[~same]
    to_positives = squared_distances(positives, positives)
    np.fill_diagonal(to_positives, np.inf)
    to_negatives = squared_distances(positives, negatives)
    return float(logsumexp(to_negatives.min(1) - to_positives.min(1)))
