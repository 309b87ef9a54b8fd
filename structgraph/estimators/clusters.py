"""The clusters of a Laplacian estimator: those of the connected fit, before any penalty.

The partition with the highest likelihood is a poor clustering. At a large k it peels off small
tight groups, and leaves one huge cluster.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.errors import InfeasibleError
from structgraph._util.inputs import check_enough_samples
from structgraph.api.problem import Problem
from structgraph.clustering.choice import Similarity
from structgraph.clustering.count import Jury, best_count, evidence
from structgraph.clustering.hubs import balanced_weights, candidate_edges
from structgraph.estimators.grouping import has_groups
from structgraph.fitting import core
from structgraph.fitting.declaring import Mask, declare_on
from structgraph.fitting.fits import Fit
from structgraph.fitting.fitter import Fitter
from structgraph.linalg.dense import correlation, pair_distances
from structgraph.linalg.storage import fits_densely
from structgraph.modeling.constraints import Degree, Support
from structgraph.outer.support.null_space import at_most, zero_sum_groups
from structgraph.preparing.data import Data
from structgraph.preparing.moments import from_samples
from structgraph.tuning.paths import Path
from structgraph.variables.base import Variable

UNCAPPED = 0.75  # of the rows; the rest leave room for a crisis, and cost little if there is none
# Whatever the estimator's is, so that a search and a fit find the same clusters.
SIMILARITY_TOL = 1e-4


class ConnectedModel(NamedTuple):
    """What the connected fit takes from an estimator. The masks are over the data's own nodes.

    If it `is_by_neighbours`, a graph of near neighbours stands for that fit.
    """

    fitter: Fitter
    variable: Variable
    masks: list[Support]
    is_by_neighbours: bool = False


@dataclass(frozen=True, eq=False)
class Clusters:
    """The similarity graph of one data set, with its nodes in an `order` that the data sets.

    `most` clusters leave each one an edge. The samples sum to zero within `groups`, if any.
    """

    similarity: Similarity
    order: Array
    most: int
    groups: Array | None
    endings: tuple[Ending, ...]
    known: dict[int, Array | None] = field(default_factory=dict)

    def labels(self, k: int, is_valid: Callable[[Array], bool]) -> Array | None:
        """The best valid partition, or None to leave the problem the choice."""
        if self.groups is not None:
            labels = at_most(self.groups, k)
            return labels if is_valid(labels) else None
        if k not in self.known:
            positions = np.argsort(self.order)
            candidates = (labels[positions] for labels in self.similarity.partitions(k))
            self.known[k] = next(filter(is_valid, candidates), None)
        return self.known[k]

    def support(self, k: int, problem: Problem) -> Array | None:
        """The pairs of nodes that share a cluster, in which the problem's degrees can be met."""
        labels = self.labels(k, core.PartitionCheck(problem, k))
        return None if labels is None else labels[:, None] == labels

    def sparse_support(self, k: int, data: Data) -> Mask | None:
        """The near neighbours that share a cluster, in which no node is alone."""

        def is_valid(labels: Array) -> bool:
            sizes = np.bincount(labels)
            return bool(len(sizes) == k and sizes.min() > 1)

        labels = self.labels(k, is_valid) if k <= self.most else None
        if labels is None:
            return None
        assert data.Z is not None
        members = [self.order[labels[self.order] == label] for label in range(k)]
        return candidate_edges(data.Z.T, members)

    def count(self, data: Data, limits: Monitor) -> Path:
        """Choose the number of clusters.

        The null model comes first, because noise has the most communities, and so counts to score.
        """
        jury = Jury(self.similarity)
        highest = jury.highest_count(self.most)
        fewest = self.similarity.n_components
        if self.groups is None and highest > 1 and not has_groups(data, self.order):
            return Path("n_components", evidence(jury, min(fewest, highest), limits), (), fewest)
        table = evidence(jury, highest, limits)
        k = best_count(table) if self.groups is None else min(int(self.groups.max()) + 1, self.most)
        return Path("n_components", table, (), max(k, fewest))


def _huber_weights(Z: Array) -> Array:
    spreads = np.nanvar(Z, axis=1)
    cap = np.quantile(spreads[spreads > 0], UNCAPPED) if spreads.any() else 1.0
    return np.asarray(cap / np.maximum(spreads, cap))


def _with_capped_rows(data: Data, standardize: bool) -> Data:
    """Shrink the quarter of the rows that vary most across the nodes.

    A few days of a crash would otherwise decide the clusters of several years.
    """
    if data.table.rows is None or data.table.recoding.margins is not None:
        return data
    values = data.table.rows if data.completion is None else data.completion.rows
    Z = (values - data.location) / data.scale
    weights = _huber_weights(Z)
    if data.table.weights is not None:
        weights *= data.table.weights / data.table.weights.mean()
    Z -= weights @ np.nan_to_num(Z) / (weights @ ~np.isnan(Z))
    rows = Z * np.sqrt(weights)[:, None]
    if data.completion is not None:
        unseen = data.completion.covariance / np.outer(data.scale, data.scale)
        S = rows.T @ rows / len(rows) + weights.mean() * unseen
        return replace(data, S=correlation(S)[0] if standardize else S)
    capped = from_samples(replace(data.table, rows=rows, weights=None), True, standardize)
    return replace(capped, unpaired=data.unpaired)


def connected_fit(model: ConnectedModel, data: Data, limits: Monitor) -> Fit:
    """Equal degrees keep a node that resembles many others from becoming a hub."""
    fitter = model.fitter

    def problem(data: Data, *, equal_degrees: bool) -> Problem:
        degrees = [Degree(1 / data.typical_variance)] if equal_degrees else []
        return declare_on(data, model.variable, degrees, extra=model.masks)

    limits = limits.inner(SIMILARITY_TOL)
    if fitter.settings.nu is None:
        data = _with_capped_rows(data, fitter.settings.standardize)
    try:
        return fitter.fit(partial(problem, equal_degrees=True), data, limits, canonical=True)
    except InfeasibleError:
        return fitter.fit(partial(problem, equal_degrees=False), data, limits, canonical=True)


def clusters_of(model: ConnectedModel, data: Data, limits: Monitor) -> Clusters:
    """Fit the similarity graph, once for each data set."""
    known = data.memo.get("clusters")
    if isinstance(known, Clusters):
        return known
    if model.is_by_neighbours:
        clusters = _clusters_of_neighbours(data, model.fitter.settings.standardize)
    else:
        fit = connected_fit(model, data, limits)
        clusters = clusters_from(data, fit, core.canonical_order(fit.result))
        if fit.result.status is Status.TIME_LIMIT:
            return clusters
    data.memo["clusters"] = clusters
    return clusters


def _clusters_of_neighbours(data: Data, standardize: bool) -> Clusters:
    """The similarity graph of many columns, for which nothing is factored."""
    check_enough_samples(len(data.nodes), data.n_rows)
    capped = _with_capped_rows(data, standardize)
    fingerprints = capped.loss().fingerprints()
    assert capped.Z is not None
    assert fingerprints is not None
    order = np.argsort(fingerprints)
    points = capped.Z.T[order]
    W = balanced_weights(points)
    tree = _average_linkage(points @ points.T) if fits_densely(len(order)) else None
    similarity = Similarity(W / W.sum(), tree)
    return Clusters(similarity, order, len(order) // 2, _zero_sum_groups(data), ())


def _zero_sum_groups(data: Data) -> Array | None:
    groups = zero_sum_groups(data.Z, data.S)
    if groups is None and data.Z is not None and len(data.Z) < len(data.nodes):
        return zero_sum_groups(data.Z * data.scale)  # with few samples, only equal weights show
    return groups


def _average_linkage(S: Array) -> Array:
    """Equal degrees tie a very small group to others, but its distances still set it apart."""
    distances = squareform(np.maximum(pair_distances(S), 0), checks=False)
    return np.asarray(linkage(distances, "average"))


def clusters_from(data: Data, fit: Fit, order: Array) -> Clusters:
    """The similarity graph of a connected fit."""
    W = fit.result.adjacency[order][:, order]
    W.sort_indices()
    if hasattr(fit.result, "left"):
        left = fit.result.left
        most = int(min(left.sum(), (~left).sum()))
        tree = None  # a bipartite fit may be too large for the distances of all its pairs
    else:
        most = len(order) // 2
        tree = _average_linkage(fit.data.covariance[np.ix_(order, order)])
    similarity = Similarity(W / W.sum(), tree)
    return Clusters(similarity, order, most, _zero_sum_groups(data), fit.endings)
