"""Boost K-SVD beside scikit-learn's DictionaryLearning, and beside K-SVD over five seeds."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import DictionaryLearning, sparse_encode

from benchmarks.timing import machine, ratio, show, timed
from pipeline.cache.folder import Cache
from pipeline.execution.runner import Resources
from pipeline.heads import make_head
from pipeline.heads.boost_ksvd import BoostKSVD
from pipeline.heads.dictionaries.inputs import image_vectors
from pipeline.heads.model import Model
from pipeline.heads.vectors import unit
from pipeline.protocol.pairs import EASY, POSITIVE, TRAIN
from pipeline.protocol.splits import Protocol
from pipeline.stages.extract import extract
from pipeline.stages.match import MatchOptions, match
from pipeline.stages.run_pairs import open_pairs
from pipeline.stages.train import train

SEEDS = 5
SIZE = 64


def _speeds(x: np.ndarray, turns: int) -> Iterator[list[object]]:
    alpha = make_head("boost-ksvd", {}).options.alpha

    def objective(atoms: np.ndarray) -> float:
        """With one exact coder for both, so that only the dictionaries differ."""
        codes = sparse_encode(x.astype(float), atoms.astype(float), algorithm="lasso_cd", alpha=alpha, max_iter=10_000)
        return float(((x - codes @ atoms) ** 2).sum() / 2 + alpha * np.abs(codes).sum())

    for size in (10, SIZE):
        # Coordinate descent is the faster of its two solvers, and it stops at the tolerance that ours has.
        stock = DictionaryLearning(size, alpha=alpha, fit_algorithm="cd", tol=1e-4, random_state=0)
        ours = BoostKSVD(size, alpha=alpha, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            slow, fast = zip(*([timed(partial(learner.fit, x)) for learner in (stock, ours)] for _ in range(turns)))
        excess = objective(ours.components_) / objective(stock.components_) - 1
        yield [size, f"{np.median(slow):.2f}", f"{np.median(fast):.3f}", ratio(slow, fast), f"{excess:+.2%}"]


def _qualities(cache: Cache) -> Iterator[list[str]]:
    held = cache.run().pairs[cache.run().pairs["split"] != TRAIN]
    for head, options in (("boost-ksvd", {}), ("boost-ksvd", {"seeding": "exhaustive"}), ("ksvd", {})):
        found = []
        for seed in range(SEEDS):
            trained = train(cache, head, options | {"size": SIZE}, seed=seed)
            atoms = Model.load(trained.model).head.arrays["atoms"][0]
            coherence = np.abs(atoms @ atoms.T)[np.triu_indices(SIZE, 1)]
            correct = ((trained.result.log_odds > 0) == (held["kind"] == POSITIVE))[held["split"] == EASY]
            zeros = trained.result.diagnostics["sizes"][0, 2]
            found.append((100 * zeros, coherence.mean(), coherence.max(), 100 * correct.mean()))
        spreads = zip(np.mean(found, 0), np.std(found, 0, ddof=1), (1, 3, 2, 1))
        yield [trained.result.name, *(f"{mean:.{n}f} ± {spread:.{n}f}" for mean, spread, n in spreads)]


def run(data: Path, folder: Path, weights: Path | None, turns: int) -> None:
    cache = Cache(folder)
    dataset = extract(data, cache, Resources(weights), "dense")
    match(cache, Resources(weights), MatchOptions(Protocol(folds=5)))
    x = image_vectors(open_pairs(cache, cache.run()).features, np.arange(min(len(dataset.records), 2000)), "resnet")
    header = ["Atoms", "scikit-learn, s", "Ours, s", "Ratio (range)", "Our objective against its"]
    show(f"A dictionary from {x.shape} values, on {machine()}", header, _speeds(unit(x - x.mean(0)), turns))
    header = ["Head", "Zeros in the codes, %", "Mean coherence", "Highest coherence", "Accuracy, %"]
    show(f"Mean and deviation over {SEEDS} seeds ({dataset.summary()})", header, _qualities(cache))
