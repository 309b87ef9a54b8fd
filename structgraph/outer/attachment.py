"""What it would cost each node to belong to each component, to first order.

A node that attaches to a component with degree d, split among its nodes in shares u, adds about
``d (u'(c + y) - u'Ru / 2) - log d - log(1 + 1/size)`` to the likelihood, where c are its edge
costs, y the degree prices and R the component's resistances. The terms left out only make a move
worse, so a move that this does not favour is not worth solving.
"""

from typing import NamedTuple

import numpy as np

from structgraph.arrays import Array, inverse, pair_distances
from structgraph.determinant import LaplacianFactor
from structgraph.step import GraphStep

SHARE_STEPS = 6  # of Frank-Wolfe, each of which brings in one more neighbour


class Attachments(NamedTuple):
    """For each node that can move: its cost where it is, and its best other component."""

    movers: Array
    own: Array
    gain: Array
    destination: Array


def _best_spread(costs: Array, R: Array) -> Array:
    """Minimise ``u'c - u'Ru / 2`` over the simplex, for each row c."""
    rows = np.arange(len(costs))
    first = costs.argmin(axis=1)
    linear, Ru, uRu = costs[rows, first], R[first], np.zeros(len(costs))
    for _ in range(min(SHARE_STEPS, len(R) * (len(R) - 1))):
        vertex = (costs - Ru).argmin(axis=1)
        cost, reach = costs[rows, vertex], Ru[rows, vertex]
        slope = cost - reach - linear + uRu
        t = np.clip(-slope / np.maximum(2 * reach - uRu, 1e-12 * R.max()), 0, 1)
        linear, uRu = linear + t * (cost - linear), (1 - t) * ((1 - t) * uRu + 2 * t * reach)
        Ru += t[:, None] * (R[vertex] - Ru)
    return np.asarray(linear - uRu / 2)


def attachments(step: GraphStep, labels: Array, x: Array, prices: Array) -> Attachments | None:
    """Estimate every single-node move. In a bipartite graph only the larger side moves."""
    edges, used = step.space.edges, np.flatnonzero(x)
    factor = LaplacianFactor(edges.select(used), x[used], labels)
    if factor.factor is None:
        return None
    R = pair_distances(inverse(factor.factor))
    if edges.heads is None:
        movers = hosts = np.arange(edges.n_nodes)
        table = edges.symmetric
    else:
        movers, hosts, _, _ = edges.blocks
        table = edges.block  # type: ignore[assignment]
    forbidden = 1e6 * (np.abs(step.cost).max() + R.max())
    costs = table(step.cost - forbidden) + forbidden + prices[hosts]
    degrees, sizes, home = factor.degrees[movers], np.bincount(labels), labels[movers]
    weights = table(x)
    own = np.zeros(len(movers))
    options = np.full((len(movers), len(sizes)), np.inf)
    for label, size in enumerate(sizes):
        columns = np.flatnonzero(labels[hosts] == label)
        inside, outside = np.flatnonzero(home == label), np.flatnonzero(home != label)
        local = R[np.ix_(columns, columns)]
        if size > 1:
            w, d = weights[np.ix_(inside, columns)], degrees[inside]
            spent = (w * (costs[np.ix_(inside, columns)] - w @ local / (2 * d[:, None]))).sum(
                axis=1
            )
            own[inside] = spent - np.log(d * size / (size - 1))
        spread = _best_spread(costs[np.ix_(outside, columns)], local)
        nodes = movers[outside]
        d = np.clip(
            1 / np.maximum(spread, 1e-12 * forbidden / 1e6), step.low[nodes], step.high[nodes]
        )
        options[outside, label] = d * spread - np.log(d * (size + 1) / size)
    return Attachments(movers, own, own - options.min(axis=1), options.argmin(axis=1))
