"""A sparse, connected and feasible graph for Newton's method to start from."""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING, TINY
from structgraph._util.jit import kernel
from structgraph.canonical.feasibility import opposite_weights, widest_weights
from structgraph.canonical.form import Form
from structgraph.fast.laplacian.log_det import unsigned
from structgraph.fast.laplacian.metric import Metric
from structgraph.linalg.edges import Edges

NEIGHBOURS = 12  # per node at first; solutions on real data have 10 to 25
GOLDEN = 0.6180339887  # its multiples spread evenly
HUBS_PER_NEIGHBOUR = 10  # in a bipartite graph, whose rows of B have few entries
TIE_BREAK = 1e-9  # of the spread of the costs
BALANCING_ROUNDS = 12  # bring the degrees near enough that the projection removes few edges
FREE_DEGREES = 1e3  # times a degree, as 1/s: that projection should count only the weights' moves
FEASIBLE = 1e-9  # a relative error in the degrees that no tolerance notices
BLEND = 0.1  # of a neighbour graph, added to a start that is split or cannot be balanced
ABSURD = 1e6  # a start this far from the natural size of a weight is worse than none


@kernel
def best_per_node(head: Array, tail: Array, score: Array, count: int, p: int, flags: Array) -> None:
    """Flag each node's `count` edges of highest positive score."""
    best = np.zeros((p, count))  # in rising order
    which = np.zeros((p, count), np.intp)
    bar = np.zeros(p)
    for e in range(len(score)):
        for node in (head[e], tail[e]):
            if score[e] > bar[node]:
                k = 0
                while k + 1 < count and best[node, k + 1] < score[e]:
                    best[node, k] = best[node, k + 1]
                    which[node, k] = which[node, k + 1]
                    k += 1
                best[node, k] = score[e]
                which[node, k] = e
                bar[node] = best[node, 0]
    for i in range(p):
        for k in range(count):
            if best[i, k] > 0:
                flags[which[i, k]] = True


def _connect(edges: Edges, score: Array, chosen: Array) -> None:
    """Flag the best edges that join the chosen edges' components (Boruvka)."""
    while True:
        found = edges.select(np.flatnonzero(chosen))
        if found.n_components <= edges.n_components:
            return
        labels = found.components
        between = Edges(found.n_components, labels[edges.head], labels[edges.tail])
        crossing = np.where(between.head != between.tail, score, 0.0)
        best_per_node(*unsigned(between), crossing, 1, found.n_components, chosen)


def bound_violation(form: Form, degrees: Array) -> float:
    """The largest relative error in a degree bound."""
    allowed = np.minimum(np.maximum(degrees, form.low), form.high)
    return float((np.abs(degrees - allowed) / np.maximum(allowed, TINY)).max())


def solver_bounds(form: Form) -> tuple[Array, Array]:
    """The degree bounds, less the lower ones that non-negative weights imply."""
    return np.where(form.low > 0, form.low, -np.inf), form.high


def _balance(form: Form, x: Array) -> Array | None:
    """Meet the degree bounds on the support of x: scale by node (Sinkhorn), then project."""
    used = np.flatnonzero(x)
    edges = form.space.edges.select(used)
    w = x[used]
    degrees = edges.degrees(w)
    if not form.bounds_degrees or bound_violation(form, degrees) <= FEASIBLE:
        return x
    if (form.low[degrees == 0] > 0).any():
        return None
    # A bipartite graph is bounded on one side, so one full scaling is exact.
    power = 0.5 if edges.heads is None else 1.0
    for _ in range(BALANCING_ROUNDS if edges.heads is None else 1):
        degrees[degrees == 0] = TINY
        scale = (np.minimum(np.maximum(degrees, form.low), form.high) / degrees) ** power
        w = w * scale[edges.head] * scale[edges.tail]
        degrees = edges.degrees(w)
    metric = Metric(*unsigned(edges), w, FREE_DEGREES * degrees + TINY, *solver_bounds(form))
    found = metric.project(w, np.zeros(len(w)), np.zeros(len(degrees)), 10 * LONG_ROUNDING)
    return form.space.embed(used, found.point) if found.error <= FEASIBLE else None


def _neighbour_graphs(form: Form) -> Iterator[Array]:
    """Nearest-neighbour graphs of growing density, with weights of about the right size."""
    edges = form.space.edges
    p = edges.n_nodes
    reduced = cost = form.cost
    if (form.low == form.high).all():  # a node's own share of the cost is then constant
        mean = edges.degrees(cost) / np.maximum(edges.degrees(np.ones(len(cost))), 1)
        reduced = cost - edges.end_sums(mean)
    spread = float(np.ptp(reduced))
    # Breaking ties at random keeps equal costs from making a star of the first nodes.
    noise = TIE_BREAK * (1.0 + np.arange(len(cost)) * GOLDEN % 1)
    score = (reduced.max() - reduced) / (spread or 1.0) + noise
    if edges.heads is None:
        count = NEIGHBOURS
        # A few edges from anywhere tie clusters together, which conditions the first steps.
        scattered = (np.arange(p) * GOLDEN % 1 * len(cost)).astype(np.intp)
    else:
        count = min(2 + edges.width // HUBS_PER_NEIGHBOUR, NEIGHBOURS)
        scattered = np.zeros(0, np.intp)
    while True:
        chosen = np.zeros(len(cost), dtype=bool)
        best_per_node(*unsigned(edges), score, min(count, p), p, chosen)
        chosen[scattered] = True
        _connect(edges, score, chosen)
        used = np.flatnonzero(chosen)
        inner = edges.select(used)
        crowding = inner.end_sums(1 / np.maximum(inner.degrees(np.ones(len(used))), 1))
        yield form.space.embed(used, np.minimum(crowding, 1) * form.weight_scale(cost[used]))
        if count >= p or chosen.all():
            return
        count *= 3


def _guesses(form: Form, given: Array | None) -> Iterator[Array]:
    """Weights that may yet break the degree bounds, best first."""
    if given is not None and given.any() and not form.low.any():  # lower bounds would rescale it
        ratio = given.max() / form.weight_scale(form.cost[[given.argmax()]])[0]
        if not 1 / ABSURD < ratio < ABSURD:
            given = None
    if given is not None:
        yield given
    for cold in _neighbour_graphs(form):
        if given is not None and given.any():
            yield given + BLEND * cold * given.sum() / cold.sum()
        yield cold


def starts(form: Form, given: Array | None) -> Iterator[Array]:
    """Feasible points, best first. The last is connected if any feasible point is."""
    for guess in _guesses(form, given):
        x = _balance(form, guess)
        if x is not None:
            yield x
    if not form.log_det and (x := opposite_weights(form)) is not None:
        yield x
    yield widest_weights(form)
