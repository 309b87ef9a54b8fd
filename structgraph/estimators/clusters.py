"""The clusters of a Laplacian estimator: those of the connected fit, before any penalty.

The partition with the highest likelihood is a poor clustering. At a large k it peels off small
tight groups, and leaves one huge cluster.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.errors import InfeasibleError
from structgraph.api.problem import Problem
from structgraph.clustering.choice import Similarity, count_clusters
from structgraph.clustering.factors import has_groups
from structgraph.fitting import core
from structgraph.fitting.declaring import declare_on
from structgraph.fitting.fits import Fit
from structgraph.fitting.fitter import Fitter
from structgraph.linalg.dense import correlation
from structgraph.modeling.constraints import Degree, Support
from structgraph.outer.support.null_space import at_most, zero_sum_groups
from structgraph.preparing.data import Data
from structgraph.preparing.moments import from_samples
from structgraph.tuning.paths import Path
from structgraph.variables.base import Variable

UNCAPPED = 0.75
SIMILARITY_TOL = (
    1e-4  # whatever the estimator's is, so that a search and a fit find the same clusters
)


class ConnectedModel(NamedTuple):
    """What the connected fit takes from an estimator."""

    fitter: Fitter
    variable: Variable
    masks: list[Support]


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
        is_valid = core.PartitionCheck(problem, k)
        back = np.argsort(self.order)
        if self.groups is not None:
            labels = at_most(self.groups, k)
            return labels if is_valid(labels) else None
        if k not in self.known:
            found = self.similarity.partition(k, lambda c: is_valid(c[back]))
            self.known[k] = None if found is None else found[back]
        return self.known[k]

    def support(self, k: int, problem: Problem) -> Array | None:
        """The pairs of nodes that share a cluster of `labels`."""
        labels = self.labels(k, problem)
        return None if labels is None else labels[:, None] == labels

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


def connected_fit(model: ConnectedModel, data: Data, limits: Monitor) -> Fit:
    """Equal degrees keep a node that resembles many others from becoming a hub."""
    fitter, variable, masks = model

    def problem(equal: bool, data: Data) -> Problem:
        degrees = [Degree(1 / data.typical_variance)] if equal else []
        return declare_on(data, variable, [*degrees, *masks])

    limits = limits.inner(SIMILARITY_TOL)
    if fitter.settings.nu is None:
        data = _with_capped_rows(data, fitter.settings.standardize)
    try:
        return fitter.fit(partial(problem, True), data, limits, canonical=True)
    except InfeasibleError:
        return fitter.fit(partial(problem, False), data, limits, canonical=True)


def clusters_of(model: ConnectedModel, data: Data, limits: Monitor) -> Clusters:
    """Fit the similarity graph, once for each data set."""
    known = data.memo.get("clusters")
    if isinstance(known, Clusters):
        return known
    fit = connected_fit(model, data, limits)
    clusters = clusters_from(data, fit, core.canonical_order(fit.result))
    if fit.result.status is not Status.TIME_LIMIT:
        data.memo["clusters"] = clusters
    return clusters


def clusters_from(data: Data, fit: Fit, order: Array) -> Clusters:
    """The similarity graph of a connected fit."""
    result = fit.result
    groups = zero_sum_groups(data.Z, data.S)
    if groups is None and data.Z is not None and len(data.Z) < len(order):
        groups = zero_sum_groups(data.Z * data.scale)  # with few samples, only equal weights show
    W = result.adjacency[order][:, order]
    W.sort_indices()
    left = result.left[order] if hasattr(result, "left") else None
    S = fit.data.covariance[np.ix_(order, order)] if left is None else None
    return Clusters(Similarity(W / W.sum(), left, S), order, groups, fit.endings)
