"""Places in order of score."""

import numpy as np


def ranks(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place in its group, from 0 for the highest."""
    order = np.lexsort((-values, groups))
    places = np.empty(len(order), "i4")
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places


def highest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` highest values, from the top. Of equal ones, the earlier comes first."""
    last = min(count, len(values)) - 1
    least = -np.partition(-values, last)[last]
    places = np.flatnonzero(values >= least)
    return places[np.argsort(-values[places], kind="stable")[:count]]
