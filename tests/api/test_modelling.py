"""Problems in plain CVXPY: variables, parameters, values, duals, weights and refusals."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import structgraph as sg
from tests import oracle

X = oracle.clustered_samples(8)
LOSS = sg.Gaussian(S := oracle.covariance(X))
BACKENDS = pytest.mark.parametrize("backend", ["fast", "reference"])


@BACKENDS
def test_an_auxiliary_variable_is_shared_and_never_written(backend):
    G, level = sg.Laplacian(nodes=8), cp.Variable(nonneg=True)
    cap = G.degrees <= level
    problem = sg.Problem(G, LOSS + 2 * level, [cap])
    fit = problem.solve(backend)
    top = fit.laplacian.diagonal().max()
    assert fit.value(level) == pytest.approx(top, abs=1e-5)
    assert fit.dual(cap).sum() == pytest.approx(2.0, abs=1e-4)
    assert fit.gap < 1e-5
    assert problem.evaluate(1.1 * fit.laplacian) == pytest.approx(
        sg.Problem(G, LOSS).evaluate(1.1 * fit.laplacian) + 2.2 * top
    )
    assert level.value is cap.dual_value is G.degrees.value is None
    sg.verify(lambda _: fit, problem).check()
    assert sg.verify(lambda _: 1.02 * fit.laplacian, problem).verdict == "disagree"


def test_a_matrix_variable_keeps_its_attribute():
    G, Z = sg.Precision(nodes=8), cp.Variable((8, 8), PSD=True)
    problem = sg.Problem(G, LOSS + 0.1 * cp.norm1(cp.upper_tri(G.matrix + Z)) + 0.1 * cp.trace(Z))
    fit = problem.solve()
    assert np.linalg.eigvalsh(fit.value(Z))[0] > -1e-5 < 0.1 < fit.value(cp.trace(Z))
    assert fit.objective == pytest.approx(problem.solve("reference").objective, abs=1e-5)
    assert fit.gap < 1e-5


def test_a_sweep_reads_its_parameter_and_starts_warm(monkeypatch):
    G, bound = sg.Laplacian(nodes=8), cp.Parameter(nonneg=True)
    problem = sg.Problem(G, LOSS, [cp.norm(G.weights - 0.1) <= bound])
    with pytest.raises(sg.InputError, match="no value"):
        problem.solve()
    bound.value = 0.6
    first = problem.solve()
    monkeypatch.setattr(cp.Problem, "get_problem_data", None)  # nothing is compiled again
    bound.value = 0.5
    second, again = problem.solve(), problem.solve()
    assert again.n_iter < second.n_iter
    for fit, value in (first, 0.6), (second, 0.5):
        assert fit.value(bound) == value
        assert fit.value(cp.norm(G.weights - 0.1)) == pytest.approx(value, abs=1e-5)
        assert fit.gap < 1e-5


@pytest.mark.parametrize(
    "write",
    [
        lambda G: G.degrees == 1,
        lambda G: G.weights[:20] <= 0.25,
        lambda G: G.matrix[:2, :3] >= -0.2,
        lambda G: cp.lambda_max(G.matrix) <= 2,
        lambda G: cp.norm(G.weights) <= 1,
        lambda G: cp.sum_squares(G.weights - 0.1) / 2 <= 0.2,
        lambda G: cp.sum_largest(G.weights, 4) <= 1,
        lambda G: G.matrix << 2 * np.eye(8),
    ],
)
def test_duals_are_cvxpys(write):
    constraint = write(G := sg.Laplacian(nodes=8))
    problem = sg.Problem(G, 2 * LOSS, [constraint])
    program = problem.to_cvxpy()[0]
    program.solve(cp.SCS, eps=1e-9)
    found, expected = problem.solve().dual(constraint), program.constraints[0].dual_value
    assert np.shape(found) == np.shape(expected)
    assert np.abs(expected).max() > 0.01
    if isinstance(constraint, cp.PSD):  # the part along the vector of ones is not determined
        found, expected = (np.trace(dual) for dual in (found, expected))
    if np.ndim(found) == 2:  # nor how a symmetric pair shares its dual
        found, expected = found.sum(axis=None), expected.sum(axis=None)
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("variable", "term"),
    [
        (sg.Laplacian(), sg.Degree(1.0)),
        (sg.Bipartite(np.arange(8) < 5), sg.Degree(1.0)),
        (sg.Laplacian(), sg.DegreeRange(high=1.0)),
        (sg.Precision(), sg.OffDiagonalBudget(3.0)),
        (sg.Precision(), sg.Attractive()),
    ],
)
def test_built_in_constraints_have_duals(variable, term):
    problem = sg.Problem(variable, LOSS, [term])
    program = problem.to_cvxpy()[0]
    program.solve(cp.SCS, eps=1e-9)
    expected = program.constraints[0].dual_value
    np.testing.assert_allclose(problem.solve().dual(term), expected, atol=2e-4)


def test_a_supports_dual_is_the_gradient_on_the_forbidden_edges():
    support = sg.Support(mask := sg.lattice(2, 4))
    fit = sg.Problem(sg.Precision(), LOSS, [support]).solve()
    expected = 2 * (np.linalg.inv(fit.precision) - S)[np.triu(~mask, 1)]
    np.testing.assert_allclose(fit.dual(support), expected, atol=1e-4)


@BACKENDS
@pytest.mark.parametrize(
    ("kind", "objective", "constraints"),
    [
        (sg.Laplacian, LOSS, [sg.Components(2), sg.Degree(1.0)]),
        (sg.Laplacian, LOSS, [sg.MaxNeighbors(4)]),
        (sg.Laplacian, sg.StudentT(X, 5.0), []),
        (sg.Precision, LOSS + sg.MCP(0.05), []),
        (lambda nodes: sg.FactorPrecision(2, 1.0, nodes=nodes), LOSS, []),
    ],
    ids=["components", "neighbours", "student", "concave", "gfa"],
)
def test_expressions_work_in_every_loop(kind, objective, constraints, backend):
    G, level = kind(nodes=8), cp.Variable()
    spread = 0.05 * cp.norm1(G.degrees - level)
    ball = cp.norm(G.weights[:7] - 0.02) <= 0.56
    problem = sg.Problem(G, objective + spread, [*constraints, ball])
    fit = problem.solve(backend, tol=1e-5)
    assert fit.value(ball.args[0]) <= 0.5601
    assert fit.step_gap < 1e-4
    assert fit.dual(ball) >= -1e-6


def test_the_variables_names_set_the_order():
    names = list("abcdefgh")
    frame = pd.DataFrame(S, names, names)
    fits = []
    for data in frame, frame.iloc[::-1, ::-1], S:
        G = sg.Laplacian(nodes=frame.columns)
        fits.append(sg.Problem(G, sg.Gaussian(data), [G.degrees[0] == 0.5]).solve())
        assert fits[-1].nodes == tuple(names)
        np.testing.assert_allclose(fits[-1].laplacian, fits[0].laplacian, atol=1e-6)
    assert pickle.loads(pickle.dumps(fits[0])).gap < 1e-5


@pytest.mark.parametrize(
    "penalty", [sg.L1(0.1), sg.LogDegree(0.3), sg.SCAD(0.05), sg.KyFan(2, 0.3), sg.Spectral(2)]
)
def test_any_term_can_be_weighted(penalty):
    plain = sg.Problem(sg.Laplacian(), LOSS + penalty)
    fit = plain.solve()
    doubled = sg.Problem(sg.Laplacian(), np.float64(2) * LOSS + penalty * 2)
    assert doubled.solve().objective == pytest.approx(2 * fit.objective, abs=1e-5)
    if not isinstance(penalty, sg.Spectral):  # which also takes the log-det's place
        alone = sg.Problem(sg.Laplacian(), LOSS).evaluate(fit)
        mixed = sg.Problem(sg.Laplacian(), LOSS / 2 + 3 * penalty)
        assert mixed.evaluate(fit) == pytest.approx(alone / 2 + 3 * (fit.objective - alone))
        sg.verify(lambda problem: problem.solve(), mixed).check()


@BACKENDS
@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
def test_a_loss_of_ones_own(variable, backend):
    class Trace(sg.Loss):
        is_likelihood = True

        def __init__(self, S):
            self.S, self.nodes = S, range(len(S))

        def cvx(self, A):
            return cp.trace(self.S @ A)

    class Distance(sg.Loss):
        nodes = range(8)

        def cvx(self, A):
            return cp.sum_squares(A - target)

    target = np.linalg.inv(S) - 0.8 * np.eye(8)
    for mine, known in (Trace(S), LOSS), (Distance(), sg.Nearest(target)):
        problem = sg.Problem(variable, mine + sg.L1(0.05))
        fit, expected = problem.solve(backend), sg.Problem(variable, known + sg.L1(0.05)).solve()
        assert fit.objective == pytest.approx(expected.objective, abs=1e-5)
        sg.verify(lambda _, fit=fit: fit, problem).check()


G, OTHER, T = sg.Laplacian(nodes=8), sg.Laplacian(nodes=8), sg.Precision(nodes=8)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda: sg.Problem(G, LOSS + (G.degrees[0] - cp.norm1(G.weights))),
            "^-.?norm1.*surrogate",
        ),
        (lambda: sg.Problem(G, LOSS, [cp.norm(G.weights) >= 1]), "not convex"),
        (lambda: sg.Problem(G, LOSS, [G.weights <= cp.Variable(integer=True)]), "integer"),
        (lambda: sg.Problem(G, LOSS + cp.abs(G.weights)), "cp.sum"),
        (lambda: sg.Problem(G, LOSS, [OTHER.degrees == 1]), "another graph"),
        (lambda: sg.Problem(G, LOSS, [cp.Variable(8) == 1]), "graph's own"),
        (lambda: sg.Problem(sg.Laplacian(nodes=7), LOSS), "7 nodes"),
        (lambda: sg.Problem(sg.Laplacian(nodes=[1, 1]), LOSS), "different"),
        (lambda: sg.Laplacian().weights, "nodes="),
        (lambda: sg.Problem(T, LOSS + sg.L1(np.ones((8, 8)))), "diagonal"),
        (lambda: sg.Problem(G, LOSS, [G.weights <= np.nan]), "NaN"),
        (lambda: -1 * LOSS, "weight"),
        (lambda: sg.Problem(G, LOSS).solve().value(cp.Variable()), "not in the problem"),
        (lambda: sg.Problem(G, LOSS).solve().dual(G.degrees == 1), "not one of"),
    ],
)
def test_refusals_name_the_cause(build, cause):
    with pytest.raises((sg.InputError, sg.UnsupportedError), match=cause):
        build()


@BACKENDS
@pytest.mark.parametrize(
    "constraints",
    [
        [G.degrees == 1, G.degrees[0] >= 2],
        [sg.Degree(1.0), cp.norm(G.weights) <= 0.1],
        [sg.Degree(1.0), cp.lambda_max(G.matrix) <= 0.5],
        [cp.sum_largest(G.weights, 2) <= -1],
    ],
)
def test_an_infeasible_model_is_reported(constraints, backend):
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(G, LOSS, constraints).solve(backend, max_iter=3000)


@BACKENDS
@pytest.mark.parametrize(
    ("variable", "summand"),
    [
        (G, -10 * G.weights[0]),
        (T, -2 * cp.trace(T.matrix)),
        (G, cp.norm(G.weights) - 10 * G.weights[0]),
        (T, cp.lambda_max(T.matrix) - 10 * cp.trace(T.matrix)),
        (G, cp.norm(G.weights) + cp.Variable()),
    ],
)
def test_an_unbounded_model_is_reported(variable, summand, backend):
    with pytest.raises(sg.InputError, match="no solution"):
        sg.Problem(variable, LOSS + summand).solve(backend, max_iter=3000)


@pytest.mark.parametrize("constraint", [G.degrees[0] == 0, G.weights == 0, cp.Constant(0) >= 1])
def test_constraints_that_leave_no_connected_graph_are_reported(constraint):
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(G, LOSS, [constraint]).solve()


def test_an_estimator_takes_a_weighted_penalty():
    terms = 2 * sg.SquaredFrobenius(0.1), sg.SquaredFrobenius(0.2)
    first, second = (sg.LaplacianGraph(constraints=[term]).fit(X).laplacian_ for term in terms)
    np.testing.assert_allclose(first, second)


def test_bounds_on_degrees_follow_the_nodes_through_a_reordered_solve():
    G = sg.Laplacian(nodes=6)
    wanted = np.array([0.5, 1.5, 0.7, 1.1, 0.9, 1.3])
    objective = sg.Gaussian(oracle.covariance(oracle.clustered_samples(6))) + sg.MCP(0.1)
    fit = sg.Problem(G, objective, [G.degrees == wanted]).solve()
    np.testing.assert_allclose(fit.laplacian.diagonal(), wanted, rtol=1e-5)


def test_a_dual_comes_from_the_solve_itself(monkeypatch):
    G = sg.Laplacian(nodes=6)
    bounds = [cp.norm(G.weights) <= 0.5, G.degrees[0] <= 0.3, cp.lambda_max(G.matrix) <= 0.9]
    loss = sg.Gaussian(oracle.covariance(oracle.clustered_samples(6)))
    fit = sg.Problem(G, loss, bounds).solve()
    expected = sg.Problem(G, loss, bounds).solve("reference")
    monkeypatch.delattr("structgraph.api.backends.Backend.__call__")
    for bound in bounds:
        assert fit.dual(bound) == pytest.approx(expected.dual(bound), abs=1e-3)
