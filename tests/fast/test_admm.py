"""Users' models have exact zeros and ties, and are solved at any scale of the data."""

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph._util import cones
from structgraph.api import solving
from structgraph.fast.admm import newton, solver
from tests import oracle

P = 12
S = np.corrcoef(oracle.clustered_samples(P, 100).T)
OFF_DIAGONAL = 1 - np.eye(P)
WEIGHTS = np.linspace(0.1, 3, P)


def hub_lasso(G, scale):
    V = cp.Variable((P, P))
    Z = cp.multiply(OFF_DIAGONAL, G.matrix - V - V.T)
    hubs = cp.multiply(OFF_DIAGONAL, V)
    return scale * (
        0.3 * cp.norm1(Z) + 0.3 * cp.norm1(hubs) + 0.5 * cp.sum(cp.norm(hubs, axis=0))
    ), []


def by_rows(G, scale):
    return scale * WEIGHTS @ cp.norm(cp.multiply(OFF_DIAGONAL, G.matrix), axis=1), []


def by_slacks(G, scale):
    t = cp.Variable(G.weights.shape)
    return scale * 0.5 * cp.sum(t), [G.weights <= t, -t <= G.weights]


def by_a_budget(G, scale):
    return 0 * G.weights[0], [cp.norm1(cp.multiply(OFF_DIAGONAL, G.matrix)) <= 3 / scale]


def by_linear_bounds(G, scale):
    w = G.weights
    return 0 * w[0], [cp.sum(w[:4]) <= 0, w[4:8] <= w[:4], w[11] + 2 * w[12] == 0]


def by_the_cones(G, scale):
    return scale * 0.5 * cp.sum(cp.maximum(G.weights, -G.weights, 2 * G.weights)), []


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e5])
@pytest.mark.parametrize(
    ("kind", "model"),
    [(sg.Precision, model) for model in (hub_lasso, by_rows, by_slacks, by_a_budget, by_the_cones)]
    + [(sg.Laplacian, by_linear_bounds)],
    ids=lambda value: value.__name__,
)
def test_zeros_are_exact(kind, model, scale):
    def solved(scale, *options, **keywords):
        G = kind(nodes=P)
        penalty, constraints = model(G, scale)
        problem = sg.Problem(G, sg.Gaussian(scale * S) + penalty, constraints)
        return problem.solve_quietly(*options, **keywords).value(G.weights) * scale

    close = np.abs(solved(1.0, "reference", tol=1e-10))
    found = solved(scale)
    assert (close < 1e-8).sum() > 5
    assert not found[close < 1e-8].any()
    assert found[close > 1e-4].all()


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e5])
def test_ties_are_exact(scale):
    def changes(coupling):
        G, H = sg.Precision(nodes=P), sg.Precision(nodes=P)
        pairs = zip((G, H), (S, S * (0.9 + 0.1 * np.eye(P))), strict=True)
        problems = [sg.Problem(g, sg.Gaussian(scale * C) + sg.L1(0.1 * scale)) for g, C in pairs]
        table = sg.Joint(problems, coupling(G, H)).solve().changes()
        return set(zip(table.source, table.target, strict=True))

    expected = changes(lambda G, H: sg.Fused(0.01 * scale))
    assert 0 < len(expected) < 30
    assert changes(lambda G, H: 0.02 * scale * cp.norm1(G.weights - H.weights)) == expected


MIXING = np.random.default_rng(0).normal(size=(3, 15))
TERMS = {
    "a norm of some degrees": lambda G: cp.norm(G.degrees[:4]),
    "a shifted maximum": lambda G: cp.max(cp.abs(G.weights - 0.5)),
    "a soft maximum": lambda G: cp.log_sum_exp(
        cp.hstack([MIXING @ G.weights, -MIXING @ G.weights])
    ),
    "an eigenvalue": lambda G: cp.lambda_max(G.matrix) / 10,
    "roots": lambda G: -cp.sum(cp.sqrt(cp.diag(G.matrix) + 3)) / 10,
    "a cubic norm": lambda G: cp.pnorm(G.weights - 0.3, 3),
    "logistics": lambda G: cp.sum(cp.logistic(G.weights) + cp.logistic(-G.weights)),
}


@pytest.mark.parametrize("scale", [1e-4, 1e5])
@pytest.mark.parametrize("kind", [sg.Laplacian, sg.Precision])
@pytest.mark.parametrize("name", TERMS)
def test_a_term_that_ignores_the_datas_scale(name, kind, scale):
    G = kind(nodes=6)
    fit = sg.Problem(G, sg.Gaussian(scale * S[:6, :6]) + TERMS[name](G)).solve(max_iter=1500)
    assert fit.gap < 1e-3


@pytest.mark.parametrize("name", TERMS)
def test_newtons_method_alone_finds_what_admm_does(name, monkeypatch):
    G = sg.Laplacian(nodes=6)
    problem = sg.Problem(G, sg.Gaussian(S[:6, :6]) + TERMS[name](G), [cp.norm(G.weights) <= 1])
    expected = problem.solve()
    monkeypatch.setattr(newton, "cost_in_iterations", lambda _: 0)
    found = problem.solve(max_iter=100)
    np.testing.assert_allclose(found.matrix, expected.matrix, atol=1e-4)
    assert found.gap < 1e-4


def test_a_steep_term_does_not_end_the_solve_early():
    G = sg.Precision(nodes=6)
    fit = sg.Problem(G, sg.Gaussian(1e-7 * S[:6, :6]) + cp.var(G.degrees)).solve()
    assert fit.gap < 1e-3


def test_a_solver_that_loses_its_way_does_not_call_the_problem_unbounded(monkeypatch):
    monkeypatch.setattr(solver.units, "RUNAWAY", 1e-3)
    monkeypatch.setattr(solver.newton, "MOST_ENTRIES", 0)
    G = sg.Laplacian(nodes=6)
    fit = sg.Problem(G, sg.Gaussian(S[:6, :6]) + cp.lambda_max(G.matrix)).solve_quietly()
    assert fit.status == "stalled"


@pytest.mark.parametrize("is_floor", [True, False])
def test_a_matrix_inequality_holds_among_nodes_of_any_scale(is_floor):
    """In the units of the correlations, the optimum clips the eigenvalues of their inverse."""
    d = np.geomspace(1e-2, 1e2, P)
    values, vectors = np.linalg.eigh(np.linalg.inv(S))
    level = np.median(values)
    clipped = np.maximum(values, level) if is_floor else np.minimum(values, level)

    G = sg.Precision(nodes=range(P))
    bound = np.diag(level / d**2)
    constraint = G.matrix >> bound if is_floor else G.matrix << bound
    fit = sg.Problem(G, sg.Gaussian(S * np.outer(d, d)), [constraint]).solve(max_iter=1000)
    assert fit.status == "optimal"
    expected = (vectors * clipped) @ vectors.T
    np.testing.assert_allclose(fit.value(G.matrix) * np.outer(d, d), expected, atol=1e-3)


def test_an_unfinished_solve_keeps_its_auxiliary_variables_if_there_is_no_time(monkeypatch):
    """The cone solver that would improve them can take minutes."""
    p = cones.LARGEST_INTERIOR + 1
    G = sg.Precision(nodes=range(p))
    Z = cp.Variable((p, p), PSD=True)
    C = np.corrcoef(oracle.clustered_samples(p, 100).T)
    problem = sg.Problem(G, sg.Gaussian(C) + 0.1 * cp.norm1(G.matrix + Z) + 0.3 * cp.trace(Z))
    monkeypatch.setattr(solving, "GRACE", 0.0)
    monkeypatch.setattr(cones, "run_scs", lambda *_: pytest.fail("SCS ran past the deadline"))
    fit = problem.solve_quietly(max_iter=3)
    assert fit.status == "max_iter"
    assert np.isfinite(fit.objective)
