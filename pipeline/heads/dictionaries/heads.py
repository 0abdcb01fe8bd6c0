"""Boost K-SVD and its three rivals. They differ only in how they learn atoms and code a vector."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.extmath import randomized_svd

from pipeline.errors import log
from pipeline.heads.boost_ksvd import KSVD, BoostKSVD, PaperBoostKSVD, sparse_codes, thresholded_codes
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

    def grow(self, learner: BoostKSVD, x: np.ndarray, size: int, seed: int) -> Any:
        learner.set_params(n_components=size, alpha=self.options.alpha, seeding=self.options.seeding, random_state=seed)
        return learner.fit(x)

    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        learners = [self.grow(BoostKSVD(tol=TOLERANCE), x, max(sizes), seed) for x in views]
        return [np.stack([learner.path_[size - 1] for learner in learners]) for size in sizes]


class PaperBoostKSVDHead(BoostKSVDHead):
    sizes = range(2, 17)  # the paper finds 10, and the cost of settling grows with the square of the size

    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        """Only the sizes at which every view's atoms settled, if there are any."""
        self.arrays["thresholded"] = np.array(True)
        learners = [self.grow(PaperBoostKSVD(), x, max(sizes), seed) for x in views]
        settled = [size for size in sizes if all(size in learner.settled_ for learner in learners)]
        if not settled:
            log.warning("The atoms did not settle, so this is not quite the paper's dictionary. Lower size or alpha.")
        return [np.stack([learner.path_[size - 1] for learner in learners]) for size in settled or sizes]

    def encode(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        """By eq. 10, unless the model's SVM learned from the lasso's codes, as in a file without `thresholded`."""
        coder = thresholded_codes if "thresholded" in self.arrays else sparse_codes
        return coder(x, atoms, self.options.alpha)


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
