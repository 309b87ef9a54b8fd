"""Points that are all but copies, as values are that were rounded and then jittered.

A clump with more points than each has neighbours holds them all, so the graph cannot see past it.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors

from structgraph._util.arrays import Array
from structgraph.clustering.neighbours import Neighbours, Points, effective_neighbours


def find_clumps(neighbours: Neighbours) -> list[Array]:
    """The members of each smallest set that holds all the effective neighbours of its points."""
    n = len(neighbours.indices)
    nearest = neighbours.indices[:, : int(effective_neighbours(n))]
    sources = np.repeat(np.arange(n), nearest.shape[1])
    targets = nearest.ravel()
    directed = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(n, n))
    _, sets = connected_components(directed, connection="strong")
    leaves = sets[sources] != sets[targets]
    closed = np.setdiff1d(sets, sets[sources[leaves]])
    return [np.flatnonzero(sets == label) for label in closed]


def _width(points: Points) -> float:
    return float(euclidean_distances(points[:1], points).max())


def near_copies(points: Points, neighbours: Neighbours, clumps: list[Array]) -> Array:
    """A label for each point. Each in turn takes the free ones within a typical clump's width.

    This also gathers the clumps that are too small to hold their neighbours. Unlike linkage, it
    cannot run along a chain.
    """
    width = np.median([_width(points[members]) for members in clumps])
    search = NearestNeighbors(radius=width).fit(points)
    leaders = np.arange(points.shape[0])
    is_free = neighbours.costs[:, 0] <= width**2  # the others have no point to take
    for point in np.flatnonzero(is_free):
        if is_free[point]:
            (near,) = search.radius_neighbors(points[[point]], return_distance=False)
            taken = near[is_free[near]]
            leaders[taken] = point
            is_free[taken] = False
    _, labels = np.unique(leaders, return_inverse=True)
    return labels
