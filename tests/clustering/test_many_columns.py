"""Past 1,000 columns, near neighbours take the place of the connected fit."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import structgraph as sg
from structgraph._util import inputs
from structgraph.clustering.hubs import balanced_weights, candidate_edges
from structgraph.clustering.neighbours import nearest_neighbours, neighbour_weights


def sectors(p, k, n, strength):
    rng = np.random.default_rng(0)
    labels = np.arange(p) % k
    common = strength * rng.normal(size=(n, k))[:, labels] + 0.7 * rng.normal(size=(n, 1))
    return common * rng.uniform(0.5, 1.5, p) + rng.normal(size=(n, p)), labels


def test_quality_does_not_jump_where_the_method_changes():
    X, labels = sectors(1001, 8, 200, 0.45)
    dense = sg.KComponentGraph(8).fit(X[:, :1000]).node_labels_
    fitted = sg.KComponentGraph().fit(X)
    assert fitted.n_components_ == 8
    score = adjusted_rand_score(labels, fitted.node_labels_)
    assert 0.9 < adjusted_rand_score(labels[:1000], dense) < score + 0.02
    assert fitted.adjacency_.sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_the_order_of_many_columns_does_not_matter():
    X, _ = sectors(1001, 10, 60, 0.5)
    order = np.random.default_rng(0).permutation(1001)
    labels = sg.KComponentGraph(10).fit(X).node_labels_
    shuffled = sg.KComponentGraph(10).fit(X[:, order]).node_labels_
    assert adjusted_rand_score(labels[order], shuffled) == 1


def test_more_columns_than_a_dense_fit_could_hold(monkeypatch):
    monkeypatch.setattr(inputs, "MAX_NODES", 1000)
    X, labels = sectors(1020, 6, 40, 3.0)
    assert adjusted_rand_score(labels, sg.KComponentGraph().fit(X).node_labels_) > 0.95
    with pytest.raises(sg.InputError, match="limit for dense matrices"):
        sg.KComponentGraph(1).fit(X)


def test_a_common_factor_makes_no_hubs():
    X, _ = sectors(600, 1, 300, 1.0)
    points = (X / X.std(axis=0)).T
    plain = neighbour_weights(nearest_neighbours(points), np.ones(600)).sum(axis=1)
    assert balanced_weights(points).sum(axis=1).max() < plain.max() / 4


def test_candidates_connect_each_cluster_and_stay_within_it():
    points = np.random.default_rng(0).normal(size=(302, 3))
    points[:150] += 100  # so that no neighbour joins the two halves of the first cluster
    mask = candidate_edges(points, [np.arange(300), np.arange(300, 302)])
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(points @ points.T), [sg.Support(mask)]).solve()
    assert fit.labels.tolist() == [0] * 300 + [1] * 2
