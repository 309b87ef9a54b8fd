"""The correlations of a Gaussian copula, from those of the ranks."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import weightedtau

from structgraph._util.arrays import Array
from structgraph.linalg.dense import cholesky, correlation
from structgraph.linalg.projections import project_psd

FEW_ROWS = 3000  # up to which Kendall's correlations are quickest from every pair of rows


def _kendall(rows: Array, weights: Array | None) -> Array:
    """Kendall's tau-b is the correlation of the signs of the differences between rows."""
    p = rows.shape[1]
    products = np.zeros((p, p))
    rows = rows.astype(np.float32)  # quicker, and exact for sums of signs
    for t in range(1, len(rows)):
        signs = np.sign(rows[:t] - rows[t])
        if weights is not None:
            signs = signs * np.sqrt(weights[t] * weights[:t, None])
        products += signs.T @ signs
    return correlation(products)[0]


def _weighted_spearman(rows: Array, weights: Array) -> Array:
    """A value's rank is the weight of those below it, and half that of its equals."""
    ranks = np.empty(rows.shape)
    for column, values in enumerate(rows.T):
        _, levels = np.unique(values, return_inverse=True)
        masses = np.bincount(levels, weights)
        ranks[:, column] = (np.cumsum(masses) - masses / 2)[levels]
    return correlation(np.cov(ranks.T, aweights=weights, bias=True))[0]


def _weighted_pair(pair: Array, weights: Array, method: str) -> float:
    if len(pair) == 0 or not np.ptp(pair, axis=0).all():
        return np.nan
    if method == "spearman":
        return float(_weighted_spearman(pair, weights)[0, 1])
    tau = weightedtau(*pair.T, rank=False, weigher=weights.__getitem__, additive=False)
    return float(tau.statistic)


def _rank_correlations(rows: Array, weights: Array | None, method: str) -> Array:
    gaps = np.isnan(rows)
    if method == "kendall" and len(rows) <= FEW_ROWS and not gaps.any():
        return _kendall(rows, weights)
    if weights is None:
        return np.asarray(pd.DataFrame(rows).corr(method))
    if method == "spearman" and not gaps.any():
        return _weighted_spearman(rows, weights)
    ranked = np.eye(rows.shape[1])
    for i, j in combinations(range(len(ranked)), 2):
        shared = ~(gaps[:, i] | gaps[:, j])
        pair = rows[:, [i, j]][shared]
        ranked[i, j] = ranked[j, i] = _weighted_pair(pair, weights[shared], method)
    return ranked


def copula_correlation(
    scores: Array, weights: Array | None, method: str, unpaired: Array | None
) -> Array:
    """``sin(pi tau / 2)`` for Kendall's tau, or ``2 sin(pi rho / 6)`` for Spearman's rho.

    It is NaN for a pair that is `unpaired`, or does not vary in the rows that it shares.
    """
    ranked = _rank_correlations(scores, weights, method)
    C = np.sin(np.pi / 2 * ranked) if method == "kendall" else 2 * np.sin(np.pi / 6 * ranked)
    return as_copula(C, unpaired)


def as_copula(correlations: Array, unpaired: Array | None) -> Array:
    """Make correlations that were found pair by pair semidefinite, unless some pair has none."""
    C = correlations.copy()
    if unpaired is not None:
        C[unpaired] = np.nan
    np.fill_diagonal(C, 1.0)
    if np.isnan(C).any() or cholesky(C.copy()) is not None:
        return np.asarray(C)
    return correlation(project_psd(C))[0]
