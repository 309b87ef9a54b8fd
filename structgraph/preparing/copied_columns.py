"""Find the columns that others determine, as Celsius does Fahrenheit, or parts do their total.

The likelihood gains without limit from a closer fit to such columns, which would sway any choice.
"""

from itertools import compress

import numpy as np
from scipy.linalg import lapack

from structgraph._util.arrays import Array
from structgraph._util.floats import CLEAR_CHANGE, LONG_ROUNDING
from structgraph.linalg.dense import cholesky, correlation, inverse
from structgraph.preparing.data import Data
from structgraph.preparing.moments import pairwise_correlations
from structgraph.preparing.table import Table

NEXT_TO_NOTHING = 0.01  # of what is left unexplained of a usual column
SPARE_ROWS = 10  # beyond the number of columns; with fewer, chance can explain a column
FEWEST_RELATED = 3  # columns to each total, since a pair would be a copy
SINGLE_PRECISION = 1e-7  # of a variance, which is more than rounding leaves of an exact sum


def copied_columns(S: Array) -> Array:
    """Flag the columns of which an earlier one leaves next to nothing to explain."""
    unexplained = 1 - correlation(S)[0] ** 2
    np.fill_diagonal(unexplained, 1.0)
    usual = np.median(unexplained.min(axis=1))
    are_copies = unexplained < max(NEXT_TO_NOTHING * usual, LONG_ROUNDING)
    return np.asarray(np.tril(are_copies, -1).any(axis=1))


def _combinations(C: Array) -> Array:
    """Take out the columns that the others explain best, up to the last that is all but explained.

    A total also explains its parts, so what is usual is judged among the columns that it leaves.
    """
    p = len(C)
    flags = np.zeros(p, dtype=bool)
    factor = cholesky(C + CLEAR_CHANGE * np.eye(p))
    if factor is None:  # pairwise correlations may be indefinite
        return flags
    # Each step of the precision's pivoted factorisation takes out the best explained column.
    triangle, pivots, rank, _ = lapack.dpstrf(inverse(factor), tol=0.0, lower=True)
    squares = np.tril(triangle)[:, :rank] ** 2
    unexplained = 1 / squares.diagonal()
    count = int(np.count_nonzero(unexplained <= SINGLE_PRECISION))
    precisions = np.cumsum(squares[:, ::-1], axis=1)[:, ::-1]  # of each column, before each step
    for step in range(count, min(count + (p - count) // FEWEST_RELATED, rank - 1)):
        later = step + 1
        usual = np.median(1 / precisions[later:, later])
        if unexplained[step] <= NEXT_TO_NOTHING * usual:
            count = later
    flags[pivots[:count] - 1] = True
    return flags


def _among(S: Array, n_rows: int | None) -> Array:
    flags = copied_columns(S)
    kept = np.flatnonzero(~flags)
    if n_rows is not None and n_rows >= len(kept) + SPARE_ROWS:
        flags[kept] = _combinations(correlation(S[np.ix_(kept, kept)])[0])
    return flags


def _under_gaps(table: Table) -> Array:
    """Filled gaps would hide the dependence. Copies show in pairs, and sums in complete rows."""
    assert table.rows is not None
    flags = copied_columns(np.nan_to_num(pairwise_correlations(table)))
    complete = table.rows[~np.isnan(table.rows).any(axis=1)]
    if len(complete) >= len(flags) + SPARE_ROWS and table.level is None:
        kept = np.flatnonzero(~flags & (np.ptp(complete, axis=0) > 0))
        if len(kept) > 1:
            flags[kept] = _combinations(np.corrcoef(complete[:, kept], rowvar=False))
    return flags


def determined_columns(data: Data) -> Array:
    """Flag the copies, and one column of each set that is linearly dependent.

    Among very many columns a few of those have little say, so none is sought.
    """

    def find() -> Array:
        rows = data.table.rows
        if rows is not None and np.isnan(rows).any():
            return _under_gaps(data.table)
        return _among(data.covariance, data.n_rows)

    if data.is_large:
        return np.zeros(len(data.nodes), dtype=bool)
    return data.memo.recall("determined", find)


def determined_nodes(fold: Data, whole: Data) -> Array:
    """Flag the nodes of a fold that are determined in all the rows."""
    determined = set(compress(whole.nodes, determined_columns(whole)))
    return np.array([node in determined for node in fold.nodes])
