"""Polychoric correlations, and the estimators that take them."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import ndtri
from scipy.stats import multivariate_normal

import structgraph as sg
from structgraph.preparing.polychoric import PRIOR_ROWS, polychoric
from structgraph.preparing.recoding import Recoding, margin_of


def normal_pair(rho, n, seed=0):
    return np.random.default_rng(seed).multivariate_normal([0, 0], [[1, rho], [rho, 1]], n)


def chain(n, p=8, seed=0):
    C = 0.6 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return np.random.default_rng(seed).multivariate_normal(np.zeros(p), C, n)


def pairs_of(X):
    X = np.asarray(X, dtype=float)
    scores = Recoding([margin_of(column, None) for column in X.T])(X)
    return polychoric(scores, None, len(X))


def correlations(X, weights=None, **options):
    model = sg.GraphicalLasso(2.0, correlation="polychoric", **options)
    return model.fit(X, sample_weight=weights).problem_.objective.terms[0].S


def rows_of(table):
    cells = np.indices(np.shape(table)).reshape(2, -1).T
    return np.repeat(cells, np.ravel(table), axis=0)


def log_likelihood(table, rho):
    """By SciPy's normal distribution function."""
    h, k = (
        np.r_[-9, ndtri(np.cumsum(margin)[:-1] / table.sum()), 9]
        for margin in (table.sum(axis=1), table.sum(axis=0))
    )
    law = multivariate_normal([0, 0], [[1, rho], [rho, 1]])
    quadrants = law.cdf(np.stack(np.meshgrid(h, k, indexing="ij"), axis=-1))
    cells = np.diff(np.diff(quadrants, axis=0), axis=1)
    return table[table > 0] @ np.log(np.maximum(cells[table > 0], 1e-300))


@pytest.mark.parametrize(
    "table",
    [
        [[40, 10], [15, 35]],
        [[960, 20], [20, 0]],
        [[50, 0], [20, 30]],
        [[994, 2], [2, 2]],
        [[0, 30], [70, 0]],
        [[30, 9, 0, 1], [12, 40, 11, 2], [0, 6, 25, 31]],
    ],
)
def test_it_maximises_the_likelihood_with_its_prior(table):
    table = np.array(table)
    best = minimize_scalar(
        lambda rho: -log_likelihood(table, rho) - PRIOR_ROWS / 2 * np.log(1 - rho**2),
        bounds=(-0.99999, 0.99999),
        options={"xatol": 1e-8},
    ).x
    pairs = pairs_of(rows_of(table))
    assert pairs.correlations[0, 1] == pytest.approx(best, abs=1e-5)
    gain = log_likelihood(table, best) - log_likelihood(table, 0)
    worth = -2 * gain / np.log(1 - best**2) / table.sum()
    assert pairs.information[0, 1] == pytest.approx(worth, rel=1e-2)


@pytest.mark.parametrize("rho", [-0.8, 0.0, 0.6, 0.97])
def test_every_kind_of_column_gives_the_correlation_behind_it(rho):
    Z = normal_pair(rho, 20_000)
    kinds = [
        lambda z: z > 0.5,
        lambda z: np.digitize(z, [-1.5, -1, 0, 1.2]),
        np.exp,
        lambda z: np.maximum(z - 0.3, 0) ** 3,  # mostly zeros
    ]
    X = np.column_stack([kind(z) for z in Z.T for kind in kinds])
    np.testing.assert_allclose(pairs_of(X).correlations[:4, 4:], rho, atol=0.03)


def test_information_is_the_inverse_of_the_variance_under_independence():
    X = np.random.default_rng(0).random((2000, 60)) < np.repeat([0.5, 0.08], 30)
    pairs = pairs_of(X)
    squares = pairs.correlations**2 * pairs.information * len(X)
    for block in squares[:30, :30], squares[:30, 30:], squares[30:, 30:]:
        assert block[np.triu_indices(30, 1)].mean() == pytest.approx(1, abs=0.2)
    assert pairs.information[0, 1] == pytest.approx(4 / np.pi**2, rel=0.02)


def test_gaps_weights_and_containers():
    Z = chain(3000)
    X = np.digitize(Z, [-0.5, 0.2, 1.3])
    clean = correlations(X)
    np.testing.assert_allclose(clean, np.corrcoef(Z.T), atol=0.05)

    words = pd.CategoricalDtype(["never", "seldom", "often", "always"], ordered=True)
    frame = pd.DataFrame(words.categories.to_numpy()[X]).astype(words)
    np.testing.assert_allclose(correlations(frame), clean)
    np.testing.assert_allclose(correlations(X[::-1, ::-1]), clean[::-1, ::-1], atol=1e-7)

    rng = np.random.default_rng(1)
    with_gaps = frame.mask(rng.random(X.shape) < 0.2)
    found = correlations(with_gaps, missing="pairwise")
    assert found[0, 1] == pytest.approx(correlations(with_gaps[[0, 1]].dropna())[0, 1])

    weights = np.where(X[:, 0] == X[:, 1], 3, 1)
    repeated = rng.permutation(np.repeat(X, weights, axis=0))
    np.testing.assert_allclose(correlations(X, weights), correlations(repeated), atol=2e-3)


def test_a_pair_that_is_never_seen_together_gets_no_edge():
    X = (chain(400) > 0).astype(float)
    X[:200, 0] = X[200:, 1] = np.nan
    with pytest.warns(sg.DataWarning, match="too few rows"):
        model = sg.GraphicalLasso(correlation="polychoric", missing="pairwise").fit(X)
    assert model.adjacency_[0, 1] == 0 and model.adjacency_[3, 4] > 0


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("shares", [0.5, 0.01, np.geomspace(0.004, 0.5, 15)], ids=np.size)
def test_independent_items_have_no_edge(shares, criterion):
    X = np.random.default_rng(3).random((1000, 15)) < shares
    model = sg.GraphicalLasso(correlation="polychoric", criterion=criterion).fit(X)
    assert model.adjacency_.nnz == 0


def test_the_score_is_the_density_of_the_scores_and_prefers_the_true_strength():
    Z = normal_pair(0.6, 40_000)
    X = (Z > [1.0, -0.3]).astype(float)
    train, test = X[:20_000], X[20_000:]
    models = [sg.GraphicalLasso(a, correlation="polychoric").fit(train) for a in (0, 0.1, 0.3)]
    assert np.argsort([model.score(test) for model in models]).tolist() == [2, 1, 0]
    scores = (test - train.mean(axis=0)) / train.std(axis=0)
    expected = multivariate_normal([0, 0], np.corrcoef(train.T)).logpdf(scores)
    np.testing.assert_allclose(models[0].score_samples(test), expected, atol=5e-3)
    alone = models[0].score_samples([[test[0, 0], np.nan]])
    np.testing.assert_allclose(alone, multivariate_normal(0, 1).logpdf(scores[0, 0]))


@pytest.mark.parametrize(
    "estimator",
    [
        sg.GraphicalLasso(criterion="ebic"),
        sg.AttractiveGraph(),
        sg.LatentGraphicalLasso(0.05, rank=1),
        sg.LaplacianGraph(signs="learn"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_estimator_finds_the_chain(estimator):
    X = chain(1500) > np.linspace(-0.8, 0.8, 8)
    model = estimator.set_params(correlation="polychoric").fit(X)
    assert (model.adjacency_.diagonal(1) > 0).all()
    assert np.isfinite(model.score(X))


def test_gfa_is_fitted_to_the_polychoric_matrix():
    X = chain(1500) > np.linspace(-0.8, 0.8, 8)
    model = sg.GFA(rank=3, rho=0.01, correlation="polychoric").fit(X)
    given = sg.GFA(rank=3, rho=0.01, covariance="precomputed").fit(correlations(X))
    np.testing.assert_allclose(model.precision_, given.precision_, atol=1e-4)
    assert model.adjacency_.nnz and np.isfinite(model.score(X))


def test_more_items_than_rows_and_copied_items():
    X = np.random.default_rng(0).random((25, 30)) < 0.4
    X[:, 1] = X[:, 0]
    model = sg.GraphicalLasso(0.3, correlation="polychoric").fit(X)
    assert set(model.result_.edges().iloc[0, :2]) == {0, 1}


def test_ranks_past_the_dense_limit_estimate_the_same_copula():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((150, 10_002))
    Z[:, 1:40:2] = 0.9 * Z[:, 0:40:2] + np.sqrt(0.19) * Z[:, 1:40:2]
    X = np.exp(3 * Z)
    model = sg.GraphicalLasso(0.6, correlation="spearman").fit(X)
    small = sg.GraphicalLasso(0.6, correlation="spearman").fit(X[:, :40])
    assert model.adjacency_.nnz == small.adjacency_.nnz == 40
    weights = model.adjacency_[:40, :40].data
    np.testing.assert_allclose(weights, small.adjacency_.data, atol=0.03)
    assert np.isfinite(model.score(X[:5]))
    assert "matrix" not in vars(model.result_)  # which would be dense
    with pytest.raises(sg.InputError, match="spearman"):
        sg.GraphicalLasso(0.6, correlation="polychoric").fit(X)
