"""The graphical lasso, by block coordinate ascent on its dual.

The dual maximises ``log det W`` with each W_ij in an interval around S_ij. A forbidden edge has no
bounds, and an attractive one has no upper bound. A ridge turns the bounds into a quadratic cost for
passing them. Everything is scaled to a unit diagonal.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.errors import UnboundedError
from structgraph._util.floats import EPS
from structgraph.canonical.atoms import Box, LogDet, Norm1, Quadratic
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, MATRIX
from structgraph.fast.engine import Engine
from structgraph.fast.glasso.block import Block
from structgraph.fast.glasso.reweighted import Reweighted
from structgraph.linalg.edges import Edges
from structgraph.modeling.solution import Solution
from structgraph.variables.precision import PrecisionSpace

ILL_CONDITIONED = 1e-6  # a residual that rounding alone can explain, so that ADMM would not help
MAX_ITER = 5000
PATIENCE = 60  # sweeps without progress before giving up
REWEIGHTED_PATIENCE = 180  # edges near the bend of a concave penalty drift for longer
DENSE_DEGREE = 100  # with more neighbours, a sweep costs more than ADMM's eigendecompositions
REWEIGHTED_NODES = 100  # from which a concave penalty is followed within the sweeps
BY_TANGENTS = "by tangents"  # the memory of a solve in which that failed


def suits(form: Form) -> bool:
    """A precision's likelihood, unless single entries are bounded or a ridge leaves it dense."""
    if form.log_det is None or np.ndim(form.edge_bounds.high):
        return False
    few = 2 * len(form.l1) <= DENSE_DEGREE * len(form.space.nodes)
    return bool(not form.curvature(EDGES) or few or _is_attractive(form) or form.l1.any())


def _is_attractive(form: Form) -> bool:
    return bool(form.edge_bounds.high == 0)


def _covariance(form: Form) -> Array:
    """The S for which the cost is ``tr(S A)``. Where there is no edge, it is the data's."""
    assert form.log_det is not None
    space = form.space
    edges = space.edges
    if edges.is_complete:
        S = squareform(space.weights(form.cost) / 2)
    else:
        of_data = form.log_det.covariance
        S = np.zeros((edges.n_nodes, edges.n_nodes)) if of_data is None else of_data.copy()
        S[edges.head, edges.tail] = S[edges.tail, edges.head] = space.weights(form.cost) / 2
    np.fill_diagonal(S, space.diagonal(form.cost))
    return np.asarray(S)


def _screen(form: Form) -> list[Array]:
    """Each block's nodes. Two sets separate exactly if every interval between them holds zero."""
    entries = form.space.weights(form.cost) / 2
    pulls = entries if _is_attractive(form) else np.abs(entries)
    linked = form.space.edges.select(np.flatnonzero(pulls > form.l1))
    order = np.argsort(linked.components, kind="stable")
    blocks = np.split(order, np.cumsum(np.bincount(linked.components))[:-1])
    return [nodes for nodes in blocks if len(nodes) > 1]


def _block(
    form: Form, S: Array, nodes: Array, radius: Array, warm: Array | None, tol: float
) -> Block:
    """The problem on some nodes, scaled to a unit diagonal. `radius` holds the lasso's weights."""
    grid = np.s_[:, :] if len(nodes) == len(S) else np.ix_(nodes, nodes)
    C = S[grid]
    if np.ndim(radius):
        radius = radius[grid]
    start = None if warm is None else warm[grid]
    scale = np.sqrt(C.diagonal())
    if np.abs(scale - 1).max() > 4 * EPS:
        units = np.outer(scale, scale)
        C = C / units
        radius = radius / units
        if start is not None:
            start = start * units
    np.fill_diagonal(C, 1.0)
    ridge = np.sqrt(form.curvature(EDGES) / 2) / scale**2
    return Block(C, radius, _is_attractive(form), ridge, start, tol)


def _radius(form: Form) -> Array:
    """How far each entry of W may lie from S: without limit where there is no edge."""
    edges = form.space.edges
    if edges.is_complete:
        is_one_number = len(form.l1) and not form.l1.strides[0]
        return np.asarray(form.l1[0] if is_one_number else squareform(np.array(form.l1)))
    radius = np.full((edges.n_nodes, edges.n_nodes), np.inf)
    radius[edges.head, edges.tail] = radius[edges.tail, edges.head] = form.l1
    np.fill_diagonal(radius, 0.0)
    return radius


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    if not form.remainders or start is None or len(form.space.nodes) < REWEIGHTED_NODES:
        return _solve(replace(form, remainders=()), start, monitor)
    if start.memory is not BY_TANGENTS:
        with suppress(UnboundedError):
            found = _solve(form, start, monitor)
            if found.status is not Status.STALLED:
                return replace(found, has_remainders=True)
    return replace(_solve(replace(form, remainders=()), start, monitor), memory=BY_TANGENTS)


def _sweeps(blocks: Sequence[Block | Reweighted], monitor: Monitor) -> Iterator[Progress]:
    """Sweep each block that is not yet solved."""
    yield Progress(max((block.residual for block in blocks), default=0.0), counted=False)
    while True:
        residual = max(
            block.sweep(monitor) if block.residual > monitor.tol else block.residual
            for block in blocks
        )
        yield Progress(residual, improving=residual == np.inf)  # while the diagonal is inflated


def _assemble(form: Form, members: list[Array], blocks: list[Block], scale: Array) -> Array:
    """The x of the blocks' best precisions, in the data's units. Other nodes stand alone."""
    diagonal = np.ones(len(scale))
    heads = [np.zeros(0, np.intp)]
    tails = [np.zeros(0, np.intp)]
    entries = [np.zeros(0)]
    for nodes, block in zip(members, blocks, strict=True):
        if block.theta is not None:
            i, j = (block.theta != 0).nonzero()
            above = i < j
            heads.append(nodes[i[above]])
            tails.append(nodes[j[above]])
            entries.append(block.theta[i, j][above])
            diagonal[nodes] = block.theta.diagonal()
    edges = Edges(len(scale), np.concatenate(heads), np.concatenate(tails))
    weights = np.concatenate(entries) / (scale[edges.head] * scale[edges.tail])
    x = np.append(weights, diagonal / scale**2)
    return form.space.transfer(PrecisionSpace(form.space.nodes, edges), x)


def _solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    S = _covariance(form)
    members = _screen(form)
    radius = _radius(form)
    warm = None if start is None else form.space.matrix(start.x)
    blocks = [_block(form, S, nodes, radius, warm, monitor.tol) for nodes in members]
    scale = np.sqrt(S.diagonal())
    del S, radius, warm  # each may be p x p

    if form.remainders:
        edges = form.space.edges
        index = edges.symmetric(np.arange(len(edges))).astype(np.int32)
        is_early = not (start and start.has_remainders)
        reweighted = [
            Reweighted(block, form, index[np.ix_(nodes, nodes)], scale[nodes], is_early)
            for block, nodes in zip(blocks, members, strict=True)
        ]
        ending = monitor.run(_sweeps(reweighted, monitor), MAX_ITER, REWEIGHTED_PATIENCE)
    else:
        ending = monitor.run(_sweeps(blocks, monitor), MAX_ITER, PATIENCE)

    for block in blocks:
        if block.is_stale and not block.residual <= monitor.tol:
            block.evaluate_columns()
    return Solution(_assemble(form, members, blocks, scale), *ending)


TAKES = frozenset({(LogDet, MATRIX)} | {(kind, EDGES) for kind in (Norm1, Quadratic, Box)})
ENGINE = Engine(
    "exact screening into blocks, then block coordinate ascent on the dual. "
    "The likelihood has only lasso weights, a ridge, a support and signs.",
    solve,
    (PrecisionSpace,),
    TAKES,
    suits,
    # Columns that nearly copy each other hold coordinate ascent back, but not ADMM.
    hands_over=lambda found: found.residual > ILL_CONDITIONED,
)
