"""What it would cost each node to belong to each component, to first order.

A node that attaches to a component with degree d, split among its nodes in shares u, adds about
``d (u'(c + y) - u'Ru / 2) - log d - log(1 + 1/size)`` to the likelihood, where c are its edge
costs, y the multipliers of the degrees, and R the component's resistances. The terms left out only
make a move worse, so a move that this does not favour is not worth solving.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING, TINY
from structgraph.linalg.dense import inverse, pair_distances
from structgraph.linalg.determinant import LaplacianFactor
from structgraph.outer.subproblem import Subproblem

SHARE_STEPS = 6  # of Frank-Wolfe, each of which brings in one more neighbour
FLIP_STEPS = 30  # a flip gains far less than a move between components, so it needs more
FORBIDDEN = 1e6  # times the largest cost: that of a pair with no edge, which must stay finite


class Attachments(NamedTuple):
    """For each node that can move: its `cost` where it is, and its best other component.

    `merging` has, for each pair of components, about the least that joining them would cost.
    """

    movers: Array
    cost: Array
    gain: Array
    destination: Array
    merging: Array


def _best_spread(costs: Array, R: Array, steps: int) -> Array:
    """Minimise ``u'c - u'Ru / 2`` over the simplex, for each row c."""
    rows = np.arange(len(costs))
    first = costs.argmin(axis=1)
    uc = costs[rows, first]
    Ru = R[first]
    uRu = np.zeros(len(costs))
    least_curvature = 10 * LONG_ROUNDING * R.max()
    for _ in range(min(steps, len(R) * (len(R) - 1))):
        vertex = (costs - Ru).argmin(axis=1)
        cost = costs[rows, vertex]
        reach = Ru[rows, vertex]
        slope = cost - reach - uc + uRu
        t = np.clip(-slope / np.maximum(2 * reach - uRu, least_curvature), 0, 1)
        uc = uc + t * (cost - uc)
        uRu = (1 - t) * ((1 - t) * uRu + 2 * t * reach)
        Ru += t[:, None] * (R[vertex] - Ru)
    return np.asarray(uc - uRu / 2)


def _merging_floors(costs: Array, R: Array, labels: Array) -> Array:
    """A dual bound: the resistance between two components can grow until one edge's cost binds."""
    members = labels[:, None] == np.arange(labels.max() + 1)
    sizes = members.sum(axis=0)
    mean = (R @ members / sizes)[np.arange(len(R)), labels]
    to_centre = mean - (mean @ members / sizes)[labels] / 2
    room = costs - to_centre[:, None] - to_centre
    for _ in range(2):
        room = np.array([room[flags].min(axis=0) for flags in members.T]).T
    room = room * np.outer(sizes, sizes) / (sizes[:, None] + sizes)
    return np.asarray(np.log(np.maximum(room, TINY)) + 1)


def splitting_floor(step: Subproblem, x: Array, members: Array, half: Array) -> float:
    """A dual bound on the change in the objective when the nodes `half` leave their component.

    The log-det loses only the direction u that tells the two parts apart: ``log(u' L u) - 1``.
    """
    used = np.flatnonzero(x)
    leaving = np.isin(np.arange(len(members)), half)
    cut = float(x[used] @ ~step.space.edges.select(used).joins(leaving))
    return float(np.log(cut / len(half) + cut / (members.sum() - len(half)) + TINY)) - 1


class _Graph:
    """A fitted graph as tables of the nodes that can move, by those that they can attach to."""

    def __init__(self, step: Subproblem, x: Array, duals: Array, factor: LaplacianFactor) -> None:
        assert factor.factor is not None
        self.form = form = step.form
        edges = step.space.edges
        self.R = pair_distances(inverse(factor.factor))
        if edges.heads is None:
            self.movers = self.hosts = np.arange(edges.n_nodes)
        else:
            self.movers = edges.blocks.large
            self.hosts = edges.blocks.small
        table = edges.symmetric if edges.heads is None else edges.block
        self.scale = np.abs(form.cost).max() + self.R.max()
        forbidden = FORBIDDEN * self.scale
        self.costs = table(form.cost - forbidden) + forbidden + duals[self.hosts]
        self.weights = table(x)
        self.degrees = factor.degrees[self.movers]

    def staying(self, rows: Array, columns: Array) -> Array:
        """What some movers add where they are, which is among these hosts."""
        w = self.weights[np.ix_(rows, columns)]
        d = self.degrees[rows]
        local = self.R[np.ix_(columns, columns)]
        per_weight = self.costs[np.ix_(rows, columns)] - w @ local / (2 * d[:, None])
        return np.asarray((w * per_weight).sum(axis=1) - np.log(d))

    def moving(self, rows: Array, columns: Array, steps: int = SHARE_STEPS) -> Array:
        """What some movers would add among these hosts."""
        local = self.R[np.ix_(columns, columns)]
        spread = _best_spread(self.costs[np.ix_(rows, columns)], local, steps)
        free_degree = 1 / np.maximum(spread, 10 * LONG_ROUNDING * self.scale)
        nodes = self.movers[rows]
        d = np.clip(free_degree, self.form.low[nodes], self.form.high[nodes])
        return np.asarray(d * spread - np.log(d))


def _fitted(step: Subproblem, labels: Array, x: Array, duals: Array) -> _Graph | None:
    used = np.flatnonzero(x)
    factor = LaplacianFactor(step.space.edges.select(used), x[used], labels)
    return None if factor.factor is None else _Graph(step, x, duals, factor)


def attachments(step: Subproblem, labels: Array, x: Array, duals: Array) -> Attachments | None:
    """Estimate every single-node move. In a bipartite graph only the larger side moves."""
    graph = _fitted(step, labels, x, duals)
    if graph is None:
        return None
    movers = graph.movers
    sizes = np.bincount(labels)
    staying = np.zeros(len(movers))
    moving = np.full((len(movers), len(sizes)), np.inf)
    for label, size in enumerate(sizes):
        columns = np.flatnonzero(labels[graph.hosts] == label)
        if size > 1:
            inside = np.flatnonzero(labels[movers] == label)
            staying[inside] = graph.staying(inside, columns) - np.log(size / (size - 1))
        outside = np.flatnonzero(labels[movers] != label)
        moving[outside, label] = graph.moving(outside, columns) - np.log((size + 1) / size)

    merging = np.full((len(sizes), len(sizes)), -np.inf)
    if step.space.edges.heads is None and not (step.form.log_degree or step.form.has_user_terms):
        merging = _merging_floors(graph.costs + duals[:, None], graph.R, labels)
    gain = staying - moving.min(axis=1)
    return Attachments(movers, staying, gain, moving.argmin(axis=1), merging)


def flip_gains(step: Subproblem, sides: Array, x: Array) -> Array | None:
    """Estimate what each node of a bipartite graph gains by attaching to its own side instead."""
    graph = _fitted(step, step.space.edges.components, x, np.zeros(len(sides)))
    if graph is None:
        return None
    gains = np.zeros(len(sides))
    is_attached = graph.degrees > 0
    for side in sides, ~sides:
        own = np.flatnonzero(side & is_attached)
        gains[own] = graph.staying(own, np.flatnonzero(~side)) - graph.moving(own, own, FLIP_STEPS)
    # To second order, the neighbours that it leaves lose by the square of their degrees' change.
    inverses = is_attached / np.maximum(graph.degrees, TINY)
    lost = graph.weights * inverses * (1 - graph.weights * inverses[:, None])
    return np.asarray(gains - (lost**2).sum(axis=1) / 2)
