"""The candidate edges of a large Laplacian: each node's nearest, and what joins them all."""

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances_chunked
from sklearn.neighbors import kneighbors_graph

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_count
from structgraph.linalg.edges import Edges
from structgraph.preparing.data import Data

CHUNK_MB = 100  # of distances at a time, since p x p of them may not fit


def _points(data: Data) -> Array:
    """A row for each node, so that the squared distance between two is the cost of their edge."""
    if data.Z is not None:
        return np.ascontiguousarray(data.Z.T)
    values, vectors = np.linalg.eigh(data.covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0.0)))


def _bridges(points: Array, components: Array) -> Edges:
    """The shortest edge out of each component but the largest (a round of Boruvka's algorithm)."""
    outside = np.flatnonzero(components != np.bincount(components).argmax())

    def nearest_elsewhere(distances: Array, first: int) -> tuple[Array, Array]:
        nodes = outside[first : first + len(distances)]
        distances[components[nodes, None] == components] = np.inf
        return distances.argmin(axis=1), distances.min(axis=1)

    chunks = list(
        pairwise_distances_chunked(
            points[outside], points, reduce_func=nearest_elsewhere, working_memory=CHUNK_MB
        )
    )
    ends = np.concatenate([ends for ends, _ in chunks])
    lengths = np.concatenate([lengths for _, lengths in chunks])
    order = np.argsort(lengths, kind="stable")
    _, firsts = np.unique(components[outside[order]], return_index=True)
    shortest = order[firsts]
    return Edges(len(points), outside[shortest], ends[shortest])


def neighbour_graph(data: Data, count: int) -> sparse.csr_array:
    """The mask of the candidate edges."""
    check_count(count, "n_neighbors")
    points = _points(data)
    mask = sparse.csr_array(kneighbors_graph(points, min(count, len(points) - 1)))
    mask = mask + mask.T
    while True:
        edges = Edges.of_matrix(mask)
        if edges.n_components == 1:
            return mask
        bridges = _bridges(points, edges.components)
        mask = mask + bridges.adjacency(np.ones(len(bridges)))
