"""Find the columns that others determine, as Celsius does Fahrenheit, or parts do their total.

The likelihood gains without limit from a closer fit to such columns, which would sway any choice.
"""

from itertools import compress

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import CLEAR_CHANGE, LONG_ROUNDING
from structgraph.linalg.dense import cholesky, correlation, inverse
from structgraph.preparing.data import Data
from structgraph.preparing.moments import pairwise_correlations
from structgraph.preparing.table import Table

NEXT_TO_NOTHING = 0.01  # of what is left unexplained of a usual column
SPARE_ROWS = 10  # beyond the number of columns; with fewer, chance can explain a column
SINGLE_PRECISION = 1e-7  # of a variance, which is more than rounding leaves of an exact sum


def copied_columns(S: Array) -> Array:
    """Flag the columns of which an earlier one leaves next to nothing to explain."""
    unexplained = 1 - correlation(S)[0] ** 2
    np.fill_diagonal(unexplained, 1.0)
    usual = np.median(unexplained.min(axis=1))
    are_copies = unexplained < max(NEXT_TO_NOTHING * usual, LONG_ROUNDING)
    return np.asarray(np.tril(are_copies, -1).any(axis=1))


def _combinations(C: Array) -> Array:
    """Flag the column that the others explain best, until none is all but explained."""
    flags = np.zeros(len(C), dtype=bool)
    factor = cholesky(C + CLEAR_CHANGE * np.eye(len(C)))
    if factor is None:  # pairwise correlations may be indefinite
        return flags
    P = inverse(factor)
    while True:
        kept = np.flatnonzero(~flags)
        unexplained = 1 / P.diagonal()[kept]
        if unexplained.min() > max(NEXT_TO_NOTHING * np.median(unexplained), SINGLE_PRECISION):
            return flags
        best = kept[unexplained.argmin()]
        flags[best] = True
        P -= np.outer(P[best], P[best] / P[best, best])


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
