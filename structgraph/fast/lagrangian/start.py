"""Points to start from, which lie within the domain of every log-det if the bounds allow."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import Box
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import EDGES
from structgraph.fast import units
from structgraph.fast.glasso import dual
from structgraph.fast.laplacian import start as laplacian
from structgraph.modeling.solution import Solution

# The lasso is solved only until its support is about right.
ROUGH = 3e-2
ROUGH_SWEEPS = 10


def _within_bounds(graph: Form, x: Array) -> Array:
    """Clip a precision's edges. Adding as much to the diagonal keeps it definite."""
    space = graph.space
    weights = graph.edge_bounds.prox(space.weights(x), 1.0)
    scale = np.sqrt(space.diagonal(x))
    relative = np.abs(weights - space.weights(x)) / space.weights(space.units(scale))
    return np.append(weights, scale**2 * (1 + space.edges.degrees(relative)))


def _lasso(graph: Form, monitor: Monitor) -> Array | None:
    """The solution with the built-in terms alone, which the dual method finds under any factor."""
    parts = [p for p in graph.parts if (type(p.atom), p.map) in dual.TAKES and not p.atom.is_set]
    if np.all(graph.edge_bounds.high == 0):
        parts.append(Part(Box(-np.inf, 0.0), EDGES))
    lasso = Form(graph.space, graph.cost, tuple(parts))
    with suppress(UnboundedError):
        check_bounded(lasso)
        return dual.solve(lasso, None, monitor.inner(ROUGH, ROUGH_SWEEPS)).x
    return None


def is_kinked(graph: Form) -> bool:
    """Whether a lasso or a sign can hold a signed entry at zero."""
    return bool(graph.l1.any() or np.all(graph.edge_bounds.high == 0))


def _cold(graph: Form, guessed: Array, monitor: Monitor) -> Array:
    space = graph.space
    if space.counts_components and (graph.log_det is not None or graph.needs_edges.any()):
        return next(laplacian.starts(graph, None))
    if graph.log_degree and graph.log_det is None:
        return guessed
    if graph.log_det is None:
        return np.zeros(space.size)
    if space.diagonal_map != "nodes":
        return space.inward() * guessed
    has_lasso = graph.log_det.weight == 1 and is_kinked(graph) and not space.edges.is_sparse
    x = _lasso(graph, monitor) if has_lasso else None
    return _within_bounds(graph, space.inward() * guessed if x is None else x)


def starts(form: Form, given: Solution | None, monitor: Monitor) -> Iterator[Array]:
    """Each has x with its tail, best first."""
    if given is not None:
        yield form.tail.appended(given.x, given.auxiliaries)
    x = [_cold(graph, units.guessed_entries(graph), monitor) for graph in form.members]
    yield form.tail.appended(np.concatenate(x), {})
