"""By how much heavy tails multiply what chance adds to a Gaussian likelihood.

An edge gains by the covariance of its two nodes' residuals. Rows whose size varies make all their
residuals large together, which multiplies the variance of that covariance (Satorra and Bentler).
For Student's t the factor is ``(nu - 2) / (nu - 4)``.
"""

import numpy as np
from scipy import linalg

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph._util.inputs import LARGE
from structgraph._util.standardising import standardised
from structgraph.preparing.table import Table

STANDARD_ERRORS = 3.0  # which the kurtosis of normal rows seldom passes


def _residuals(Z: Array, shares: Array) -> Array:
    """What a ridge regression on the other columns leaves, fitted without the row itself.

    A common factor may have far heavier tails than the residuals, and no edge depends on those.
    """
    C = Z.T * shares @ Z
    residuals = Z @ linalg.inv(C + np.eye(len(C)))
    leverages = shares * (residuals * Z).sum(axis=1)
    return np.asarray(residuals / (1 - leverages)[:, None])


def relative_kurtosis(table: Table) -> float:
    """The fourth moments of the pairs over those of normal rows, as far as that is beyond chance.

    It is the median over the nodes, and leaves out each node's own fourth moment, since a wild
    cell or a skewed column does not reach the other pairs.
    """
    if table.rows is None or table.polychoric is not None:
        return 1.0
    step = int(np.ceil(len(table.nodes) / LARGE))  # some of very many columns stand for all
    rows = table.rows[:, ::step]
    shares = np.ones(len(rows)) if table.weights is None else table.weights
    shares = shares / shares.sum()
    present = ~np.isnan(rows)
    weights = present * shares[:, None]
    residuals = _residuals(standardised(rows, shares).Z, shares)
    U = standardised(np.where(present, residuals, np.nan), shares).Z

    # Each sum is over the rows that a pair shares.
    counts = np.maximum(weights.T @ present, TINY)
    squared = U**2
    squares = (squared * weights).T @ present
    products = (U * weights).T @ U
    if_normal = (squares * squares.T + 2 * products**2) / counts
    of_others = squared.sum(axis=1, keepdims=True) - squared
    fourth = shares @ (squared * of_others)
    is_pair = ~np.eye(len(counts), dtype=bool)
    ratios = fourth / (if_normal.sum(axis=1, where=is_pair) + TINY)

    # This is the error for columns that are all alike, which is the largest.
    error = np.sqrt(8 / (3 * table.evidence.n_independent))
    return max(float(np.median(ratios) - STANDARD_ERRORS * error), 1.0)
