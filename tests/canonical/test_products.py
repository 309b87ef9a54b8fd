"""Products of the matrix with dense constants, which stay operators."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph.fast import dispatch, linear
from structgraph.fast.admm import solver as admm
from structgraph.fast.lagrangian import solver as lagrangian
from structgraph.linalg import storage
from tests import oracle

P = 8
X = oracle.standardise(oracle.clustered_samples(P, 120))


def d_trace(D, X):
    Q = np.linalg.cholesky(np.corrcoef(X.T)).T
    return cp.sum_squares(Q @ D) / 2 - cp.trace(D) + 0.1 * cp.norm1(D), []


def concord(D, X):
    fit = cp.sum_squares(X @ D) / len(X) / 2
    return fit - cp.sum(cp.log(cp.diag(D))) + 0.1 * cp.norm1(D), []


def differential(D, X):
    A, B = (np.corrcoef(half.T) for half in np.array_split(X, 2))
    fit = cp.sum_squares(np.linalg.cholesky(A).T @ D @ np.linalg.cholesky(B)) / 2
    return fit - cp.trace(D @ (A - B)) + 0.1 * cp.norm1(cp.upper_tri(D)), []


def commuting(D, X):
    S = np.corrcoef(X.T)
    return cp.sum_squares(S @ D - D @ S) + cp.sum_squares(D - 1), [cp.diag(D) == 0]


def clime(D, X):
    S = np.corrcoef(X.T)
    return cp.norm1(D), [cp.abs(S @ D - np.eye(len(S))) <= 0.15]


def signed_clime(D, X):
    objective, constraints = clime(D, X)
    return objective + cp.trace(D), [*constraints, D[0, 1] == -0.3, cp.sum(D, axis=1) >= 0.1]


def rewarded(D, X):
    S = np.corrcoef(X.T)
    return 0.1 * cp.norm1(D) - cp.sum(cp.multiply(S, D)), [cp.abs(S @ D) <= 1]


@pytest.fixture
def as_operators(monkeypatch):
    monkeypatch.setattr(storage, "MOST_WRITTEN_OUT", 0)


@pytest.mark.usefixtures("as_operators")
@pytest.mark.parametrize(
    ("model", "engine"),
    [
        *((model, lagrangian) for model in (d_trace, concord, differential, commuting)),
        *((model, admm) for model in (d_trace, differential, commuting)),
        *((model, linear) for model in (clime, signed_clime, rewarded)),
    ],
    ids=lambda case: case.__name__.removeprefix("structgraph.fast."),
)
def test_each_engine_agrees_with_plain_cvxpy(model, engine, monkeypatch):
    monkeypatch.setattr(dispatch, "ENGINES", (engine.ENGINE,))
    D = cp.Variable((P, P), symmetric=True)
    objective, constraints = model(D, X)
    expected = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")

    G = sg.Symmetric(nodes=P)
    problem = sg.Problem(G, *model(G.matrix, X))
    assert "product of matrices" in problem.explain() or engine is linear
    fit = problem.solve()
    assert fit.objective == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(fit.matrix, D.value, atol=2e-3)
    assert expected - 1e-4 <= fit.lower_bound <= expected + 1e-6
    assert problem.solve(start=fit).objective == pytest.approx(expected, abs=1e-5)


@pytest.mark.usefixtures("as_operators")
@pytest.mark.parametrize("unit", [1e-8, 1e4])
def test_a_linear_program_in_any_unit(unit):
    def solve(unit):
        G = sg.Symmetric(nodes=P)
        bound = cp.abs(unit * np.corrcoef(X.T) @ G.matrix - np.eye(P)) <= 0.15
        problem = sg.Problem(G, cp.norm1(G.matrix), [bound])
        assert "HiGHS" in problem.explain()
        return unit * problem.solve().matrix

    np.testing.assert_allclose(solve(unit), solve(1.0), atol=1e-6)


@pytest.mark.usefixtures("as_operators")
def test_an_infeasible_linear_program():
    G = sg.Symmetric(nodes=P)
    singular = np.corrcoef(X[:4].T)
    problem = sg.Problem(G, cp.norm1(G.matrix), [cp.abs(singular @ G.matrix - np.eye(P)) <= 0.01])
    with pytest.raises(sg.InfeasibleError):
        problem.solve()


@pytest.mark.parametrize("model", [d_trace, differential, commuting])
def test_memory_grows_with_the_square_of_the_nodes(model):
    p = 150
    samples = np.random.default_rng(0).normal(size=(6 * p, p))
    G = sg.Symmetric(nodes=p)
    sg.Problem(G, *model(G.matrix, samples)).solve_quietly(max_iter=1)  # compiles the kernels
    tracemalloc.start()
    fit = sg.Problem(G, *model(G.matrix, samples)).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal"
    assert peak < 12 * p**3  # what one sparse matrix of the product would take


@pytest.mark.parametrize("engine", [lagrangian, admm], ids=["Newton", "ADMM"])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_loss_of_products_in_any_unit(unit, engine, as_operators, monkeypatch):
    monkeypatch.setattr(dispatch, "ENGINES", (engine.ENGINE,))

    def solve(unit):
        G = sg.Symmetric(nodes=P)
        fit = cp.sum_squares(np.sqrt(unit / len(X)) * X @ G.matrix) / 2
        return unit * sg.Problem(G, fit - cp.trace(G.matrix) + sg.L1(0.1)).solve().matrix

    np.testing.assert_allclose(solve(unit), solve(1.0), atol=1e-4)


def test_too_few_samples_leave_the_d_trace_unbounded():
    samples = np.random.default_rng(0).normal(size=(16, 26))
    G = sg.Symmetric(nodes=26)
    fit = cp.sum_squares(samples @ G.matrix) / 32 - cp.trace(G.matrix)
    with pytest.raises(sg.InputError, match="no solution"):
        sg.Problem(G, fit + sg.L1(0.02)).solve()
