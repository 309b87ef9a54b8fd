"""What is done to a column before it is centred: normal scores for ranks, and its sign."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from structgraph._util.arrays import Array


class Margin(NamedTuple):
    """A column's distinct values, and the normal quantiles of their mean ranks."""

    values: Array
    scores: Array


class Recoding(NamedTuple):
    """For each column, its normal scores and then its sign. It applies to new rows too."""

    margins: list[Margin] | None = None
    signs: Array | None = None

    def __call__(self, rows: Array) -> Array:
        if self.margins is not None:
            scores = [
                np.interp(column, margin.values, margin.scores)
                for column, margin in zip(rows.T, self.margins, strict=True)
            ]
            rows = np.column_stack(scores)
        if self.signs is not None:
            rows = rows * self.signs
        return rows


def margin_of(column: Array, weights: Array | None) -> Margin:
    """Rank the values that a column has, each by the weight of its row."""
    present = ~np.isnan(column)
    n = present.sum()
    values, levels = np.unique(column[present], return_inverse=True)
    masses = np.bincount(levels, None if weights is None else weights[present])
    counts = masses * (n / masses.sum())
    mean_ranks = np.cumsum(counts) - (counts - 1) / 2
    return Margin(values, ndtri(mean_ranks / (n + 1)))
