"""Compare a learned graph with the truth. For clusters, use scikit-learn's adjusted Rand index."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.api.result import Result
from structgraph.datasets import Planted

Graph: TypeAlias = Result | Planted | ArrayLike


class _Labelled(NamedTuple):
    """A graph's matrix, and its node names if it has any."""

    matrix: Array
    names: Nodes | None


def _read(graph: Graph, what: str) -> _Labelled:
    if isinstance(graph, Planted):
        return _Labelled(graph.matrix, None)
    if isinstance(graph, Result):
        matrix = graph.matrix
        nodes = graph.nodes
    else:
        matrix, nodes = inputs.as_symmetric(graph, what)
    is_numbered = nodes == tuple(range(len(nodes)))
    return _Labelled(matrix, None if is_numbered else nodes)


def _aligned(truth: Graph, estimate: Graph) -> tuple[Array, Array]:
    """The two matrices, with their nodes in the same order."""
    true, true_names = _read(truth, "truth")
    found, found_names = _read(estimate, "estimate")
    if true.shape != found.shape:
        raise InputError(f"truth has {len(true)} nodes, but estimate has {len(found)}.")
    if true_names is not None and found_names is not None:
        order = inputs.positions(true_names, found_names, "truth")
        true = true[np.ix_(order, order)]
    return true, found


def edge_f1(truth: Graph, estimate: Graph, threshold: float = 0.0) -> float:
    """The F1 score of the edges. An estimated entry counts if its size is above `threshold`.

    Each graph is a `Result`, a `Planted`, or a symmetric matrix, whose diagonal is ignored.

    >>> edge_f1([[0, 1, 1], [1, 0, 0], [1, 0, 0]], [[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    0.5
    """
    from sklearn.metrics import f1_score

    true, found = _aligned(truth, estimate)
    upper = np.triu_indices(len(true), 1)
    return float(f1_score(true[upper] != 0, np.abs(found[upper]) > threshold, zero_division=1.0))


def relative_error(truth: Graph, estimate: Graph) -> float:
    """``|estimate - truth|_F / |truth|_F``, with graphs given as for `edge_f1`."""
    true, found = _aligned(truth, estimate)
    if not true.any():
        raise InputError("truth is all zero, so no error is relative to it.")
    return float(np.linalg.norm(found - true) / np.linalg.norm(true))


def modularity(graph: Graph, labels: ArrayLike | Mapping[Hashable, Hashable]) -> float:
    """Newman's modularity of the groups, with the sizes of the off-diagonal entries as weights.

    `labels` has one entry per node; a Series or a dict is aligned by name. Needs networkx.
    """
    import networkx as nx

    matrix, nodes = _read(graph, "graph")
    weights = np.abs(matrix - np.diag(matrix.diagonal()))
    if not weights.any():
        raise InputError("The graph has no edge, so it has no modularity.")
    codes, _ = inputs.aligned_groups(labels, nodes or tuple(range(len(matrix))), "labels")
    groups = [np.flatnonzero(codes == code).tolist() for code in range(codes.max() + 1)]
    return float(nx.community.modularity(nx.from_numpy_array(weights), groups))
