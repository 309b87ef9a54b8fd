"""Choose k clusters of a similarity graph: the candidate with the lowest normalised cut.

The cut only ranks the candidates. Minimised freely, it would peel off small tight groups.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster
from scipy.sparse.csgraph import connected_components

from structgraph._util.arrays import Array
from structgraph.clustering.agreement import most_typical
from structgraph.clustering.flows import Partition, cluster_flows, ever_coarser, normalised_cut
from structgraph.clustering.louvain import ever_finer
from structgraph.clustering.spectrum import lowest_eigenpairs
from structgraph.outer.support.components import round_embedding

NEAR_TIE = 0.02  # of a cut; moving a few nodes on a border changes it this much
SAMPLED_TIE = (
    0.25  # the same where the nodes are a sample, so that chance decides the few cut edges
)


@dataclass(frozen=True, eq=False)
class Similarity:
    """A graph whose weights sum to 1, and perhaps a linkage of its nodes in SciPy's form.

    Cuts that are within the share `tie` of the lowest are as good as it.
    """

    W: sparse.csr_array
    tree: Array | None = None
    tie: float = NEAR_TIE

    @property
    def n_components(self) -> int:
        """The number of pieces that no edge joins."""
        return int(connected_components(self.W)[0])

    def partitions(self, k: int) -> list[Array]:
        """The candidates that have k clusters, with the best first."""
        vectors = lowest_eigenpairs(self.W, k).vectors
        return self.ranked(k, self.merged(ever_finer(self.W), range(k, k + 1))[k], vectors)

    def merged(self, communities: Iterable[Array], counts: range) -> dict[int, list[Partition]]:
        """Merge ever finer communities down to each count k, until they have numbered 2 k."""
        merged: dict[int, list[Partition]] = {k: [] for k in counts}
        fewest = counts[0]
        for labels in communities:
            flows = cluster_flows(self.W, labels)
            for coarser in ever_coarser(flows, fewest):
                k = int(coarser.labels.max()) + 1
                if k in counts:
                    merged[k].append(Partition(coarser.labels[labels], coarser.cut))
            fewest = max(fewest, len(flows) // 2 + 1)
            if fewest not in counts:
                break
        return merged

    def ranked(self, k: int, merged: list[Partition], vectors: Array) -> list[Array]:
        """The most typical of the lowest cuts, and then the rest by their cuts.

        The eigenvectors and the tree add candidates, for the small groups that modularity misses.
        """
        others = [round_embedding(vectors[:, :k])]
        if self.tree is not None:
            others.append(fcluster(self.tree, k, "maxclust") - 1)
        candidates = merged + [
            Partition(labels, normalised_cut(cluster_flows(self.W, labels)))
            for labels in others
            if len(np.unique(labels)) == k
        ]
        candidates.sort(key=lambda candidate: candidate.cut)
        ranked = [candidate.labels for candidate in candidates]
        if ranked:
            highest_tie = (1 + self.tie) * candidates[0].cut
            n_tied = sum(candidate.cut <= highest_tie for candidate in candidates)
            ranked.insert(0, ranked.pop(most_typical(ranked[:n_tied])))
        return ranked
