"""How far each column is from a straight function of a Gaussian variable.

Yes/no answers, short scales and counts are bent functions of what they measure. Under one Gaussian
factor with loadings l, columns i and j then have the correlation ``sum_m a_im a_jm (l_i l_j)^m``,
where a_im is the coefficient of column i on the Hermite polynomial of degree m (Mehler's formula).
The terms past the first look like further factors, which sort the items by their difficulty.
"""

import numpy as np
from scipy.special import eval_hermitenorm, factorial, ndtri
from scipy.stats import norm

from structgraph._util.arrays import Array

DEGREES = np.arange(1, 7)  # the term of degree m fades as the m-th power of a correlation
LEAST_TAIL = 1e-15  # keeps the last quantile finite


def hermite_coefficients(Z: Array, shares: Array) -> Array:
    """A row for each degree. Z is standardised under its cells' `shares`, which sum to 1 down."""
    order = np.argsort(Z, axis=0)
    steps = np.diff(np.take_along_axis(Z, order, axis=0), axis=0)
    below = np.cumsum(np.take_along_axis(shares, order, axis=0), axis=0)[:-1]
    thresholds = ndtri(np.clip(below, LEAST_TAIL, 1 - LEAST_TAIL))
    slopes = steps * norm.pdf(thresholds)
    # By parts, a step function's coefficient is a sum over its steps.
    sums = [(slopes * eval_hermitenorm(m - 1, thresholds)).sum(axis=0) for m in DEGREES]
    return np.asarray(sums / np.sqrt(factorial(DEGREES))[:, None])


def bends(coefficients: Array, loadings: Array) -> Array:
    """The loadings of the terms past the first, in rows, given those of the first."""
    latent = np.clip(loadings / coefficients[0], -1.0, 1.0)
    return np.asarray(coefficients[1:] * latent ** DEGREES[1:, None])
