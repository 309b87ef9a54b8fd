"""Find the columns that run the other way, such as the reverse-keyed items of a scale."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from structgraph._util.arrays import Array
from structgraph.linalg.dense import correlation
from structgraph.linalg.edges import Edges

NEIGHBOURS = 3  # that orient a column; weaker ones may belong to another scale
SIGNIFICANT = 3.5  # standard errors of a correlation, which chance passes once in 2,000 times


def _strong_pairs(sizes: Array, weakest: float) -> Edges:
    """The pairs above `weakest` in which one column is among the other's nearest."""
    count = min(NEIGHBOURS, len(sizes) - 1)
    cutoffs = np.partition(sizes, -count, axis=1)[:, -count]
    are_near = sizes >= np.minimum.outer(cutoffs, cutoffs)
    return Edges.of_matrix(are_near & (sizes > weakest))


def orientation(S: Array, n_samples: int | None, weakest: float = 0.0) -> Array:
    """A sign for each column, so that it correlates positively with those that it resembles most.

    The signs spread along the strongest correlations that chance cannot explain. Within each group
    of columns that those join, the fewer are reversed.
    """
    p = len(S)
    C = correlation(S)[0]
    sizes = np.abs(C) * (1 - np.eye(p))
    if n_samples is not None:
        weakest = max(weakest, np.tanh(SIGNIFICANT / np.sqrt(n_samples)))
    edges = _strong_pairs(sizes, weakest)
    signs = np.ones(p)
    if not (edges.entries(C) < 0).any():
        return signs
    lengths = 2 - edges.entries(sizes)  # positive, and shortest for the strongest
    tree = minimum_spanning_tree(edges.adjacency(lengths))
    _, roots = np.unique(edges.components, return_index=True)
    for root in roots:
        members, parents = breadth_first_order(tree, root, directed=False)
        for node in members[1:]:
            parent = parents[node]
            signs[node] = signs[parent] * np.sign(C[node, parent])
        if signs[members].sum() < 0:
            signs[members] *= -1
    return signs
