"""The weights of rows under heavy tails, and the robust spreads that they start from."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph.preparing.scales import are_answers

NORMAL_QUARTILE = 0.6745  # the median absolute deviation of a standard normal
# Newton's method needs a few steps near the answer, and goes a factor of e a step far from it.
MAX_STEPS = 50
ROUNDING = 1e-12
NEARLY_NORMAL = 1.2  # a kurtosis that short normal samples reach, at which nu is 14
FAR_FROM_COLLAPSE = 4.0  # times the nu at which a fit collapses; rare answers need so much
TINY = np.finfo(float).tiny


def robust_spread(deviations: Array) -> Array:
    """The median absolute deviation, in a form that stays positive when most values are tied."""
    sizes = np.sort(np.abs(deviations), axis=0)  # gaps come last
    n_present = (~np.isnan(sizes)).sum(axis=0)
    n_untied = (sizes > 0).sum(axis=0)
    median_untied = sizes[n_present - 1 - n_untied // 2, np.arange(sizes.shape[1])]
    return np.asarray(median_untied * np.sqrt(n_untied / n_present))


def row_weights(energies: Array, dimensions: Array, nu: float, counts: Array) -> Array:
    """``(dimension + nu) / (nu + t * energy)`` for each row, at the t for which they average 1.

    The rows count in that mean by `counts`, which average 1 themselves.
    """
    if energies.any():
        energies = energies / np.median((energies / dimensions)[energies > 0])
    t = 1.0
    for _ in range(MAX_STEPS):  # Newton's method in log t
        weights = (dimensions + nu) / (nu + t * energies)
        slope = (counts * weights**2 * t * energies / (dimensions + nu)).mean()
        surplus = (counts * weights).mean() - 1
        step = surplus / max(slope, abs(surplus), TINY)  # at most 1 in size
        if abs(step) < ROUNDING:
            break
        t *= np.exp(step)
    return np.asarray(weights / (counts * weights).mean())


def least_nu(rows: Array, counts: Array) -> float:
    """The least nu to fit answers on a scale with, or 0 for other rows. `counts` average 1.

    If a share s of the rows are the same, Student's likelihood has no maximum unless nu is above
    ``p s / (1 - s)`` (Kent and Tyler). The fit shrinks onto that row well before.
    """
    if not are_answers(rows):
        return 0.0
    _, same = np.unique(np.nan_to_num(rows, nan=np.inf), axis=0, return_inverse=True)
    share = (np.bincount(same, counts).max() - 1) / len(rows)
    return float(FAR_FROM_COLLAPSE * rows.shape[1] * share / (1 - share))


def covariance_ratio(nu: float | None) -> float:
    """The covariance over the scatter. Without a variance, the scatter stands for it."""
    return 1.0 if nu is None or nu <= 2 else nu / (nu - 2)


def nu_of_kurtosis(rows: Array, C: Array) -> float | None:
    """The nu at which ``z_i^2 z_j^2`` has the mean that it has here, or None if that is normal.

    Under the correlations C it is ``1 + 2 C_ij^2`` for normal rows, and ``(nu - 2) / (nu - 4)``
    times that for Student's. The rows may have gaps.
    """
    squares = ((rows - np.nanmean(rows, axis=0)) / np.nanstd(rows, axis=0)) ** 2
    n_present = (~np.isnan(rows)).sum(axis=1)
    products = (np.nansum(squares, axis=1) ** 2).sum() - np.nansum(squares**2)
    p = len(C)
    normal = 1 + 2 * ((C**2).sum() - p) / (p * (p - 1))
    kurtosis = products / max(n_present @ (n_present - 1), 1) / normal
    return None if kurtosis < NEARLY_NORMAL else float(4 + 2 / (kurtosis - 1))
