"""The graphical lasso and its relatives."""

import numpy as np
import pytest
from sklearn.covariance import graphical_lasso

import structgraph as sg
from structgraph import datasets, metrics
from structgraph.fast.glasso.block import Block
from tests import oracle


def lasso(S, alpha, *constraints):
    return sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.L1(alpha), constraints)


@pytest.mark.parametrize(("p", "n", "alpha"), [(10, 100, 0.02), (30, 100, 0.1), (30, 20, 0.3)])
def test_matches_scikit_learn(p, n, alpha):
    S = oracle.covariance(oracle.clustered_samples(p, n) * np.linspace(0.7, 1.5, p))
    expected = graphical_lasso(S, alpha, tol=1e-9, enet_tol=1e-12, max_iter=1000)[1]
    found = lasso(S, alpha).solve().precision
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.array_equal(found != 0, expected != 0)


def test_screening_splits_the_graph_exactly():
    S = oracle.covariance(oracle.clustered_samples(40, 400, groups=5))
    problem = lasso(S, 0.3)
    fit = problem.solve()
    assert oracle.n_components(fit.precision) == oracle.n_components(np.abs(S) > 0.3) == 5
    assert oracle.precision_gap(problem, fit.precision) < 1e-7


@pytest.mark.parametrize(
    ("alpha", "constraints"),
    [(1e-3, []), (0.0, [sg.Attractive()]), (0.0, [sg.Support(sg.lattice(5, 8))])],
)
def test_singular_covariance(alpha, constraints):
    problem = lasso(oracle.covariance(oracle.clustered_samples(40, 10)), alpha, *constraints)
    assert oracle.precision_gap(problem, problem.solve().precision) < 1e-6


def test_a_singular_covariance_with_too_wide_a_support_is_refused():
    S, mask = oracle.covariance(oracle.clustered_samples(12, 5)), ~np.eye(12, k=11, dtype=bool)
    with pytest.raises(sg.InputError, match="no solution"):
        lasso(S, 0.0, sg.Support(mask & mask.T)).solve()


@pytest.mark.parametrize(
    "penalty", [sg.MCP(0.08), sg.SCAD(0.08), sg.LogPenalty(0.003), sg.SpikeSlab(0.002, 1.0, n=5000)]
)
def test_concave_penalties_recover_a_chain_without_the_lassos_bias(penalty):
    truth = datasets.Planted(np.eye(20) - 0.4 * sg.lattice(20), np.zeros(20), 0)
    S = oracle.covariance(truth.sample(5000))
    fit = sg.Problem(sg.Precision(), sg.Gaussian(S) + penalty).solve()
    assert metrics.edge_f1(truth, fit) >= 0.95
    assert (
        metrics.relative_error(truth, fit)
        < metrics.relative_error(truth, lasso(S, 0.08).solve()) / 2
    )


def test_mcp_on_a_singular_covariance_is_stationary_or_refused():
    S = oracle.covariance(oracle.clustered_samples(12, 8))
    problem = sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.MCP(0.4))
    oracle.assert_stationary(problem, problem.solve())
    with pytest.raises(sg.InputError, match="no solution"):
        sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.MCP(0.001)).solve()


def test_adjacency_holds_partial_correlations():
    fit = lasso([[4.0, 1.0], [1.0, 1.0]], 0.0).solve()
    assert fit.adjacency.toarray() == pytest.approx(np.array([[0, 0.5], [0.5, 0]]))


def test_no_penalty_is_the_inverse_at_once():
    S = oracle.covariance(oracle.clustered_samples(30, 100))
    fit = lasso(S, 0.0).solve()
    np.testing.assert_allclose(fit.precision, np.linalg.inv(S), atol=1e-10)
    assert fit.n_iter == 0


@pytest.mark.parametrize("n", [10, 200])
def test_an_early_stop_keeps_its_progress(n):
    problem = lasso(oracle.covariance(oracle.clustered_samples(40, n)), 0.05)
    fits = [problem.solve_quietly(max_iter=sweeps) for sweeps in (1, 2, 4)]
    for fit in fits:
        oracle.assert_valid(fit, definite=True)
    assert 40 > fits[0].objective > fits[2].objective > problem.solve().objective


@pytest.mark.parametrize("ridge", [1e-4, 0.3, 100.0])
@pytest.mark.parametrize(("p", "n", "alpha"), [(30, 10, 0.0), (30, 10, 0.05), (110, 200, 0.0)])
def test_a_ridge_on_columns_of_different_sizes(p, n, alpha, ridge):
    S = oracle.covariance(oracle.clustered_samples(p, n) * np.geomspace(0.5, 2, p))
    objective = sg.Gaussian(S) + sg.L1(alpha) + sg.SquaredFrobenius(ridge)
    problem = sg.Problem(sg.Precision(), objective)
    assert ("ADMM" in problem.explain()) == (p > 100)
    assert oracle.precision_gap(problem, problem.solve().precision) < 1e-6


@pytest.mark.parametrize("factor", [0.0, 1.0], ids=["independent", "a common factor"])
def test_dense_columns_are_solved_whether_or_not_descent_suits_them(factor):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 80)) + factor * rng.standard_normal((200, 1))
    problem = lasso(np.corrcoef(X.T), 0.01)
    fit = problem.solve()
    assert len(fit.edges()) > 20 * 80
    assert oracle.precision_gap(problem, fit.precision) < 1e-6


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_a_residual_that_is_bounded_without_an_inverse_holds(tol):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400, 300))
    X[:, 1:] += 0.5 * X[:, :-1]
    S = np.corrcoef(X.T)
    fit = lasso(S, 0.25).solve(tol=tol)
    slope = np.linalg.inv(fit.precision) - S
    wanted = np.where(
        fit.precision != 0, 0.25 * np.sign(fit.precision), np.clip(slope, -0.25, 0.25)
    )
    np.fill_diagonal(wanted, 0.0)
    assert fit.labels.max() == 0
    assert np.abs(slope - wanted).max() <= fit.residual <= tol


def test_an_unbounded_lasso_is_refused_within_a_few_sweeps(monkeypatch):
    sweeps = []
    deflate = Block._deflate
    monkeypatch.setattr(Block, "_deflate", lambda *given: sweeps.append(1) or deflate(*given))
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, (60, 60))
    S = np.triu(noise, 1) + np.triu(noise, 1).T + np.eye(60)
    with pytest.raises(sg.InputError, match="no solution"):
        lasso(S, 0.02).solve()
    assert 0 < len(sweeps) < 10
