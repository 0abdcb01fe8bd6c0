"""What the dictionary heads share: from a pair to its two codes, from those to the SVM's input, and the size."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.errors import SameviewError
from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.boost_ksvd import log_discriminative_ratio
from pipeline.heads.dictionaries import svm
from pipeline.heads.dictionaries.inputs import SIDE, image_vectors
from pipeline.heads.dictionaries.views import (
    fit_view_classifier,
    fit_warps,
    guess_views,
    has_two_cameras,
    labelled_views,
    warp,
)
from pipeline.heads.vectors import unit
from pipeline.networks.entry import Arrays

# An SVM's cost grows with the square of its pairs, so each step sees a seeded sample of the pool.
SVM_PAIRS = 5000
SIZING_PAIRS = 1500
MAX_SIZE = 256
SHOWN = 8  # reconstructions in the report
COSINE_WEIGHT = 3


@dataclass(frozen=True)
class CodeOptions:
    input: Literal["resnet", "image"] = "resnet"
    form: Literal["shared", "aligned", "joined"] = "shared"
    calibrate: bool = False
    size: int = 0  # 0: chosen


@dataclass(frozen=True)
class Prepared:
    """Pairs that are ready to be coded, with the image of the lower view first."""

    vectors: np.ndarray  # (n, 2, d), centred and of length 1
    dictionaries: np.ndarray  # (n, 2), the number of each image's dictionary

    def __getitem__(self, rows: np.ndarray) -> "Prepared":
        return Prepared(self.vectors[rows], self.dictionaries[rows])


class CodeHead(Head):
    Options = CodeOptions  # type: ignore[assignment]
    sizes: Sequence[int] = (2, 4, 6, 8, 10, 16, 24, 32, 48, 64)
    sized_by_ratio = False  # by eq. 14, in place of the validation AUC

    @abstractmethod
    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        """For each size, (views, size, d) atoms, from each view's (n, d) vectors or the (n, 2, d) positive pairs."""

    @abstractmethod
    def encode(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray: ...

    def align(self, codes: np.ndarray, atoms: np.ndarray, common: np.ndarray) -> np.ndarray:
        """The codes that rebuild the same vectors, as nearly as possible, from the common atoms."""
        return codes @ (atoms @ np.linalg.pinv(common, rcond=1e-3))

    def rebuild(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        return self.encode(x, atoms) @ atoms

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        if self.options.size > MAX_SIZE:
            raise SameviewError(f"size is {self.options.size}. Give at most {MAX_SIZE} atoms.")
        train, val = train.sample(SVM_PAIRS, job.seed), val.sample(SVM_PAIRS, job.seed)
        raw = train.map(self._raw)
        candidates = self._learn_each_size(train, raw, self._fit_views(train, raw), job.seed)
        # The SVM learns from guessed views, as it will meet them in use.
        train_pairs, val_pairs = self._prepare(raw), self._prepare(val.map(self._raw))

        def examples(atoms: np.ndarray, rows: np.ndarray) -> tuple[svm.Examples, svm.Examples, float]:
            """For the SVM to learn from and to be tuned on, and the share of zeros in the codes."""
            codes, same = self._codes(train_pairs[rows], atoms), train.same[rows]
            self._fit_metric(codes[same])
            val_codes = self._codes(val_pairs, atoms)
            return (self._svm_input(codes), same), (self._svm_input(val_codes), val.same), (codes == 0).mean()

        shuffled = np.random.default_rng(job.seed).permutation(len(train))
        curves, merits = [], []
        for atoms in candidates:
            train_examples, val_examples, sparsity = examples(atoms, shuffled[:SIZING_PAIRS])
            trial = svm.tune(train_examples, val_examples, gammas=[1.0], costs=[1.0])
            ratio = log_discriminative_ratio(*train_examples)
            curves.append((atoms.shape[1], trial.accuracy, sparsity, ratio))
            merits.append(ratio if self.sized_by_ratio else trial.auc)

        atoms = self.arrays["atoms"] = candidates[np.argmax(merits)]
        train_examples, val_examples, _ = examples(atoms, shuffled)
        self.arrays |= svm.tune(train_examples, val_examples).arrays
        self.diagnostics = {"sizes": np.array(curves), "size": np.array(atoms.shape[1])}
        if self.options.input == "image":
            self.diagnostics |= self._pictures(val[val.same][:SHOWN])

    def score(self, pairs: Pairs) -> np.ndarray:
        prepared = self._prepare(self._raw(pairs))
        codes = self._codes(prepared, self.arrays["atoms"])
        # Two images of one view have no first and second, so both orders count.
        one_view = prepared.dictionaries[:, 0] == prepared.dictionaries[:, 1]
        swapped = np.where(one_view[:, None, None], codes[:, ::-1], codes)
        return np.mean([svm.decide(self.arrays, self._svm_input(order)) for order in (codes, swapped)], 0)

    def _raw(self, pairs: Pairs) -> np.ndarray:
        return image_vectors(pairs.features, pairs.images, self.options.input)

    def _warped(self, raw: np.ndarray, views: np.ndarray) -> np.ndarray:
        return warp(raw, views, self.arrays["warps"]) if self.options.calibrate else raw

    def _fit_views(self, train: Pairs, raw: np.ndarray) -> np.ndarray:
        """Learns all that `_prepare` needs, and returns the images' true views."""
        views = labelled_views(train)
        if self.options.calibrate:
            if not (has_two_cameras(train) and self.options.input == "image"):
                raise SameviewError("calibrate=true needs input=image, and a data set with exactly two cameras.")
            self.arrays["warps"] = fit_warps(train, views)
        elif self.options.form == "shared":
            views = np.zeros_like(views)
        self.arrays |= fit_view_classifier(raw, views)
        self.arrays["mean"] = self._warped(raw, views).mean((0, 1))
        return views

    def _prepare(self, raw: np.ndarray, views: np.ndarray | None = None) -> Prepared:
        views = guess_views(self.arrays, raw) if views is None else views
        vectors = unit(self._warped(raw, views) - self.arrays["mean"])
        order = np.argsort(views, 1, kind="stable")
        dictionaries = np.zeros_like(views) if self.options.form == "shared" else np.sort(views, 1)
        return Prepared(np.take_along_axis(vectors, order[..., None], 1), dictionaries)

    def _learn_each_size(self, train: Pairs, raw: np.ndarray, views: np.ndarray, seed: int) -> list[np.ndarray]:
        prepared = self._prepare(raw, views)
        # An image is in many pairs, and counts once.
        images = np.take_along_axis(train.images, np.argsort(views, 1, kind="stable"), 1)
        first_use = np.zeros(images.shape, bool)
        first_use.flat[np.unique(images, return_index=True)[1]] = True
        numbers = range(prepared.dictionaries.max() + 1)
        by_view = [prepared.vectors[first_use & (prepared.dictionaries == number)] for number in numbers]
        sizes = [self.options.size] if self.options.size else list(self.sizes)
        return self.learn(by_view, prepared.vectors[train.same], sizes, seed)

    def _codes(self, pairs: Prepared, atoms: np.ndarray) -> np.ndarray:
        """(n, 2, size)."""
        codes = np.zeros((len(pairs.vectors), 2, atoms.shape[1]), "f4")
        for number in np.unique(pairs.dictionaries):
            chosen = pairs.dictionaries == number
            own = self.encode(pairs.vectors[chosen], atoms[number])
            codes[chosen] = self.align(own, atoms[number], atoms[0]) if self.options.form == "aligned" else own
        return codes

    def _fit_metric(self, positives: np.ndarray) -> None:
        """Shrinks the directions in which one vehicle's two codes differ, such as the one between two cameras."""
        differences = (positives[:, 0] - positives[:, 1]).astype(float)
        spread, directions = np.linalg.eigh(differences.T @ differences)
        self.arrays["metric"] = (directions / np.sqrt(spread + spread.mean() + 1e-12)).astype("f4")

    def _svm_input(self, codes: np.ndarray) -> np.ndarray:
        if self.options.form == "joined":
            return codes.reshape(len(codes), -1)  # eq. 13
        code0, code1 = unit(codes @ self.arrays["metric"]).swapaxes(0, 1)
        products = code0 * code1
        cosine = products.sum(1)  # it means "equal" whichever atoms a vehicle uses
        return np.column_stack([np.abs(code0 - code1), products, cosine * COSINE_WEIGHT])

    def _pictures(self, pairs: Pairs) -> Arrays:
        """The first view's atoms, and some validation images above their reconstructions."""
        raw, mean, atoms = self._raw(pairs), self.arrays["mean"], self.arrays["atoms"][0]
        centred = self._warped(raw, guess_views(self.arrays, raw))[:, 0] - mean
        rebuilt = self.rebuild(unit(centred), atoms) * np.linalg.norm(centred, axis=1, keepdims=True)
        shown = {
            "atoms": 0.5 + atoms / (2 * np.abs(atoms).max(1, keepdims=True) + 1e-12),
            "originals": centred + mean,
            "reconstructions": rebuilt + mean,
        }
        return {name: (255 * rows.clip(0, 1)).astype("u1").reshape(-1, SIDE, SIDE, 3) for name, rows in shown.items()}
