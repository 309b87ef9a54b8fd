"""Read a graph's components from samples that sum to zero within each of them.

Samples with covariance ``pinv(L)`` do. Each component then gives the covariance a null vector that
is positive on it and zero elsewhere, and scaling the columns keeps that pattern. No other
partition gives such samples a density.
"""

import numpy as np
from scipy.linalg import cho_solve
from scipy.sparse.csgraph import connected_components

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph.linalg.dense import cholesky, correlation

NULL = 1e-3  # an eigenvalue of a correlation matrix that rounding or faint noise can explain
GAP = 30.0  # the next eigenvalue is at least this many times larger
LEAST_EIGENVALUE = 1e-10  # smaller ones are rounding, so gaps between them mean nothing
COSINE_ERROR = 0.3  # that noise may leave where two rows should be parallel or orthogonal
ZERO_SUM = 1e-6  # relative; what data that was stored in float32 leaves of a zero
FRACTION = 1e-2  # the furthest from 0 or 1 that an entry of an indicator may be
TRIES = 400  # over p: the nodes to start a linear program from, since large ones are slow


def _by_projector(C: Array) -> Array | None:
    """The components are the blocks of the projector on the null space, if it has no more."""
    factor = cholesky(C + LEAST_EIGENVALUE * np.eye(len(C)))
    if factor is None:
        return None
    v = cho_solve((factor, True), np.ones(len(C)), check_finite=False)
    if v @ C @ v > NULL * (v @ v):  # inverse iteration is far cheaper than the eigenvectors
        return None
    values, vectors = np.linalg.eigh(C)
    values = np.maximum(values, LEAST_EIGENVALUE)
    gaps = np.flatnonzero((values[:-1] < NULL) & (values[1:] > GAP * values[:-1]))
    for nullity in gaps[::-1] + 1:
        F = vectors[:, :nullity]
        F = F / np.maximum(np.linalg.norm(F, axis=1, keepdims=True), TINY)
        cosines = F @ F.T
        count, labels = connected_components(cosines > 0.5)
        if count == nullity and np.abs(cosines - (labels[:, None] == labels)).max() < COSINE_ERROR:
            return np.asarray(labels)
    return None


def _sparsest_indicator(A: Array, node: int) -> Array | None:
    """Minimise ``sum(u)`` with ``A u = 0``, ``0 <= u <= 1`` and 1 at a node. None unless binary."""
    from scipy.optimize import linprog

    n = A.shape[1]
    bounds = np.c_[np.arange(n) == node, np.ones(n)]
    slack = np.full(2 * len(A), ZERO_SUM)
    found = linprog(np.ones(n), A_ub=np.r_[A, -A], b_ub=slack, bounds=bounds)
    if found.status != 0 or np.abs(found.x - found.x.round()).max() >= FRACTION:
        return None
    return np.asarray(found.x > 0.5)


def _by_sparsity(X: Array) -> Array | None:
    """With few samples the null space is larger, and the indicators are its sparsest vectors.

    A linear program finds them, as in compressed sensing. The rows of X sum to zero.
    """
    _, sizes, basis = np.linalg.svd(X, full_matrices=False)
    basis = basis[sizes > ZERO_SUM * sizes[0]]
    labels = np.zeros(X.shape[1], dtype=np.intp)
    rest = np.arange(len(labels))  # what is left sums to zero too, so it needs no program
    failures = 0
    while failures < min(len(rest), 1 + TRIES // len(labels)):
        group = _sparsest_indicator(basis[:, rest], failures)
        if group is None:
            failures += 1
        elif group.all():
            break
        else:
            labels[rest[group]] = labels.max() + 1
            rest = rest[~group]
            failures = 0
    return labels if labels.any() else None


def zero_sum_groups(X: Array | None, S: Array | None = None) -> Array | None:
    """Label two or more groups of columns that each sum to zero, from samples or their S."""
    M = S if X is None else X
    assert M is not None
    sums = M.sum(axis=1)
    balanced = np.abs(sums).sum() < ZERO_SUM * np.abs(M).sum()
    # By Gordan's theorem, S 1 > 0 rules out any null vector without negative entries.
    if not balanced and ((sums if X is None else sums @ X) > 0).all():
        return None
    labels = None
    if X is None or len(X) >= X.shape[1] // 2:
        labels = _by_projector(correlation(M if X is None else X.T @ X)[0])
    if labels is None and balanced:
        labels = _by_sparsity(M)
    return labels if labels is not None and labels.any() else None


def at_most(labels: Array, k: int) -> Array:
    """Join the smallest groups until there are no more than k."""
    order = np.argsort(-np.bincount(labels), kind="stable")
    return np.asarray(np.minimum(np.argsort(order)[labels], k - 1))
