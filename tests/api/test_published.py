"""Each model of docs/models.md, as the page solves it, against one in CVXPY alone.

The plain models take only their data from the page, and follow the maths rather than its spelling.
"""

import itertools
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

from tests.test_manual import BLOCK

TEXT = (Path(__file__).parents[2] / "docs" / "models.md").read_text()


@pytest.fixture(scope="module")
def page():
    names = {}
    exec("\n".join(BLOCK.findall(TEXT)), names)
    return SimpleNamespace(**names)


def symmetric(p=9):
    return cp.Variable((p, p), symmetric=True)


def gaussian(S, X):
    return cp.trace(S @ X) - cp.log_det(X)


def off_diagonal(X):
    return X - cp.diag(cp.diag(X))


def lasso(X):
    return cp.sum(cp.abs(off_diagonal(X)))


def dominant(page):
    X = symmetric()
    return X, gaussian(page.S, X) + 0.02 * lasso(X), [off_diagonal(X) <= 0, X @ np.ones(9) >= 0]


def signed(page):
    positive = cp.Variable((9, 9), symmetric=True)
    negative = cp.Variable((9, 9), symmetric=True)
    loops = cp.Variable(9, nonneg=True)
    L = cp.diag(cp.sum(positive + negative, axis=1) + loops) - positive + negative
    S = np.corrcoef((page.samples * page.positions).T)
    rules = [positive >= 0, negative >= 0, cp.trace(L) == 9]
    return L, cp.trace(S @ L) + 0.2 * cp.sum(cp.square(L)), rules


def hubs(page):
    Z = symmetric(10)
    V = cp.Variable((10, 10))
    X = Z + V + V.T
    columns = sum(cp.norm(off_diagonal(V)[:, j]) for j in range(10))
    return X, gaussian(page.with_market, X) + 0.2 * lasso(Z) + 0.05 * lasso(V) + 0.55 * columns, []


def toeplitz(page):
    A = symmetric(3)
    B = cp.Variable((3, 3))
    C = cp.Variable((3, 3))
    X = cp.bmat([[A, B.T, C.T], [B, A, B.T], [C, B, A]])
    return X, gaussian(np.corrcoef(page.windows.T), X) + 0.01 * lasso(X), []


def kronecker(page):
    A = symmetric(3)
    B = symmetric(3)
    X = cp.bmat([[A[i, j] * np.eye(3) + (i == j) * B for j in range(3)] for i in range(3)])
    return X, gaussian(page.S, X) + 0.15 * (lasso(A) + lasso(B)), []


def fair(page):
    X = symmetric()
    members = [np.flatnonzero(page.sectors == name) for name in set(page.sectors)]

    def mean(first, second):
        entries = [X[i, j] for i in first for j in second if i != j]
        return sum(entries) / len(entries)

    squares = [cp.square(mean(a, a) - mean(a, b)) for a, b in itertools.permutations(members, 2)]
    return X, gaussian(page.S, X) + 0.05 * lasso(X) + 10 * sum(squares) / len(squares), []


def varying(page):
    Xs = [symmetric() for _ in page.periods]
    losses = sum(gaussian(S, X) + 0.1 * lasso(X) for S, X in zip(page.periods, Xs, strict=True))
    changes = sum(cp.norm(B[j] - A[j]) for A, B in itertools.pairwise(Xs) for j in range(9))
    return cp.vstack(Xs), losses + 0.1 * changes, []


def d_trace(page):
    X = symmetric()
    loss = sum(cp.quad_form(X[j], page.S) / 2 - X[j, j] for j in range(9))
    return X, loss + 0.1 * lasso(X), [cp.lambda_min(X) >= 0.01]


def concord(page):
    X = symmetric()
    loss = sum(cp.quad_form(X[j], page.S) / 2 - cp.log(X[j, j]) for j in range(9))
    return X, loss + 0.1 * lasso(X), []


def differential(page):
    D = symmetric()
    first, second = page.periods[:2]
    hessian = (np.kron(first, second) + np.kron(second, first)) / 2
    d = cp.vec(D, order="F")
    return D, cp.quad_form(d, hessian) / 2 - (first - second).ravel() @ d + 0.1 * cp.norm1(d), []


def spectral(page):
    W = symmetric()
    rotated = page.templates.T @ W @ page.templates
    rules = [W >= 0, cp.diag(W) == 0, cp.sum(W[0]) == 1]
    rules.append(cp.norm(off_diagonal(rotated), "fro") <= 0.1)
    return cp.diag(cp.sum(W, axis=1)) - W, cp.sum(W) / 2, rules


def ising(page):
    J = symmetric()
    loss = 0
    for j, spin in enumerate(page.spins.T):
        regressors = page.spins.copy()
        regressors[:, j] = 1
        field = regressors @ J[j]
        loss += cp.sum(cp.log_sum_exp(cp.vstack([field, -field]), axis=0)) - spin @ field
    return J, loss / len(page.spins) + 0.1 * lasso(J), []


MODELS = [dominant, signed, hubs, toeplitz, kronecker, fair]
MODELS += [varying, d_trace, concord, differential, spectral, ising]


@pytest.mark.parametrize("model", MODELS)
def test_a_model_agrees_with_plain_cvxpy(model, page):
    matrix, objective, rules = model(page)
    program = cp.Problem(cp.Minimize(objective), rules)
    optimum = program.solve("SCS", eps=1e-9, canon_backend="SCIPY")
    assert program.status == "optimal"

    fit = getattr(page, model.__name__)
    graphs = list(fit) if model is varying else [fit]
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(optimum, abs=1e-5)
    assert fit.gap < 1e-4 and fit.lower_bound <= optimum + 1e-7
    np.testing.assert_allclose(np.vstack([g.matrix for g in graphs]), matrix.value, atol=1e-4)
    p = len(fit.nodes)
    assert 0 < len(graphs[0].edges()) < p * (p - 1) // 2


def test_every_model_of_the_page_is_checked():
    assert TEXT.count("\n| [") == len(MODELS) == 12


def test_the_models_show_what_the_page_says(page):
    assert page.signed.edges().weight.min() < 0 < page.signed.edges().weight.max()
    assert np.linalg.norm(page.hubs.value(page.V), axis=0).argmax() == 9
    heaviest = page.spectral.edges().head(10)
    assert (page.ring + page.ring.T)[heaviest.source, heaviest.target].all()
