"""Objectives and optimality checks written from the formulas, apart from the library's code."""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components

import structgraph as sg


def standardise(X):
    return (X - X.mean(axis=0)) / X.std(axis=0, ddof=0)


def clustered_samples(p, n=None, groups=2, seed=0):
    rng, n = np.random.default_rng(seed), n or 6 * p
    factors = rng.normal(size=(n, groups))[:, np.arange(p) * groups // p]
    return standardise(factors + rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1)))


def covariance(X):
    return np.asarray(X.T @ X / len(X))


def off_diagonal(A):
    return A[~np.eye(len(A), dtype=bool)]


def n_components(A):
    return connected_components(A != 0)[0]


def log_gdet(A, nullity):
    return np.log(np.linalg.eigvalsh(A)[nullity:]).sum()


def derivative(function, x, direction, step=1e-6):
    """Along a direction, by central differences."""
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def assert_laplacian(L):
    assert np.array_equal(L, L.T)
    assert off_diagonal(L).max() <= 0
    assert np.abs(L.sum(axis=1)).max() <= 1e-12 * L.max()


def assert_valid(fit, definite=True):
    """What any result promises, however it ended."""
    assert np.isfinite(fit.matrix).all()
    assert np.isfinite(fit.objective)
    assert np.array_equal(fit.matrix, fit.matrix.T)
    if hasattr(fit, "self_loops"):
        assert off_diagonal(fit.matrix).max() <= 0 <= fit.self_loops.min()
    elif hasattr(fit, "laplacian"):
        assert_laplacian(fit.laplacian)
    elif definite:
        np.linalg.cholesky(fit.matrix)


def exact_inverse(A):
    """Gauss-Jordan in extended precision, for condition numbers that float64 cannot bear."""
    work = np.hstack([A, np.eye(len(A))]).astype(np.longdouble)
    for i in range(len(A)):
        work[i] /= work[i, i]
        work -= np.outer(work[:, i] * (np.arange(len(A)) != i), work[i])
    return work[:, len(A) :]


def stated(problem):
    """A convex problem's allowed edges and coefficients, read from its declared terms."""
    p, loss, left = len(problem.nodes), problem.loss, getattr(problem.variable, "left", None)
    allowed = np.ones((p, p), dtype=bool) if left is None else left[:, None] != left
    found = SimpleNamespace(ridge=0.0, log_degree=0.0, budget=np.inf, attractive=False)
    found.low, found.high, alpha = np.zeros(p), np.full(p, np.inf), np.zeros((p, p))
    for term in (*problem.objective.terms, *problem.constraints):
        bounded = slice(None) if left is None else left
        if isinstance(term, sg.L1):
            alpha = alpha + term.alpha
        elif isinstance(term, sg.SquaredFrobenius):
            found.ridge += 2 * term.alpha
        elif isinstance(term, sg.LogDegree):
            found.log_degree += term.alpha
        elif isinstance(term, sg.Degree | sg.DegreeRange):
            found.low[bounded] = np.maximum(found.low[bounded], term.low)
            found.high[bounded] = np.minimum(found.high[bounded], term.high)
        elif isinstance(term, sg.OffDiagonalBudget):
            found.budget = min(found.budget, term.rho)
        elif isinstance(term, sg.Support):
            allowed = allowed & term.mask
        found.attractive |= isinstance(term, sg.Attractive)
    found.i, found.j = np.nonzero(np.triu(allowed, 1))
    found.l1, found.log_det = alpha[found.i, found.j], isinstance(loss, sg.Gaussian)
    found.closeness, found.target = getattr(loss, "weight", 0.0), getattr(loss, "L0", None)
    found.S = np.zeros((p, p)) if found.closeness else loss.S
    return found


def graph_descent(problem, L):
    """The most that the linearised objective falls within one natural step, relative to its size.

    A linear program finds it, so no multiplier of the solver's is trusted.
    """
    step = stated(problem)
    i, j, S = step.i, step.j, step.S
    p, w, degrees = len(L), -L[i, j], L.diagonal()
    if not len(w):
        return 0.0
    terms = [S[i, i] + S[j, j] - 2 * S[i, j] + 2 * step.l1, 2 * step.ridge * w]
    reach = np.full(len(w), degrees.max() or 1.0)
    if step.log_det:
        exact = L.astype(np.longdouble) * (1 - np.eye(p))
        exact -= np.diag(exact.sum(axis=1))
        labels = connected_components(L != 0)[1]
        for root in np.unique(labels, return_index=True)[1]:
            exact[root, root] += degrees[root] or 1.0
        sigma = exact_inverse(exact)
        resistance = (sigma[i, i] + sigma[j, j] - 2 * sigma[i, j]).astype(float)
        terms.append(-resistance)
        reach = 1 / resistance
    if step.closeness:
        for A in (L, -step.target):
            terms.append(2 * step.closeness * (A[i, i] + A[j, j] - 2 * A[i, j]))
    if step.log_degree:
        terms.append(-step.log_degree * (1 / degrees[i] + 1 / degrees[j]))
        reach = np.minimum(reach, np.minimum(degrees[i], degrees[j]))
    size = p if step.log_det else max(sum(np.abs(terms)) @ reach / p, 1e-300)
    D = np.zeros((p, len(w)))
    D[i, np.arange(len(w))] = D[j, np.arange(len(w))] = reach
    rows = np.vstack([D, -D[step.low > 0], 2 * reach])
    room = np.r_[step.high - degrees, (degrees - step.low)[step.low > 0], step.budget - 2 * w.sum()]
    norms = np.abs(rows).max(axis=1)
    kept = np.isfinite(room) & (norms > 0)
    found = linprog(
        sum(terms) * reach / size,
        A_ub=rows[kept] / norms[kept, None],
        b_ub=np.maximum(room[kept], 0) / norms[kept],
        bounds=np.c_[np.maximum(-w / reach, -1), np.ones(len(w))],
    )
    assert found.status == 0
    return -found.fun


def precision_gap(problem, theta):
    """A duality gap per node, for the likelihood with any built-in convex terms.

    Every dual point proves a bound, so this takes the best of a few natural ones.
    """
    step = stated(problem)
    i, j, S, p = step.i, step.j, step.S, len(theta)
    w, sigma = theta[i, j], exact_inverse(theta)
    wanted = (sigma - S)[i, j]  # the subgradient that would make theta stationary

    def pressure(u):
        return (-u if step.attractive else np.abs(u)) - step.l1

    def gap(u, multiplier):
        W = sigma.copy()
        W[i, j] = W[j, i] = S[i, j] + u
        np.fill_diagonal(W, S.diagonal())
        ratios = np.linalg.eigvals((W @ theta).astype(float)).real
        if ratios.min() <= 0:
            return np.inf
        slack = 2 * (step.l1 @ np.abs(w) - u @ w) + (
            multiplier * step.budget if multiplier else 0.0
        )
        if step.ridge:
            slack += (
                step.ridge * w @ w
                + (np.maximum(pressure(u) - multiplier, 0) ** 2).sum() / step.ridge
            )
        return float(((ratios - 1 - np.log(ratios)).sum() + slack) / p)

    multipliers, gaps = [0.0], []
    if step.budget < np.inf:
        multipliers += np.maximum(pressure(wanted - step.ridge * w), 0).tolist()
    for multiplier in multipliers:
        bound = step.l1 + multiplier
        clipped = np.clip(wanted, -bound, np.inf if step.attractive else bound)
        points = [clipped, np.where(w == 0, clipped, np.sign(w) * bound + step.ridge * w)]
        gaps += [gap(u, multiplier) for u in points + [wanted] * bool(step.ridge)]
    return min(gaps)


def assert_stationary(problem, fit):
    """Feasibility and optimality of a result that claims them, by whichever check applies."""
    size = np.abs(fit._space.matrix(fit._solution.x)).max()
    assert max(fit.violations.values(), default=0) <= 1e-5 * size
    if hasattr(fit, "loadings"):
        M, alpha = fit.low_rank, np.sqrt(fit.diagonal)
        gamma = problem.convex_step(fit, "diagonal").step.gamma
        assert np.abs(alpha * (gamma @ alpha) - 1).max() < 1e-3
        moved = problem.convex_step(fit, "low_rank").solve_quietly("reference", time_limit=1)
        assert not moved.status.solved or np.abs(moved.low_rank - M).max() < 1e-3 * (1 + size)
        return
    convex = problem.convex_step(fit)
    if hasattr(fit, "laplacian"):
        assert graph_descent(convex, fit.laplacian) < 1e-3
    elif isinstance(convex.loss, sg.Gaussian) and not hasattr(fit, "sparse_part"):
        assert precision_gap(convex, fit.precision) < 1e-4
    else:
        assert sg.verify(lambda _: fit, convex, time_limit=1).verdict != "disagree"
