"""A matcher's matches, and the places that still disagree once they have aligned the two crops."""

import numpy as np

from pipeline.heads.base import Explanation, Pairs
from pipeline.heads.fusion.overlay import Overlay
from pipeline.heads.ratio import THRESHOLD

FITTING = 0.15  # the share of its score that a match keeps under the robust fit


def _disagreement(overlay: Overlay) -> np.ndarray:
    """(2, 16, 16) from 0 to 1, in structure or in colour, on what is likely to be the vehicle."""
    structure = (0.45 - np.maximum(overlay.structure(), overlay.detail())) / 0.45
    colour_difference, _ = overlay.chroma()
    colour = (np.sqrt(colour_difference) - 0.2) / 0.3
    on_vehicle = (3 * overlay.weights - 0.9).clip(0, 1)
    return (np.maximum(structure, colour).clip(0, 1) * on_vehicle)[0]


def from_matches(pair: Pairs) -> Explanation:
    overlay, scores = Overlay.of(pair), pair.pair("match_scores")[0]
    best_first = np.argsort(-scores, kind="stable")[: (scores > THRESHOLD).sum()]
    fitting = overlay.alignment.weights[0].mean(0) > FITTING * scores
    whole = np.array([[(-1, -1), (1, 1)]] * 2)
    return Explanation(overlay.alignment.points[0][:, best_first], fitting[best_first], _disagreement(overlay), whole)
