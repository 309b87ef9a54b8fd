"""A column that repeats another must not sway what is found among the rest."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.preparing.copied_columns import _among, copied_columns

P = 20


def chain():
    X = np.random.default_rng(0).normal(size=(300, P))
    for j in range(1, P):
        X[:, j] += X[:, j - 1] / 2
    return X


def determined(X):
    return _among(np.cov(X.T), len(X))


def with_copies(X, decimals=15):
    return np.column_stack([X, np.round(1.8 * X[:, :2] + 32, decimals)])


@pytest.mark.parametrize("decimals", [1, 15])
@pytest.mark.parametrize(
    "estimator", [sg.GraphicalLasso(), sg.AttractiveGraph("auto"), sg.LatentGraphicalLasso()]
)
def test_copies_bring_no_false_edges(estimator, decimals):
    found = estimator.fit(with_copies(chain(), decimals)).adjacency_.toarray() != 0
    assert found.diagonal(1)[: P - 1].all() and found[0, P] and found[1, P + 1]
    assert np.triu(found[:P, :P], 2).sum() <= 3


def test_columns_that_are_all_much_alike_are_no_copies():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1)) + 1e-3 * rng.normal(size=(100, P))
    assert not copied_columns(np.cov(X.T)).any()
    assert np.flatnonzero(copied_columns(np.cov(with_copies(X).T))).tolist() == [P, P + 1]


@pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
def test_a_copy_is_no_hidden_factor():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2)) @ rng.normal(size=(2, P)) + rng.normal(size=(300, P))
    assert sg.LatentGraphicalLasso().fit(with_copies(X)).selection_["rank"].chosen == 2


@pytest.mark.filterwarnings("ignore::structgraph.DataWarning")
@pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
def test_rare_answers_that_coincide_are_no_hidden_factors():
    X = 1.0 * (np.random.default_rng(0).normal(size=(40, 150)) > 1.7)
    model = sg.LatentGraphicalLasso().fit(X[:, X.any(axis=0)])
    assert model.rank_ == 0
    assert model.result_.edges().empty


def false_edges(estimator, X):
    found = estimator.fit(X).adjacency_.toarray()[:P, :P] != 0
    assert found.diagonal(1).all()
    return np.triu(found, 2).sum()


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("n_questions", [1, 12])
def test_one_hot_columns_bring_no_false_edges(criterion, n_questions):
    answers = np.random.default_rng(1).integers(3, size=(300, n_questions))
    X = np.column_stack([chain(), np.eye(3)[answers].reshape(300, -1)])
    assert false_edges(sg.GraphicalLasso(criterion=criterion), X) <= 3


def test_the_extended_bic_does_not_score_a_copy():
    assert false_edges(sg.GraphicalLasso(criterion="ebic"), with_copies(chain())) <= 3


@pytest.mark.parametrize("seed", range(3))
def test_a_total_of_few_columns_does_not_fill_the_graph(seed):
    X = np.random.default_rng(seed).normal(size=(300, 8))
    for j in range(1, 8):
        X[:, j] += X[:, j - 1] / 2
    model = sg.GraphicalLasso().fit(np.column_stack([X, X.sum(axis=1)]))
    found = model.adjacency_.toarray()[:8, :8] != 0
    assert found.diagonal(1).all()
    assert np.triu(found, 2).sum() <= 3


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("n_totals", [1, 2, 5])
def test_rounded_totals_of_every_column_do_not_fill_the_graph(n_totals, criterion):
    totals = [parts.sum(axis=1) for parts in np.split(chain(), n_totals, axis=1)]
    exact = np.column_stack([chain(), *totals])
    rounded = exact.round(2)
    assert np.flatnonzero(determined(rounded)).tolist() == list(range(P, P + n_totals))
    model = sg.GraphicalLasso(criterion=criterion)
    # Rounding deals the rows into other folds, which may move the choice by one step of its grid.
    assert model.fit(rounded).alpha_ == pytest.approx(model.fit(exact).alpha_, rel=0.3)


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("p", [2, 10])
@pytest.mark.parametrize("parts", [[0], [0, 1]])
def test_a_copy_or_total_of_independent_columns_has_its_edges(parts, p, criterion):
    X = np.random.default_rng(0).normal(size=(200, p))
    X = np.column_stack([X, X[:, parts].sum(axis=1)]).round(2)
    found = sg.GraphicalLasso(criterion=criterion).fit(X).adjacency_.toarray() != 0
    assert np.flatnonzero(found[p]).tolist() == parts
    assert not found[2:p].any()


def test_a_slip_does_not_hide_a_total():
    X = np.column_stack([chain(), chain().sum(axis=1)])
    X[7, P] += 1
    assert false_edges(sg.GraphicalLasso(), X) <= 3


@pytest.mark.parametrize("rank", [1, 3, 10])
def test_no_column_of_a_few_factors_under_little_noise_is_a_total(rank):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, rank)) @ rng.normal(size=(rank, P))
    assert not determined(X + 1e-2 * rng.normal(size=X.shape)).any()


@pytest.mark.parametrize("missing", ["em", "pairwise"])
def test_gaps_hide_neither_a_copy_nor_a_total(missing):
    X = np.column_stack([with_copies(chain()), chain().sum(axis=1)])
    X[:, 2:P][np.random.default_rng(1).random((300, P - 2)) < 0.05] = np.nan
    assert false_edges(sg.GraphicalLasso(missing=missing), X) <= 3


def test_a_subtotal_is_no_hidden_factor():
    X = np.column_stack([chain(), chain()[:, [1, 5, 9]].sum(axis=1)])
    assert sg.LatentGraphicalLasso().fit(X).rank_ == 0
