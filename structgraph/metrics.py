"""Compare a learned graph with the truth. For clusters, use scikit-learn's adjusted Rand index."""

from typing import Any

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.api.result import Result
from structgraph.datasets import Planted


def _matrix(graph: Any, what: str) -> tuple[Array, Nodes | None]:
    """A graph's matrix, and its node names if it has any."""
    if isinstance(graph, Planted):
        return graph.matrix, None
    if isinstance(graph, Result):
        matrix, nodes = graph.matrix, graph.nodes
    else:
        matrix, nodes = inputs.as_symmetric(graph, what)
    return matrix, None if nodes == tuple(range(len(nodes))) else nodes


def _pair(truth: Any, estimate: Any) -> tuple[Array, Array]:
    (true, names), (found, nodes) = _matrix(truth, "truth"), _matrix(estimate, "estimate")
    if true.shape != found.shape:
        raise InputError(f"truth has {len(true)} nodes, but estimate has {len(found)}.")
    if names is not None and nodes is not None:
        order = inputs.positions(names, nodes, "truth")
        true = true[np.ix_(order, order)]
    return true, found


def edge_f1(truth: Any, estimate: Any, threshold: float = 0.0) -> float:
    """The F1 score of the edges. An estimated entry counts if its size is above `threshold`.

    Each graph is a `Result`, a `Planted`, or a symmetric matrix, whose diagonal is ignored.

    >>> edge_f1([[0, 1, 1], [1, 0, 0], [1, 0, 0]], [[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    0.5
    """
    from sklearn.metrics import f1_score

    true, found = _pair(truth, estimate)
    upper = np.triu_indices(len(true), 1)
    return float(f1_score(true[upper] != 0, np.abs(found[upper]) > threshold, zero_division=1.0))


def relative_error(truth: Any, estimate: Any) -> float:
    """``|estimate - truth|_F / |truth|_F``, with graphs given as for `edge_f1`."""
    true, found = _pair(truth, estimate)
    if not true.any():
        raise InputError("truth is all zero, so no error is relative to it.")
    return float(np.linalg.norm(found - true) / np.linalg.norm(true))


def modularity(graph: Any, labels: Any) -> float:
    """Newman's modularity of the groups, with the sizes of the off-diagonal entries as weights.

    `labels` has one entry per node; a Series or a dict is aligned by name. Needs networkx.
    """
    import networkx as nx

    matrix, nodes = _matrix(graph, "graph")
    weights = np.abs(matrix - np.diag(matrix.diagonal()))
    if not weights.any():
        raise InputError("The graph has no edge, so it has no modularity.")
    codes = inputs.aligned_groups(labels, nodes or tuple(range(len(matrix))), "labels")[0]
    groups = [np.flatnonzero(codes == code).tolist() for code in range(codes.max() + 1)]
    return float(nx.community.modularity(nx.from_numpy_array(weights), groups))
