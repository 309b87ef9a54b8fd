"""The Louvain method (Blondel, Guillaume, Lambiotte and Lefebvre), at many resolutions.

It maximises the modularity ``sum_c (inside_c - resolution * volume_c^2)`` of a graph whose weights
sum to 1. It is compiled, since a search runs it about a hundred times.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel

LOWEST_RESOLUTION = 0.2
RESOLUTION_STEP = 1.04


@kernel
def _move_groups(
    starts: Array, neighbours: Array, weights: Array, volumes: Array,
    members: Array, bounds: Array, labels: Array, resolution: float,
) -> int:  # fmt: skip
    """Move each group ``members[bounds[g]:bounds[g + 1]]`` to its best cluster, until all stay."""
    p, sweeps, moved = len(labels), 0, True
    totals, links, touched = np.zeros(p), np.zeros(p), np.zeros(p, np.intp)
    for i in range(p):
        totals[labels[i]] += volumes[i]
    while moved:
        sweeps, moved = sweeps + 1, False
        for g in range(len(bounds) - 1):
            group = members[bounds[g] : bounds[g + 1]]
            home, volume, count = labels[group[0]], 0.0, 0
            for i in group:
                volume, labels[i] = volume + volumes[i], -1
            for i in group:
                for e in range(starts[i], starts[i + 1]):
                    cluster = labels[neighbours[e]]
                    if cluster >= 0:
                        touched[count] = cluster
                        count += links[cluster] == 0
                        links[cluster] += weights[e]
            totals[home] -= volume
            best, bar = home, links[home] - resolution * volume * totals[home] + 1e-12
            for cluster in touched[:count]:
                gain = links[cluster] - resolution * volume * totals[cluster]
                if gain > bar:
                    best, bar = cluster, gain
                links[cluster] = 0.0
            totals[best] += volume
            for i in group:
                labels[i] = best
            moved |= best != home
    return sweeps


def louvain(W: sparse.csr_array, resolution: float, rng: np.random.Generator) -> Array:
    """Move nodes, then whole clusters while that gains anything, then nodes once more."""
    p = W.shape[0]
    graph, labels = (W.indptr, W.indices, W.data, W @ np.ones(p)), np.arange(p)
    while True:
        turns = rng.permutation(p)[labels]
        members = np.argsort(turns, kind="stable")
        bounds = np.flatnonzero(np.diff(turns[members], prepend=-1, append=p))
        if _move_groups(*graph, members, bounds, labels, resolution) == 1:
            break
    _move_groups(*graph, rng.permutation(p), np.arange(p + 1), labels, resolution)
    return np.asarray(np.unique(labels, return_inverse=True)[1])


def ever_finer(W: sparse.csr_array) -> Iterator[tuple[float, Array]]:
    """Partitions at rising resolutions, until the clusters are mostly single nodes."""
    rng, resolution = np.random.default_rng(0), LOWEST_RESOLUTION
    while resolution < 10 * W.shape[0]:
        labels = louvain(W, resolution, rng)
        if labels.max() >= 0.75 * len(labels):
            return
        yield resolution, labels
        resolution *= RESOLUTION_STEP
