"""A precision with hidden nodes."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import structgraph as sg
from structgraph import strategies
from structgraph.fast.glasso.hidden import HiddenLogDet, thin_factor
from structgraph.linalg.edges import Edges
from tests import oracle

S = np.corrcoef(oracle.clustered_samples(8, 100).T)


def test_against_a_program_written_by_hand():
    A, Z = cp.Variable((8, 8), symmetric=True), cp.Variable((8, 8), PSD=True)
    lasso = 0.05 * cp.sum(cp.abs(cp.multiply(1 - np.eye(8), A)))
    objective = 2 * (cp.trace(S @ (A - Z)) - cp.log_det(A - Z)) + lasso + 0.1 * cp.trace(Z)
    best = cp.Problem(cp.Minimize(objective)).solve("SCS", eps=1e-9)
    problem = sg.Problem(sg.LatentPrecision(0.1), 2 * sg.Gaussian(S) + sg.L1(0.05))
    for fit in problem.solve(), problem.solve("reference"):
        assert fit.objective == pytest.approx(best, abs=1e-6)
        np.testing.assert_allclose(fit.low_rank, Z.value, atol=1e-4)
        np.testing.assert_allclose(fit.sparse_part - fit.low_rank, fit.precision)
    assert Z.value.trace() > 0.1
    assert sg.verify(lambda _: (A.value, Z.value), problem).verdict == "agree"
    assert sg.verify(lambda _: (A.value - Z.value, 0 * Z.value), problem).verdict == "disagree"
    assert not sg.certify(problem, (A.value - np.eye(8), Z.value - np.eye(8))).feasible


@settings(max_examples=40)
@given(strategies.problems("precision", "gaussian"), st.sampled_from([0.02, 0.2, 2.0]))
def test_the_back_ends_agree_and_the_gap_is_a_bound(plain, beta):
    variable = sg.LatentPrecision(beta * plain.loss.S[0, 0])
    problem, p = sg.Problem(variable, plain.objective, plain.constraints), len(plain.nodes)
    fit, best = problem.solve(), problem.solve("reference")
    assert fit.objective == pytest.approx(best.objective, abs=2e-6 * p, rel=1e-6)
    assert fit.objective <= plain.solve().objective + 2e-6 * p
    assert np.linalg.eigvalsh(fit.low_rank)[0] > -1e-12 * fit.sparse_part.max()
    assert fit.gap < 1e-4 * p
    rough = problem.solve(tol=0.1)
    assert rough.objective - rough.gap <= best.objective + 1e-6 * p


def test_a_users_term_sees_the_sparse_part():
    G = sg.LatentPrecision(0.1, nodes=8)
    problem = sg.Problem(G, sg.Gaussian(S) + 0.2 * cp.norm(G.weights), [cp.diag(G.matrix) <= 1.3])
    fit = problem.solve()
    assert fit.sparse_part.max() == pytest.approx(1.3, abs=1e-5)
    assert sg.verify(lambda _: fit, problem).verdict == "agree" and fit.gap < 1e-4


def test_with_no_factor_left_it_is_the_lasso():
    objective = sg.Gaussian(np.corrcoef(oracle.clustered_samples(60, 200).T)) + sg.L1(0.02)
    fit = sg.Problem(sg.LatentPrecision(50.0), objective).solve()
    assert not fit.low_rank.any()
    np.testing.assert_allclose(
        fit.precision, sg.Problem(sg.Precision(), objective).solve().precision, atol=1e-4
    )


def test_a_singular_covariance_needs_a_penalty():
    with pytest.raises(sg.InputError, match="no solution"):
        sg.Problem(sg.LatentPrecision(0.1), sg.Gaussian(np.cov(S[:4].T))).solve()


def test_a_thin_factor_gives_the_same_derivatives_as_the_whole_spectrum():
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((12, 3)) * [1.0, 0.6, 0.05]  # the last is too weak to enter
    T = loadings @ loadings.T
    edges = Edges.complete(12)
    x = np.append(0.03 * rng.standard_normal(len(edges)), np.ones(12))
    thin = HiddenLogDet(T, thin_factor(T), edges, x)
    whole = HiddenLogDet(T, None, edges, x)
    assert (len(thin.values), thin.split) == (3, 1)
    assert thin.value == pytest.approx(whole.value)
    np.testing.assert_allclose(thin.covariance(edges), whole.covariance(edges), atol=1e-12)
    direction = rng.standard_normal(len(x))
    products = [point.hessian(edges)[0](direction) for point in (thin, whole)]
    np.testing.assert_allclose(*products, atol=1e-4)
    assert thin_factor(T - 0.1 * np.eye(12)) is None
