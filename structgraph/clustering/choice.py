"""Choose the number of clusters, and then the clusters, of a connected similarity graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array
from structgraph.clustering.flows import cluster_flows, description_length, merge_down, modularity
from structgraph.clustering.louvain import ever_finer
from structgraph.linalg.dense import leading_eigenpairs, pair_distances
from structgraph.outer.support.components import round_embedding

LONG_MARKOV_TIME = 1.5
CLEAR_GAP = 1.25  # times the step from one eigenvalue to the next in a graph without clusters
NEAR_TIE = 0.015  # bits per step; Louvain's runs differ by this much by chance
SPARE_CLUSTERS = 8  # a finer partition than twice k and these has nothing to add
SPECTRAL_COUNTS = 12  # modularity misses small clusters, which few eigenvectors show


@dataclass(frozen=True, eq=False)
class Similarity:
    """A graph whose weights sum to 1, with its left side if it is bipartite, or else S."""

    W: sparse.csr_array
    left: Array | None
    S: Array | None

    @property
    def n_components(self) -> int:
        """More than 1 only if a `Support` has split the graph."""
        return int(connected_components(self.W)[0])

    def spectrum(self, count: int) -> tuple[Array, Array]:
        """The lowest eigenpairs of the random walk's Laplacian."""
        scale = np.maximum(self.W.sum(axis=1), 1e-300) ** -0.5
        A = sparse.csr_array(self.W * scale * scale[:, None])
        if self.left is None:
            values, vectors = leading_eigenpairs(A.toarray(), min(count, len(scale)))
        else:
            U, values, Vt = np.linalg.svd(
                A[self.left][:, ~self.left].toarray(), full_matrices=False
            )
            vectors = np.empty((len(scale), len(values)))
            vectors[self.left], vectors[~self.left] = U, Vt.T
        return 1 - values[:count], vectors[:, :count]

    def _linkage(self, counts: list[int]) -> Iterator[Array]:
        if self.S is not None:
            distances = squareform(np.maximum(pair_distances(self.S), 0), checks=False)
            tree = linkage(distances, "average")
            yield from (fcluster(tree, k, "maxclust") - 1 for k in counts)

    def _roundings(self, counts: list[int]) -> Iterator[Array]:
        F = self.spectrum(max(counts, default=1))[1]
        yield from (round_embedding(F[:, :k]) for k in counts if k <= F.shape[1])

    def _candidates(self, k: int) -> Iterator[Array]:
        for _, labels in ever_finer(self.W):
            if labels.max() >= 2 * k + SPARE_CLUSTERS:
                break
            if labels.max() + 1 >= k:
                yield merge_down(cluster_flows(self.W, labels), k)[labels]
        yield from self._roundings([k])
        yield from self._linkage([k])

    def partition(self, k: int, is_valid: Callable[[Array], bool]) -> Array | None:
        """Among the valid candidates with about the shortest description, the most typical."""
        candidates = [labels for labels in self._candidates(k) if len(np.unique(labels)) == k]
        lengths = np.array([description_length(cluster_flows(self.W, c)) for c in candidates])
        while len(candidates):
            best = np.flatnonzero(lengths <= lengths.min() + NEAR_TIE)
            chosen = best[_medoid([candidates[i] for i in best], k)]
            if is_valid(labels := candidates[chosen]):
                return np.asarray(labels)
            others = [i for i, c in enumerate(candidates) if _distance(c, labels, k)]
            candidates, lengths = [candidates[i] for i in others], lengths[others]
        return None

    def evidence(self, most: int) -> pd.DataFrame:
        """For each number of clusters up to `most`, the best value of each criterion."""
        counts = list(range(2, min(most, SPECTRAL_COUNTS) + 1))
        rows = [(1, 0.0, 0.0, 0.0)]

        def judge(labels: Array) -> None:
            flows = cluster_flows(self.W, labels)
            lengths = description_length(flows), description_length(flows, LONG_MARKOV_TIME)
            rows.append((len(np.unique(labels)), modularity(flows), *lengths))

        for resolution, labels in ever_finer(self.W):
            shortest = min(rows, key=lambda row: row[2])[0]
            if labels.max() >= most or (
                resolution > 1 and labels.max() >= 2 * shortest + SPARE_CLUSTERS
            ):
                break
            judge(labels)
        for labels in (*self._roundings(counts), *self._linkage(counts)):
            judge(labels)
        columns = ["n_components", "modularity", "description_length", "long_description_length"]
        best = dict(zip(columns[1:], ("max", "min", "min"), strict=True))
        table = pd.DataFrame(rows, columns=columns).groupby(columns[0]).agg(best)
        values = np.maximum(self.spectrum(table.index.max() + 1)[0], 1e-12)
        k = np.arange(2, len(values))
        # Without clusters the eigenvalues grow about linearly, as on a plane (Weyl's law).
        return table.assign(eigengap=pd.Series((values[k] / k) / (values[k - 1] / (k - 1)), k))


def count_clusters(evidence: pd.DataFrame) -> int:
    """Choose among the counts above 1 that the map equation allows at its two Markov times.

    Take the last clear eigengap, or else the count of highest modularity. A wide range shows that
    the clusters have parts of their own, and then the eigengap may lie a little below it.
    """
    table = evidence.drop(1)
    low, high = sorted((table.description_length.idxmin(), table.long_description_length.idxmin()))
    if table.description_length.min() >= 0:  # as in any graph of a few nodes
        low, high = 2, table.index[-1]
    gaps = table.eigengap.loc[low - (high - low) // 2 : high]
    clear = gaps.index[gaps > CLEAR_GAP]
    return int(clear[-1] if len(clear) else table.modularity.loc[low:high].idxmax())


def _distance(first: Array, second: Array, k: int) -> int:
    """The number of ordered pairs of nodes that just one of two partitions joins (Mirkin)."""
    a, b, both = (np.bincount(labels) for labels in (first, second, first * k + second))
    return int(a @ a + b @ b - 2 * both @ both)


def _medoid(partitions: list[Array], k: int) -> int:
    if not any(_distance(partitions[0], other, k) for other in partitions):
        return 0
    return int(np.argmin([sum(_distance(a, b, k) for b in partitions) for a in partitions]))
