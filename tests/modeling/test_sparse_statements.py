"""A statement on a sparse support has the value, the solution and the duals of the whole one."""

import pickle
import tracemalloc
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import structgraph as sg
from structgraph.linalg import storage
from structgraph.modeling.sparse_statements import on_support
from structgraph.modeling.statements import Copier, ValuesAt

SIDE = 4
P = SIDE**2
M = P * (P - 1) // 2
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, P))
A = RNG.normal(size=(P, P))
W = RNG.uniform(size=M)
FEW = sparse.random_array((P, P), density=0.1, rng=RNG)
GRID = sg.Support(sg.lattice(SIDE, SIDE))

EXPRESSIONS = [
    lambda G: cp.sum(cp.huber(G.weights, 0.1)),
    lambda G: cp.sum(cp.exp(G.weights - 0.3)),
    lambda G: cp.sum(cp.logistic(2 * G.matrix)) / 3,
    lambda G: cp.sum(cp.multiply(W, cp.abs(G.weights))),
    lambda G: cp.sum(cp.maximum(G.weights, 0.2)),
    lambda G: W @ G.weights + cp.square(G.weights) @ W,
    lambda G: W @ cp.exp(G.weights),
    lambda G: cp.norm1(G.weights) + cp.norm(G.weights) + cp.norm_inf(G.weights),
    lambda G: cp.norm(G.matrix, "fro") + cp.sum_squares(G.matrix - FEW),
    lambda G: cp.max(-G.weights) + cp.sum_largest(-G.weights, 30) + cp.sum_largest(G.matrix, 3),
    lambda G: cp.norm(cp.multiply(A, G.matrix), axis=0) @ np.arange(P),
    lambda G: cp.max(cp.multiply(A, G.matrix), axis=1) @ np.arange(P),
    lambda G: cp.sum(cp.exp(cp.multiply(A, G.matrix)), axis=0) @ np.arange(P),
    lambda G: cp.sum(cp.multiply(A, G.matrix), axis=1, keepdims=True)[3, 0],
    lambda G: cp.trace(A @ G.matrix) + cp.trace(G.matrix) + cp.diag(G.matrix, 1) @ W[: P - 1],
    lambda G: cp.norm1(X[:3] @ G.matrix - A[:3]) + cp.norm1(G.matrix @ X[:2].T - A[:, :2]),
    lambda G: cp.quad_form(X[0], G.matrix) + X[1] @ cp.multiply(A, G.matrix).T @ X[2],
    lambda G: G.weights[0] + G.weights[1] + G.weights[20:3:-2] @ W[:9] + cp.sum(G.weights[[3, 5]]),
    lambda G: G.matrix[0, 1] + G.matrix[5] @ X[0] + cp.sum(G.matrix[[0, 2], [4, 9]]),
    lambda G: W @ cp.vec(cp.upper_tri(cp.multiply(A, G.matrix)), order="F"),
    lambda G: cp.vec(cp.multiply(A, G.matrix), order="F") @ A.ravel(),
    lambda G: cp.sum(cp.abs(G.weights - cp.sum(G.degrees) / 50)),
]


@pytest.fixture(autouse=True)
def always_sparse(monkeypatch):
    monkeypatch.setattr(storage, "factors_sparsely", lambda p, width, n_edges, plan: n_edges < M)


@pytest.mark.parametrize("variable", [sg.Laplacian, sg.Precision])
@pytest.mark.parametrize("write", EXPRESSIONS)
def test_a_restated_expression_has_the_same_value(write, variable):
    G = variable(nodes=P)
    space = G.space(tuple(range(P)), GRID.bind(tuple(range(P))).mask)
    whole = Copier([G.identity]).convex(write(G))
    restated = on_support(whole, space)
    assert max(slot.size for slot in restated.slots) < M
    reordered = space.reordered(np.random.default_rng(1).permutation(P))[0]
    x = np.random.default_rng(2).uniform(0.1, 1, space.size)
    for own in space, reordered:
        values = ValuesAt(own, x, {})
        assert restated.value(values) == pytest.approx(whole.value(values), rel=1e-12)


@pytest.mark.parametrize("variable", [sg.Laplacian, sg.Precision])
@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_the_solution_and_the_duals_are_those_of_the_whole_problem(variable, backend, monkeypatch):
    def solve(backend):
        G = variable(nodes=P)
        cap = G.weights <= 0.15
        objective = sg.Gaussian.from_samples(X) + cp.sum(cp.huber(G.weights - 0.1, 0.05))
        fit = pickle.loads(pickle.dumps(sg.Problem(G, objective, [GRID, cap]).solve(backend)))
        return fit.objective, fit.matrix, fit.dual(cap), fit.dual(GRID), fit.lower_bound

    found = solve(backend)
    monkeypatch.undo()
    for ours, expected in zip(found, solve("fast"), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_a_bound_holds_outside_the_support_too():
    G = sg.Laplacian(nodes=P)
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(G, sg.Gaussian.from_samples(X), [GRID, G.weights >= 0.01]).solve()


@dataclass(frozen=True)
class TotalAtMost(sg.Constraint):
    total: float

    def cvx(self, w):
        return [cp.sum(w) <= self.total]


def test_a_large_graph_stays_sparse_or_is_refused_by_name(monkeypatch):
    monkeypatch.undo()
    side = 101
    G = sg.Laplacian(nodes=side**2)
    loss = sg.Gaussian.from_samples(np.random.default_rng(0).normal(size=(20, side**2)))
    grid = sg.Support(sg.lattice(side, side))
    with pytest.raises(sg.InputError, match=r"lambda_max.* needs a dense matrix"):
        sg.Problem(G, loss + cp.lambda_max(G.matrix), [grid]).solve()

    cap = G.weights <= 0.3
    tracemalloc.start()
    fit = sg.Problem(
        G, loss + cp.norm(G.weights), [grid, cap, G.degrees <= 1, TotalAtMost(4000.0)]
    ).solve()
    largest = fit.value(cp.max(G.weights))
    assert fit.gap < 1e-2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert largest == 0.3
    assert fit.to_sparse().diagonal().sum() / 2 == pytest.approx(4000)
    assert peak < G.weights.size * 8 / 2  # half of one array of all the pairs
