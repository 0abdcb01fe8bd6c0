"""Fusion: how well two images agree once they are aligned, in place of what either looks like.

What a vehicle looks like does not carry over to other types, and neither does the number of matches: a car has more
than a motorcycle, whether it is the same one or not. Local correlations do, since chance gives 0 on any type.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pipeline.execution.devices import cores
from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.calibration import balanced, logistic
from pipeline.heads.fusion.overlay import Overlay, average
from pipeline.heads.vectors import centre_prior, cosine, signed_root
from pipeline.networks.entry import GRID
from pipeline.networks.features import cells

MOST_PAIRS = 10_000  # of the pool: ample for so few weights
BATCH = 32  # pairs, whose maps stay in the processor's cache
MOST_THREADS = 4  # more would only wait for the GIL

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
# A change of framing or view excuses some disagreement, so it counts in favour.
EXCUSES = ("cut off", "change of view")


def evidence(pairs: Pairs) -> np.ndarray:
    """(n, 7), in PRECISION's order."""
    overlay = Overlay.of(pairs)
    on_vehicle, detail = overlay.weights, overlay.detail()
    colour_difference, colour_amount = (average(part, on_vehicle) for part in overlay.chroma())
    central = np.broadcast_to(np.sqrt(centre_prior(cells(GRID))).reshape(GRID, GRID), on_vehicle.shape)
    each_way = {  # (n, 2)
        "structure": average(overlay.structure(), on_vehicle),
        "detail": average(detail, on_vehicle),
        "detail near matches": average(detail, on_vehicle * overlay.support),
        "colour": -np.log(colour_difference / (colour_amount + 0.001) + 0.02),
        "cut off": average(~overlay.inside, central),
        "change of view": np.sqrt(np.linalg.norm(overlay.alignment.motion, axis=(2, 3))),
    }
    figures = {name: values.mean(1) for name, values in each_way.items()}
    figures["appearance"] = cosine(signed_root(pairs.image("pooled")))
    return np.column_stack([figures[name] for name in PRECISION])


def _all_evidence(pairs: Pairs) -> np.ndarray:
    with ThreadPoolExecutor(min(cores(), MOST_THREADS)) as pool:
        return np.concatenate(list(pool.map(evidence, pairs.batches(BATCH))))


class Fusion(Head):
    log_odds = True
    pairs_at_once = 1024

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        train = train.sample(MOST_PAIRS, job.seed)
        x = _all_evidence(train).astype(float)
        mean, spread = x.mean(0), x.std(0) + 1e-6
        fitted = logistic(
            (x - mean) / spread,
            train.same,
            balanced(train.same),
            prior=np.zeros(len(PRECISION) + 1),
            precision=np.append(list(PRECISION.values()), 1e-3),
            lowest=np.append(np.zeros(len(PRECISION)), -np.inf),  # more agreement never speaks against a pair
        )
        weights, intercept = fitted[:-1] / spread, fitted[-1]
        self.arrays = {"weights": weights, "bias": np.array(intercept - weights @ mean), "highest": x.max(0)}

    def score(self, pairs: Pairs) -> np.ndarray:
        # An excuse is trusted only as far as training saw it: unrelated images can give any warp at all.
        ceilings = np.where(np.isin(list(PRECISION), EXCUSES), self.arrays["highest"], np.inf)
        x = np.minimum(_all_evidence(pairs), ceilings)
        return x @ self.arrays["weights"] + self.arrays["bias"]
