import numpy as np
import pytest
from sklearn.decomposition import sparse_encode
from sklearn.utils.estimator_checks import parametrize_with_checks

from pipeline.heads.boost_ksvd import (
    KSVD,
    BoostKSVD,
    PaperBoostKSVD,
    exhaustive_seed,
    log_discriminative_ratio,
    sparse_codes,
)
from pipeline.heads.boost_ksvd.seeding import paper_particle_seed
from pipeline.heads.vectors import unit


@parametrize_with_checks([BoostKSVD(3), BoostKSVD(3, seeding="exhaustive"), KSVD(3), PaperBoostKSVD(2, max_iter=20)])
def test_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seeding", ["particles", "exhaustive"])
@pytest.mark.parametrize("seed", range(3))
def test_recovers_planted_orthogonal_atoms(seeding, seed):
    rng = np.random.default_rng(seed)
    atoms = np.linalg.qr(rng.normal(size=(40, 8)))[0].T
    codes = rng.normal(size=(1000, 8)) * (rng.random((1000, 8)) < 0.2)
    learner = BoostKSVD(8, seeding=seeding, random_state=seed).fit(codes @ atoms + rng.normal(0, 0.01, (1000, 40)))
    assert np.abs(atoms @ learner.components_.T).max(1).min() > 0.99
    assert [len(atoms) for atoms in learner.path_] == list(range(1, 9))


def test_codes_are_the_lassos():
    rng = np.random.default_rng(0)
    x, atoms = rng.normal(size=(20, 30)), unit(rng.normal(size=(10, 30)))
    assert sparse_codes(x, atoms, 0.5) == pytest.approx(sparse_encode(x, atoms, alpha=0.5), abs=1e-3)


def test_the_seed_is_the_sample_most_like_the_others():
    assert exhaustive_seed(np.array([[1.0, 0], [0, 1], [-1, -1], [0.9, 0.1], [0.1, 0.9]])) == 2


def test_the_ratio_survives_underflow():
    codes, same = np.array([[0.0], [100], [300]]), np.array([True, True, False])
    assert log_discriminative_ratio(codes, same) == pytest.approx(300**2 - 100**2)


@pytest.mark.parametrize("wrong", [{"n_components": 0}, {"alpha": -1}, {"max_iter": 1.5}, {"seeding": "best"}], ids=str)
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
        BoostKSVD(**wrong).fit(np.eye(3))


def test_the_papers_atoms_are_a_fixed_point_of_eq_10_at_every_size():
    x, alpha = unit(np.random.default_rng(0).normal(size=(60, 20)) * 0.8 ** np.arange(20)), 0.02
    learner = PaperBoostKSVD(5, alpha=alpha, tol=1e-5, random_state=0).fit(x)
    for atoms in learner.path_:
        projections = x @ atoms.T
        beta = np.where(np.abs(projections) > alpha, projections - alpha * np.sign(projections), 0)
        for j, atom in enumerate(atoms):
            left_by_others = x - np.delete(beta, j, 1) @ np.delete(atoms, j, 0)
            assert unit(beta[:, j] @ left_by_others / (beta[:, j] ** 2).sum()) == pytest.approx(atom, abs=2e-4)
    assert learner.transform(x) == pytest.approx(beta)
    assert learner.settled_ == [1, 2, 3, 4, 5]
    assert learner.set_params(max_iter=1).fit(x).settled_ == []


def test_the_papers_particles_carry_their_weights_over():
    """By eq. 6, the second round weighs its particles by the first's probabilities, and the third by both rounds'."""

    class FirstTwo:
        def choice(self, count, size, p):
            drawn_by.append(p)
            return np.array([0, 1])

    drawn_by, y = [], np.array([[2.0, 0], [0, 1], [1, 1]])
    assert paper_particle_seed(y, FirstTwo()) == 0
    # The weights are 1:1, then 4:1, then 64:1, so the expected sample is along (2, 1), (8, 1) and (128, 1).
    expected = np.array([[1, 1, 1], [4, 1, 3], [16, 1, 9], [256, 1, 129]])
    assert np.array(drawn_by[:4]) == pytest.approx(expected / expected.sum(1, keepdims=True))
