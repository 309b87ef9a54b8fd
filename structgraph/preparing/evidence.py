"""How many independent, complete rows of equal weight a table is worth.

The count n of a pair of columns is that for which their correlation has the variance 1 / n, if
they are independent.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.inputs import LARGE
from structgraph.preparing.memory import RowOrder, mean_inflation, row_order

FEWEST_SAMPLES = 2  # that have a variance


@dataclass(frozen=True, eq=False)
class Evidence:
    """What weights, gaps and memory each leave of the rows.

    `n_rows` is Kish's effective number of rows under their weights. `overlaps` is the same for the
    rows that each pair shares, or None if there are no gaps.
    """

    n_rows: float
    overlaps: Array | None
    order: RowOrder

    @property
    def has_memory(self) -> bool:
        """Whether rows depend on those before them."""
        return self.order.has_memory

    @property
    def is_even(self) -> bool:
        """Whether every pair has the same count."""
        return self.overlaps is None and not self.has_memory

    @cached_property
    def mean_inflation(self) -> float:
        """The mean of `inflation` over all the pairs."""
        return mean_inflation(self.order.autocorrelations)

    @property
    def n_independent(self) -> float:
        """The count of the rows as they are, with their gaps."""
        return self.n_rows / self.mean_inflation

    @cached_property
    def _inflations(self) -> Array:
        """For one pair the longest lags are noisy, so they may only add to the sum."""
        near, far = np.split(self.order.autocorrelations, [self.order.n_near_lags])
        sums = near.T @ near + np.maximum(far.T @ far, 0.0)
        return np.asarray(np.maximum(1 + 2 * sums, 1.0))

    def inflation(self, first: Array, second: Array) -> Array:
        """By how much memory multiplies the variance of these pairs' correlations (Bartlett).

        Among very many columns, the mean stands for each pair, unless all of them are asked for.
        """
        p = self.order.autocorrelations.shape[1]
        if self.has_memory and (p <= LARGE or len(first) >= p * (p - 1) // 2):
            return np.asarray(self._inflations[first, second])
        return np.full(len(first), self.mean_inflation)

    def of_pairs(self, first: Array, second: Array) -> Array:
        """The count of each pair of columns."""
        shared = self.n_rows if self.overlaps is None else self.overlaps[first, second]
        return np.maximum(shared / self.inflation(first, second), FEWEST_SAMPLES)

    def count(self, unpaired: Array | None = None) -> int:
        """One count for the table: that of the mean variance, over the pairs that have one."""
        shared = self.n_rows
        if self.overlaps is not None:
            is_counted = ~np.eye(len(self.overlaps), dtype=bool)
            if unpaired is not None:
                is_counted &= ~unpaired
            if is_counted.any():
                shared = 1 / np.mean(1 / self.overlaps[is_counted])
        return max(round(shared / self.mean_inflation), FEWEST_SAMPLES)


def evidence_of(rows: Array, weights: Array | None) -> Evidence:
    """Measure the evidence in rows that may have gaps."""
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    n_rows = float(weights.sum() ** 2 / (weights @ weights))
    gaps = np.isnan(rows)
    if not gaps.any():
        return Evidence(n_rows, None, row_order(rows))
    present = (~gaps).astype(float)
    sums = present.T * weights @ present
    squares = present.T * weights**2 @ present
    overlaps = sums**2 / np.where(squares > 0, squares, 1.0)
    return Evidence(n_rows, overlaps, row_order(rows))
