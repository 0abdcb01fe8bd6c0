"""What the dictionary heads share: image vectors, views, the pair's form, the choice of size, and the SVM."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeline.datasets.images import THUMBNAIL
from pipeline.errors import SameviewError
from pipeline.heads.base import Head, Job, Pairs
from pipeline.heads.dictionaries import svm
from pipeline.heads.fusion.alignment import Alignment, homogeneous, sample
from pipeline.heads.fusion.overlay import centre_prior
from pipeline.heads.vectors import unit
from pipeline.networks.features import Arrays, Read, cells
from pipeline.networks.presets import GRID

# An SVM's cost grows with the square of its pairs, so each step sees a seeded sample of the pool.
SVM_PAIRS = 5000
SIZING_PAIRS = 1500
SIZES = (2, 4, 6, 8, 10, 16, 24, 32, 48, 64)
MAX_SIZE = 256
SIDE = 32  # of the image input
SHOWN = 8
TEXTURE_WEIGHT = 0.4  # of the mid-level features in an image's vector, beside the pooled ones
COSINE_WEIGHT = 3


@dataclass(frozen=True)
class CodeOptions:
    input: Literal["resnet", "image"] = "resnet"
    form: Literal["shared", "aligned", "joined"] = "shared"
    calibrate: bool = False
    size: int = 0  # 0: chosen


def image_vectors(features: Read, images: np.ndarray, source: str) -> np.ndarray:
    """(..., d) for image numbers of any shape."""
    if source == "image":
        pixels = features("thumbnail", images)
        blocks = pixels.reshape(*images.shape, SIDE, THUMBNAIL // SIDE, SIDE, THUMBNAIL // SIDE, 3)
        return blocks.mean((-4, -2), dtype="f4").reshape(*images.shape, -1) / 255
    pooled = unit(np.sqrt(features("pooled", images).astype("f4")))
    return np.concatenate(
        [pooled, TEXTURE_WEIGHT * unit(centre_prior(cells(GRID)) ** 2 @ features("grid", images))], -1
    )


class CodeHead(Head):
    Options = CodeOptions  # type: ignore[assignment]
    sized_by_ratio = False

    @abstractmethod
    def learn(self, views: list[np.ndarray], positives: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
        """For each size, (views, size, d) atoms, from each view's (n, d) vectors or the (n, 2, d) positive pairs."""

    @abstractmethod
    def encode(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray: ...

    def _raw(self, pairs: Pairs) -> np.ndarray:
        return image_vectors(pairs.features, pairs.images, self.options.input)

    def _fit_views(self, raw: np.ndarray, pairs: Pairs) -> np.ndarray:
        """Each image's view: its camera if there are two, else its view label. Learns to tell them unlabelled."""
        cameras, labels = (pairs.labels[name][pairs.images] for name in ("camera", "view"))
        two_cameras = len(np.unique(cameras)) == 2
        if self.options.calibrate and not (two_cameras and self.options.input == "image"):
            raise SameviewError("calibrate=true needs input=image, and a data set with exactly two cameras.")
        apart = self.options.form != "shared" or self.options.calibrate
        views = np.unique((cameras if two_cameras else labels) * apart, return_inverse=True)[1].reshape(-1, 2)
        self.arrays["seen"] = np.unique(np.r_[views, views[:, ::-1]], axis=0)
        if views.any():
            from sklearn.linear_model import Ridge

            x = raw.reshape(views.size, -1)
            ridge = Ridge(x.var(0).sum()).fit(x, np.eye(views.max() + 1, dtype="f4")[views.ravel()])
            self.arrays |= {"view_weight": ridge.coef_.T, "view_bias": ridge.intercept_}
        if self.options.calibrate:
            crossing = pairs.same & (views[:, 0] != views[:, 1])
            if not crossing.any():
                raise SameviewError("calibrate=true needs training vehicles that both cameras saw. Leave it out.")
            motion = pairs[crossing].map(lambda batch: Alignment.of(batch).motion)
            # Each camera's warp goes half way to the other: from the common view, half of the other's motion.
            self.arrays["warps"] = np.stack([np.median(motion[views[crossing] != view], 0) / 2 for view in (0, 1)])
        return views

    def _guess_views(self, raw: np.ndarray) -> np.ndarray:
        """The likeliest of the views that training pairs had: a model is used on images with no labels."""
        seen = self.arrays["seen"]
        if len(seen) == 1:
            return seen.repeat(len(raw), 0)
        fit = raw @ self.arrays["view_weight"] + self.arrays["view_bias"]
        return seen[(fit[:, 0, seen[:, 0]] + fit[:, 1, seen[:, 1]]).argmax(1)]

    def _warp(self, raw: np.ndarray, views: np.ndarray) -> np.ndarray:
        if not self.options.calibrate:
            return raw
        at = cells(SIDE) + homogeneous(cells(SIDE)) @ self.arrays["warps"]
        return sample(raw.reshape(-1, 2, SIDE, SIDE, 3), at[views]).reshape(raw.shape)

    def _vectors(self, raw: np.ndarray, views: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Centred unit vectors and their dictionaries' numbers, the lower number first."""
        views = self._guess_views(raw) if views is None else views
        x, order = unit(self._warp(raw, views) - self.arrays["mean"]), np.argsort(views, 1, kind="stable")
        views = np.take_along_axis(views, order, 1) * (self.options.form != "shared")
        return np.take_along_axis(x, order[..., None], 1), views

    def _codes(self, x: np.ndarray, views: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        codes = np.zeros((len(x), 2, atoms.shape[1]), "f4")
        for view in np.unique(views):
            found = self.encode(x[views == view], atoms[view])
            codes[views == view] = self.align(found, atoms[view], atoms[0]) if self.options.form == "aligned" else found
        return codes

    def align(self, codes: np.ndarray, atoms: np.ndarray, common: np.ndarray) -> np.ndarray:
        """The codes that rebuild the same vectors, as nearly as possible, from the common atoms."""
        return codes @ (atoms @ np.linalg.pinv(common, rcond=1e-3))

    def _fit_metric(self, positives: np.ndarray) -> None:
        """Shrinks the directions in which one vehicle's two codes differ, such as the one between two cameras."""
        apart = (positives[:, 0] - positives[:, 1]).astype(float)
        spread, directions = np.linalg.eigh(apart.T @ apart)
        self.arrays["metric"] = (directions / np.sqrt(spread + spread.mean() + 1e-12)).astype("f4")

    def _form(self, codes: np.ndarray) -> np.ndarray:
        if self.options.form == "joined":
            return codes.reshape(len(codes), -1)  # eq. 13
        a, b = unit(codes @ self.arrays["metric"]).swapaxes(0, 1)
        # The sum of the products is the codes' cosine, which means "equal" whichever atoms a vehicle uses.
        return np.c_[np.abs(a - b), a * b, (a * b).sum(1) * COSINE_WEIGHT]

    def fit(self, train: Pairs, val: Pairs, job: Job) -> None:
        from pipeline.heads.boost_ksvd import log_discriminative_ratio

        if self.options.size > MAX_SIZE:
            raise SameviewError(f"size is {self.options.size}. Give at most {MAX_SIZE} atoms.")
        train, val = train.sample(SVM_PAIRS, job.seed), val.sample(SVM_PAIRS, job.seed)
        raw = train.map(self._raw)
        views = self._fit_views(raw, train)
        self.arrays["mean"] = self._warp(raw, views).mean((0, 1))
        sizes = [self.options.size] if self.options.size else list(SIZES)
        x, known = self._vectors(raw, views)
        # An image is in many pairs, and counts once.
        images = np.take_along_axis(train.images, np.argsort(views, 1, kind="stable"), 1)
        once = np.isin(np.arange(images.size), np.unique(images, return_index=True)[1]).reshape(-1, 2)
        by_view = [x[once & (known == view)] for view in range(known.max() + 1)]
        dictionaries = self.learn(by_view, x[train.same], sizes, job.seed)

        given, held = self._vectors(raw), self._vectors(val.map(self._raw))

        def examples(atoms: np.ndarray, rows: np.ndarray) -> tuple[svm.Examples, svm.Examples, float]:
            """For the SVM to learn from and to be tuned on, and the share of zeros in the codes."""
            codes, same = self._codes(given[0][rows], given[1][rows], atoms), train.same[rows]
            self._fit_metric(codes[same])
            return (self._form(codes), same), (self._form(self._codes(*held, atoms)), val.same), (codes == 0).mean()

        rows, curves = np.random.default_rng(job.seed).permutation(len(train)), []
        for atoms in dictionaries:
            learned, tuned, sparsity = examples(atoms, rows[:SIZING_PAIRS])
            _, auc, accuracy = svm.tune(learned, tuned, [1.0], [1.0])
            curves.append((atoms.shape[1], accuracy, sparsity, log_discriminative_ratio(*learned), auc))
        atoms = dictionaries[int(np.array(curves)[:, 3 if self.sized_by_ratio else 4].argmax())]
        self.arrays["atoms"] = atoms
        self.arrays.update(svm.tune(*examples(atoms, rows)[:2])[0])
        self.diagnostics = {"sizes": np.array(curves)[:, :4], "size": np.array(atoms.shape[1])}
        self.diagnostics |= self._pictures(val[val.same][:SHOWN])

    def _pictures(self, pairs: Pairs) -> Arrays:
        """The first view's atoms, and some validation images above their reconstructions."""
        if self.options.input != "image":
            return {}
        raw, mean, atoms = self._raw(pairs), self.arrays["mean"], self.arrays["atoms"][0]
        given = self._warp(raw, self._guess_views(raw))[:, 0] - mean
        rebuilt = self.rebuild(unit(given), atoms) * np.linalg.norm(given, axis=1, keepdims=True)
        shown = {
            "atoms": 0.5 + atoms / (2 * np.abs(atoms).max(1, keepdims=True) + 1e-12),
            "originals": given + mean,
            "reconstructions": rebuilt + mean,
        }
        return {name: (255 * rows.clip(0, 1)).astype("u1").reshape(-1, SIDE, SIDE, 3) for name, rows in shown.items()}

    def rebuild(self, x: np.ndarray, atoms: np.ndarray) -> np.ndarray:
        return self.encode(x, atoms) @ atoms

    def score(self, pairs: Pairs) -> np.ndarray:
        x, views = self._vectors(self._raw(pairs))
        codes = self._codes(x, views, self.arrays["atoms"])
        # Two images of one view have no first and second, so both orders count.
        swapped = np.where((views[:, 0] == views[:, 1])[:, None, None], codes[:, ::-1], codes)
        return (svm.decide(self.arrays, self._form(codes)) + svm.decide(self.arrays, self._form(swapped))) / 2
