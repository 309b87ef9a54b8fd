"""Fill a table's gaps with random draws, many times over, by chained regressions.

Conditional means would make the columns more alike than they are. Draws keep the covariance, and
differ from each other by as much as the gaps hide (Rubin's multiple imputation).
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING
from structgraph.preparing.recoding import Recoding, margin_of
from structgraph.selection.partials import LEAST_LEFT, neighbourhoods

BURN_IN = 5  # draws that are thrown away, while the columns find their neighbours
DONORS = 5  # on either side of a row; the usual number in predictive mean matching


def standardised(rows: Array) -> Array:
    """Give the known cells of each column the mean 0 and the variance 1."""
    return np.asarray((rows - np.nanmean(rows, axis=0)) / np.nanstd(rows, axis=0))


def unit_columns(rows: Array) -> Array:
    """The Z for which ``Z' Z`` is the correlation of complete rows."""
    return np.asarray(standardised(rows) / np.sqrt(len(rows)))


def normal_scores(rows: Array) -> Array:
    """Replace each value by the normal quantile of its rank in its column."""
    return Recoding([margin_of(column, None) for column in rows.T])(rows)


class _Chain:
    """The rows as they are filled now, and the `errors` of each regression in the known cells."""

    def __init__(self, rows: Array, rng: np.random.Generator) -> None:
        self.gaps = np.isnan(rows)
        self.filled = np.nan_to_num(rows)
        self.errors = self.filled.copy()
        self.rng = rng

    def _donors(self, node: int) -> Array:
        """For each gap, a known cell whose row has errors of about that size in other columns.

        Heavy tails make a row large as a whole, and so its draws must be large too.
        """
        gaps = self.gaps[:, node]
        squares = (self.errors**2).sum(axis=1) - self.errors[:, node] ** 2
        sizes = squares / np.maximum((~self.gaps).sum(axis=1) - ~gaps, 1)
        known = self.rng.permutation(np.flatnonzero(~gaps))
        known = known[np.argsort(sizes[known], kind="stable")]
        first = np.searchsorted(sizes[known], sizes[gaps], "left") - DONORS
        last = np.searchsorted(sizes[known], sizes[gaps], "right") + DONORS
        return np.asarray(known[self.rng.integers(first.clip(0), last.clip(max=len(known)))])

    def redraw(self, node: int, neighbours: Array) -> None:
        """Draw a regression from its posterior under a flat prior, and then the gaps from that."""
        gaps = self.gaps[:, node]
        design = np.column_stack([np.ones(len(gaps)), self.filled[:, neighbours]])
        seen = design[~gaps]
        values = self.filled[~gaps, node]
        n, k = seen.shape
        factor = np.linalg.cholesky(seen.T @ seen + LONG_ROUNDING * n * np.eye(k))
        # A rare answer, or a column that is not yet filled, can be constant in these rows. Nothing
        # then bounds its slope, so it is left out.
        is_determined = factor.diagonal()[1:] ** 2 < LEAST_LEFT * n
        if is_determined.any():
            self.redraw(node, neighbours[~is_determined])
            return
        slopes = cho_solve((factor, True), seen.T @ values)
        errors = values - seen @ slopes
        self.errors[~gaps, node] = errors / max(errors.std(), LONG_ROUNDING)
        spread = np.sqrt(errors @ errors / self.rng.chisquare(n - k))
        slopes += spread * solve_triangular(factor.T, self.rng.standard_normal(k))
        signs = self.rng.choice([-1.0, 1.0], gaps.sum())
        noise = spread * signs * self.errors[self._donors(node), node]
        self.filled[gaps, node] = design[gaps] @ slopes + noise

    def advance(self, neighbours: Array) -> None:
        """Sweep until most is forgotten. One sweep renews about the share that two columns have."""
        for _ in range(round(1 / (1 - self.gaps.mean()) ** 2)):
            for node in np.flatnonzero(self.gaps.any(axis=0)):
                self.redraw(int(node), np.flatnonzero(neighbours[node]))


def filled_tables(rows: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Endless copies of standardised rows, each with new draws in the gaps."""
    chain = _Chain(rows, rng)
    counts = (~chain.gaps).sum(axis=0)
    for _ in range(BURN_IN):
        Z = unit_columns(chain.filled)
        neighbours = neighbourhoods(Z.T @ Z, counts)
        chain.advance(neighbours)
    while True:
        chain.advance(neighbours)
        yield chain.filled.copy()
