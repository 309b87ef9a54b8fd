"""Columns with at most one factor are one cluster, and the same kind with two factors is two."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score

import structgraph as sg

pytestmark = pytest.mark.filterwarnings("ignore::structgraph.DataWarning")

P = 18
HALVES = np.arange(P) % 2


def factors(rng, n, count):
    loadings = rng.uniform(0.5, 0.85, P) if count else np.zeros(P)
    common = rng.normal(size=(n, 2))[:, HALVES * (count == 2)]
    return loadings * common + np.sqrt(1 - loadings**2) * rng.normal(size=(n, P))


def yes_no(rng, X):
    return np.greater(X, rng.uniform(-1.3, 1.3, P)).astype(float)


def five_points(rng, X):
    return np.clip(np.round(X + rng.uniform(-1.8, 1.8, P)), -2, 2)


def with_memory(rng, X):
    return lfilter([1], [1, -0.9], X, axis=0)


def with_gaps(rng, X):
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


def tails_and_gaps(rng, X):
    return with_gaps(rng, X / np.sqrt(rng.chisquare(4, (len(X), 1))))


def memory_and_gaps(rng, X):
    return with_gaps(rng, with_memory(rng, X))


def short_columns(rng, X):
    X[60:, :6] = np.nan
    return X


@pytest.mark.parametrize(
    ("spoil", "n", "options"),
    [
        (yes_no, 1500, {}),
        (yes_no, 10_000, {}),
        (yes_no, 1500, {"correlation": "spearman"}),
        (five_points, 2000, {}),
        (with_memory, 400, {}),
        (with_gaps, 400, {"missing": "em"}),
        (tails_and_gaps, 400, {"missing": "pairwise"}),
        (memory_and_gaps, 400, {"missing": "pairwise"}),
        (short_columns, 400, {"missing": "pairwise"}),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_only_a_second_factor_gives_clusters(spoil, n, options, seed):
    rng = np.random.default_rng(seed)
    model = sg.KComponentGraph(**options)
    for count in 0, 1:
        assert model.fit(spoil(rng, factors(rng, n, count))).n_components_ == 1
    assert adjusted_rand_score(HALVES, model.fit(spoil(rng, factors(rng, n, 2))).node_labels_) == 1


@pytest.mark.parametrize("seed", range(3))
def test_random_walks_are_judged_by_their_steps(seed):
    rng = np.random.default_rng(seed)
    walks = [factors(rng, 400, count).cumsum(axis=0) for count in range(3)]
    assert [sg.KComponentGraph().fit(X).n_components_ > 1 for X in walks] == [False, False, True]


@pytest.mark.parametrize("seed", range(5))
def test_memory_in_some_columns_does_not_group_them(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 30))
    X[:, :10] = with_memory(rng, X[:, :10])
    assert sg.KComponentGraph().fit(X).n_components_ == 1


def test_rows_of_little_weight_are_little_evidence():
    X = np.random.default_rng(0).normal(size=(1000, P))
    weights = np.where(np.arange(1000) % 25 == 0, 1.0, 1e-3)
    assert sg.KComponentGraph().fit(X, sample_weight=weights).n_components_ == 1


def test_a_covariance_is_judged_by_its_samples():
    rng = np.random.default_rng(0)
    noise = np.corrcoef(factors(rng, 100, 0).T)
    assert sg.KComponentGraph(covariance="precomputed", n_samples=100).fit(noise).n_components_ == 1
    groups = np.corrcoef(factors(rng, 500, 2).T)
    with pytest.warns(sg.DataWarning, match="Pass n_samples"):
        assert sg.KComponentGraph(covariance="precomputed").fit(groups).n_components_ == 2


def centred(X):
    return X - X.mean(axis=1, keepdims=True)


def shares(X):
    amounts = np.exp(0.2 * X + np.linspace(0, 2, P))
    return amounts / amounts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(("close", "n"), [(centred, 600), (centred, 5000), (shares, 600)])
@pytest.mark.parametrize("seed", range(3))
def test_a_constant_sum_makes_no_groups_and_hides_none(close, n, seed):
    rng = np.random.default_rng(seed)
    model = sg.KComponentGraph()
    for count in 0, 1:
        X = close(factors(rng, n, count) * rng.uniform(0.8, 1.25, P))
        assert model.fit(X).n_components_ == 1
    assert adjusted_rand_score(HALVES, model.fit(close(factors(rng, n, 2))).node_labels_) == 1


def test_a_faint_contrast_under_a_constant_sum_needs_a_gap_in_its_loadings():
    rng = np.random.default_rng(0)
    model = sg.KComponentGraph(covariance="precomputed", n_samples=5000)
    counts = []
    for loadings in np.linspace(-0.4, 0.4, P), 0.25 * (2 * HALVES - 1):
        X = centred(loadings * rng.normal(size=(5000, 1)) + rng.normal(size=(5000, P)))
        counts.append(model.fit(np.cov(X.T)).n_components_)
    assert counts == [1, 2]
