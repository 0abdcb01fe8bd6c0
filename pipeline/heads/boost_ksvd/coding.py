"""Eq. 8 to 10: the sparse codes of samples over given atoms."""

import numpy as np

CODING_STEPS = 100


def _soft_threshold(x: np.ndarray, by: float) -> np.ndarray:
    return x - x.clip(-by, by)


def thresholded_codes(x: np.ndarray, atoms: np.ndarray, alpha: float) -> np.ndarray:
    """Eq. 10's β: each projection, moved towards 0 by `alpha`. It minimises eq. 8 where the atoms are orthogonal."""
    return _soft_threshold(x @ atoms.T, alpha)


def improve_codes(codes: np.ndarray, x: np.ndarray, atoms: np.ndarray, alpha: float, steps: int) -> np.ndarray:
    """Steps of accelerated soft thresholding (FISTA) on eq. 8, from `codes`."""
    projections, gram = x @ atoms.T, atoms @ atoms.T
    rate = 1 / max(float(np.linalg.eigvalsh(gram)[-1]), 1)
    ahead = codes
    for step in range(steps):
        downhill = projections - ahead @ gram
        previous, codes = codes, _soft_threshold(ahead + downhill * rate, alpha * rate)
        momentum = step / (step + 3)
        ahead = codes + (codes - previous) * momentum
    return codes


def sparse_codes(x: np.ndarray, atoms: np.ndarray, alpha: float) -> np.ndarray:
    """The codes that minimise eq. 8, the lasso, for any atoms."""
    zeros = np.zeros((len(x), len(atoms)), np.result_type(x, atoms))
    return improve_codes(zeros, x, atoms, alpha, CODING_STEPS)
