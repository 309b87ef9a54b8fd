"""Clusters of rows, in the manner of scikit-learn's clusterers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import euclidean_distances
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.threads import threads_for
from structgraph.clustering.choice import SAMPLED_TIE, Similarity
from structgraph.clustering.clouds import MOST_POINTS, Comparison, compare_with_clouds
from structgraph.clustering.clumps import find_clumps, near_copies
from structgraph.clustering.count import Jury, best_count, evidence
from structgraph.clustering.neighbours import (
    CANDIDATES,
    EFFECTIVE_NEIGHBOURS,
    Neighbours,
    Points,
    nearest_neighbours,
    neighbour_weights,
)
from structgraph.preparing.noise import could_be_noise
from structgraph.preparing.scales import are_answers
from structgraph.preparing.table import Table
from structgraph.tuning.parameters import is_auto


class DistinctRows(NamedTuple):
    """The distinct `points`, with the first row and the number of copies of each."""

    points: Points
    first_rows: Array
    copies: Array
    point_of_row: Array


def _distinct_rows(rows: Points) -> DistinctRows:
    """Sort them along one direction, so that the caller's order cannot choose among ties."""
    direction = np.random.default_rng(0).standard_normal(rows.shape[1])
    positions = sparse.csr_array(rows) @ direction  # BLAS could round two equal rows differently
    _, first_rows, point_of_row, copies = np.unique(
        positions, return_index=True, return_inverse=True, return_counts=True
    )
    return DistinctRows(rows[first_rows], first_rows, copies, point_of_row)


class RowGraph(NamedTuple):
    """The graph whose nodes are the `distinct` rows."""

    distinct: DistinctRows
    neighbours: Neighbours
    W: sparse.csr_array

    @property
    def similarity(self) -> Similarity:
        """The graph as the search for clusters takes it."""
        return Similarity(self.W / (self.W.sum() or 1.0), tie=SAMPLED_TIE)


def _graph_of(distinct: DistinctRows) -> RowGraph:
    neighbours = nearest_neighbours(distinct.points)
    return RowGraph(distinct, neighbours, neighbour_weights(neighbours, distinct.copies))


def _means(points: Points, labels: Array) -> Points:
    shares = 1 / np.bincount(labels)[labels]
    return sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ points


def _merged(distinct: DistinctRows, labels: Array) -> DistinctRows:
    """Take the points that share a label for copies of their mean."""
    point_of_row = labels[distinct.point_of_row]
    _, first_rows, copies = np.unique(point_of_row, return_index=True, return_counts=True)
    return DistinctRows(_means(distinct.points, labels), first_rows, copies, point_of_row)


def _coarse_enough(graph: RowGraph, k: int) -> RowGraph:
    """More than k clumps cannot all be clusters, yet each is free to cut. So they become nodes."""
    if k == 1:
        return graph
    clumps = find_clumps(graph.neighbours)
    if len(clumps) <= k:
        return graph
    labels = near_copies(graph.distinct.points, graph.neighbours, clumps)
    n_nodes = labels.max() + 1
    # A graph shows clusters only if each can hold its nodes' neighbours.
    are_too_few = n_nodes <= max(k * EFFECTIVE_NEIGHBOURS, CANDIDATES)
    if are_too_few or n_nodes == len(labels):
        return graph
    return _coarse_enough(_graph_of(_merged(graph.distinct, labels)), k)


def _joined_components(W: sparse.csr_array, points: Points, k: int) -> Array:
    """No cut can tell which components belong together, but the distances of their means can."""
    _, components = connected_components(W)
    distances = euclidean_distances(_means(points, components))
    tree = linkage(distances[np.triu_indices(len(distances), 1)], "average")
    return np.asarray(cut_tree(tree, k)[components, 0])


def _clusters(similarity: Similarity, points: Points, k: int) -> Array:
    if k == 1:
        return np.zeros(points.shape[0], dtype=int)
    if k < similarity.n_components:
        return _joined_components(similarity.W, points, k)
    candidates = similarity.partitions(k)
    if not candidates:
        raise InputError(f"Found no split of these rows into {k} clusters. Lower n_clusters.")
    return candidates[0]


def _compare_with_clouds(distinct: DistinctRows, members: Array | slice, limit: int) -> Comparison:
    points = distinct.points[members]
    times = distinct.first_rows[members]
    return compare_with_clouds(points, distinct.copies[members], times, limit)


def _supported_parts(coarse: Array, fine: Array, distinct: DistinctRows) -> int:
    """How many of the fine clusters remain, if each coarse one is compared with its own clouds."""
    homes = contingency_matrix(fine, coarse).argmax(axis=1)
    total = 0
    for label in np.unique(coarse):
        members = np.flatnonzero(coarse == label)
        n_parts = int((homes == label).sum())
        total += _compare_with_clouds(distinct, members, n_parts).most
    return total


def _are_independent_answers(distinct: DistinctRows) -> bool:
    """Any one answer splits the rows cleanly, so on a scale only related answers make clusters."""
    if distinct.points.shape[1] > inputs.LARGE:
        return False
    rng = np.random.default_rng(0)
    sample = rng.permutation(np.sort(distinct.point_of_row))[:MOST_POINTS]
    rows = sparse.csr_array(distinct.points[sample]).toarray()
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    p = rows.shape[1]
    if p < 2 or not are_answers(rows):
        return False
    return could_be_noise(Table(tuple(range(p)), np.ones(p, dtype=bool), rows))


def _count(graph: RowGraph) -> int:
    """The count with the best score, among those that single clouds cannot explain."""
    distinct = graph.distinct
    similarity = graph.similarity
    if _are_independent_answers(distinct):
        return 1
    jury = Jury(similarity)
    highest = jury.highest_count(len(distinct.copies) // 2)
    whole = _compare_with_clouds(distinct, slice(None), highest)
    if not whole.is_significant:  # before any count is scored, since noise has the most of them
        return 1
    table = evidence(jury, highest)
    best = best_count(table.loc[: whole.most])
    # Clusters of unequal size fit no one cloud, so those that stand well apart are judged alone.
    for k in table.index[table["eigengap"] > table["eigenvalue"]]:
        if k < best:
            coarse = _clusters(similarity, distinct.points, k)
            fine = _clusters(similarity, distinct.points, best)
            best = best_count(table.loc[: _supported_parts(coarse, fine, distinct)])
    return best


def _in_order_of_appearance(labels: Array) -> Array:
    _, first_rows = np.unique(labels, return_index=True)
    return np.asarray(np.argsort(np.argsort(first_rows))[labels])


def _on_rows(W: sparse.csr_array, distinct: DistinctRows) -> sparse.csr_array:
    """Put each point's edges on its first row, and join its later copies to that."""
    n = len(distinct.point_of_row)
    edges = sparse.triu(W, format="coo")
    originals = distinct.first_rows[distinct.point_of_row]
    later_rows = np.flatnonzero(originals != np.arange(n))
    sources = np.r_[distinct.first_rows[edges.row], later_rows]
    targets = np.r_[distinct.first_rows[edges.col], originals[later_rows]]
    weights = np.r_[edges.data, np.ones(len(later_rows))]
    one_way = sparse.csr_array((weights, (sources, targets)), shape=(n, n))
    return sparse.csr_array(one_way + one_way.T)


@dataclass(eq=False, repr=False)
class GraphClustering(ClusterMixin, BaseEstimator):
    """Cluster the *rows* of X, by the communities of a sparse graph of their nearest neighbours.

    X may be dense or sparse. Distances are Euclidean, and like scikit-learn's clusterers this does
    not scale the features, so standardise them if their units differ. Equal rows share a cluster.

    Parameters
    ----------
    n_clusters
        The number of clusters, or ``"auto"``, which gives 1 unless the rows split more clearly
        than a single cloud of the same shape would, or a single series with the same memory.

    Attributes
    ----------
    labels_, n_clusters_
        Each row's cluster, numbered in order of appearance, and their number.
    affinity_matrix_
        The edge weights between the rows, as a sparse array. A row that repeats an earlier one, or
        that was merged with it as a near copy, is joined to that one alone.

    Examples
    --------
    >>> import structgraph as sg
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 8], [8, 9]]
    >>> sg.GraphClustering(2).fit_predict(X).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    n_clusters: int | str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: ArrayLike | sparse.sparray | sparse.spmatrix, y: object = None) -> Self:
        """Find the clusters. `y` is ignored."""
        rows = validate_data(self, X, accept_sparse="csr", dtype=np.float64, ensure_min_samples=2)
        # Far from the origin, distances would be lost in rounding.
        rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows - np.median(rows, axis=0)
        distinct = _distinct_rows(rows)
        n_points = len(distinct.copies)
        self._check_count(n_points)
        with threads_for(n_points):
            graph = _graph_of(distinct)
            k = _count(graph) if is_auto(self.n_clusters) else int(self.n_clusters)
            graph = _coarse_enough(graph, k)
            labels = _clusters(graph.similarity, graph.distinct.points, k)
        self.labels_ = _in_order_of_appearance(labels[graph.distinct.point_of_row])
        self.n_clusters_ = k
        self.affinity_matrix_ = _on_rows(graph.W, graph.distinct)
        return self

    def _check_count(self, n_points: int) -> None:
        if is_auto(self.n_clusters):
            return
        inputs.check_count(self.n_clusters, 'n_clusters, if it is not "auto",')
        if int(self.n_clusters) > n_points:
            raise InputError(
                f"n_clusters = {self.n_clusters} is more than the {n_points} distinct rows."
            )
