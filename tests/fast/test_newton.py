"""Inputs that are hard on the active set."""

import numpy as np
import pytest

import structgraph as sg
from structgraph import datasets
from structgraph.fast.laplacian import quadratic
from tests import oracle


def test_the_nearest_graph_may_isolate_nodes():
    L0 = np.pad(datasets.k_component_graph(20, 2).matrix, (0, 3))
    fit = sg.Problem(sg.Laplacian(), sg.Nearest(L0)).solve()
    assert fit.labels.max() + 1 == 5
    np.testing.assert_allclose(fit.laplacian, L0, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_near_copies(seed):
    X = oracle.clustered_samples(8, seed=seed)
    X[:, 1] = X[:, 0] + 3e-3 * X[:, 1]
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X))
    oracle.assert_stationary(problem, problem.solve())


@pytest.mark.parametrize("constraints", [[], [sg.Degree(1.0)]])
def test_weakly_coupled_clusters_across_several_panels(constraints):
    X = oracle.clustered_samples(540, 1000, groups=9)
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), constraints).solve()
    L, S = fit.laplacian, oracle.covariance(X)
    slack = S - np.linalg.inv(L + 1 / 540)
    slopes = slack.diagonal()[:, None] + slack.diagonal() - 2 * slack
    if constraints:  # the prices are whatever makes the slopes vanish on the edges
        on = L < 0
        prices = np.linalg.solve(np.diag(on.sum(axis=1)) + on, -(slopes * on).sum(axis=1))
        slopes += prices[:, None] + prices
    assert np.abs(slopes[L < 0]).max() < 1e-5
    assert slopes[L == 0].min() > -1e-5
    assert fit.n_iter < 25


def test_the_nearest_graph_to_nothing_is_empty():
    assert not sg.Problem(sg.Laplacian(), sg.Nearest(np.zeros((30, 30)))).solve().laplacian.any()


@pytest.mark.parametrize("seed", range(3))
def test_unit_degrees_on_a_graph_that_is_nearly_a_matching(seed):
    loss = sg.Gaussian.from_samples(oracle.clustered_samples(60, groups=3, seed=seed))
    problem = sg.Problem(sg.Laplacian(), loss + sg.LogPenalty(0.1), [sg.Degree(1.0)])
    oracle.assert_stationary(problem, problem.solve())


@pytest.mark.parametrize("size", [1e-60, 1e-18, 1e-5, 1e5, 1e18, 1e60])
@pytest.mark.parametrize("likelihood", [False, True])
def test_a_start_of_the_wrong_magnitude(size, likelihood):
    X = oracle.clustered_samples(6)
    objective = sg.Gaussian.from_samples(X) if likelihood else sg.Smoothness(X) + sg.LogDegree(0.5)
    problem = sg.Problem(sg.Laplacian(), objective)
    cold = problem.solve()
    assert problem.solve(start=size * cold.laplacian).objective == pytest.approx(cold.objective)


def test_dense_clusters_take_few_rounds_of_the_quadratic_model(monkeypatch):
    rounds = []
    visit = quadratic._Rounds.visit
    monkeypatch.setattr(quadratic._Rounds, "visit", lambda *a: rounds.append(1) or visit(*a))
    p = 600
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2 * p, p))
    X += rng.standard_normal((2 * p, 3))[:, np.arange(p) % 3] * rng.uniform(0.5, 1.3, p)
    X += rng.standard_normal((2 * p, 1)) * rng.uniform(0.5, 1.0, p)
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(np.corrcoef(X.T))).solve()
    assert fit.status == "optimal"
    assert len(rounds) < 80
