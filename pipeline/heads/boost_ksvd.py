"""Boost K-SVD (Hsu and Huang) and plain K-SVD, as scikit-learn transformers. Atoms are rows."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from pipeline.heads.vectors import squared_distances, unit

PARTICLES, PARTICLE_ROUNDS = 8, 10
CODING_STEPS = 100
WORTH_A_BASIS = 24  # atoms; fewer are learned before the basis would be found
GROWTH_STEPS = 5  # for each size on the way; the atoms go on settling as later ones join


def _soft_threshold(x: np.ndarray, by: float) -> np.ndarray:
    return x - x.clip(-by, by)


def _descend(codes: np.ndarray, projections: np.ndarray, gram: np.ndarray, alpha: float, steps: int) -> np.ndarray:
    """Accelerated soft thresholding on eq. 8. For orthogonal atoms, its first step is eq. 10's code."""
    rate = 1 / max(float(np.linalg.eigvalsh(gram)[-1]), 1)
    ahead = codes
    for step in range(steps):
        previous, codes = codes, _soft_threshold(ahead + (projections - ahead @ gram) * rate, alpha * rate)
        ahead = codes + (codes - previous) * (step / (step + 3))
    return codes


def sparse_codes(x: np.ndarray, atoms: np.ndarray, alpha: float) -> np.ndarray:
    projections = x @ atoms.T
    return _descend(np.zeros_like(projections), projections, atoms @ atoms.T, alpha, CODING_STEPS)


def exhaustive_seed(residuals: np.ndarray) -> int:
    """Eq. 3: the sample with the greatest summed absolute correlation to all the others."""
    directions = unit(residuals)
    blocks = np.array_split(directions, len(directions) // 1024 + 1)
    return int(np.concatenate([np.abs(block @ residuals.T).sum(1) for block in blocks]).argmax())


def particle_seed(residuals: np.ndarray, random: np.random.RandomState) -> int:
    """Algorithm 1: the same search, by resampling a few particles in proportion to their correlation."""
    weights = np.ones(len(residuals))
    expected = np.zeros_like(residuals[0])
    for _ in range(PARTICLE_ROUNDS):
        chosen = random.choice(len(residuals), PARTICLES, p=weights / weights.sum())
        particles = residuals[chosen]
        # An atom has no sign, so the particles are turned one way before eq. 5 averages them.
        signs = np.where(particles @ (expected if expected.any() else particles[0]) < 0, -1, 1)
        expected = unit((weights[chosen] * signs).astype(residuals.dtype) @ particles)
        weights = np.abs(residuals @ expected).astype(float) + 1e-12  # eq. 4
    return int(weights.argmax())


def log_discriminative_ratio(codes: np.ndarray, same: np.ndarray) -> float:
    """Eq. 14 as a log, since it underflows: each positive's nearest positive against its nearest negative."""
    positives = codes[same].astype(float)
    within = squared_distances(positives, positives)
    np.fill_diagonal(within, np.inf)
    return float(logsumexp(squared_distances(positives, codes[~same]).min(1) - within.min(1)))


class KSVD(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Minimises ½‖x − code·atoms‖² + alpha·‖code‖₁ (eq. 8), starting from samples drawn at random.

    It stops when an update lowers that by less than the share `tol`, or after `max_iter` updates.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "seeding": [StrOptions({"particles", "exhaustive"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_components: int = 10,
        *,
        alpha: float = 0.1,
        tol: float = 1e-4,
        max_iter: int = 100,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        self._validate_params()
        x = validate_data(self, X, dtype=[np.float64, np.float32])
        self.n_iter_, self._energy = 0, float(np.vdot(x, x))
        self.components_ = self._learn(x, check_random_state(self.random_state))
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return sparse_codes(
            validate_data(self, X, dtype=[np.float64, np.float32], reset=False), self.components_, self.alpha
        )

    def _learn(self, x: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        atoms = unit(x[np.resize(random.permutation(len(x)), self.n_components)])
        self._settle(x, atoms, np.zeros((len(x), len(atoms)), x.dtype), self.max_iter)
        return atoms

    def _settle(self, x: np.ndarray, atoms: np.ndarray, codes: np.ndarray, most: int) -> np.ndarray:
        """Alternates coding with eq. 10's update of `atoms`, in place. Returns the codes."""
        last = np.inf
        for _ in range(most):
            self.n_iter_ += 1
            codes = _descend(codes, x @ atoms.T, atoms @ atoms.T, self.alpha, 4)
            usage, pull = codes.T @ codes, codes.T @ x
            for j in np.flatnonzero(usage.diagonal()):
                atom = pull[j] - usage[j] @ atoms + usage[j, j] * atoms[j]
                atoms[j] = atom / max(np.sqrt(atom @ atom), 1e-30)
            error = self._energy + np.vdot(usage @ atoms - 2 * pull, atoms)
            objective = error / 2 + self.alpha * np.abs(codes).sum()
            if last - objective < self.tol * objective:
                break
            last = objective
        return codes


class BoostKSVD(KSVD):
    """Algorithm 2: grows the dictionary one atom at a time, seeding each from what the others leave unexplained.

    `path_[k - 1]` is the dictionary as it stood with k atoms, for choosing a size by eq. 14.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        alpha: float = 0.1,
        seeding: str = "particles",
        tol: float = 1e-4,
        max_iter: int = 100,
        random_state: Any = None,
    ) -> None:
        super().__init__(n_components, alpha=alpha, tol=tol, max_iter=max_iter, random_state=random_state)
        self.seeding = seeding

    def _learn(self, x: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        # Atoms never leave the samples' span, so with few samples the work is done in its coordinates.
        basis = None
        if len(x) < x.shape[1] and self.n_components >= WORTH_A_BASIS:
            basis = np.linalg.qr(x.T)[0].T
            x = x @ basis.T
        atoms, codes, path = x[:0], x[:, :0], []
        for size in range(1, self.n_components + 1):
            residuals = x - codes @ atoms
            seed = particle_seed(residuals, random) if self.seeding == "particles" else exhaustive_seed(residuals)
            atoms, codes = np.r_[atoms, unit(residuals[None, seed])], np.pad(codes, ((0, 0), (0, 1)))
            codes = self._settle(
                x,
                atoms,
                codes,
                self.max_iter if size == self.n_components else min(GROWTH_STEPS, self.max_iter),
            )
            path.append(atoms)
        self.path_ = path if basis is None else [atoms @ basis for atoms in path]
        return self.path_[-1]
