"""Boost K-SVD and its three rivals. They differ only in how they learn atoms and code a vector."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.extmath import randomized_svd

from pipeline.heads.boost_ksvd import KSVD, BoostKSVD, sparse_codes
from pipeline.heads.dictionaries.codes import CodeHead, CodeOptions

TOLERANCE = 0.0  # atoms go on turning after the objective has flattened, which validation pairs reward a little


class KSVDHead(CodeHead):
    @dataclass(frozen=True)
    class Options(CodeOptions):
        alpha: float = 0.01

    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        learners = (KSVD(size, alpha=self.options.alpha, tol=TOLERANCE, random_state=seed) for size in sizes)
        return [np.stack([learner.fit(x).components_ for x in views]) for learner in learners]

    def encode(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        return sparse_codes(x, atoms, self.options.alpha)


class BoostKSVDHead(KSVDHead):
    @dataclass(frozen=True)
    class Options(KSVDHead.Options):
        seeding: Literal["particles", "exhaustive"] = "particles"

    sized_by_ratio = True

    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        learner = BoostKSVD(
            max(sizes), alpha=self.options.alpha, seeding=self.options.seeding, tol=TOLERANCE, random_state=seed
        )
        paths = [learner.fit(x).path_ for x in views]
        return [np.stack([path[size - 1] for path in paths]) for size in sizes]


class PCR(CodeHead):
    """Principal components."""

    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        atoms = np.zeros((len(views), max(sizes), views[0].shape[1]), "f4")
        for x, own in zip(views, atoms):
            components = randomized_svd(x, max(sizes), random_state=seed)[2]
            own[: len(components)] = components
        return [atoms[:, :size] for size in sizes]

    def encode(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        return x @ atoms.T


class Nonmetric(CodeHead):
    """Distances to representative positive pairs, by a fractional norm, which breaks the triangle inequality."""

    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        joined = positives.reshape(len(positives), -1)
        chosen = positives[kmeans_plusplus(joined, min(max(sizes), len(joined)), random_state=seed)[1]]
        # The first view is compared with each pair's first image, and every other view with its second.
        atoms = chosen.swapaxes(0, 1)[np.arange(len(views)).clip(max=1)]
        return [atoms[:, :size] for size in sizes]

    def encode(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        distances = np.stack([np.sqrt(np.abs(row - atoms)).mean(1) for row in x])
        return distances - distances.mean(1, keepdims=True)

    def align(self, codes: np.ndarray, atoms: np.ndarray, common: np.ndarray) -> np.ndarray:
        return codes  # each place stands for one vehicle in every view

    def rebuild(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        return atoms[self.encode(x, atoms).argmin(1)]
