"""The clusters of a Laplacian estimator: those of the connected fit, before any penalty.

The partition with the highest likelihood is a poor clustering. At a large k it peels off small
tight groups, and leaves one huge cluster.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.errors import InfeasibleError
from structgraph.api.problem import Problem
from structgraph.canonical.canonicalize import convex_part
from structgraph.clustering.choice import Similarity, count_clusters
from structgraph.clustering.factors import has_groups
from structgraph.estimators.paths import Path
from structgraph.fitting.fits import Fit
from structgraph.linalg.dense import correlation
from structgraph.modeling.constraints import Degree, Support
from structgraph.modeling.variables import Laplacian
from structgraph.outer.support.components import is_valid_partition
from structgraph.outer.support.null_space import at_most, zero_sum_groups
from structgraph.preparing.data import Data
from structgraph.preparing.moments import from_samples

if TYPE_CHECKING:
    from structgraph.estimators.laplacian import LaplacianEstimator

UNCAPPED = 0.75
SIMILARITY_TOL = (
    1e-4  # whatever the estimator's is, so that a search and a fit find the same clusters
)


@dataclass(frozen=True, eq=False)
class Clusters:
    """The similarity graph of one data set, with its nodes in an `order` that the data sets."""

    similarity: Similarity
    order: Array
    groups: Array | None  # within which the samples sum to zero
    endings: tuple[Ending, ...]
    known: dict[int, Array | None] = field(default_factory=dict)

    def labels(self, k: int, problem: Problem) -> Array | None:
        """A partition on which the problem's degrees can be met, or None to leave it the choice."""
        form, back = convex_part(problem._model), np.argsort(self.order)
        if self.groups is not None:
            labels = at_most(self.groups, k)
            return labels if is_valid_partition(form, labels, k) else None
        if k not in self.known:
            found = self.similarity.partition(k, lambda c: is_valid_partition(form, c[back], k))
            self.known[k] = None if found is None else found[back]
        return self.known[k]

    def count(self, data: Data) -> Path:
        """Choose the number of clusters."""
        left = self.similarity.left
        most = len(self.order) // 2 if left is None else int(min(left.sum(), (~left).sum()))
        table = self.similarity.evidence(most)
        if self.groups is not None:
            k = min(int(self.groups.max()) + 1, most)
        elif len(table) == 1:
            k = 1
        elif data.n_samples is None:
            k = count_clusters(table) if table.description_length.min() < 0 else 1
        else:
            Z = None if data.Z is None else data.Z[:, self.order]
            S = data.S if data.S is None or left is not None else self.similarity.S
            k = count_clusters(table) if has_groups(Z, S, data.n_samples) else 1
        return Path("n_components", table, (), max(k, self.similarity.n_components))


def _with_capped_rows(data: Data, standardize: bool) -> Data:
    """Shrink the quarter of the rows that vary most across the nodes (Huber's weights).

    A few days of a crash would otherwise decide the clusters of several years.
    """
    if data.table.rows is None or data.table.recoding.margins is not None:
        return data
    Z = (data.table.rows if data.completion is None else data.completion.rows) - data.location
    Z /= data.scale
    spreads = np.nanvar(Z, axis=1)
    cap = np.quantile(spreads[spreads > 0], UNCAPPED) if spreads.any() else 1.0
    weights = cap / np.maximum(spreads, cap)
    if (counts := data.table.weights) is not None:
        weights *= counts / counts.mean()
    Z -= weights @ np.nan_to_num(Z) / (weights @ ~np.isnan(Z))
    rows = Z * np.sqrt(weights)[:, None]
    if data.completion is not None:
        unseen = data.completion.covariance / np.outer(data.scale, data.scale)
        S = rows.T @ rows / len(rows) + weights.mean() * unseen
        return replace(data, S=correlation(S)[0] if standardize else S)
    capped = from_samples(replace(data.table, rows=rows, weights=None), True, standardize)
    return replace(capped, unpaired=data.unpaired)


def connected_fit(estimator: "LaplacianEstimator", data: Data, limits: Monitor) -> Fit:
    """Equal degrees keep a node that resembles many others from becoming a hub."""
    variable = estimator._variable()
    variable = Laplacian() if getattr(variable, "left", None) is None else variable
    masks = [term for term in estimator._extra_terms if isinstance(term, Support)]

    def problem(equal: bool, data: Data) -> Problem:
        degrees = [Degree(1 / data.typical_variance)] * equal
        return estimator._declare(data, variable, [*degrees, *masks])

    limits = limits.inner(SIMILARITY_TOL)
    if estimator.nu is None:
        data = _with_capped_rows(data, estimator.standardize)
    try:
        return estimator._fit_declared(partial(problem, True), data, limits, canonical=True)
    except InfeasibleError:
        return estimator._fit_declared(partial(problem, False), data, limits, canonical=True)


def clusters_of(estimator: "LaplacianEstimator", data: Data, limits: Monitor) -> Clusters:
    """Fit the similarity graph, once for each data set."""
    if "clusters" in data.memo:
        return data.memo["clusters"]  # type: ignore[return-value]
    clusters = clusters_from(data, fit := connected_fit(estimator, data, limits))
    if fit.result.status is not Status.TIME_LIMIT:
        data.memo["clusters"] = clusters
    return clusters


def clusters_from(data: Data, fit: Fit) -> Clusters:
    """The similarity graph of a connected fit."""
    result, order = fit.result, fit.result._order
    assert order is not None
    groups = zero_sum_groups(data.Z, data.S)
    if groups is None and data.Z is not None and len(data.Z) < len(order):
        groups = zero_sum_groups(data.Z * data.scale)  # with few samples, only equal weights show
    W = result.adjacency[order][:, order]
    W.sort_indices()
    left = result.left[order] if hasattr(result, "left") else None
    S = fit.data.covariance[np.ix_(order, order)] if left is None else None
    return Clusters(Similarity(W / W.sum(), left, S), order, groups, fit.endings)
