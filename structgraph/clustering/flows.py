"""Judge and merge clusters by the flows of a random walk between them.

``flows[a, b]`` is the share of the graph's weight that runs from cluster a to cluster b. A row's
sum is that cluster's volume.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array

LEAST_VOLUME = 1e-100  # stands for that of a node with no edge, so that nothing divides by zero


class Partition(NamedTuple):
    """A label from 0 for each node, and the normalised cut of those clusters."""

    labels: Array
    cut: float


def cluster_flows(W: sparse.csr_array, labels: Array) -> Array:
    """Sum a graph's weights over each pair of clusters."""
    k = labels.max() + 1
    pairs = np.repeat(labels * k, np.diff(W.indptr)) + labels[W.indices]
    return np.bincount(pairs, W.data, k * k).reshape(k, k)


def _volumes(flows: Array) -> Array:
    return np.asarray(np.maximum(flows.sum(axis=1), LEAST_VOLUME))


def modularity(flows: Array) -> float:
    """The weight inside clusters, less what chance would put there (Newman)."""
    return float(flows.trace() - (flows.sum(axis=1) ** 2).sum())


def normalised_cut(flows: Array) -> float:
    """The chance that a step of the walk leaves its cluster, summed over the clusters."""
    exits = flows.sum(axis=1) - flows.diagonal()
    return float((exits / _volumes(flows)).sum())


def ever_coarser(flows: Array, fewest: int) -> Iterator[Partition]:
    """Partitions of the clusters themselves: as they are, and after each merge down to `fewest`.

    The pair with the most flow for its volumes is merged, which is the pair that the modularity
    would join first if its resolution fell.
    """
    if len(flows) < fewest:
        return
    labels = np.arange(len(flows))
    yield Partition(labels, normalised_cut(flows))
    while len(flows) > fewest:
        volumes = _volumes(flows)
        resolutions = flows / np.outer(volumes, volumes)
        resolutions[np.tri(len(flows), dtype=bool)] = -1.0
        kept, absorbed = divmod(int(resolutions.argmax()), len(flows))
        flows = flows.copy()
        flows[kept] += flows[absorbed]
        flows[:, kept] += flows[:, absorbed]
        flows = np.delete(np.delete(flows, absorbed, axis=0), absorbed, axis=1)
        labels = np.where(labels == absorbed, kept, labels)
        labels[labels > absorbed] -= 1
        yield Partition(labels, normalised_cut(flows))
