"""Near neighbours for a graph of equal degrees, in which no node can be a hub.

Under a common factor, every column is nearest to the few that follow the factor best. Equal degrees
add a multiplier for each end to the cost of an edge, which makes those few dear. Here the
multipliers are estimated with no fit, as in Sinkhorn's balancing.
"""

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from structgraph._util.arrays import Array
from structgraph.clustering.neighbours import Neighbours, kernel_weights

BALANCING_STEPS = 2  # each costs one search, and more gain nothing
EFFECTIVE_DEGREE = 30  # about as many edges as a node has in a fit of a thousand columns
CANDIDATES = 100  # for each node; those beyond would have next to no weight


def _cheapest(points: Array, multipliers: Array, count: int) -> Neighbours:
    """By the squared distance plus the neighbour's multiplier, which is one more coordinate."""
    n = len(points)
    heights = np.sqrt(multipliers - multipliers.min())
    search = NearestNeighbors(n_neighbors=count + 1).fit(np.c_[points, heights])
    distances, indices = search.kneighbors(np.c_[points, np.zeros(n)])
    is_itself = indices == np.arange(n)[:, None]
    others = np.argsort(is_itself, axis=1, kind="stable")[:, :count]
    costs = np.take_along_axis(distances, others, axis=1) ** 2
    return Neighbours(np.take_along_axis(indices, others, axis=1), costs)


def _neighbours_without_hubs(points: Array) -> Neighbours:
    """Move the multipliers towards those at which every point's cheapest edges cost the same."""
    count = min(CANDIDATES, len(points) - 1)
    multipliers = np.zeros(len(points))
    for _ in range(BALANCING_STEPS):
        costs = _cheapest(points, multipliers, min(EFFECTIVE_DEGREE, count)).costs
        multipliers = (multipliers - costs.mean(axis=1)) / 2  # the other end takes the other half
    return _cheapest(points, multipliers, count)


def balanced_weights(points: Array) -> sparse.csr_array:
    """A similarity graph that stands for the connected fit with equal degrees."""
    return kernel_weights(_neighbours_without_hubs(points), np.ones(len(points)), EFFECTIVE_DEGREE)


def candidate_edges(points: Array, clusters: list[Array]) -> sparse.csr_array:
    """The mask of near neighbours within clusters, each of which lists two or more points.

    A cycle through each cluster keeps it connected, and lets all its degrees be equal.
    """
    sources = []
    targets = []
    for members in clusters:
        nearest = members[_neighbours_without_hubs(points[members]).indices]
        ends = np.c_[nearest, np.roll(members, 1)]
        sources.append(np.repeat(members, ends.shape[1]))
        targets.append(ends.ravel())
    pairs = (np.concatenate(sources), np.concatenate(targets))
    directed = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(len(points), len(points)))
    return sparse.csr_array(directed + directed.T > 0)
