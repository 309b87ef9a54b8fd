"""Newton's method for users' terms, by itself, against the reference."""

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph.fast import dispatch
from structgraph.fast.lagrangian import solver
from structgraph.linalg.box_quadratic import BoxQuadratic
from tests import oracle

P = 10
S = oracle.covariance(oracle.clustered_samples(P, 80))
PAIRS = np.triu_indices(P, 1)
TARGET = np.maximum(S[PAIRS], 0) / 2

MODELS = {
    "Huber": lambda G: (2 * cp.sum(cp.huber(G.weights - TARGET, 0.05)), []),
    "a ball": lambda G: (0, [cp.norm(G.weights) <= 0.7]),
    "the largest degrees": lambda G: (cp.sum_largest(cp.diag(G.matrix), 3), []),
    "level degrees": lambda G: (0.2 * cp.norm1(G.degrees - cp.Variable()), []),
    "a soft maximum": lambda G: (cp.log_sum_exp(G.degrees), []),
    "a cone": lambda G: (cp.quad_over_lin(G.degrees, cp.trace(G.matrix)), []),
    "bounds": lambda G: (0.1 * cp.norm1(G.weights), [cp.abs(G.weights) <= 0.2]),
    "a cap on the diagonal": lambda G: (0, [cp.diag(G.matrix) <= 1.3]),
    "rows": lambda G: (0, [G.weights[:5] == G.weights[5:10], cp.sum(cp.diag(G.matrix)) <= 9]),
    "the largest eigenvalue": lambda G: (0, [cp.lambda_max(G.matrix) <= 2]),
    "a semidefinite bound": lambda G: (0, [G.matrix >> 0.7 * (np.eye(P) - 1 / P)]),
    "norms of rows": lambda G: (0.2 * cp.sum(cp.norm(G.matrix, axis=1)), []),
}
VARIABLES = [sg.Laplacian, sg.GeneralizedLaplacian, sg.Precision]


@pytest.fixture
def only_newton(monkeypatch):
    monkeypatch.setattr(solver, "_is_faster_than_admm", lambda _: True)
    monkeypatch.setattr(dispatch, "ENGINES", (solver.ENGINE,))


def assert_agrees(problem):
    fit = problem.solve()
    reference = problem.solve("reference")
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(reference.objective, abs=1e-5)
    np.testing.assert_allclose(fit.matrix, reference.matrix, atol=1e-3)
    assert fit.gap < 1e-4
    return fit, reference


@pytest.mark.usefixtures("only_newton")
@pytest.mark.parametrize("variable", VARIABLES)
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_the_reference(name, variable):
    G = variable(nodes=P)
    summand, constraints = MODELS[name](G)
    assert_agrees(sg.Problem(G, sg.Gaussian(S) + summand, constraints))


@pytest.mark.usefixtures("only_newton")
@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("variable", VARIABLES)
def test_the_unit_of_the_data_does_not_matter(variable, scale):
    def solve(unit):
        G = variable(nodes=P)
        bound = cp.norm(G.weights) <= 0.7 / unit
        return unit * sg.Problem(G, sg.Gaussian(unit * S), [bound]).solve().matrix

    np.testing.assert_allclose(solve(scale), solve(1.0), atol=1e-5)


@pytest.mark.usefixtures("only_newton")
def test_built_in_constraints_have_their_duals_beside_a_users_term():
    G = sg.Laplacian(nodes=P)
    degrees = sg.DegreeRange(0.8, 1.1)
    cap = cp.sum_largest(G.weights, 3) <= 1.0
    problem = sg.Problem(G, sg.Gaussian(S) + sg.LogDegree(0.1), [degrees, cap])
    fit, reference = assert_agrees(problem)
    for constraint in degrees, cap:
        np.testing.assert_allclose(fit.dual(constraint), reference.dual(constraint), atol=1e-3)


@pytest.mark.usefixtures("only_newton")
def test_the_zeros_that_a_group_norm_forces_are_exact():
    G = sg.Precision(nodes=P)
    groups = cp.reshape(G.weights, (15, 3), order="C")
    problem = sg.Problem(G, sg.Gaussian(S) + 0.8 * cp.sum(cp.norm(groups, axis=1)))
    fit, reference = assert_agrees(problem)
    is_zero = np.abs(reference.matrix[PAIRS]) < 1e-6
    assert 3 <= is_zero.sum() < len(is_zero)
    np.testing.assert_array_equal(fit.matrix[PAIRS] == 0, is_zero)


@pytest.mark.usefixtures("only_newton")
def test_a_semidefinite_variable_that_is_not_needed_is_zero():
    G = sg.Laplacian(nodes=P)
    Z = cp.Variable((P, P), PSD=True)
    objective = sg.Gaussian(S) + 0.1 * cp.sum_squares(G.matrix - Z) + 5 * cp.trace(Z)
    fit, _ = assert_agrees(sg.Problem(G, objective))
    assert not fit.value(Z).any()


@pytest.mark.usefixtures("only_newton")
def test_graphs_that_a_cvxpy_term_ties_together():
    G, H = sg.Laplacian(nodes=P), sg.Precision(nodes=P)
    problems = [sg.Problem(G, sg.Gaussian(S)), sg.Problem(H, sg.Gaussian(S) + sg.L1(0.1))]
    joint = sg.Joint(problems, cp.norm(G.weights + H.weights))
    assert joint.solve().objective == pytest.approx(joint.solve("reference").objective, abs=1e-5)


@pytest.mark.parametrize("kind", ["infeasible", "unbounded"])
def test_admm_takes_over_where_there_is_no_solution(kind):
    covariance = oracle.covariance(oracle.clustered_samples(24, 100))
    G = sg.Laplacian(nodes=24)
    if kind == "infeasible":
        problem = sg.Problem(G, sg.Gaussian(covariance), [cp.norm(G.weights) <= 0.01, sg.Degree(1)])
    else:
        problem = sg.Problem(G, sg.Gaussian(covariance) + cp.norm(G.weights) - 9 * G.degrees[0])
    assert "Newton's method within" in problem.explain()
    with pytest.raises(sg.InfeasibleError if kind == "infeasible" else sg.InputError):
        problem.solve()


@pytest.mark.parametrize("seed", range(5))
def test_a_stiff_quadratic_in_a_box(seed):
    rng = np.random.default_rng(seed)
    B = rng.normal(size=(5, 40))
    H = np.eye(40) + 100 * B.T @ B
    gradient = rng.normal(size=40)
    quadratic = BoxQuadratic(lambda v: H @ v, lambda _: np.copy, np.zeros(40), np.ones(40))
    x = quadratic.minimise(np.zeros(40), gradient, 1e-8)
    z = cp.Variable(40, bounds=[0, 1])
    cp.Problem(cp.Minimize(gradient @ z + cp.quad_form(z, H) / 2)).solve("CLARABEL")
    np.testing.assert_allclose(x, z.value, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-12, 1e-7, 1e7])
def test_a_linear_cost_within_a_ball_of_any_size(unit):
    rewards = np.random.default_rng(0).normal(size=30 * 29 // 2)
    G = sg.Laplacian(nodes=30)
    fit = sg.Problem(G, -rewards @ G.weights / unit, [cp.norm(G.weights) <= unit]).solve()
    assert fit.objective == pytest.approx(-np.linalg.norm(np.maximum(rewards, 0)), rel=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_linear_program_that_only_its_bounds_stop(unit):
    rewards = np.random.default_rng(0).normal(size=P * (P - 1) // 2)

    def solve(unit):
        G = sg.Symmetric(nodes=P)
        bounds = [cp.abs(G.weights) <= unit, cp.abs(G.degrees) <= unit]
        return sg.Problem(G, -rewards @ G.weights / unit, bounds).solve().objective

    assert solve(unit) == pytest.approx(solve(1.0), rel=1e-6)


def test_a_wide_bound_is_not_taken_for_none():
    rewards = np.random.default_rng(0).normal(size=30 * 29 // 2)
    G = sg.Symmetric(nodes=30)
    objective = -rewards @ G.weights / 1e7 + cp.sum_squares(cp.diag(G.matrix) / 1e7)
    fit = sg.Problem(G, objective, [cp.abs(G.weights) <= 1e7]).solve_quietly(max_iter=500)
    assert fit.lower_bound <= -np.abs(rewards).sum() + 1e-4
