"""The matcher alone: matches over keypoints."""

import numpy as np

from pipeline.heads.base import Head, Job, Pairs

THRESHOLD = 0.1  # LightGlue's own, for a match to count


class Ratio(Head):
    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        """Nothing to learn but the threshold, which every head gets from validation."""

    def score(self, pairs: Pairs) -> np.ndarray:
        keypoints = (pairs.image("scores") > 0).sum(2).mean(1)
        return (pairs.pair("match_scores") > THRESHOLD).sum(1) / np.maximum(keypoints, 1)
