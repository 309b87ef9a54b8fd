"""What is done to a column before it is centred: normal scores for ranks, and its sign."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import ndtri

from structgraph._util.arrays import Array
from structgraph.linalg.dense import cholesky, correlation
from structgraph.linalg.edges import Edges
from structgraph.linalg.projections import project_psd

FEW_ROWS = 3000  # up to which Kendall's correlations are quickest from every pair of rows
NEIGHBOURS = 3  # that orient a column
SIGNIFICANT = 3.5  # standard errors of a correlation


class Recoding(NamedTuple):
    """For each column, its distinct values with their normal scores; and then its sign."""

    margins: list[tuple[Array, Array]] | None = None
    signs: Array | None = None

    def __call__(self, rows: Array) -> Array:
        if self.margins is not None:
            rows = np.column_stack(
                [np.interp(x, *own) for x, own in zip(rows.T, self.margins, strict=True)]
            )
        return rows if self.signs is None else rows * self.signs


def margins_of(rows: Array) -> list[tuple[Array, Array]]:
    """Each column's distinct values, and the normal quantiles of their mean ranks."""
    margins = []
    for column in rows.T:
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        margins.append((values, ndtri((np.cumsum(counts) - (counts - 1) / 2) / (counts.sum() + 1))))
    return margins


def _kendall(rows: Array) -> Array:
    """Kendall's tau-b is the correlation of the signs of the differences between rows."""
    products, single = np.zeros((rows.shape[1],) * 2), rows.astype(np.float32)
    for t in range(1, len(rows)):
        signs = np.sign(single[:t] - single[t])
        products += signs.T @ signs
    return correlation(products)[0]


def copula_correlation(scores: Array, method: str, fewest_rows: int) -> Array:
    """The Gaussian copula's correlations, from the ranks. A pair with too few rows is NaN."""
    if method == "kendall" and len(scores) <= FEW_ROWS and not np.isnan(scores).any():
        ranked = _kendall(scores)
    else:
        ranked = pd.DataFrame(scores).corr(method, min_periods=fewest_rows).to_numpy()
    C = np.sin(np.pi / 2 * ranked) if method == "kendall" else 2 * np.sin(np.pi / 6 * ranked)
    np.fill_diagonal(C, 1.0)
    if np.isnan(C).any() or cholesky(C.copy()) is not None:
        return np.asarray(C)
    return correlation(project_psd(C))[0]


def orientation(S: Array, n_samples: int | None, weakest: float = 0.0) -> Array:
    """A sign for each column, so that it correlates positively with those that it resembles most.

    The signs spread along the strongest correlations that chance cannot explain. Within each group
    of columns that those join, the fewer are reversed.
    """
    C, p = correlation(S)[0], len(S)
    sizes = np.abs(C) * (1 - np.eye(p))
    bar = np.partition(sizes, -min(NEIGHBOURS, p - 1), axis=1)[:, -min(NEIGHBOURS, p - 1)]
    weakest = max(weakest, np.tanh(SIGNIFICANT / np.sqrt(n_samples or np.inf)))
    strong = (sizes >= np.minimum.outer(bar, bar)) & (sizes > weakest)
    edges, signs = Edges.of_matrix(strong), np.ones(p)
    if not (edges.entries(C) < 0).any():
        return signs
    tree = minimum_spanning_tree(edges.adjacency(2 - edges.entries(sizes)))
    for root in np.unique(edges.components, return_index=True)[1]:
        order, parents = breadth_first_order(tree, root, directed=False)
        for node in order[1:]:
            signs[node] = signs[parents[node]] * np.sign(C[node, parents[node]])
        signs[order] *= np.sign(signs[order].sum() + 0.5)
    return signs
