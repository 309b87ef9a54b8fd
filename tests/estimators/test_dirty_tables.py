"""A wild value, or rows that were entered twice, must not decide the whole graph."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

import structgraph as sg
from structgraph._util.wild_values import wild_cells
from structgraph.preparing.copies import with_copies_as_weights
from structgraph.preparing.table import full_table

P = 10


def chain(seed=0):
    precision = np.eye(P) - 0.4 * (np.eye(P, k=1) + np.eye(P, k=-1))
    return np.random.default_rng(seed).multivariate_normal(
        np.zeros(P), np.linalg.inv(precision), 400
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_cells", [1, 3])
def test_a_wild_value_costs_only_its_own_node_s_edges(seed, n_cells):
    X = chain(seed)
    X[5 : 5 + n_cells, 3] = 999
    with pytest.warns(sg.DataWarning, match="row 5 of column 3"):
        links = sg.GraphicalLasso().fit(X).adjacency_.diagonal(1)
    assert np.delete(links, [2, 3]).all()
    with pytest.warns(sg.DataWarning, match="row 5 of column 3"):
        sg.edge_tests(X)


def test_rare_answers_are_no_codes():
    X = np.zeros((400, 2))
    X[:8] = [1, 1]
    X[:4] = [1, 2]
    assert not wild_cells(X)


def test_a_stacked_table_gives_the_graph_of_one_copy():
    X = chain()
    stacked = np.random.default_rng(0).permutation(np.tile(X, (3, 1)))
    once = sg.GraphicalLasso().fit(X)
    np.testing.assert_allclose(
        sg.GraphicalLasso().fit(stacked).precision_, once.precision_, atol=1e-5
    )
    np.testing.assert_allclose(sg.edge_tests(stacked).p_value, sg.edge_tests(X).p_value, rtol=1e-6)


@pytest.mark.parametrize("p", [4, 10, 30])
def test_rows_that_coincide_by_chance_are_kept(p):
    rng = np.random.default_rng(0)
    answers = 1.0 * (2 * rng.normal(size=(2000, 1)) + rng.normal(size=(2000, p)) > 1)
    with_holidays = rng.normal(size=(2000, p)) * (rng.random((2000, 1)) < 0.9)
    for X in answers, with_holidays:
        table = full_table(X, tuple(range(p)), "raise", drop_holidays=False)
        assert len(with_copies_as_weights(table).rows) == len(X)


def test_dummies_do_not_hide_that_a_table_was_stacked():
    dummies = np.eye(P + 1)[np.random.default_rng(0).integers(P + 1, size=len(chain())), 1:]
    X = np.column_stack([chain(), dummies])
    table = full_table(np.tile(X, (3, 1)), tuple(range(2 * P)), "raise", drop_holidays=False)
    np.testing.assert_array_equal(with_copies_as_weights(table).rows, X)


@pytest.mark.parametrize("seed", [1, 2])
def test_wild_cells_hide_no_clusters_of_rows(seed):
    X, _ = make_blobs(300, 4, centers=3, random_state=seed)
    X[[0, 1], [0, 2]] = 1e4, -1e6
    assert sg.GraphClustering().fit(X).n_clusters_ == 3
