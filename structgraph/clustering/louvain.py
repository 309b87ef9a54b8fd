"""The Louvain method (Blondel, Guillaume, Lambiotte and Lefebvre), at many resolutions.

It maximises the modularity ``sum_c (inside_c - resolution * volume_c^2)`` of a graph whose weights
sum to 1. It is compiled, since a search runs it dozens of times.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel

# From a twentieth of the usual resolution to twenty times it, in steps of about 10%.
RESOLUTIONS = np.geomspace(1 / 20, 20, 61)
GATHERINGS = 8  # of nodes into groups; with only one, all the partitions would share its mistakes
LEAST_GAIN = 1e-12  # so that rounding cannot move a node to and fro


@inlined
def _take_turn(is_due: Array, group: Array) -> bool:
    """Whether any member was due. None is afterwards."""
    was_due = False
    for i in group:
        was_due |= is_due[i]
        is_due[i] = False
    return was_due


@kernel
def _move_groups(
    starts: Array,
    neighbours: Array,
    weights: Array,
    volumes: Array,
    members: Array,
    bounds: Array,
    labels: Array,
    resolution: float,
) -> int:
    """Move each group ``members[bounds[g]:bounds[g + 1]]`` to its best cluster, until all stay.

    The first three arrays are the graph's compressed rows. A group is looked at again only if a
    neighbour has moved (Ozaki, Tezuka and Inaba). Returns the number of sweeps.
    """
    p = len(labels)
    cluster_volumes = np.zeros(p)
    for i in range(p):
        cluster_volumes[labels[i]] += volumes[i]
    links = np.zeros(p)  # from the group to each cluster
    linked = np.zeros(p, np.intp)  # the clusters that it has a link to
    is_due = np.ones(p, np.bool_)
    sweeps = 0
    has_moved = True
    while has_moved:
        sweeps += 1
        has_moved = False
        for g in range(len(bounds) - 1):
            group = members[bounds[g] : bounds[g + 1]]
            if not _take_turn(is_due, group):
                continue
            home = labels[group[0]]
            volume = 0.0
            for i in group:
                volume += volumes[i]
                labels[i] = -1
            cluster_volumes[home] -= volume

            n_linked = 0
            for i in group:
                for e in range(starts[i], starts[i + 1]):
                    cluster = labels[neighbours[e]]
                    if cluster >= 0:
                        # Always written and only sometimes counted, which needs no branch.
                        linked[n_linked] = cluster
                        n_linked += links[cluster] == 0
                        links[cluster] += weights[e]

            best = home
            best_gain = links[home] - resolution * volume * cluster_volumes[home] + LEAST_GAIN
            for cluster in linked[:n_linked]:
                gain = links[cluster] - resolution * volume * cluster_volumes[cluster]
                if gain > best_gain:
                    best = cluster
                    best_gain = gain
                links[cluster] = 0.0

            cluster_volumes[best] += volume
            for i in group:
                labels[i] = best
            if best != home:
                has_moved = True
                for i in group:
                    for e in range(starts[i], starts[i + 1]):
                        is_due[neighbours[e]] |= labels[neighbours[e]] != best
    return sweeps


def _after_node_moves(
    W: sparse.csr_array, labels: Array, resolution: float, rng: np.random.Generator
) -> Array:
    p = W.shape[0]
    graph = (W.indptr, W.indices, W.data, W @ np.ones(p))
    moved = labels.copy()
    _move_groups(*graph, rng.permutation(p), np.arange(p + 1), moved, resolution)
    _, consecutive = np.unique(moved, return_inverse=True)
    return consecutive


def louvain(W: sparse.csr_array, resolution: float, rng: np.random.Generator) -> Array:
    """Move nodes, then whole clusters while that gains anything, then nodes once more."""
    p = W.shape[0]
    graph = (W.indptr, W.indices, W.data, W @ np.ones(p))
    labels = np.arange(p)
    while True:
        turns = rng.permutation(p)[labels]  # the clusters move in a random order
        members = np.argsort(turns, kind="stable")
        bounds = np.flatnonzero(np.diff(turns[members], prepend=-1, append=p))
        if _move_groups(*graph, members, bounds, labels, resolution) == 1:
            return _after_node_moves(W, labels, resolution, rng)


def ever_finer(W: sparse.csr_array) -> Iterator[Array]:
    """The communities at each resolution.

    Gathering single nodes into small groups is most of the work, and is much the same at similar
    resolutions. So each run of those starts from the graph of the groups at its highest.
    """
    rng = np.random.default_rng(0)
    nodes = np.arange(W.shape[0])
    for resolutions in np.array_split(RESOLUTIONS, GATHERINGS):
        groups = _after_node_moves(W, nodes, resolutions[-1], rng)
        membership = sparse.csr_array((np.ones(len(nodes)), (nodes, groups)))
        coarse = sparse.csr_array(membership.T @ W @ membership)
        for resolution in resolutions:
            joined = louvain(coarse, resolution, rng)
            yield _after_node_moves(W, joined[groups], resolution, rng)
