"""Split a graph into k components with Ky Fan's penalty.

The loop minimises ``f(L) + gamma tr(F' L F)`` over L and orthonormal F in turn, and doubles gamma
until the graph falls apart. ``log det(L + F F')`` stands for the log-det meanwhile: it allows k
components and no more.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from structgraph._util.arrays import Array
from structgraph._util.driver import Status
from structgraph._util.errors import InfeasibleError, SearchError
from structgraph.canonical.feasibility import is_feasible
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.linalg.determinant import reduce_laplacian
from structgraph.linalg.edges import Edges
from structgraph.modeling.solution import Solution
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.forest import greedy_partition
from structgraph.outer.support.moves import improve
from structgraph.outer.support.null_space import at_most
from structgraph.outer.support.partition import Partition
from structgraph.outer.support.search import ROUGH, Choice, Search, preference, take

MAX_ROUNDS = 40  # by then gamma has grown by 1e12
FIRST_PENALTY = 0.05  # of a typical edge's cost, on an edge between two clusters
# Local moves follow under a log-det, so a large graph, whose rounds are slow, starts higher. That
# nearly halves the time under a strong common factor, and changes little elsewhere but on a grid.
MANY_NODES = 250
HURRY = 4
SLOWEST_GROWTH = 1.01  # of gamma; components that part closer together than this part at once
COLLAPSE = 0.2  # eigenvalue k + 1 falls this far when the loop is stuck between two splits


class _Embedding(NamedTuple):
    """F, with a row per node; the shift that goes with it; and eigenvalue k + 1."""

    F: Array
    shift: Array
    next_eigenvalue: float


class _Split(NamedTuple):
    """A component for each node, and any graph to solve that partition from."""

    labels: Array
    start: Solution | None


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
        F[edges.heads] = shares @ vectors
        F[~edges.heads] = vectors
    shift = vectors * np.sqrt(np.median(reduced.diagonal()) or 1.0)
    return _Embedding(F, shift, -negated[k] if len(negated) > k else np.inf)


def _cost_scale(step: Subproblem, x: Array) -> float:
    """About how much an edge's cost must rise for the edge to vanish."""
    form = step.form
    if form.log_det:
        return 1 / float(np.median(step.space.diagonal(x)))
    if not form.curvature(EDGES):
        return float(form.cost.std() or np.abs(form.cost).max()) or 1.0
    scale = form.curvature(EDGES) * float(x[x > 0].mean())
    return scale if form.curvature(DEGREES) else scale + float(form.cost.std())


def _first_gamma(step: Subproblem, k: int, x: Array, search: Search) -> float:
    """Rows of F in two clusters are a squared distance of about ``2 k / width`` apart."""
    width = step.space.edges.width
    hurries = step.form.log_det and not search.bcd and width > MANY_NODES
    penalty = HURRY * FIRST_PENALTY if hurries else FIRST_PENALTY
    return float(penalty * _cost_scale(step, x) * width / k)


def _ky_fan(step: Subproblem, k: int, current: Solution, search: Search) -> _Split:
    """Return the last graph and its components; or, if it will not split, only its rounded F."""
    edges = step.space.edges
    labels = edges.select(current.x > 0).components
    growth = 2.0
    floor = 0.0
    for round_ in range(MAX_ROUNDS + 1):
        if labels.max() + 1 >= k:
            break
        F, shift, next_eigenvalue = _embed(edges, current.x, k)
        if round_ == MAX_ROUNDS or search.exhausted or next_eigenvalue < floor:
            return _Split(round_embedding(F), None)  # a graph cut by force is a bad start
        if round_ == 0:
            gamma = _first_gamma(step, k, current.x, search)
            floor = COLLAPSE * next_eigenvalue if step.form.log_det else 0.0
        penalised = step.with_ky_fan(gamma / 2 * edges.sample_costs(F.T), shift)
        found = search.solve(penalised, current, ROUGH)
        search.monitor.record(np.nan, found.residual)
        if found.status is Status.MAX_ITER:  # the constraints hold it together against any gamma
            return _Split(round_embedding(F), None)
        found_labels = edges.select(found.x > 0).components
        if found_labels.max() + 1 > k and growth > SLOWEST_GROWTH:  # too far: come up more slowly
            gamma /= 2
            growth **= 0.5
        else:
            current = found
            labels = found_labels
            gamma *= growth
    return _Split(labels, current)


def is_valid_partition(form: Form, labels: Array, k: int) -> bool:
    """Whether the labels give k components on which the degrees can be met."""
    if (form.needs_edges & (np.bincount(labels)[labels] == 1)).any():
        return False
    part = form.restrict(form.space.edges.joins(labels))[0]
    count = len(np.unique(labels))
    has_k = count == part.space.edges.n_components == k if form.log_det else count >= k
    return has_k and is_feasible(part)


def _first_split(
    step: Subproblem, k: int, start: Solution | None, search: Search
) -> tuple[_Split, Solution | None]:
    """A partition to begin with; and the connected fit, if it was made."""
    edges = step.space.edges
    if start is not None:
        labels = edges.select(start.x > 0).components
        if labels.max() + 1 == k and is_valid_partition(step.form, labels, k):
            return _Split(labels, start), None
    has_moves = step.form.log_det and not search.bcd
    # With one node of the smaller side in each component, only an assignment is left.
    is_assignment = has_moves and edges.heads is not None and edges.width == k
    connected = None
    if not is_assignment:
        connected = search.solve(step, start, ROUGH)
        split = _ky_fan(step, k, connected, search)
        if is_valid_partition(step.form, split.labels, k):
            return split, connected
    labels = greedy_partition(edges, preference(step, connected), k, step.form.needs_edges)
    if not is_valid_partition(step.form, labels, k):
        # Unequal degrees balance best among their like.
        labels = np.argsort(np.argsort(step.form.low, kind="stable")) * k // edges.n_nodes
    if not is_valid_partition(step.form, labels, k):
        raise SearchError(
            f"Found no split into {k} components that meets the other constraints. "
            "Lower k, allow more edges, or loosen the degrees."
        )
    return _Split(labels, connected), connected


def choose_components(
    step: Subproblem, k: int, start: Solution | None, search: Search, groups: Array | None = None
) -> Choice:
    """Partition the nodes. A start that has k components already is only improved.

    `groups` are those within which the samples sum to zero. No component crosses them.
    """
    edges = step.space.edges
    if groups is not None:
        allowed = edges.joins(at_most(groups, k))
        part, index = step.restrict(allowed)
        if part.space.edges.n_components <= k and is_feasible(part.form):
            inner, start = choose_components(part, k, take(start, index), search)
            start = start and replace(start, x=step.space.embed(index, start.x))
            return Choice(step.space.embed(index, inner) > 0, start)
    if edges.n_components >= k:
        return Choice(np.ones(len(edges), dtype=bool), start)
    if edges.heads is not None and not step.form.needs_edges.all():
        # Eliminating a side would keep its nodes from being components of their own.
        edges = replace(edges, heads=None)
        step = step.on(replace(step.space, edges=edges))
    split, connected = _first_split(step, k, start, search)
    stands = search.provisional and split.start is start
    if not step.form.log_det or search.bcd or search.exhausted or stands:
        return Choice(edges.joins(split.labels), split.start)
    try:
        first = Partition.solved(step, split.labels, split.start, search)
    except InfeasibleError:  # a constraint of the caller's may forbid it
        message = f"Found no split into {k} components that meets the constraints."
        raise SearchError(message) from None
    best = improve(replace(first, connected=None if connected is None else connected.x), search)
    return Choice(edges.joins(best.labels), Solution(best.x, duals={"degrees": best.duals}))
