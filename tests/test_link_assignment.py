"""The one-to-one assignment, on scores that are made up."""

from itertools import product

import numpy as np
import pytest

from pipeline.inference.assignment import ScoredPairs, one_to_one, probabilities
from pipeline.inference.ordering import ranks
from pipeline.inference.site_scores import NEAREST


def scores(size, shared, seed=0, true=9.0):
    """Rivals have a heavy tail, and the more so in a crowded third. The first `shared` of the diagonal are true."""
    rng = np.random.default_rng(seed)
    crowded = np.outer(*2 * [np.arange(size) % 3 == 0])
    table = -4 + crowded + (0.5 + 0.3 * crowded) * rng.standard_t(9, (size, size))
    table[np.diag_indices(shared)] = rng.normal(true, 0.2 * (true + 3), shared)
    return table


def linked(table):
    rows, columns = np.indices(table.shape).reshape(2, -1)
    kept = (ranks(rows, table.ravel()) < NEAREST) | (ranks(columns, table.ravel()) < NEAREST)
    rows, columns = rows[kept], columns[kept]
    accepted = one_to_one(rows, columns, table[rows, columns], table.shape) > 0.5
    return list(zip(rows[accepted].tolist(), columns[accepted].tolist()))


@pytest.mark.parametrize(("size", "shared"), [(30, 15), (120, 60), (120, 120), (400, 40)])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.4, -2), (2, 12)])
def test_true_pairs_are_found_however_the_site_moves_the_scores(size, shared, scale, shift):
    links = linked(scale * scores(size, shared) + shift)
    right = sum(row == column < shared for row, column in links)
    assert right >= 0.9 * shared
    assert len(links) - right <= 1 + 0.04 * shared


@pytest.mark.parametrize("shift", [0, 12])
@pytest.mark.parametrize("size", [40, 150, 600])
def test_sides_that_share_nothing_get_no_links(size, shift):
    for seed in range(3):
        assert len(linked(scores(size, 0, seed) + shift)) < 0.01 * size


def test_tiny_lists_take_the_models_word():
    assert linked(np.array([[6.0]])) == [(0, 0)]
    assert linked(np.array([[-3.0]])) == []
    assert linked(np.array([[9.0, 8, -9], [8, -9, -9], [-9, -9, -1]])) == [(0, 1), (1, 0)]  # not greedy
    assert len(one_to_one(*np.zeros((3, 0), int), (2, 2))) == 0


def test_rivals_with_one_score_do_no_harm():
    assert linked(np.where(np.diag(np.arange(100) < 50), 30.0, -30.0)) == [(i, i) for i in range(50)]


@pytest.mark.parametrize(
    "table", [[[12, 11.6], [11.7, 12]], [[12, 12], [12, 12]], [[3, 2.5], [-9, 1]], [[9, 8], [-9, -9]]]
)
def test_probabilities_agree_with_a_count_of_every_matching(table):
    table = np.array(table, float)
    matchings = [m for m in np.reshape(list(product((0, 1), repeat=4)), (-1, 2, 2)) if max(*m.sum(0), *m.sum(1)) < 2]
    exact = np.average(matchings, 0, [np.exp((m * table).sum()) for m in matchings])
    pairs = ScoredPairs(*np.indices((2, 2)).reshape(2, -1), table.ravel(), (2, 2), 2)
    assert probabilities(pairs, table.ravel()) == pytest.approx(exact.ravel(), abs=0.02)
