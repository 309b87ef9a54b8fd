"""The correlations of a Gaussian copula, from those of the ranks."""

import numpy as np
import pandas as pd

from structgraph._util.arrays import Array
from structgraph.linalg.dense import cholesky, correlation
from structgraph.linalg.projections import project_psd

FEW_ROWS = 3000  # up to which Kendall's correlations are quickest from every pair of rows


def _kendall(rows: Array) -> Array:
    """Kendall's tau-b is the correlation of the signs of the differences between rows."""
    p = rows.shape[1]
    products = np.zeros((p, p))
    rows = rows.astype(np.float32)  # quicker, and exact for sums of signs
    for t in range(1, len(rows)):
        signs = np.sign(rows[:t] - rows[t])
        products += signs.T @ signs
    return correlation(products)[0]


def copula_correlation(scores: Array, method: str, fewest_rows: int) -> Array:
    """``sin(pi tau / 2)`` for Kendall's tau, or ``2 sin(pi rho / 6)`` for Spearman's rho.

    A pair that shares too few rows is NaN.
    """
    if method == "kendall" and len(scores) <= FEW_ROWS and not np.isnan(scores).any():
        ranked = _kendall(scores)
    else:
        ranked = pd.DataFrame(scores).corr(method, min_periods=fewest_rows).to_numpy()
    C = np.sin(np.pi / 2 * ranked) if method == "kendall" else 2 * np.sin(np.pi / 6 * ranked)
    np.fill_diagonal(C, 1.0)
    if np.isnan(C).any() or cholesky(C.copy()) is not None:
        return np.asarray(C)
    return correlation(project_psd(C))[0]
