"""What is done to a column before it is centred: normal scores for ranks, and its sign."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from structgraph._util.arrays import Array

# Of Mehler's series. Between two even yes/no answers, the rest is 2e-4 at a correlation of 0.95.
HERMITE_TERMS = 64
BLOCK = 2**20  # entries of a work array


@dataclass(frozen=True, eq=False)
class Margin:
    """A column's distinct values, the normal quantiles of their mean ranks, and their shares."""

    values: Array
    scores: Array
    shares: Array

    def standardised(self) -> "Margin":
        """The same with scores of mean 0 and variance 1, which ties would otherwise lower."""
        centred = self.scores - self.shares @ self.scores
        return Margin(self.values, centred / np.sqrt(self.shares @ centred**2), self.shares)

    @property
    def thresholds(self) -> Array:
        """The normal values at which the column steps from each of its values to the next."""
        below = np.cumsum(self.shares)[:-1]
        above = np.cumsum(self.shares[::-1])[-2::-1]  # unlike 1 - below, it cannot round to 0
        return np.asarray(np.where(below < above, ndtri(below), -ndtri(above)))

    def expected_values(self, means: Array, deviations: Array) -> Array:
        """The column's mean, where the normal value behind it has each of these laws."""
        thresholds = self.thresholds
        jumps = np.diff(self.values)
        expected = np.full(len(means), self.values[0])
        height = max(BLOCK // len(jumps), 1)
        for start in range(0, len(means), height):
            rows = slice(start, start + height)
            expected[rows] += (
                ndtr((means[rows, None] - thresholds) / deviations[rows, None]) @ jumps
            )
        return expected

    @cached_property
    def hermite_coefficients(self) -> Array:
        """``E[score(z) He_k(z)] / sqrt(k!)`` from k = 1, for the normal value z behind a score."""
        t = self.thresholds
        jumps = np.diff(self.scores)
        coefficients = np.empty(HERMITE_TERMS)
        previous = np.zeros(len(t))
        current = np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)  # the density times He_k / sqrt(k!)
        for k in range(HERMITE_TERMS):
            coefficients[k] = jumps @ current / np.sqrt(k + 1)
            previous, current = current, (t * current - np.sqrt(k) * previous) / np.sqrt(k + 1)
        return coefficients


class Recoding(NamedTuple):
    """For each column, its normal scores and then its sign. It applies to new rows too.

    If it `is_ordinal`, the model is one of normal values behind the scores, and not of the scores.
    """

    margins: list[Margin] | None = None
    signs: Array | None = None
    is_ordinal: bool = False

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

    def expected_values(self, means: Array, variances: Array) -> Array:
        """Undo the recoding in the mean, for normal values with these laws. NaN stays NaN.

        A skewed column's mean lies beyond the value that has the mean score.
        """
        values = means.copy() if self.signs is None else means * self.signs
        # A Laplacian leaves levels free, but seeing other values never adds variance.
        deviations = np.sqrt(np.minimum(variances, 1.0))
        for j, margin in enumerate(self.margins or ()):
            rows = ~np.isnan(values[:, j])
            values[rows, j] = margin.expected_values(values[rows, j], deviations[rows, j])
        return values

    @property
    def hermite_coefficients(self) -> Array:
        """Those of each margin, in a column. A reversal negates the terms of even degree."""
        assert self.margins is not None
        coefficients = np.column_stack([margin.hermite_coefficients for margin in self.margins])
        if self.signs is not None:
            coefficients[1::2] *= self.signs
        return coefficients


def margin_of(column: Array, weights: Array | None) -> Margin:
    """Rank the values that a column has, each by the weight of its row."""
    present = ~np.isnan(column)
    n = present.sum()
    values, levels = np.unique(column[present], return_inverse=True)
    masses = np.bincount(levels, None if weights is None else weights[present])
    counts = masses * (n / masses.sum())
    mean_ranks = np.cumsum(counts) - (counts - 1) / 2
    return Margin(values, ndtri(mean_ranks / (n + 1)), counts / n)
