"""The similarity graph of points: Gaussian weights on each one's nearest neighbours."""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from structgraph._util.arrays import Array

Points: TypeAlias = Array | sparse.csr_array

# Enough to average out the noise in the distances, and few enough for a small cluster to hold.
EFFECTIVE_NEIGHBOURS = 8
MOST_EFFECTIVE = 16  # among thousands of points, where more of them decide a border better
CANDIDATES = 30  # those beyond would have next to no weight
NEGLIGIBLE = 1e-8  # a share of a point's weight, below which an edge only hides a split
# The search for a width spans e^30 either side of a usual one, and ends within 0.01%.
LOG_WIDTH_RANGE = 30.0
BISECTIONS = 20


class Neighbours(NamedTuple):
    """A row for each point, with the cheapest of its neighbours first."""

    indices: Array
    costs: Array


def _shares(excess: Array, widths: Array) -> Array:
    weights = np.exp(-excess / widths[:, None])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _widths(excess: Array, wanted: float) -> Array:
    """The width at which each point has the wanted effective neighbours, ``1 / sum share^2``."""
    widths = excess.mean(axis=1)
    widths[widths == 0] = 1.0  # any will do where all the neighbours are equally near
    step = LOG_WIDTH_RANGE
    for _ in range(BISECTIONS):
        step /= 2
        effective = 1 / (_shares(excess, widths) ** 2).sum(axis=1)
        widths *= np.exp(np.where(effective > wanted, -step, step))
    return np.asarray(widths)


def kernel_weights(neighbours: Neighbours, copies: Array, effective: float) -> sparse.csr_array:
    """Each point shares a weight of 1 among about so many `effective` neighbours.

    An edge has its ends' mean share. An outlier's kernel is as wide as it must be to reach others.
    None is narrower than the median, or a tight group would fall into parts as readily as a loose
    one. Each point gives and draws weight in proportion to its number of `copies`.
    """
    n = len(copies)
    # In many dimensions, noise adds about the same to all of a point's squared distances.
    excess = neighbours.costs - neighbours.costs[:, :1]
    widths = _widths(excess, effective)
    shares = _shares(excess, np.maximum(widths, np.median(widths)))
    sources, ranks = np.nonzero(shares > NEGLIGIBLE)
    shares *= copies[neighbours.indices]
    shares *= (copies / shares.sum(axis=1))[:, None]
    targets = neighbours.indices[sources, ranks]
    directed = sparse.csr_array((shares[sources, ranks], (sources, targets)), shape=(n, n))
    return sparse.csr_array((directed + directed.T) / 2)


def effective_neighbours(n: int) -> float:
    """How many each of n points has."""
    return float(min(np.clip(np.cbrt(n), EFFECTIVE_NEIGHBOURS, MOST_EFFECTIVE), np.sqrt(n)))


def nearest_neighbours(points: Points) -> Neighbours:
    """The candidates of distinct points, whose costs are their squared distances."""
    n = points.shape[0]
    if n == 1:
        return Neighbours(np.zeros((1, 0), dtype=int), np.zeros((1, 0)))
    search = NearestNeighbors(n_neighbors=min(CANDIDATES, n - 1)).fit(points)
    distances, indices = search.kneighbors()
    return Neighbours(indices, distances**2)


def neighbour_weights(neighbours: Neighbours, copies: Array) -> sparse.csr_array:
    """The `kernel_weights` with as many effective neighbours as suit the number of points."""
    n = len(copies)
    if n == 1:
        return sparse.csr_array((1, 1))
    return kernel_weights(neighbours, copies, effective_neighbours(n))
