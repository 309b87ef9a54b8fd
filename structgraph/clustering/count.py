"""Weigh each number of clusters of a similarity graph.

True clusters come back at many resolutions, while the cuts through a single group move about. They
also leave a gap in the spectrum, which shows a small group as plainly as a large one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from structgraph._util.arrays import Array
from structgraph.clustering.agreement import adjusted_rand_index
from structgraph.clustering.choice import Similarity
from structgraph.clustering.flows import cluster_flows, modularity, normalised_cut
from structgraph.clustering.louvain import ever_finer
from structgraph.clustering.spectrum import lowest_eigenpairs


class Row(NamedTuple):
    """The criteria of one count k. The `eigengap` follows the k-th lowest `eigenvalue`."""

    normalised_cut: float = 0.0
    modularity: float = 0.0
    eigenvalue: float = 0.0
    eigengap: float = 0.0
    agreement: float = 0.0


class Jury:
    """A graph's communities at every resolution, each with its modularity as its vote."""

    def __init__(self, similarity: Similarity) -> None:
        self.communities = list(ever_finer(similarity.W))
        modularities = [modularity(cluster_flows(similarity.W, c)) for c in self.communities]
        votes = np.maximum(modularities, 0.0)
        self.votes = votes / (votes.sum() or 1.0)

    def agreement(self, labels: Array) -> float:
        """The mean adjusted Rand index between a partition and the communities."""
        return float(self.votes @ [adjusted_rand_index(labels, c) for c in self.communities])


def _rows(similarity: Similarity, jury: Jury, counts: range) -> Iterator[tuple[int, Row]]:
    spectrum = lowest_eigenpairs(similarity.W, counts[-1] + 1)
    for k, merged in similarity.merged(jury.communities, counts).items():
        candidates = similarity.ranked(k, merged, spectrum.vectors)
        if not candidates:
            continue
        flows = cluster_flows(similarity.W, candidates[0])
        row = Row(
            normalised_cut=normalised_cut(flows),
            modularity=modularity(flows),
            eigenvalue=spectrum.values[k - 1],
            eigengap=spectrum.values[k] - spectrum.values[k - 1],
            agreement=jury.agreement(candidates[0]),
        )
        yield k, row


def evidence(similarity: Similarity, most: int) -> pd.DataFrame:
    """A row for each count up to `most`, or to twice that of the communities that agree best.

    One cluster has a row of zeros, since only a null model can judge it.
    """
    jury = Jury(similarity)
    typical = max(jury.communities, key=jury.agreement)
    counts = range(2, min(most, 2 * (int(typical.max()) + 1)) + 1)
    rows = {1: Row()}
    if counts:
        rows.update(_rows(similarity, jury, counts))
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="n_components"))
    return table.assign(score=table["agreement"] + table["eigengap"])


def best_count(table: pd.DataFrame) -> int:
    """The count with the highest score in a table of `evidence`."""
    return int(table["score"].idxmax())
