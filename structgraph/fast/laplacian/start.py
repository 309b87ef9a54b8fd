"""A sparse, connected and feasible graph for Newton's method to start from."""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.canonical.feasibility import widest_weights
from structgraph.canonical.form import Form
from structgraph.fast.laplacian.log_det import unsigned
from structgraph.fast.laplacian.metric import Metric
from structgraph.linalg.edges import Edges

NEIGHBOURS = 12  # per node at first; solutions on real data have 10 to 25
GOLDEN = 0.6180339887  # its multiples spread evenly
BALANCING_ROUNDS = 12
ABSURD = 1e6  # a start this far from the natural size of a weight is worse than none


@kernel
def best_per_node(head: Array, tail: Array, score: Array, count: int, p: int, flags: Array) -> None:
    """Flag each node's `count` edges of highest positive score."""
    best, which = np.zeros((p, count)), np.zeros((p, count), np.intp)
    bar = np.zeros(p)
    for e in range(len(score)):
        for node in (head[e], tail[e]):
            if score[e] > bar[node]:
                k = 0
                while k + 1 < count and best[node, k + 1] < score[e]:
                    best[node, k], which[node, k] = best[node, k + 1], which[node, k + 1]
                    k += 1
                best[node, k], which[node, k] = score[e], e
                bar[node] = best[node, 0]
    for i in range(p):
        for k in range(count):
            if best[i, k] > 0:
                flags[which[i, k]] = True


def _connect(edges: Edges, score: Array, chosen: Array) -> None:
    """Flag the best edges that join the chosen edges' components (Boruvka)."""
    while (found := edges.select(np.flatnonzero(chosen))).n_components > edges.n_components:
        between = Edges(
            found.n_components, found.components[edges.head], found.components[edges.tail]
        )
        crossing = np.where(between.head != between.tail, score, 0.0)
        best_per_node(*unsigned(between), crossing, 1, found.n_components, chosen)


def bound_violation(form: Form, degrees: Array) -> float:
    """The largest relative error in a degree bound."""
    allowed = np.minimum(np.maximum(degrees, form.low), form.high)
    return float((np.abs(degrees - allowed) / np.maximum(allowed, 1e-300)).max())


def solver_bounds(form: Form) -> tuple[Array, Array]:
    """The degree bounds, less the lower ones that non-negative weights imply."""
    return np.where(form.low > 0, form.low, -np.inf), form.high


def _balance(form: Form, x: Array) -> Array | None:
    """Meet the degree bounds on the support of x: scale by node (Sinkhorn), then project."""
    used = np.flatnonzero(x)
    edges, w = form.space.edges.select(used), x[used]
    degrees = edges.degrees(w)
    if not form.bounds_degrees or bound_violation(form, degrees) <= 1e-9:
        return x
    if (form.low[degrees == 0] > 0).any():
        return None
    # A bipartite graph is bounded on one side, so one full scaling is exact.
    power = 0.5 if edges.heads is None else 1.0
    for _ in range(BALANCING_ROUNDS if edges.heads is None else 1):
        degrees[degrees == 0] = 1e-300
        scale = (np.minimum(np.maximum(degrees, form.low), form.high) / degrees) ** power
        w = w * scale[edges.head] * scale[edges.tail]
        degrees = edges.degrees(w)
    metric = Metric(*unsigned(edges), w, 1e3 * degrees + 1e-300, *solver_bounds(form))
    found = metric.project(w, np.zeros(len(w)), np.zeros(len(degrees)), 1e-12)
    return form.space.embed(used, found.point) if found.error <= 1e-9 else None


def _neighbour_graphs(form: Form) -> Iterator[Array]:
    """Nearest-neighbour graphs of growing density, with weights of about the right size."""
    edges, p = form.space.edges, len(form.low)
    reduced = cost = form.cost
    if (form.low == form.high).all():  # a node's own share of the cost is then constant
        mean = edges.degrees(cost) / np.maximum(edges.degrees(np.ones(len(cost))), 1)
        reduced = cost - edges.end_sums(mean)
    spread = float(np.ptp(reduced))
    # Breaking ties at random keeps equal costs from making a star of the first nodes.
    noise = 1e-9 * (1.0 + np.arange(len(cost)) * GOLDEN % 1)
    score = (reduced.max() - reduced) / (spread or 1.0) + noise
    count = NEIGHBOURS if edges.heads is None else min(2 + edges.width // 10, NEIGHBOURS)
    # A few edges from anywhere tie clusters together, which conditions the first steps.
    scattered = (np.arange(p * (edges.heads is None)) * GOLDEN % 1 * len(cost)).astype(np.intp)
    while True:
        chosen = np.zeros(len(cost), dtype=bool)
        best_per_node(*unsigned(edges), score, min(count, p), p, chosen)
        chosen[scattered] = True
        _connect(edges, score, chosen)
        used = np.flatnonzero(chosen)
        inner = edges.select(used)
        crowding = inner.end_sums(1 / np.maximum(inner.degrees(np.ones(len(used))), 1))
        yield form.space.embed(used, np.minimum(crowding, 1) * form.weight_scale(cost[used]))
        if count >= p:
            return
        count *= 3


def starts(form: Form, given: Array | None) -> Iterator[Array]:
    """Feasible points, best first. The last is connected if any feasible point is."""
    if given is not None and given.any() and not form.low.any():  # lower bounds would rescale it
        ratio = given.max() / form.weight_scale(form.cost[[given.argmax()]])[0]
        given = given if 1 / ABSURD < ratio < ABSURD else None
    if given is not None and (x := _balance(form, given)) is not None:
        yield x
    for cold in _neighbour_graphs(form):
        if given is not None and given.any():
            blend = given + 0.1 * cold * given.sum() / cold.sum()
            if (x := _balance(form, blend)) is not None:
                yield x
        if (x := _balance(form, cold)) is not None:
            yield x
    yield widest_weights(form)
