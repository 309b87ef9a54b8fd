"""The weights of rows under heavy tails, and the robust spreads that they start from."""

import numpy as np

from structgraph._util.arrays import Array

NORMAL_QUARTILE = 0.6745


def robust_spread(deviations: Array) -> Array:
    """The median absolute deviation, in a form that stays positive when most values are tied."""
    sizes = np.sort(np.abs(deviations), axis=0)  # gaps come last
    count, untied = (~np.isnan(sizes)).sum(axis=0), (sizes > 0).sum(axis=0)
    middle = sizes[count - 1 - untied // 2, np.arange(sizes.shape[1])]
    return np.asarray(middle * np.sqrt(untied / count))


def row_weights(energies: Array, ranks: Array, nu: float, counts: Array) -> Array:
    """``(rank + nu) / (nu + t * energy)`` for each row, at the scale t for which they average 1.

    The rows count in that mean by `counts`, which average 1 themselves.
    """
    energies = energies / (np.median((energies / ranks)[energies > 0]) if energies.any() else 1.0)
    t = 1.0
    for _ in range(50):  # Newton's method in log t
        weights = (ranks + nu) / (nu + t * energies)
        slope = (counts * weights**2 * t * energies / (ranks + nu)).mean()
        step = np.clip(((counts * weights).mean() - 1) / (slope + 1e-300), -1, 1)
        if abs(step) < 1e-12:
            break
        t *= np.exp(step)
    return np.asarray(weights / (counts * weights).mean())


def covariance_ratio(nu: float | None) -> float:
    """The covariance over the scatter. Without a variance, the scatter stands for it."""
    return 1.0 if nu is None or nu <= 2 else nu / (nu - 2)
