"""One column of the graphical lasso's dual, against its optimality conditions."""

import numpy as np
import pytest

from structgraph.fast.glasso import rows
from structgraph.fast.glasso.bounds import Bounds
from structgraph.fast.glasso.pivoting import Dual
from structgraph.fast.glasso.sweep import PENDING, update_columns
from tests import oracle


def dual_of(S, alpha):
    p = len(S)
    radius = alpha * (1 - np.eye(p))
    return Dual(
        S.copy(),
        Bounds(S - radius, S + radius, 0.0),
        np.zeros((p, p)),
        np.zeros(p),
        np.ones(p),
        False,
    )


@pytest.mark.parametrize("first", [0, 3, 6])
@pytest.mark.parametrize("count", [6, 7, 8, 9])
def test_a_factor_that_keeps_its_leading_rows(first, count):
    W = oracle.covariance(oracle.clustered_samples(12))
    active = np.random.default_rng(0).permutation(12)
    ridge = np.linspace(0, 1, 12)
    L = np.full((12, 12), np.nan)
    assert rows.factor(W, active, 0, first, L, ridge, 0.5)
    assert rows.factor(W, active, first, count, L, ridge, 0.5)
    found = np.zeros(count)
    rows.solve(L, np.ones(count), count, found)
    K = (W + 0.5 * np.diag(ridge))[np.ix_(active[:count], active[:count])]
    np.testing.assert_allclose(K @ found, 1)


def test_an_indefinite_matrix_has_no_factor():
    W = 2 * np.ones((3, 3)) - np.eye(3)
    assert not rows.factor(W, np.arange(3), 0, 3, np.zeros((3, 3)), np.zeros(3), 0.0)


@pytest.mark.parametrize("alpha", [0.01, 0.1, 0.4])
def test_the_last_column_of_a_sweep_is_optimal_given_the_others(alpha):
    p = PENDING + 9
    dual = dual_of(oracle.covariance(oracle.clustered_samples(p)), alpha)
    change, degrees = update_columns(dual, 0, p, 0.0, 0.0, np.empty((p, p)))
    assert change > 0 and degrees == np.count_nonzero(dual.B)
    np.testing.assert_array_equal(dual.W, dual.W.T)
    column, lower, upper, beta = (A[-1, :-1] for A in (dual.W, *dual.bounds[:2], dual.B))
    assert 0 < np.count_nonzero(beta) < p - 1
    np.testing.assert_allclose(dual.W[:-1, :-1] @ beta, column, atol=1e-12)
    np.testing.assert_allclose(column[beta > 0], lower[beta > 0], atol=1e-12)
    np.testing.assert_allclose(column[beta < 0], upper[beta < 0], atol=1e-12)
    np.testing.assert_allclose(np.clip(column, lower, upper), column, atol=1e-12)


def test_descent_leaves_a_dense_column_within_its_slack():
    p = 60
    dual = dual_of(np.corrcoef(np.random.default_rng(0).standard_normal((p, 600))), 0.005)
    update_columns(dual, 0, p, 0.0, 1e-4, np.empty((p, p)))
    column, lower, upper, beta = (A[-1, :-1] for A in (dual.W, *dual.bounds[:2], dual.B))
    np.testing.assert_allclose(dual.W[:-1, :-1] @ beta, column, atol=1e-12)
    wanted = np.where(beta > 0, lower, np.where(beta < 0, upper, np.clip(column, lower, upper)))
    assert 1e-9 < np.abs(column - wanted).max() <= 1e-4
