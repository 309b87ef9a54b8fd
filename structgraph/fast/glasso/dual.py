"""The graphical lasso, by block coordinate ascent on its dual.

The dual maximises ``log det W`` with each W_ij in an interval around S_ij. A forbidden edge has no
bounds, and an attractive one has no upper bound. A ridge turns the bounds into a quadratic cost for
passing them. Everything is scaled to a unit diagonal.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import Box, LogDet, Norm1, Quadratic
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, MATRIX
from structgraph.fast.engine import Engine
from structgraph.fast.glasso.block import Block
from structgraph.fast.glasso.reweighted import Reweighted
from structgraph.linalg.edges import Edges
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import PrecisionSpace

ROUNDING = 1e-6  # a residual that ill-conditioning alone can explain
MAX_ITER = 5000
PATIENCE = 60  # sweeps without progress before giving up
DENSE_DEGREE = 100  # with more neighbours, a sweep costs more than ADMM's eigendecompositions
REWEIGHTED_NODES = 100  # from which a concave penalty is followed within the sweeps
BY_TANGENTS = "by tangents"  # the memory of a solve in which that failed


def suits(form: Form) -> bool:
    """A precision's likelihood, unless single entries are bounded or a ridge leaves it dense."""
    if form.is_laplacian or form.log_det is None or np.ndim(form.edge_bounds.high):
        return False
    few = 2 * len(form.l1) <= DENSE_DEGREE * len(form.space.nodes)
    return bool(not form.curvature(EDGES) or few or _is_attractive(form) or form.l1.any())


def _is_attractive(form: Form) -> bool:
    return bool(form.edge_bounds.high == 0)


def _covariance(form: Form) -> Array:
    """The S for which the cost is ``tr(S A)``. Where there is no edge, it is the data's."""
    space, edges = form.space, form.space.edges
    assert form.log_det is not None
    if edges.is_complete:
        S = squareform(space.weights(form.cost) / 2)
    else:
        S = (
            np.zeros((edges.n_nodes,) * 2)
            if form.log_det.covariance is None
            else form.log_det.covariance.copy()
        )
        S[edges.head, edges.tail] = S[edges.tail, edges.head] = space.weights(form.cost) / 2
    np.fill_diagonal(S, space.diagonal(form.cost))
    return np.asarray(S)


def _screen(form: Form) -> list[Array]:
    """Each block's nodes. Two sets separate exactly if every interval between them holds zero."""
    edges, entries = form.space.edges, form.space.weights(form.cost) / 2
    linked = edges.select(
        np.flatnonzero((entries if _is_attractive(form) else np.abs(entries)) > form.l1)
    )
    order = np.argsort(linked.components, kind="stable")
    blocks = np.split(order, np.cumsum(np.bincount(linked.components))[:-1])
    return [nodes for nodes in blocks if len(nodes) > 1]


def _block(
    form: Form, S: Array, nodes: Array, radius: Array, warm: Array | None, tol: float
) -> Block:
    """The problem on some nodes, scaled to a unit diagonal. `radius` holds the lasso's weights."""
    grid = np.s_[:, :] if len(nodes) == len(S) else np.ix_(nodes, nodes)
    C, radius = S[grid], radius[grid] if np.ndim(radius) else radius
    start, scale = None if warm is None else warm[grid], np.sqrt(C.diagonal())
    if np.abs(scale - 1).max() > 1e-15:
        units = np.outer(scale, scale)
        C, radius, start = C / units, radius / units, None if start is None else start * units
    lower, upper = C - radius, np.full_like(C, np.inf) if _is_attractive(form) else C + radius
    for matrix in C, lower, upper:
        np.fill_diagonal(matrix, 1.0)
    return Block(C, lower, upper, np.sqrt(form.curvature(EDGES) / 2) / scale**2, start, tol)


def _radius(form: Form) -> Array:
    """How far each entry of W may lie from S: without limit where there is no edge."""
    edges, p = form.space.edges, len(form.space.nodes)
    if edges.is_complete:
        is_one_number = len(form.l1) and not form.l1.strides[0]
        return np.asarray(form.l1[0] if is_one_number else squareform(np.array(form.l1)))
    radius = np.full((p, p), np.inf)
    radius[edges.head, edges.tail] = radius[edges.tail, edges.head] = form.l1
    np.fill_diagonal(radius, 0.0)
    return radius


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    if not form.remainders or start is None or len(form.space.nodes) < REWEIGHTED_NODES:
        return _solve(replace(form, remainders=()), start, monitor)
    if start.memory is not BY_TANGENTS:
        with suppress(UnboundedError):
            if (found := _solve(form, start, monitor)).status is not Status.STALLED:
                return replace(found, has_remainders=True)
    return replace(_solve(replace(form, remainders=()), start, monitor), memory=BY_TANGENTS)


def _solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    S, members, radius = _covariance(form), _screen(form), _radius(form)
    warm = None if start is None else form.space.matrix(start.x)
    blocks = [_block(form, S, nodes, radius, warm, monitor.tol) for nodes in members]
    scale = np.sqrt(S.diagonal())
    del S, radius, warm
    loops: list[Any] = blocks
    if form.remainders:
        edge = form.space.edges.symmetric(np.arange(len(form.space.edges))).astype(np.int32)
        is_early = not (start and start.has_remainders)
        pairs = zip(blocks, members, strict=True)
        loops = [Reweighted(own, form, edge[np.ix_(n, n)], scale[n], is_early) for own, n in pairs]

    def sweeps() -> Iterator[Progress]:
        yield Progress(max((own.residual for own in loops), default=0.0), counted=False)
        while True:
            residual = max(own.sweep(monitor) for own in loops if own.residual > monitor.tol)
            yield Progress(residual, improving=residual == np.inf)  # while the diagonal is inflated

    ending = monitor.run(sweeps(), MAX_ITER, PATIENCE * (3 if form.remainders else 1))
    rows, columns, entries = [np.arange(len(scale))], [np.arange(len(scale))], [np.ones(len(scale))]
    for nodes, block in zip(members, blocks, strict=True):
        if block.is_stale and not block.residual <= monitor.tol:
            block.evaluate_columns()
        if block.theta is not None:
            i, j = (block.theta != 0).nonzero()
            entries[0][nodes] = 0.0
            rows, columns, entries = (
                [*rows, nodes[i]],
                [*columns, nodes[j]],
                [*entries, block.theta[i, j]],
            )
    i, j = np.concatenate(rows), np.concatenate(columns)
    values, p = np.concatenate(entries) / (scale[i] * scale[j]), len(scale)
    found = PrecisionSpace(form.space.nodes, Edges(p, i[i < j], j[i < j]))
    x = np.append(values[i < j], np.bincount(i[i == j], values[i == j], p))
    return Solution(form.space.transfer(found, x), *ending)


TAKES = frozenset({(LogDet, MATRIX)} | {(kind, EDGES) for kind in (Norm1, Quadratic, Box)})
ENGINE = Engine(
    "exact screening into blocks, then block coordinate ascent on the dual. "
    "The likelihood has only lasso weights, a ridge, a support and signs.",
    solve,
    TAKES,
    suits,
    # Columns that nearly copy each other hold coordinate ascent back, but not ADMM.
    hands_over=lambda found: found.residual > ROUNDING,
)
