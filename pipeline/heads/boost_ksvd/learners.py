"""Eq. 10's update of the atoms, and Algorithm 2, which grows a dictionary with it."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from pipeline.heads.boost_ksvd.coding import improve_codes, sparse_codes, thresholded_codes
from pipeline.heads.boost_ksvd.seeding import exhaustive_seed, paper_particle_seed, particle_seed
from pipeline.heads.vectors import unit

FLOATS = [np.float64, np.float32]
CODING_STEPS_AN_UPDATE = 4  # from the codes of the update before
GROWTH_UPDATES = 5  # for each size on the way; the atoms go on settling as later ones join
WORTH_A_BASIS = 24  # atoms; fewer are learned before the basis would be found


def _normalised(atom: np.ndarray) -> np.ndarray:
    return atom / max(np.sqrt(atom @ atom), 1e-30)  # for one row, several times as fast as `unit`


def _updated_atom(atoms: np.ndarray, j: np.intp, pull: np.ndarray, usage: np.ndarray) -> np.ndarray:
    """Eq. 10, normalised: the mean of what the other atoms leave of each sample, weighted by its code for atom j.

    With β that atom's (n,) codes, `pull` is β @ samples, and `usage` is β @ codes.
    """
    return _normalised(pull - usage @ atoms + usage[j] * atoms[j])


class KSVD(TransformerMixin, BaseEstimator):
    """Minimises ½‖x − code·atoms‖² + alpha·‖code‖₁ (eq. 8), starting from samples drawn at random.

    It stops when an update lowers that by less than the share `tol`, or after `max_iter` updates.
    """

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
        for name in ("n_components", "max_iter"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name in ("alpha", "tol"):
            check_scalar(getattr(self, name), name, Real, min_val=0)
        x = validate_data(self, X, dtype=FLOATS)
        self.n_iter_ = 0
        self.components_ = self._learn(x, check_random_state(self.random_state))
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.encode(validate_data(self, X, dtype=FLOATS, reset=False), self.components_, self.alpha)

    encode = staticmethod(sparse_codes)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"{type(self).__name__.lower()}{j}" for j in range(len(self.components_))], object)

    def _learn(self, x: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        atoms = unit(x[np.resize(random.permutation(len(x)), self.n_components)])
        self._settle(x, atoms, np.zeros((len(x), len(atoms)), x.dtype))
        return atoms

    def _settle(self, x: np.ndarray, atoms: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Alternates coding with the update of `atoms`, in place. Returns the codes."""
        growing = len(atoms) < self.n_components
        energy, last_objective = float(np.vdot(x, x)), np.inf
        for _ in range(min(GROWTH_UPDATES, self.max_iter) if growing else self.max_iter):
            self.n_iter_ += 1
            codes = improve_codes(codes, x, atoms, self.alpha, CODING_STEPS_AN_UPDATE)
            usage, pull = codes.T @ codes, codes.T @ x
            for j in np.flatnonzero(usage.diagonal()):
                atoms[j] = _updated_atom(atoms, j, pull[j], usage[j])
            squared_error = energy + np.vdot(usage @ atoms - 2 * pull, atoms)
            objective = squared_error / 2 + self.alpha * np.abs(codes).sum()
            if last_objective - objective < self.tol * objective:
                break
            last_objective = objective
        return codes


class BoostKSVD(KSVD):
    """Algorithm 2, made faster: grows the dictionary an atom at a time, seeding each from what the others leave.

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

    _particle_seed = staticmethod(particle_seed)
    _worth_a_basis = WORTH_A_BASIS

    def _learn(self, x: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        if self.seeding not in ("particles", "exhaustive"):
            raise ValueError(f"seeding is {self.seeding!r}. Give 'particles' or 'exhaustive'.")
        if len(x) < x.shape[1] and self.n_components >= self._worth_a_basis:
            # Atoms never leave the samples' span, so with few samples the work is done in its coordinates.
            basis = np.linalg.qr(x.T)[0].T
            self.path_ = [atoms @ basis for atoms in self._grow(x @ basis.T, random)]
        else:
            self.path_ = self._grow(x, random)
        return self.path_[-1]

    def _grow(self, x: np.ndarray, random: np.random.RandomState) -> list[np.ndarray]:
        atoms, codes, path = x[:0], x[:, :0], []
        for _ in range(self.n_components):
            residuals = x - codes @ atoms
            seed = self._particle_seed(residuals, random) if self.seeding == "particles" else exhaustive_seed(residuals)
            atoms = np.vstack([atoms, unit(residuals[seed])])
            codes = self._settle(x, atoms, np.pad(codes, ((0, 0), (0, 1))))
            path.append(atoms)
        return path


class PaperBoostKSVD(BoostKSVD):
    """Algorithms 1 and 2 with eq. 10's own codes. At each size, the atoms settle until eq. 10 leaves them in place.

    That is when it moves them by no more than `tol` on average. Atoms beyond what the samples support may circle for
    ever, so each size gets `max_iter` updates at most, and `settled_` lists the sizes that needed no more.
    """

    def __init__(
        self,
        n_components: int = 10,
        *,
        alpha: float = 0.01,
        seeding: str = "particles",
        tol: float = 1e-3,
        max_iter: int = 1000,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_components, alpha=alpha, seeding=seeding, tol=tol, max_iter=max_iter, random_state=random_state
        )

    encode = staticmethod(thresholded_codes)
    _particle_seed = staticmethod(paper_particle_seed)
    _worth_a_basis = 1

    def _learn(self, x: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        self.settled_: list[int] = []
        return super()._learn(x, random)

    def _settle(self, x: np.ndarray, atoms: np.ndarray, codes: np.ndarray) -> np.ndarray:
        # Moved all at once and all the way, two atoms each undo their whole overlap, and swing for ever. So each in
        # turn goes half way and is coded afresh, which has the same fixed points.
        codes = self.encode(x, atoms, self.alpha)
        for _ in range(self.max_iter):
            self.n_iter_ += 1
            movement = 0.0
            for j in np.flatnonzero(codes.any(0)):
                target = _updated_atom(atoms, j, codes[:, j] @ x, codes[:, j] @ codes)
                movement += float(np.linalg.norm(target - atoms[j]))
                atoms[j] = _normalised(atoms[j] + target)
                codes[:, j] = self.encode(x, atoms[j], self.alpha)
            if movement <= self.tol * len(atoms):
                self.settled_.append(len(atoms))
                break
        return codes
