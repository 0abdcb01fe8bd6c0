"""Eq. 3 to 7 and Algorithm 1: which of the (n, d) residuals becomes the next atom."""

import numpy as np

from pipeline.heads.vectors import unit

PARTICLES, ROUNDS = 8, 10  # as in the paper's experiments
EXPLAINED = 1e-6  # eq. 7's ε, as a share of the residuals' energy
TINY = 1e-12  # keeps a distribution valid where every residual is 0


def exhaustive_seed(residuals: np.ndarray) -> int:
    """Eq. 3: the sample with the greatest summed absolute correlation to all the others."""
    blocks = np.array_split(unit(residuals), len(residuals) // 1024 + 1)  # all at once would take n² of memory
    summed_correlation = np.concatenate([np.abs(block @ residuals.T).sum(1) for block in blocks])
    return int(summed_correlation.argmax())


def paper_particle_seed(residuals: np.ndarray, random: np.random.RandomState) -> int:
    """Algorithm 1 as written: the same search, by resampling a few particles in proportion to their correlation."""
    energy = np.vdot(residuals, residuals)
    weights = probabilities = np.full(len(residuals), 1 / len(residuals))
    for _ in range(ROUNDS):
        particles = random.choice(len(residuals), PARTICLES, p=probabilities)
        expected = unit(weights[particles] / weights[particles].sum() @ residuals[particles])  # eq. 5
        projections = residuals @ expected  # eq. 4
        magnitudes = np.abs(projections) + TINY
        probabilities = magnitudes / magnitudes.sum()
        weights = weights * probabilities  # eq. 6
        if energy - projections @ projections <= EXPLAINED * energy:  # eq. 7
            break
    return int(np.abs(unit(residuals) @ expected).argmax())


def particle_seed(residuals: np.ndarray, random: np.random.RandomState) -> int:
    """Our variant of Algorithm 1: a particle weighs as its latest correlation, in place of eq. 6's product."""
    weights = np.ones(len(residuals))
    expected = np.zeros_like(residuals[0])
    for _ in range(ROUNDS):
        chosen = random.choice(len(residuals), PARTICLES, p=weights / weights.sum())
        particles = residuals[chosen]
        # An atom has no sign, so the particles are turned one way before eq. 5 averages them.
        forward = expected if expected.any() else particles[0]
        signed_weights = weights[chosen] * np.where(particles @ forward < 0, -1, 1)
        expected = unit(signed_weights.astype(residuals.dtype) @ particles)
        weights = np.abs(residuals @ expected).astype(float) + TINY  # eq. 4
    return int(weights.argmax())
