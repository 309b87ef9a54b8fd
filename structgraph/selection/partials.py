"""Each pair's partial correlation given the neighbours of both, and its sampling error.

A node is independent of all the others given its neighbours. So a pair's partial correlation needs
only the two neighbourhoods, and a pair with no edge has none if either of them is complete. This is
the double selection of Belloni, Chernozhukov and Hansen. Nothing in it is shrunk.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING
from structgraph.api.problem import Problem
from structgraph.modeling.penalties import L1
from structgraph.preparing.data import gaussian_loss
from structgraph.variables.precision import Precision

# With this many samples to a node, holding all the others fixed costs at most half of the samples.
# A shorter column may have a quarter as many neighbours as samples, which costs a pair the same.
SAMPLES_PER_NODE = 2
LASSO_TOL = 1e-4  # only its edges are read
BATCH = 2**20  # entries in the arrays for one batch of pairs
LEAST_LEFT = 1e-10  # of a column's variance; single precision leaves less of an exact sum


class CollinearError(Exception):
    """The columns at these `positions` determine each other."""

    def __init__(self, positions: Array) -> None:
        self.positions = positions


def neighbourhoods(C: Array, counts: Array) -> Array:
    """Flag in each row the nodes to hold fixed, for correlations and each column's sample count.

    A column with enough samples takes all the others. The rest take their strongest neighbours in a
    lasso at ``sqrt(2 log p / n)``, which is about the largest of p correlations of noise.
    """
    p = len(C)
    neighbours = ~np.eye(p, dtype=bool)
    short = np.flatnonzero(counts < SAMPLES_PER_NODE * p)
    if not len(short):
        return neighbours
    penalty = np.sqrt(2 * np.log(p) / counts.max())
    problem = Problem(Precision(), gaussian_loss(tuple(range(p)), S=C) + L1(penalty))
    strengths = abs(problem.solve(tol=LASSO_TOL, progress=False).adjacency).toarray()
    for node in short:
        most = int(counts[node] / SAMPLES_PER_NODE / 2)
        weaker = np.argsort(-strengths[node])[most:]
        neighbours[node] = strengths[node] > 0
        neighbours[node, weaker] = False
    return neighbours


class _Batch(NamedTuple):
    """Some pairs, and for each the inverse P of the correlations of its ends and its controls.

    `corners` is the 2 x 2 block of P at the ends. For rows z, `scores` has the ends' entries of
    ``P z``, and `leverages` has ``z' P z``.
    """

    pairs: Array
    n_controls: int
    corners: Array
    scores: Array
    leverages: Array


def _in_batches(pairs: Array, entries_per_pair: int) -> Iterator[Array]:
    size = max(BATCH // entries_per_pair, 1)
    for first in range(0, len(pairs), size):
        yield pairs[first : first + size]


def _inverses(C: Array, nodes: Array) -> Array:
    """The inverse of the correlations of each row of nodes."""
    blocks = C[nodes[:, :, None], nodes[:, None, :]]
    P = np.linalg.inv(blocks + LONG_ROUNDING * np.eye(nodes.shape[1]))
    diagonals = np.einsum("bkk->bk", P)  # one over the variance that the others leave
    is_determined = (diagonals <= 0) | (diagonals > 1 / LEAST_LEFT)
    if is_determined.any():
        raise CollinearError(np.unique(nodes[is_determined]))
    return np.asarray(P)


def _given_all(C: Array, Z: Array, ends: Array, pairs: Array) -> Iterator[_Batch]:
    (P,) = _inverses(C, np.arange(len(C))[None])
    scores = P @ Z.T
    leverages = (scores * Z.T).sum(axis=0)
    for batch in _in_batches(pairs, 2 * (len(Z) + 2)):
        nodes = ends[batch]
        corners = P[nodes[:, :, None], nodes[:, None, :]]
        yield _Batch(batch, len(C) - 2, corners, scores[nodes], leverages)


def _given_some(C: Array, Z: Array, pairs: Array, nodes: Array) -> _Batch:
    """Each row of `nodes` has a pair's ends, and then its controls."""
    P = _inverses(C, nodes)
    columns = Z.T[nodes]
    scores = P @ columns
    leverages = np.einsum("bkt,bkt->bt", scores, columns)
    return _Batch(pairs, nodes.shape[1] - 2, P[:, :2, :2], scores[:, :2], leverages)


def _batches(C: Array, Z: Array, neighbours: Array) -> Iterator[_Batch]:
    p = len(C)
    ends = np.column_stack(np.triu_indices(p, 1))
    closed = (neighbours | np.eye(p, dtype=bool)).astype(float)
    degrees = closed.sum(axis=1)
    shared = (closed @ closed.T)[ends[:, 0], ends[:, 1]]
    sizes = (degrees[ends].sum(axis=1) - shared).astype(int)
    for size in np.unique(sizes):
        pairs = np.flatnonzero(sizes == size)
        if size == p:
            yield from _given_all(C, Z, ends, pairs)
            continue
        for batch in _in_batches(pairs, size * (len(Z) + size) + p):
            is_control = np.logical_or(*neighbours[ends[batch].T])
            np.put_along_axis(is_control, ends[batch], False, axis=1)
            controls = np.nonzero(is_control)[1].reshape(len(batch), size - 2)
            yield _given_some(C, Z, batch, np.hstack([ends[batch], controls]))


def _fisher(r: Array) -> Array:
    """Rounding can take a correlation to 1, where the transform is infinite."""
    return np.asarray(np.arctanh(np.clip(r, LONG_ROUNDING - 1, 1 - LONG_ROUNDING)))


def _values(corners: Array) -> Array:
    return _fisher(-corners[:, 0, 1] / np.sqrt(corners[:, 0, 0] * corners[:, 1, 1]))


def _jackknife(batch: _Batch) -> Array:
    """The variance of each value, from leaving out each row by the Sherman-Morrison formula.

    The controls make the jackknife too large by the share of the rows that they use up.
    """
    first, second = batch.scores.swapaxes(0, 1)
    n = first.shape[1]
    left = np.maximum(1 - 1 / n - batch.leverages, LONG_ROUNDING)
    P = batch.corners[..., None]
    diagonals = (P[:, 0, 0] + first**2 / left) * (P[:, 1, 1] + second**2 / left)
    without = _fisher(-(P[:, 0, 1] + first * second / left) / np.sqrt(diagonals))
    changes = without - _values(batch.corners)[:, None]
    return np.asarray((changes**2).sum(axis=1) * (n - batch.n_controls - 1) / n)


class Partials(NamedTuple):
    """Fisher's transform of each pair's partial correlation, and the number of its controls.

    The `variances` hold for independent rows, whatever their tails. They are 0 without rows.
    """

    values: Array
    n_controls: Array
    variances: Array


def partials(C: Array, neighbours: Array, Z: Array | None = None) -> Partials:
    """The pairs are those of the upper triangle. Z has centred columns, with ``Z' Z = C``."""
    p = len(C)
    found = Partials(*np.zeros((3, p * (p - 1) // 2)))
    for batch in _batches(C, np.zeros((0, p)) if Z is None else Z, neighbours):
        found.values[batch.pairs] = _values(batch.corners)
        found.n_controls[batch.pairs] = batch.n_controls
        if Z is not None:
            found.variances[batch.pairs] = _jackknife(batch)
    return found


def residuals(C: Array, neighbours: Array, Z: Array) -> Array:
    """What its neighbours leave of each column, up to its scale."""
    if neighbours.sum() == len(C) * (len(C) - 1):
        return np.asarray(np.linalg.solve(C, Z.T).T)
    left = Z.copy()
    for node, flags in enumerate(neighbours):
        left[:, node] -= Z[:, flags] @ np.linalg.solve(C[np.ix_(flags, flags)], C[flags, node])
    return left
