"""Whether two heads' accuracies on the same pairs differ by more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.datasets.records import SYNTHETIC_NOTE
from pipeline.errors import SameviewError
from pipeline.protocol.pairs import VAL
from pipeline.protocol.splits import SPLITS
from pipeline.reporting import grids, metrics
from pipeline.reporting.results import Evaluation, Result
from pipeline.reporting.tables import percent


@dataclass(frozen=True)
class Difference:
    """The first head's accuracy less the second's."""

    accuracy0: float
    accuracy1: float
    difference: float
    low: float  # 95% limits
    high: float
    p: float  # two-sided
    real: bool  # whether those limits leave out 0


def paired_difference(correct0: np.ndarray, correct1: np.ndarray, vehicles: np.ndarray) -> Difference:
    """From each head's (seeds, pairs) outcomes, and each pair's two vehicles."""
    gains, rng = correct0.mean(0) - correct1.mean(0), np.random.default_rng(0)
    difference, resampled = float(gains.mean()), metrics.resampled_accuracies(gains[None], vehicles)[0]
    for accuracies in (correct0.mean(1), correct1.mean(1)):
        if (seeds := len(accuracies)) > 1:  # other seeds would have given another mean
            resampled = resampled + accuracies.std(ddof=1) / seeds**0.5 * rng.standard_t(seeds - 1, len(resampled))
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    beyond_zero = min((resampled <= 0).sum(), (resampled >= 0).sum())
    p = min(2 * (int(beyond_zero) + 1) / (len(resampled) + 1), 1.0)

    # Resampling is too sure where the heads differ on a handful of pairs. McNemar's test is its floor.
    error, continuity = float(np.linalg.norm(gains)) / len(gains), float(np.abs(gains).max()) / len(gains)
    margin = metrics.Z_95 * error + continuity
    low, high = max(min(low, difference - margin), -1), min(max(high, difference + margin), 1)
    if error:
        p = max(p, math.erfc(max(abs(difference) - continuity, 0) / error / math.sqrt(2)))
    return Difference(float(correct0.mean()), float(correct1.mean()), difference, low, high, p, low > 0 or high < 0)


@dataclass(frozen=True)
class Comparison:
    evaluation: Evaluation
    heads: tuple[Sequence[Result], Sequence[Result]]  # each one's seeds

    def rows(self) -> list[dict]:
        """One for each test."""
        evaluation, splits = self.evaluation, self.evaluation.pairs["split"]
        if not (splits > VAL).any():
            raise SameviewError("These pairs have no easy or hard test to compare on. Add some to `match --pairs`.")
        about = {f"head{side}": seeds[0].name for side, seeds in enumerate(self.heads)}
        about_seeds = {f"seeds{side}": len(seeds) for side, seeds in enumerate(self.heads)}
        rows = []
        for split in np.unique(splits[splits > VAL]):
            chosen = splits == split
            correct0, correct1 = (evaluation.correct(seeds, chosen) for seeds in self.heads)
            found = paired_difference(correct0, correct1, evaluation.vehicles[chosen])
            rows.append(about | about_seeds | {"split": SPLITS[split], "pairs": int(chosen.sum())} | vars(found))
        return rows

    def __str__(self) -> str:
        rows, names = self.rows(), [seeds[0].name for seeds in self.heads]
        body = [
            [
                row["split"],
                str(row["pairs"]),
                *(percent(row[key]) for key in ("accuracy0", "accuracy1", "difference")),
                f"{percent(row['low'])} to {percent(row['high'])}",
                f"{row['p']:.3f}",
                "yes" if row["real"] else "not shown",
            ]
            for row in rows
        ]
        notes = ["Accuracies are percentages. A difference is real if its interval leaves out 0."]
        if self.evaluation.dataset.is_synthetic:
            notes.append(SYNTHETIC_NOTE)
        for name, seeds in zip(names, self.heads):
            if len(seeds) > 1:
                notes.append(f"{name} is the mean of {len(seeds)} seeds, whose spread widens the interval.")
            else:
                notes.append(f"{name} is one model, so the interval leaves out how its training varies.")
            notes += [f"{name} {seeds[0].remark}."] if seeds[0].remark else []
        header = ["test", "pairs", *names, "difference", "95% interval", "p", "real"]
        return grids.plain([grids.Grid(header, body, 1)], notes)
