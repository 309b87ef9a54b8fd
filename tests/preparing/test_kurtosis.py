"""Heavy tails add to what chance can give, and the extended BIC must charge for that."""

import numpy as np
import pytest
from scipy.signal import lfilter

import structgraph as sg
from structgraph.preparing.kurtosis import relative_kurtosis
from structgraph.preparing.table import partial_table


def kurtosis(X, weights=None):
    columns = tuple(range(X.shape[1]))
    return relative_kurtosis(partial_table(X, columns, "pairwise", False, weights))


def of_two_sizes(rng, n, p):
    """A tenth of the rows have nine times the variance, so the kurtosis is 9 / 1.8 ** 2."""
    sizes = np.where(rng.permutation(n) < n / 10, 3.0, 1.0)
    return rng.normal(size=(n, p)) * sizes[:, None]


@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize("unit", [1.0, 1e-90, 1e90])
def test_rows_of_two_sizes_have_their_known_kurtosis(gaps, unit):
    rng = np.random.default_rng(0)
    X = unit * of_two_sizes(rng, 20_000, 20)
    X[rng.random(X.shape) < gaps] = np.nan
    assert kurtosis(X) == pytest.approx(9 / 1.8**2, rel=0.05)


def test_tails_show_with_fewer_rows_than_columns():
    """So few rows leave only a cautious bound."""
    assert 1.25 < kurtosis(of_two_sizes(np.random.default_rng(0), 100, 400)) < 9 / 1.8**2


def test_rows_count_by_their_weights():
    X = of_two_sizes(np.random.default_rng(0), 2000, 100)
    is_large = X.std(axis=1) > 2
    assert kurtosis(X, np.where(is_large, 1e-6, 1.0)) == 1


@pytest.mark.parametrize("shape", [(30, 2), (40, 300), (300, 20), (5000, 5), (50, 1200)])
def test_normal_rows_seldom_have_any(shape):
    rng = np.random.default_rng(0)
    tables = (rng.normal(size=shape) + rng.normal(size=(shape[0], 1)) for _ in range(20))
    assert sum(kurtosis(X) > 1 for X in tables) <= 1


def test_skew_and_a_copied_wild_cell_are_no_tails():
    X = np.random.default_rng(0).normal(size=(3000, 12))
    assert kurtosis(np.exp(X)) == 1
    X[7, 0] = 1e4
    X[:, 1] = 2 * X[:, 0]
    assert kurtosis(X) == 1


def a_walk(shocks):
    return shocks.cumsum(axis=1)


def a_weak_chain(shocks):
    return lfilter([1], [1, -0.6], shocks, axis=1)


@pytest.mark.parametrize(
    ("model", "chain"),
    [
        (sg.LaplacianGraph("auto", standardize=False), a_walk),
        (sg.GraphicalLasso(criterion="ebic"), a_weak_chain),
    ],
)
@pytest.mark.filterwarnings("ignore::structgraph.DataWarning")
def test_the_extended_bic_does_not_take_tails_for_edges(model, chain):
    """The false edges are at most those of the same rows without tails, and one more a draw."""
    n_draws = 8
    n_false = {False: 0, True: 0}
    for seed in range(n_draws):
        rng = np.random.default_rng(seed)
        X = chain(rng.normal(size=(2000, 20)))
        sizes = np.sqrt(4 / rng.chisquare(4, (len(X), 1)))
        for has_tails in n_false:
            edges = model.fit(X * sizes if has_tails else X).adjacency_.toarray() != 0
            assert edges.diagonal(1).all()
            n_false[has_tails] += np.triu(edges, 2).sum()
    assert n_false[True] <= n_false[False] + n_draws
