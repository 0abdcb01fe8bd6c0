import numpy as np
import pytest
from sklearn.decomposition import sparse_encode
from sklearn.utils.estimator_checks import parametrize_with_checks

from pipeline.heads.boost_ksvd import KSVD, BoostKSVD, exhaustive_seed, log_discriminative_ratio, sparse_codes
from pipeline.heads.vectors import unit


@parametrize_with_checks([BoostKSVD(3), BoostKSVD(3, seeding="exhaustive"), KSVD(3)])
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
