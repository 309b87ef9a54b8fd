"""Tell rows that were made to sum to a constant, and so have lost their own level.

Centred log-ratios and average-referenced signals had it subtracted. Shares of a total were
divided by it.
"""

import numpy as np
from scipy.linalg import cho_solve

from structgraph._util.arrays import Array
from structgraph._util.inputs import LARGE
from structgraph.linalg.dense import cholesky, correlation
from structgraph.preparing.data import Data
from structgraph.preparing.table import Table, fewest_shared_rows

# The variance of a sum, over that of independent columns. Rounding to two digits leaves less.
CONSTANT_SUM = 1e-3
RIDGE = 1e-10  # lets a singular matrix be factored
LEAST_WEIGHT = 1e-2  # of the largest; a column with less has no part in the sum


def _has_constant_sums(rows: Array) -> bool:
    sums = rows.sum(axis=1)
    sums = sums[~np.isnan(sums)]
    if len(sums) < fewest_shared_rows(len(rows)):
        return False
    return bool(sums.var() < CONSTANT_SUM * np.nanvar(rows, axis=0).sum())


def _weights_of_constant_sum(data: Data) -> Array | None:
    """Positive weights for the columns of the caller's, which may have been scaled since."""
    C, spreads = correlation(data.covariance)
    p = len(C)
    weights = spreads * data.scale
    has_full_rank = data.n_rows is not None and data.n_rows > p
    if has_full_rank and (factor := cholesky(C + RIDGE * np.eye(p))) is not None:
        weights = cho_solve((factor, True), weights, check_finite=False)  # inverse iteration
        if weights.min() < LEAST_WEIGHT * weights.max():
            return None
    if abs(weights @ C @ weights) > CONSTANT_SUM * (weights @ weights):
        return None
    return np.asarray(weights / (spreads * data.scale))


def lost_level(table: Table, data: Data) -> Array | None:
    """What a row's level would add to each column of the data, if the table has lost it.

    Two columns with a constant sum are copies. Among very many, the loss is too slight to show.
    """
    if table.level is not None:  # a fold has that of all the rows
        return table.level
    if not 2 < len(data.nodes) <= LARGE:
        return None
    rows = table.rows
    if rows is None or not _has_constant_sums(rows):
        weights = _weights_of_constant_sum(data)
        return None if weights is None else 1 / weights
    are_shares = np.nanmin(rows) >= 0
    level = np.nanmean(rows, axis=0) if are_shares else np.ones(rows.shape[1])
    if data.table.recoding.margins is not None:
        level /= np.nanstd(rows, axis=0)  # normal scores have a variance of 1
    return np.asarray(level)
