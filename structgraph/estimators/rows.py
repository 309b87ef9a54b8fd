"""Clusters of rows, in the manner of scikit-learn's clusterers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.threads import threads_for
from structgraph.api.problem import Problem
from structgraph.api.result import Result, warn_if_early
from structgraph.clustering.choice import CLEAR_GAP, Similarity, count_clusters
from structgraph.estimators.clusters import SIMILARITY_TOL
from structgraph.estimators.warning import ConvergenceWarning
from structgraph.fitting.fits import ending_of
from structgraph.linalg.dense import pair_distances
from structgraph.modeling.constraints import Degree
from structgraph.preparing.data import gaussian_loss
from structgraph.tuning.parameters import is_auto
from structgraph.variables.laplacian import Laplacian

# The squared distance to this nearest row is scaled to the reach. A shorter one joins more rows.
NEIGHBOUR, REACH = 10, 0.12
CLEAR_SAVING = 0.1  # bits per step, beyond what communities save on one Gaussian cloud
WIDE_GAP = 4.0  # an eigengap that settles the count alone


def _graph(points: Array) -> tuple[Result, Similarity]:
    S, n = points @ points.T, len(points)
    rank = min(NEIGHBOUR, n - 1)
    near = np.partition(pair_distances(S), rank, axis=1)[:, rank]
    S *= REACH / (max(float(np.median(near)), 1e-4 * S.trace() / n) or 1.0)
    loss = gaussian_loss(tuple(range(n)), S=S)
    fit = Problem(Laplacian(), loss, [Degree(1.0)]).solve_quietly(tol=SIMILARITY_TOL)
    return fit, Similarity(fit.adjacency / fit.adjacency.sum(), None, S)


def _count(points: Array, similarity: Similarity) -> int:
    """Any cloud of points in few dimensions has communities, so compare with a Gaussian one."""
    table, n = similarity.evidence(len(points) // 2), len(points)
    if len(wide := table.index[table.eigengap > WIDE_GAP]) and len(table) > 1:
        count = count_clusters(table)
        return max(int(wide[-1]), count * bool(table.eigengap[count] > CLEAR_GAP))
    spreads = np.linalg.svd(points, compute_uv=False)
    cloud = np.random.default_rng(0).standard_normal((n, len(spreads))) * spreads
    chance = _graph(cloud - cloud.mean(axis=0))[1].evidence(n // 2).description_length.min()
    return count_clusters(table) if table.description_length.min() < chance - CLEAR_SAVING else 1


@dataclass(eq=False, repr=False)
class GraphClustering(ClusterMixin, BaseEstimator):
    """Cluster the *rows* of X, by the communities of a graph that is learned over them.

    Each row is a node, and an edge costs the squared Euclidean distance between its ends. As for
    `KComponentGraph`, the graph is the Laplacian of highest likelihood with equal degrees. Like
    scikit-learn's clusterers, this does not scale the features, so standardise them if their units
    differ. It takes up to 10,000 rows.

    Parameters
    ----------
    n_clusters
        The number of clusters, or ``"auto"``, which gives 1 unless the rows have clearer
        communities than a Gaussian cloud of the same shape.

    Attributes
    ----------
    labels_, n_clusters_
        Each row's cluster, numbered in order of appearance, and their number.
    affinity_matrix_
        The learned edge weights between the rows, as a sparse array.

    Examples
    --------
    >>> import structgraph as sg
    >>> X = [[0, 0], [0, 1], [1, 0], [9, 9], [9, 8], [8, 9]]
    >>> sg.GraphClustering(2).fit_predict(X).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    n_clusters: int | str = "auto"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters. `y` is ignored."""
        points = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        n, k = len(points), self.n_clusters
        inputs.check_size(
            n, advice="GraphClustering has a node for each row: cluster a sample of them."
        )
        if not is_auto(k):
            inputs.check_count(k, 'n_clusters, if it is not "auto",')
            if int(k) > n:
                raise InputError(f"n_clusters = {k} is more than the {n} rows.")
        with threads_for(n):
            points = points - points.mean(axis=0)
            # An order that the data sets keeps the order of the rows from choosing among ties.
            order = np.lexsort(points.T)
            fit, similarity = _graph(points[order])
            k = _count(points, similarity) if is_auto(k) else k
            labels = (
                np.zeros(n, dtype=int) if k == 1 else similarity.partition(int(k), lambda _: True)
            )
        if labels is None:
            raise InputError(f"Found no split of these rows into {k} clusters. Lower n_clusters.")
        warn_if_early([ending_of(fit)], SIMILARITY_TOL, category=ConvergenceWarning)
        back = np.argsort(order)
        _, firsts, codes = np.unique(labels[back], return_index=True, return_inverse=True)
        self.labels_, self.n_clusters_ = np.argsort(np.argsort(firsts))[codes], len(firsts)
        self.affinity_matrix_ = fit.adjacency[back][:, back]
        return self
