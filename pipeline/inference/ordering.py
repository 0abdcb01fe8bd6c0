"""Places in order of score."""

import numpy as np


def ranks(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place in its group, from 0 for the highest."""
    order = np.lexsort((-values, groups))
    places = np.empty(len(order), "i4")
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places
