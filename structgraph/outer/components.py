"""Split a graph into k components with Ky Fan's penalty.

The loop minimises ``f(L) + gamma tr(F' L F)`` over L and orthonormal F in turn, and doubles gamma
until the graph falls apart. ``log det(L + F F')`` stands for the log-det meanwhile: it allows k
components and no more.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from structgraph.arrays import Array, leading_eigenpairs
from structgraph.determinant import reduce_laplacian
from structgraph.errors import InfeasibleError, SearchError
from structgraph.feasibility import is_feasible
from structgraph.operators import Edges
from structgraph.outer.forest import greedy_partition
from structgraph.outer.moves import improve
from structgraph.outer.null_space import at_most
from structgraph.outer.partition import Partition
from structgraph.outer.search import ROUGH, Choice, Search, preference, take
from structgraph.step import GraphStep, Solution

MAX_ROUNDS = 40
FIRST_PENALTY = 0.05  # of a typical edge's cost, on an edge between two clusters
COLLAPSE = 0.2  # eigenvalue k + 1 falls this far when the loop is stuck between two splits


class _Embedding(NamedTuple):
    """F, with a row per node; the anchor that goes with it; and eigenvalue k + 1."""

    F: Array
    anchor: Array
    next_eigenvalue: float


def round_embedding(F: Array) -> Array:
    """Label each node by the nearest of k rows of F that pivoted QR finds most independent."""
    pivots = qr(F.T, mode="r", pivoting=True)[1][: F.shape[1]]
    left, _, right = np.linalg.svd(F[pivots].T)
    return np.asarray((F @ left @ right).argmax(axis=1))


def _embed(edges: Edges, x: Array, k: int) -> _Embedding:
    """A bipartite graph's F is orthonormal on the smaller side, and harmonic on the other."""
    reduced, shares = reduce_laplacian(edges, x, edges.degrees(x))
    negated, vectors = leading_eigenpairs(-reduced, min(k + 1, len(reduced)))
    F = vectors = vectors[:, :k]
    if edges.heads is not None:
        F = np.empty((edges.n_nodes, k))
        F[edges.heads], F[~edges.heads] = shares @ vectors, vectors
    anchor = vectors * np.sqrt(np.median(reduced.diagonal()) or 1.0)
    return _Embedding(F, anchor, -negated[k] if len(negated) > k else np.inf)


def _cost_scale(step: GraphStep, x: Array) -> float:
    """About how much an edge's cost must rise for the edge to vanish."""
    if step.log_det:
        return 1 / float(np.median(step.space.diagonal(x)))
    stiffness = (2 * step.ridge + 4 * step.closeness) * float(x[x > 0].mean())
    return stiffness + float(step.cost.std() or np.abs(step.cost).max()) or 1.0


def _ky_fan(
    step: GraphStep, k: int, current: Solution, search: Search
) -> tuple[Array, Solution | None]:
    """Return the last graph and its components; or, if it will not split, only its rounded F."""
    edges = step.space.edges
    labels = edges.select(current.x > 0).pieces
    gamma, growth, floor = 0.0, 2.0, 0.0
    for round_ in range(MAX_ROUNDS + 1):
        if labels.max() + 1 >= k:
            break
        F, anchor, next_eigenvalue = _embed(edges, current.x, k)
        if round_ == MAX_ROUNDS or search.exhausted or next_eigenvalue < floor:
            return round_embedding(F), None  # a graph cut by force is a worse start than none
        if not gamma:
            gamma = FIRST_PENALTY * _cost_scale(step, current.x) * len(anchor) / k
            floor = COLLAPSE * next_eigenvalue if step.log_det else 0.0
        cost = step.cost + gamma * edges.sample_costs(F.T)
        penalised = replace(step, cost=cost, anchor=anchor if step.log_det else None)
        found = search.solve(penalised, current, ROUGH)
        search.monitor.record(np.nan, found.residual)
        found_labels = edges.select(found.x > 0).pieces
        if found_labels.max() + 1 > k and growth > 1.01:  # too far: come up more slowly
            gamma, growth = gamma / 2, growth**0.5
        else:
            current, labels, gamma = found, found_labels, gamma * growth
    return labels, current


def is_valid_partition(step: GraphStep, labels: Array, k: int) -> bool:
    """Whether the labels give k components on which the step is feasible."""
    part = step.restrict(step.space.edges.joins(labels))[0]
    count, pieces = len(np.unique(labels)), part.space.edges.n_pieces
    if (step.needs_edges & (np.bincount(labels)[labels] == 1)).any():
        return False
    return (count == pieces == k if step.log_det else count >= k) and is_feasible(part)


def _first_labels(
    step: GraphStep, k: int, start: Solution | None, search: Search
) -> list[tuple[Array, Solution | None]]:
    """One or two partitions, each with a graph to solve it from."""
    edges = step.space.edges
    if start is not None:
        labels = edges.select(start.x > 0).pieces
        if labels.max() + 1 == k and is_valid_partition(step, labels, k):
            return [(labels, start)]
    compares = step.log_det and not search.plain
    # With one node of the smaller side in each component, only an assignment is left.
    assignment = compares and edges.heads is not None and edges.width == k
    connected = None
    if not assignment:
        connected = search.solve(step, start, ROUGH)
        found: list[tuple[Array, Solution | None]] = [_ky_fan(step, k, connected, search)]
        if compares and not search.exhausted:
            rounded = round_embedding(_embed(edges, connected.x, k).F)
            if not np.array_equal(edges.joins(rounded), edges.joins(found[0][0])):
                found.append((rounded, None))
        if found := [pair for pair in found if is_valid_partition(step, pair[0], k)]:
            return found
    labels = greedy_partition(edges, preference(step, connected), k, step.needs_edges)
    if not is_valid_partition(step, labels, k):  # unequal degrees balance best among their like
        labels = np.argsort(np.argsort(step.low, kind="stable")) * k // edges.n_nodes
    if not is_valid_partition(step, labels, k):
        raise SearchError(
            f"Found no split into {k} components that meets the other constraints. "
            "Lower k, allow more edges, or loosen the degrees."
        )
    return [(labels, connected)]


def choose_components(
    step: GraphStep, k: int, start: Solution | None, search: Search, groups: Array | None = None
) -> Choice:
    """Partition the nodes. A start that has k components already is only improved.

    `groups` are those within which the samples sum to zero. No component crosses them.
    """
    edges = step.space.edges
    if groups is not None:
        allowed = edges.joins(at_most(groups, k))
        part, index = step.restrict(allowed)
        if part.space.edges.n_pieces <= k and is_feasible(part):
            inner, start = choose_components(part, k, take(start, index), search)
            start = start and replace(start, x=step.space.embed(index, start.x))
            return Choice(step.space.embed(index, inner) > 0, start)
    if edges.n_pieces >= k:
        return Choice(np.ones(len(edges), dtype=bool), start)
    if edges.heads is not None and not step.needs_edges.all():
        # Eliminating a side would keep its nodes from being components of their own.
        edges = replace(edges, heads=None)
        step = replace(step, space=replace(step.space, edges=edges))
    firsts = _first_labels(step, k, start, search)
    stands = search.provisional and firsts[0][1] is start
    labels, start = firsts[0]
    if step.log_det and not (search.plain or search.exhausted or stands):
        solved = []
        for labels, start in firsts:
            with suppress(InfeasibleError):  # a constraint of the caller's may forbid it
                solved.append(Partition.solved(step, labels, start, search))
        if not solved:
            raise SearchError(f"Found no split into {k} components that meets the constraints.")
        best = improve(min(solved, key=lambda partition: partition.value), search)
        labels, start = best.labels, Solution(best.x, prices=best.prices)
    return Choice(edges.joins(labels), start)
