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


def _best_spread(costs: Array, R: Array) -> Array:
    """Minimise ``u'c - u'Ru / 2`` over the simplex, for each row c."""
    rows = np.arange(len(costs))
    first = costs.argmin(axis=1)
    uc = costs[rows, first]
    Ru = R[first]
    uRu = np.zeros(len(costs))
    least_curvature = 10 * LONG_ROUNDING * R.max()
    for _ in range(min(SHARE_STEPS, len(R) * (len(R) - 1))):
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


def attachments(step: Subproblem, labels: Array, x: Array, duals: Array) -> Attachments | None:
    """Estimate every single-node move. In a bipartite graph only the larger side moves."""
    form = step.form
    edges = step.space.edges
    used = np.flatnonzero(x)
    factor = LaplacianFactor(edges.select(used), x[used], labels)
    if factor.factor is None:
        return None
    R = pair_distances(inverse(factor.factor))
    if edges.heads is None:
        movers = hosts = np.arange(edges.n_nodes)
    else:
        movers = edges.blocks.large
        hosts = edges.blocks.small
    table = edges.symmetric if edges.heads is None else edges.block  # movers by hosts
    scale = np.abs(form.cost).max() + R.max()
    costs = table(form.cost - FORBIDDEN * scale) + FORBIDDEN * scale + duals[hosts]
    weights = table(x)
    degrees = factor.degrees[movers]
    sizes = np.bincount(labels)

    staying = np.zeros(len(movers))
    moving = np.full((len(movers), len(sizes)), np.inf)
    for label, size in enumerate(sizes):
        columns = np.flatnonzero(labels[hosts] == label)
        local = R[np.ix_(columns, columns)]
        if size > 1:
            inside = np.flatnonzero(labels[movers] == label)
            w = weights[np.ix_(inside, columns)]
            d = degrees[inside]
            per_weight = costs[np.ix_(inside, columns)] - w @ local / (2 * d[:, None])
            staying[inside] = (w * per_weight).sum(axis=1) - np.log(d * size / (size - 1))
        outside = np.flatnonzero(labels[movers] != label)
        spread = _best_spread(costs[np.ix_(outside, columns)], local)
        free_degree = 1 / np.maximum(spread, 10 * LONG_ROUNDING * scale)
        d = np.clip(free_degree, form.low[movers[outside]], form.high[movers[outside]])
        moving[outside, label] = d * spread - np.log(d * (size + 1) / size)

    merging = np.full((len(sizes), len(sizes)), -np.inf)
    if edges.heads is None and not (form.log_degree or form.has_user_terms):
        merging = _merging_floors(costs + duals[:, None], R, labels)
    gain = staying - moving.min(axis=1)
    return Attachments(movers, staying, gain, moving.argmin(axis=1), merging)
