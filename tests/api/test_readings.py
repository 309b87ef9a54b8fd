"""Spellings that are easy to misread are solved as CVXPY means them, or refused by name."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph.modeling.solution import Solution
from tests import oracle

P = 5
S = oracle.covariance(oracle.clustered_samples(P))
FOURIER = np.fft.fft(np.eye(P))
UPPER = np.triu_indices(P, 1)


def parameter(value, **attributes):
    return cp.Parameter(np.shape(value), value=value, **attributes)


def with_variable(**attributes):
    def model(G):
        Z = cp.Variable((P, P), **attributes)
        return cp.sum_squares(G.matrix - Z + 0.3) + cp.norm1(Z + 0.1) / 10, []

    return model


def with_three_axes(G):
    Z = cp.Variable((2, P, P))
    ramp = np.arange(Z.size).reshape(Z.shape) / Z.size
    return cp.sum(cp.multiply(ramp + 0.1, cp.abs(Z))), [cp.sum(Z, axis=0) == G.matrix]


def with_bounds(G):
    z = cp.Variable(P, bounds=[0.2, np.linspace(0.3, 1, P)])
    return cp.sum_squares(cp.diag(G.matrix) - z), []


MODELS = {
    "hidden rows": lambda G: (0, [cp.cumsum(cp.diag(G.matrix)) <= 0.5 * np.arange(1, P + 1)]),
    "hidden rows in a norm": lambda G: (cp.norm1(cp.cumsum(G.weights)), []),
    "a complex matrix": lambda G: (cp.norm1(FOURIER @ cp.diag(G.matrix)) / 5, []),
    "a complex bound": lambda G: (0, [cp.abs(FOURIER[1] @ cp.diag(G.matrix)) <= 0.1]),
    "a complex equality": lambda G: (0, [FOURIER[1] @ cp.diag(G.matrix) == 0.1j]),
    "a parameter as Huber's M": lambda G: (
        cp.sum(cp.huber(G.weights, parameter(0.1, pos=True))),
        [],
    ),
    "a parameter as a divisor": lambda G: (cp.sum_squares(G.weights / parameter(0.5)), []),
    "a parameter in a function": lambda G: (cp.exp(parameter(-1.0)) * cp.norm(G.weights), []),
    "a parameter in a product": lambda G: (
        cp.norm1(parameter(S) @ G.matrix @ parameter(S)) / 9,
        [],
    ),
    "an empty selection": lambda G: (cp.norm(G.weights[:0]), [cp.sum(G.weights[:0]) <= 1]),
    "a form of zeros": lambda G: (cp.quad_form(G.weights, np.zeros((10, 10))), []),
    "bounds on both copies of an entry": lambda G: (0, [G.matrix >= -0.1 - np.triu(S) ** 2]),
    "repeated rows": lambda G: (0, [G.weights[[0, 0, 1]] <= [-2, -1, 0]]),
    "a box and a ball": lambda G: (0, [G.weights >= -0.2, cp.norm1(G.weights) <= 1.2]),
    "a symmetric variable": with_variable(symmetric=True),
    "a negative semidefinite variable": with_variable(NSD=True),
    "a diagonal variable": with_variable(diag=True),
    "a sparse variable": with_variable(sparsity=UPPER),
    "a non-positive variable": with_variable(nonpos=True),
    "a variable with bounds": with_bounds,
    "a variable with three axes": with_three_axes,
}


@pytest.mark.filterwarnings("ignore:.*sparse:RuntimeWarning", "ignore:.*DPP:UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_the_optimum_is_that_of_plain_cvxpy(name):
    A = cp.Variable((P, P), symmetric=True)
    extra, constraints = MODELS[name](SimpleNamespace(matrix=A, weights=A[UPPER]))
    program = cp.Problem(cp.Minimize(cp.trace(S @ A) - cp.log_det(A) + extra), constraints)
    program.solve("SCS", eps=1e-9, canon_backend="SCIPY")
    expected = program.solution.opt_val

    G = sg.Precision(nodes=P)
    extra, constraints = MODELS[name](G)
    problem = sg.Problem(G, sg.Gaussian(S) + (0 * G.weights[0] + extra), constraints)
    for backend in "fast", "reference":
        fit = problem.solve(backend)
        assert fit.objective == pytest.approx(expected, abs=2e-5)
        assert fit.lower_bound <= expected + 1e-7 and fit.gap < 1e-3


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        (lambda d: d[0] == cp.Variable(integer=True), "integer"),
        (lambda d: d[:2] == cp.Variable(2, boolean=[(0,)]), "boolean"),
        (lambda d: cp.FiniteSet(d[0], [1, 2]), "FiniteSet"),
        (lambda d: d[0] == cp.real(cp.Variable(complex=True)), "complex"),
        (lambda d: cp.PowCone3DApprox(d[0], d[1], d[2], 0.3), "PowCone3DApprox"),
        (lambda d: cp.prod(d) <= 0.1, "Prod.* is not convex"),
    ],
)
def test_what_cannot_be_taken_is_refused_by_name(constraint, cause):
    G = sg.Laplacian(nodes=P)
    with pytest.raises(sg.UnsupportedError, match=cause):
        sg.Problem(G, sg.Gaussian(S), [constraint(G.degrees)])


def test_a_function_that_is_singular_at_the_zero_matrix():
    v = np.arange(P) / P
    A = cp.Variable((P, P), symmetric=True)
    objective = cp.trace(S @ A) - cp.log_det(A) + cp.matrix_frac(v, A)
    expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    G = sg.Precision(nodes=P)
    fit = sg.Problem(G, sg.Gaussian(S) + cp.matrix_frac(v, G.matrix)).solve()
    assert fit.objective == pytest.approx(expected, abs=1e-5)


def test_a_solve_that_never_leaves_zero_is_not_optimal(monkeypatch):
    def stuck(self, form, start, monitor):
        return Solution(np.zeros(form.space.size), sg.Status.OPTIMAL, 0.0)

    monkeypatch.setattr("structgraph.fast.dispatch.Dispatcher.solve", stuck)
    G = sg.Symmetric(nodes=P)
    objective = 1e9 * cp.sum_squares(S @ G.matrix) - cp.trace(G.matrix)
    assert sg.Problem(G, objective).solve_quietly().status == "stalled"


def test_a_multiplier_on_a_bound_that_is_not_met_proves_nothing(monkeypatch):
    rewards = np.arange(1.0, P * (P - 1) // 2 + 1)

    def stuck(self, form, start, monitor):
        duals = {map_.name: rewards for _, map_ in form.parts if map_.name != "edges"}
        return Solution(np.zeros(form.space.size), sg.Status.OPTIMAL, 0.0, duals)

    monkeypatch.setattr("structgraph.fast.dispatch.Dispatcher.solve", stuck)
    G = sg.Laplacian(nodes=P)
    problem = sg.Problem(G, -rewards @ G.weights, [cp.norm(G.weights) <= 1e-7])
    assert problem.solve_quietly().status == "stalled"
