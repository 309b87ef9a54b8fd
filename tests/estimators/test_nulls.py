"""Where there is nothing, the estimators find nothing."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import null_space, toeplitz
from scipy.signal import lfilter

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
        sg.GraphicalLasso(correlation="spearman"),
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


GAPS = {
    "short columns": lambda rng: (np.arange(400)[:, None] >= 25) & (np.arange(15) < 4),
    "scattered": lambda rng: rng.random((400, 15)) < 0.5,
}


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("missing", ["pairwise", "em"])
@pytest.mark.parametrize("gaps", GAPS)
def test_noise_with_gaps_has_no_edges(gaps, missing, criterion):
    rng = np.random.default_rng(0)
    model = sg.GraphicalLasso(missing=missing, criterion=criterion)
    tables = [np.where(GAPS[gaps](rng), np.nan, X) for X in rng.standard_normal((3, 400, 15))]
    assert np.median([model.fit(X).adjacency_.nnz for X in tables]) == 0


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("missing", ["pairwise", "em"])
def test_short_columns_of_noise_neither_gain_edges_nor_hide_others(missing, criterion):
    rng = np.random.default_rng(0)
    X = np.c_[chain(rng, 600, 12) + rng.standard_normal((600, 12)), rng.standard_normal((600, 3))]
    X[15:, 12:] = np.nan
    W = sg.GraphicalLasso(missing=missing, criterion=criterion).fit(X).adjacency_.toarray()
    assert W.diagonal(1)[:11].all()
    assert np.count_nonzero(W[12:]) <= 2


@pytest.mark.parametrize("missing", ["pairwise", "em"])
@pytest.mark.parametrize(
    "model", [sg.GraphicalLasso(0.05), sg.AttractiveGraph(), sg.LaplacianGraph()], ids=repr
)
def test_columns_never_seen_together_get_no_edge(model, missing):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 1)) + rng.standard_normal((600, 7))
    X[:300, :3] = X[300:, 4:] = np.nan
    with pytest.warns(sg.DataWarning, match="no edge"):
        W = model.set_params(missing=missing).fit(X).adjacency_.toarray()
    assert not W[:3, 4:].any()
    assert W[3, :3].all() and W[3, 4:].all()


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("persistent", [6, 20])
def test_independent_series_have_no_edges(persistent, criterion):
    X = np.random.default_rng(0).standard_normal((400, 20))
    X[:, :persistent] = lfilter([1], [1, -0.9], X[:, :persistent], axis=0)
    assert sg.GraphicalLasso(criterion=criterion).fit(X[100:]).adjacency_.nnz == 0


@pytest.mark.parametrize("persistence", [0.0, 0.8])
def test_noise_has_stable_edges_but_none_with_a_low_q_value(persistence):
    rng = np.random.default_rng(0)
    X = np.c_[chain(rng, 600, 5), rng.standard_normal((600, 15))]
    edges = sg.edge_stability(sg.AttractiveGraph(), lfilter([1], [1, -persistence], X, axis=0), 40)
    is_true = (edges.target == edges.source + 1) & (edges.target < 5)
    assert (edges.stability[~is_true] >= 0.9).sum() > 3
    assert ((edges.q_value <= 0.05) == is_true).all()


@pytest.mark.filterwarnings("ignore:One value holds")
@pytest.mark.parametrize("nu", [None, 3])
@pytest.mark.parametrize("model", [sg.GFA(), sg.LatentGraphicalLasso()], ids=repr)
def test_noise_has_no_factor(model, nu):
    X = sg.datasets.Planted(np.eye(12), np.zeros(12), 0).sample(300, nu=nu)
    assert model.fit(X).rank_ == 0


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_slow_series_have_hidden_factors_only_if_they_are_related(strength):
    ranks = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        shocks = rng.standard_normal((300, 20)) + strength * rng.standard_normal((300, 1))
        X = lfilter([1], [1, -0.9], shocks, axis=0)
        ranks.append(sg.LatentGraphicalLasso(0.3).fit(X).rank_)
    assert np.count_nonzero(ranks) == strength * len(ranks)
