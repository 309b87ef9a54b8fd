"""Judge a partition by the flows of a random walk between its clusters.

``flows[a, b]`` is the share of the graph's weight that runs from cluster a to cluster b.
"""

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array

TINY = 1e-300  # so that 0 log 0 is 0


def cluster_flows(W: sparse.csr_array, labels: Array) -> Array:
    """Sum a graph's weights over each pair of clusters."""
    k = labels.max() + 1
    pairs = np.repeat(labels * k, np.diff(W.indptr)) + labels[W.indices]
    return np.bincount(pairs, W.data, k * k).reshape(k, k)


def modularity(flows: Array) -> float:
    """The weight inside clusters, less what chance would put there (Newman)."""
    return float(flows.trace() - (flows.sum(axis=1) ** 2).sum())


def _plogp(x: Array) -> Array:
    return np.asarray(x * np.log2(np.maximum(x, TINY)))


def _cluster_code(exits: Array, volumes: Array) -> Array:
    """Each cluster's part of the map equation."""
    return np.asarray(_plogp(exits + volumes) - 2 * _plogp(exits))


def description_length(flows: Array, markov_time: float = 1.0) -> float:
    """The map equation (Rosvall and Bergstrom): bits per step, less those with one cluster.

    A longer Markov time makes the walk leave clusters more often, which favours larger ones.
    """
    volumes = flows.sum(axis=1)
    exits = markov_time * (volumes - flows.diagonal())
    return float(_plogp(exits.sum()) + _cluster_code(exits, volumes).sum())


def merge_down(flows: Array, k: int) -> Array:
    """Join the pair that lengthens the description least until k are left. Label each one."""
    labels = np.arange(len(flows))
    while len(flows) > k:
        volumes = flows.sum(axis=1)
        exits = volumes - flows.diagonal()
        separate = _cluster_code(exits, volumes)
        joined = _cluster_code(exits[:, None] + exits - 2 * flows, volumes[:, None] + volumes)
        change = _plogp(exits.sum() - 2 * flows) + joined - separate[:, None] - separate
        change[np.tri(len(flows), dtype=bool)] = np.inf
        a, b = divmod(int(change.argmin()), len(flows))
        flows = flows.copy()
        flows[a] += flows[b]
        flows[:, a] += flows[:, b]
        flows = np.delete(np.delete(flows, b, axis=0), b, axis=1)
        labels = np.where(labels == b, a, labels)
        labels[labels > b] -= 1
    return labels
