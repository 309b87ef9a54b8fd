"""Where there is nothing, the estimators find nothing."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import null_space, toeplitz

import structgraph as sg


def chain(rng, n, p):
    return rng.standard_normal((n, p)) @ np.linalg.cholesky(toeplitz(0.6 ** np.arange(p))).T


def off_the_chain(model):
    return np.count_nonzero(np.triu(model.adjacency_.toarray(), 2))


def on_the_chain(model):
    return np.count_nonzero(model.adjacency_.diagonal(1))


def without_level(X):
    return X - X.mean(axis=1, keepdims=True)


CONSTANT_SUMS = {
    "centred": without_level,
    "rounded": lambda X: without_level(X).round(2),
    "scaled since": lambda X: without_level(X) * np.geomspace(1, 100, X.shape[1]),
    "shares": lambda X: (8 + X) / (8 + X).sum(axis=1, keepdims=True),
}


@pytest.mark.parametrize("kind", CONSTANT_SUMS)
def test_a_constant_sum_joins_no_nodes(kind):
    model = sg.GraphicalLasso().fit(CONSTANT_SUMS[kind](chain(np.random.default_rng(0), 400, 25)))
    assert on_the_chain(model) == 24
    assert off_the_chain(model) <= 4


@pytest.mark.parametrize(
    "model",
    [
        sg.GraphicalLasso(0.1),
        sg.GraphicalLasso(0.1, nu=5),
        sg.GraphicalLasso(0.1, missing="em"),
        sg.GraphicalLasso(0.1, missing="pairwise"),
        sg.GraphicalLasso(0.1, covariance="precomputed", n_samples=3000),
        sg.GraphicalLasso(criterion="ebic"),
        sg.LatentGraphicalLasso(0.1, 1.0),
    ],
    ids=repr,
)
def test_independent_columns_with_a_constant_sum(model):
    rng = np.random.default_rng(0)
    X = without_level(rng.standard_normal((3000, 6)) * np.geomspace(1, 3, 6))
    if model.missing != "raise":
        X[rng.random(X.shape) < 0.02] = np.nan
    assert model.fit(np.cov(X.T) if model.covariance else X).adjacency_.nnz == 0


def test_rows_without_a_level_are_scored_on_their_own_subspace():
    X = without_level(chain(np.random.default_rng(0), 300, 8))
    model = sg.GraphicalLasso(0.05).fit(X[:200])
    for seen in np.arange(8) >= 0, np.arange(8) >= 2:
        basis = null_space(np.ones((1, seen.sum())))
        law = stats.multivariate_normal(cov=basis.T @ model.covariance_[seen][:, seen] @ basis)
        expected = law.logpdf((X[200:] - model.location_)[:, seen] @ basis)
        np.testing.assert_allclose(model.score_samples(np.where(seen, X[200:], np.nan)), expected)
