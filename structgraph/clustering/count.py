"""Weigh each number of clusters of a similarity graph.

True clusters come back at many resolutions, while the cuts through a single group move about. They
also leave a gap in the spectrum, which shows a small group as plainly as a large one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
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
        self.similarity = similarity
        self.communities = list(ever_finer(similarity.W))
        modularities = [modularity(cluster_flows(similarity.W, c)) for c in self.communities]
        votes = np.maximum(modularities, 0.0)
        self.votes = votes / (votes.sum() or 1.0)

    def agreement(self, labels: Array) -> float:
        """The mean adjusted Rand index between a partition and the communities."""
        return float(self.votes @ [adjusted_rand_index(labels, c) for c in self.communities])

    def highest_count(self, most: int) -> int:
        """Twice the count of the communities that agree best, or `most` if that is lower."""
        typical = max(self.communities, key=self.agreement)
        return min(most, 2 * (int(typical.max()) + 1))


def _rows(jury: Jury, counts: range) -> Iterator[tuple[int, Row]]:
    similarity = jury.similarity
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


def evidence(jury: Jury, highest: int, limits: Monitor | None = None) -> pd.DataFrame:
    """A row for each count up to the `highest`, or for as many as the `limits` leave time for.

    One cluster has a row of zeros, since only a null model can judge it.
    """
    counts = range(2, highest + 1)
    rows = {1: Row()}
    for k, row in _rows(jury, counts) if counts else ():
        rows[k] = row
        if limits is not None and limits.seconds_left <= 0:
            break
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="n_components"))
    return table.assign(score=table["agreement"] + table["eigengap"])


def best_count(table: pd.DataFrame) -> int:
    """The count with the highest score in a table of `evidence`."""
    return int(table["score"].idxmax())
