"""Split a graph into k components with Ky Fan's penalty.

The loop minimises ``f(L) + gamma tr(F' L F)`` over L and orthonormal F in turn, and doubles gamma
until the graph falls apart. ``log det(L + F F')`` stands for the log-det meanwhile: it allows k
components and no more.
"""

from dataclasses import replace

import numpy as np

from structgraph.arrays import Array, leading_eigenpairs
from structgraph.determinant import reduce_laplacian
from structgraph.errors import InfeasibleError
from structgraph.operators import Edges
from structgraph.outer.forest import greedy_partition
from structgraph.outer.moves import Partition, improve
from structgraph.outer.search import ROUGH, Choice, Search, is_feasible, preference
from structgraph.step import GraphStep, Solution

MAX_ROUNDS = 40
FIRST_PENALTY = 0.05  # of a typical edge's cost, on an edge between two clusters


def spectral_embedding(edges: Edges, x: Array, k: int) -> tuple[Array, Array]:
    """F, with a row per node, and the anchor that goes with it.

    A bipartite graph's F is orthonormal on the smaller side, and harmonic on the other.
    """
    reduced, shares = reduce_laplacian(edges, x, edges.degrees(x))
    vectors = leading_eigenpairs(-reduced, k)[1]
    anchor = vectors * np.sqrt(np.median(reduced.diagonal()) or 1.0)
    if edges.heads is None:
        return vectors, anchor
    F = np.empty((edges.n_nodes, k))
    F[edges.heads], F[~edges.heads] = shares @ vectors, vectors
    return F, anchor


def _cost_scale(step: GraphStep, x: Array) -> float:
    """About how much an edge's cost must rise for the edge to vanish."""
    if step.log_det:
        return 1 / float(np.median(step.space.diagonal(x)))
    stiffness = (2 * step.ridge + 4 * step.closeness) * float(x[x > 0].mean())
    return stiffness + float(step.cost.std() or np.abs(step.cost).max()) or 1.0


def _ky_fan(step: GraphStep, k: int, current: Solution, search: Search) -> tuple[Array, Solution]:
    """Return the labels of the last graph, which has k components unless the loop gave up."""
    edges = step.space.edges
    labels = edges.select(current.x > 0).pieces
    gamma, growth = 0.0, 2.0
    for _ in range(MAX_ROUNDS):
        if labels.max() + 1 >= k or search.exhausted:
            break
        F, anchor = spectral_embedding(edges, current.x, k)
        gamma = gamma or FIRST_PENALTY * _cost_scale(step, current.x) * len(anchor) / k
        cost = step.cost + gamma * edges.sample_costs(F.T)
        penalised = replace(step, cost=cost, anchor=anchor if step.log_det else None)
        found = search.solve(penalised, current, ROUGH)
        search.monitor.record(penalised.value(found.x), found.residual)
        found_labels = edges.select(found.x > 0).pieces
        if found_labels.max() + 1 > k and growth > 1.01:  # too far: come up more slowly
            gamma, growth = gamma / 2, growth**0.5
        else:
            current, labels, gamma = found, found_labels, gamma * growth
    return labels, current


def _holds(step: GraphStep, labels: Array, k: int) -> bool:
    count = labels.max() + 1
    enough = count == k if step.log_det else count >= k
    return bool(enough and is_feasible(step.restrict(step.space.edges.joins(labels))[0]))


def choose_components(step: GraphStep, k: int, start: Solution | None, search: Search) -> Choice:
    """Partition the nodes. A start that has k components already is only improved."""
    edges = step.space.edges
    if edges.n_pieces >= k:
        return Choice(np.ones(len(edges), dtype=bool), start)
    if edges.heads is not None and not step.needs_edges.all():
        # Eliminating a side would keep its nodes from being components of their own.
        edges = replace(edges, heads=None)
        step = replace(step, space=replace(step.space, edges=edges))
    labels = None if start is None else edges.select(start.x > 0).pieces
    if labels is None or labels.max() + 1 != k or not _holds(step, labels, k):
        # With one node of the smaller side in each component, only an assignment is left.
        assignment = edges.heads is not None and (~edges.heads).sum() == k and step.log_det
        connected = None
        if search.plain or not assignment:
            connected = search.solve(step, start, ROUGH)
            labels, start = _ky_fan(step, k, connected, search)
        if labels is None or not _holds(step, labels, k):
            labels = greedy_partition(edges, preference(step, connected), k, step.needs_edges)
            start = connected
            if not _holds(step, labels, k):
                raise InfeasibleError(
                    f"Found no split into {k} components that meets the other constraints. "
                    "Lower k, allow more edges, or loosen the degrees."
                )
    if step.log_det and not search.plain and not search.exhausted:
        labels, start = improve(Partition.solved(step, labels, start, search), search)
    return Choice(edges.joins(labels), start)
