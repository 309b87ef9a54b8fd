"""A column that repeats another must not sway what is found among the rest."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.preparing.copied_columns import copied_columns

P = 20


def chain():
    X = np.random.default_rng(0).normal(size=(300, P))
    for j in range(1, P):
        X[:, j] += X[:, j - 1] / 2
    return X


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


@pytest.mark.parametrize("missing", ["em", "pairwise"])
def test_gaps_hide_neither_a_copy_nor_a_total(missing):
    X = np.column_stack([with_copies(chain()), chain().sum(axis=1)])
    X[:, 2:P][np.random.default_rng(1).random((300, P - 2)) < 0.05] = np.nan
    assert false_edges(sg.GraphicalLasso(missing=missing), X) <= 3


def test_a_subtotal_is_no_hidden_factor():
    X = np.column_stack([chain(), chain()[:, [1, 5, 9]].sum(axis=1)])
    assert sg.LatentGraphicalLasso().fit(X).rank_ == 0
