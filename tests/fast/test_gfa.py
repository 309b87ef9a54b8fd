"""GFA."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import structgraph as sg
from structgraph import datasets, metrics, strategies
from structgraph.fast.gfa.coupled import CoupledLagrangian
from structgraph.fast.gfa.lagrangian import SPARE_COLUMNS
from tests import oracle


def gfa(S, rank, tau=10.0, rho=None):
    budget = sg.OffDiagonalBudget(2 * len(S) if rho is None else rho)
    return sg.Problem(sg.FactorPrecision(rank, tau), sg.Gaussian(S), [budget])


@settings(max_examples=12)
@given(strategies.covariances(3, 9))
def test_the_two_descents_follow_each_other_and_never_rise(S):
    problem = gfa(S, 2, rho=len(S) / 2)
    fast = problem.solve_quietly(method="bcd", max_iter=6)
    reference = problem.solve_quietly("reference", max_iter=6)
    np.testing.assert_allclose(fast.history, reference.history, rtol=1e-6, atol=1e-6 * len(S))
    assert np.abs(fast.low_rank - reference.low_rank).max() <= 1e-4 * (1 + fast.low_rank.max())
    assert fast.diagonal == pytest.approx(reference.diagonal, rel=1e-4)
    assert np.diff(fast.history).max(initial=0) < 1e-6


@pytest.mark.parametrize(
    ("loadings", "n"), [((0.5, 1.5), 200), ((0.3, 0.7), 200), ((0.5, 1.5), 15)]
)
def test_the_answer_is_problem_4s_and_algorithm_2_does_not_move_it(loadings, n):
    S = oracle.covariance(datasets.factor_graph(24, 3, loadings=loadings).sample(n))
    fit = gfa(S, 3).solve()
    M, psi = fit.low_rank, fit.diagonal
    mu = np.linalg.eigvalsh(M)
    lam = (mu[-3:] - 1 + np.sqrt((mu[-3:] - 1) ** 2 + 4 * (mu[-3:] + 0.1))) / 2
    coupling = 5 * (((mu[-3:] - lam) ** 2).sum() + (mu[:-3] ** 2).sum())
    np.testing.assert_allclose(fit.precision, (M + np.eye(24)) * np.sqrt(np.outer(psi, psi)))
    expected = (fit.precision * S).sum() - np.log(psi).sum() - np.log1p(lam).sum() + coupling
    assert fit.objective == pytest.approx(expected)
    assert fit.eigenvalues == pytest.approx(lam[::-1])
    assert np.abs(oracle.off_diagonal(M)).sum() <= 48 * (1 + 1e-12)
    assert mu[0] > -1e-5 * mu[-1]
    assert (M == 0).any()
    assert np.linalg.norm(fit.loadings @ fit.loadings.T - M) == pytest.approx(
        np.linalg.norm(mu[:-3]), abs=1e-9
    )
    moved = gfa(S, 3).solve_quietly(method="bcd", max_iter=1, start=fit)
    assert np.abs(moved.low_rank - M).max() < 1e-5 * mu[-1]
    assert moved.diagonal == pytest.approx(psi, rel=1e-4)


@pytest.mark.parametrize("connected", [False, True])
def test_the_papers_recovery(connected):
    scores = []
    for seed in range(10):
        truth = datasets.factor_graph(100, 5, connected=connected, seed=seed)
        fit = gfa(oracle.covariance(truth.sample(400, seed=seed)), 5, rho=200).solve()
        scores.append(metrics.edge_f1(truth, fit))
    assert np.mean(scores) >= 0.97


def test_too_high_a_rank_converges():
    S = oracle.covariance(datasets.factor_graph(100, 5).sample(400))
    assert gfa(S, 7).solve().status == "converged"


def test_too_low_a_rank_under_a_weak_coupling():
    S = oracle.covariance(datasets.factor_graph(24, 8).sample(500))
    problem = gfa(S, 1, tau=0.3, rho=5)
    fit = problem.solve()
    sg.verify(lambda _: fit, problem).check()


def test_each_columns_scale_is_free():
    S, scale = (
        oracle.covariance(datasets.factor_graph(12, 2).sample(100)),
        np.geomspace(1e-4, 1e4, 12),
    )
    plain, scaled = gfa(S, 2).solve(), gfa(S * np.outer(scale, scale), 2).solve()
    np.testing.assert_allclose(scaled.low_rank, plain.low_rank, atol=1e-4)
    assert scaled.diagonal * scale**2 == pytest.approx(plain.diagonal, rel=1e-4)


@pytest.mark.parametrize("days", [60, 30])
def test_stock_windows_converge(log_returns, days):
    returns = log_returns("stocks471").iloc[:, 100:150]
    for first in range(0, 1000, 200):
        problem = gfa(returns.iloc[first : first + days].corr(), 5, tau=1.0, rho=100)
        fit = problem.solve()
        assert fit.status == "converged"
        assert fit.objective < problem.solve_quietly(method="bcd", max_iter=3, tol=1e-3).objective


@pytest.mark.parametrize("seed", range(2))
def test_half_as_many_samples_as_nodes(seed):
    S = oracle.covariance(datasets.factor_graph(60, 5, seed=seed).sample(30, seed=seed))
    assert gfa(S, 5).solve(max_iter=20_000).status == "converged"


@pytest.mark.parametrize("objective", [sg.L1(0.45), sg.LogPenalty(0.02, 0.05)])
def test_a_penalty_that_leaves_no_factor(objective):
    S = oracle.covariance(oracle.standardise(datasets.factor_graph(40, 2).sample(160)))
    problem = sg.Problem(sg.FactorPrecision(2), sg.Gaussian(S) + objective)
    fit = problem.solve(max_iter=5000)
    moved = problem.solve_quietly(method="bcd", max_iter=1, start=fit)
    assert not fit.low_rank.any()
    assert np.abs(moved.low_rank).max() < 1e-6


@pytest.mark.parametrize("tol", [1e-2, 3e-3])
def test_a_loose_fit_is_semidefinite_and_keeps_its_scale(tol):
    S = datasets.sector_returns(100, 5, 600)[0].corr().to_numpy()
    fit = gfa(S, 5).solve(tol=tol)
    assert np.linalg.eigvalsh(fit.low_rank)[0] >= -1e-9
    assert np.vdot(S, fit.precision) / len(S) == pytest.approx(1, abs=4 * tol)  # 1 at any optimum


def test_columns_are_added_when_m_needs_a_higher_rank():
    truth = datasets.factor_graph(80, 10, seed=1)
    plenty, few = (gfa(np.corrcoef(truth.sample(n, seed=1).T), 10) for n in (4000, 40))
    first = plenty.solve()
    ranks = [
        np.count_nonzero(np.linalg.eigvalsh(fit.low_rank) > 1e-6)
        for fit in (first, few.solve(start=first), few.solve())
    ]
    assert ranks[0] == 10 < ranks[1]  # a warm start drops the spare columns, and must regain them
    assert ranks[2] > 10 + SPARE_COLUMNS


@pytest.mark.parametrize("method", ["auto", "bcd"])
@pytest.mark.parametrize("powers", [(-6, -6), (6, 6), (-6, 6)])
def test_a_start_in_other_units(powers, method):
    S = oracle.covariance(datasets.factor_graph(12, 2).sample(300))
    units, first = np.logspace(*powers, 12), gfa(S, 2).solve()
    fit = gfa(S * np.outer(units, units), 2).solve(start=first, method=method)
    shifted = first.objective + 2 * np.log(units).sum()
    assert fit.objective == pytest.approx(shifted, abs=1e-6 * len(S))


@pytest.mark.parametrize("cost", [cp.trace, cp.sum])
def test_a_linear_term_counts(cost):
    S = oracle.covariance(datasets.factor_graph(6, 1).sample(200))
    M = sg.FactorPrecision(1, nodes=6)
    problem = sg.Problem(M, sg.Gaussian(S) + 0.3 * cost(M.matrix), [sg.OffDiagonalBudget(6)])
    assert problem.solve().step_gap < 1e-5


# Several graphs

SAMPLES = np.array_split(datasets.factor_graph(8, 2, seed=3).sample(450, seed=3), 3)
COVARIANCES = [pd.DataFrame(X).cov() for X in SAMPLES]
COUPLINGS = pytest.mark.parametrize("coupling", [sg.Fused, sg.Group])


def member(k, rho=None, penalty=None, weight=1.0, nodes=range(8), constraints=()):
    loss = sg.Gaussian(COVARIANCES[k].loc[nodes, nodes])
    budget = [] if rho is None else [sg.OffDiagonalBudget(rho)]
    objective = weight * (loss if penalty is None else loss + penalty)
    return sg.Problem(sg.FactorPrecision(2), objective, [*budget, *constraints])


MEMBERS = {
    "budgets": [member(0, 4), member(1, 8), member(2, 16)],
    "no budget left": [member(0, 0), member(1, 8)],
    "weights": [member(0, 8, weight=0.2), member(1, 8, weight=30)],
    "lasso and ridge": [member(k, None, sg.L1(0.05) + sg.SquaredFrobenius(0.02)) for k in (0, 1)],
    "one vanishes": [member(0, None, sg.L1(0.02)), member(1, None, sg.L1(0.9))],
    "both vanish": [member(k, None, sg.L1(0.6)) for k in (0, 1)],
    "other nodes": [member(0, 8, nodes=range(7)), member(1, 8, nodes=range(7, 0, -1))],
    "support": [member(0, 8), member(1, 8, constraints=[sg.Support(sg.lattice(2, 4))])],
    "signs": [member(0, 8), member(1, 8, constraints=[sg.Attractive()])],
    "concave": [member(k, 8, sg.LogPenalty(0.01, 0.1)) for k in (0, 1)],
}


@COUPLINGS
@pytest.mark.parametrize("case", MEMBERS)
def test_coupled_graphs_reach_a_stationary_point(case, coupling):
    joint = sg.Joint(MEMBERS[case], coupling(0.05))
    assert "L-BFGS" in str(joint.explain())
    fits = joint.solve()
    assert fits.status == "converged"
    assert fits.step_gap < 1e-6 * abs(fits.objective)


@pytest.mark.parametrize("case", ["budgets", "weights", "lasso and ridge"])
def test_coupled_graphs_do_as_well_as_the_block_descent(case):
    joint = sg.Joint(MEMBERS[case], sg.Fused(0.05))
    fits = joint.solve()
    descent = joint.solve_quietly(method="bcd", max_iter=40)
    assert fits.objective <= descent.objective + 1e-6 * abs(descent.objective)
    assert fits.history[-1] == pytest.approx(fits.objective, rel=1e-5)
    moved = joint.solve_quietly("reference", max_iter=1, start=fits)
    for before, after in zip(fits, moved, strict=True):
        np.testing.assert_allclose(after.low_rank, before.low_rank, atol=1e-4)


@pytest.mark.parametrize("limits", [{}, {"max_iter": 5}, {"tol": 1e-3}])
def test_zeros_ties_and_budgets_are_exact_at_any_stop(limits):
    fits = sg.Joint(MEMBERS["budgets"], sg.Fused(0.1)).solve_quietly(**limits)
    entries = np.array([fit.low_rank[np.triu_indices(8, 1)] for fit in fits])
    assert (2 * np.abs(entries).sum(axis=1) <= np.array([4, 8, 16]) * (1 + 1e-12)).all()
    assert (entries == 0).any()
    assert ((entries[1] == entries[2]) & (entries[1] != 0)).any()
    assert min(np.linalg.eigvalsh(fit.low_rank)[0] for fit in fits) > -1e-12


def test_a_strong_coupling_makes_the_edges_equal():
    first, second = sg.Joint([member(0, 4), member(1, 8)], sg.Fused(5.0)).solve()
    entries = oracle.off_diagonal(first.low_rank)
    np.testing.assert_array_equal(entries, oracle.off_diagonal(second.low_rank))
    assert np.abs(entries).sum() == pytest.approx(4, rel=1e-5)


@COUPLINGS
def test_the_couplings_dual_is_its_slope_at_the_answer(coupling):
    fits = sg.Joint(MEMBERS["weights"], coupling(0.005)).solve()
    dual = fits._proved.solution.duals[coupling.__name__].reshape(-1, 2)
    W = fits._space.entries(fits._proved.solution.x)
    value = fits.objective - sum(fit.objective for fit in fits)
    assert value > 1e-3
    assert np.vdot(dual, W) * fits._proved.declared.weight == pytest.approx(value, rel=1e-6)


@COUPLINGS
def test_coupled_stocks_take_few_evaluations(coupling, log_returns, monkeypatch):
    returns = log_returns("stocks471").iloc[:, :9]
    calls = []
    evaluate = CoupledLagrangian.__call__
    monkeypatch.setattr(CoupledLagrangian, "__call__", lambda *a: calls.append(1) or evaluate(*a))
    halves = returns.iloc[: len(returns) // 2], returns.iloc[len(returns) // 2 :]
    fits = sg.Joint([gfa(half.corr(), 2) for half in halves], coupling(0.05)).solve()
    assert fits.status == "converged"
    assert 0 < len(calls) < 500


def test_other_joint_models_keep_the_block_descent():
    plain = sg.Problem(sg.Precision(), sg.Gaussian(COVARIANCES[1]) + sg.L1(0.05))
    mixed = sg.Joint([member(0, 8), plain], sg.Fused(0.05))
    twice = sg.Joint(MEMBERS["weights"], sg.Fused(0.05) + sg.Group(0.05))
    for joint in mixed, twice:
        assert "Algorithm 2" in str(joint.explain())


def unrelated_graphs(seed):
    rng = np.random.default_rng(seed)
    problems = []
    for _ in range(3):
        common = rng.standard_normal((300, 2)) @ rng.standard_normal((2, 30))
        problems.append(gfa(np.corrcoef((common / 2 + rng.standard_normal((300, 30))).T), 2))
    return problems


@pytest.mark.parametrize("seed", [0, 2, 8])
def test_fused_graphs_end_no_higher_than_fully_tied_ones(seed):
    problems = unrelated_graphs(seed)
    fits = sg.Joint(problems, sg.Fused(0.05)).solve()
    tied = sg.Joint(problems, sg.Fused(100)).solve()
    assert fits.objective <= tied.objective * (1 + 1e-5)
    assert fits.history[-1] == pytest.approx(fits.objective, rel=1e-5)


@pytest.mark.parametrize("limit", [sg.OffDiagonalBudget(0), sg.Support(np.eye(40, dtype=bool))])
def test_a_graph_that_can_have_no_edge_takes_no_step(limit):
    rng = np.random.default_rng(0)
    S = np.cov((rng.standard_normal((100, 40)) * rng.uniform(0.1, 10, 40)).T)
    fit = sg.Problem(sg.FactorPrecision(2), sg.Gaussian(S), [limit]).solve()
    assert (fit.status, fit.n_iter) == ("converged", 0)
    assert not fit.low_rank.any()
    np.testing.assert_allclose(fit.diagonal, 1 / S.diagonal())
    assert fit.step_gap < 1e-6 * abs(fit.objective)


def test_a_fit_with_no_edge_can_start_one_with_a_budget():
    S = COVARIANCES[0]
    warm = gfa(S, 2).solve(start=gfa(S, 2, rho=0).solve())
    assert warm.objective == pytest.approx(gfa(S, 2).solve().objective, rel=1e-5)
