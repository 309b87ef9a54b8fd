"""Describe each node of a learned graph."""

from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from structgraph._util.arrays import Array, Nodes
from structgraph.clustering.louvain import louvain
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import Space
from structgraph.variables.precision import PrecisionSpace

N_STARTS = 10  # of the Louvain method, which ends in a local optimum


class Described(Protocol):
    """The part of a `Result` that is read. Results call this module, so it cannot import them."""

    @property
    def nodes(self) -> Nodes: ...
    @property
    def adjacency(self) -> sparse.csr_array: ...
    @property
    def _space(self) -> Space: ...
    def to_sparse(self) -> sparse.csr_array: ...


def _modularity(W: sparse.csr_array, labels: Array) -> float:
    """Newman's, for weights that sum to 1."""
    edges = W.tocoo()
    inside = edges.data[labels[edges.row] == labels[edges.col]].sum()
    volumes = np.bincount(labels, W.sum(axis=1))
    return float(inside - volumes @ volumes)


def _communities(sizes: sparse.csr_array) -> Array:
    """The Louvain communities, numbered from the largest."""
    if not sizes.nnz:
        return np.arange(sizes.shape[0])
    order = np.argsort(-sizes.sum(axis=1), kind="stable")  # so the caller's order cannot matter
    W = sparse.csr_array(sizes[order][:, order] / sizes.sum()).sorted_indices()
    rng = np.random.default_rng(0)
    candidates = [louvain(W, 1.0, rng) for _ in range(N_STARTS)]
    best = max(candidates, key=lambda labels: _modularity(W, labels))
    _, strongest_members, counts = np.unique(best, return_index=True, return_counts=True)
    numbers = np.argsort(np.lexsort((strongest_members, -counts)))
    return np.asarray(numbers[best][np.argsort(order)])


def _predictability(nodes: Nodes, precision: sparse.csr_array) -> Array:
    """``1 - 1 / (Theta_ii Sigma_ii)``, or NaN if the precision is singular.

    The variances are in the gradient of the log-det, which a sparse factor gives with no inverse.
    """
    space = PrecisionSpace(nodes, Edges.of_matrix(precision))
    diagonal = precision.diagonal()
    slope = space.log_det_slope(np.append(space.edges.entries(precision), diagonal))
    if slope is None:
        return np.full(len(nodes), np.nan)
    variances = -space.diagonal(slope.gradient)
    has_edges = space.edges.degrees(np.ones(len(space.edges))) > 0
    return np.where(has_edges, 1 - 1 / (diagonal * variances), 0.0)  # with no rounding in a zero


def node_table(result: Described) -> pd.DataFrame:
    """A row for each node: degree, strength, community, and predictability for a precision."""
    sizes = abs(result.adjacency)
    columns = {
        "degree": (sizes > 0).sum(axis=1),
        "strength": sizes.sum(axis=1),
        "community": _communities(sizes),
    }
    if "precision" in result._space.fields():
        columns["predictability"] = _predictability(result.nodes, result.to_sparse())
    return pd.DataFrame(columns, index=pd.Index(result.nodes, name="node", tupleize_cols=False))
