"""Make columns symmetric, by a curve that is too smooth to open or close a dip in a density.

A skewed cloud has a long arm along each column, which a graph cuts off as readily as a cluster.
"""

import numpy as np

from structgraph._util.arrays import Array

# The shift is sought within e^8 either side of the standard deviation, and ends within 2%.
LOG_SHIFT_RANGE = 8.0
BISECTIONS = 9


def _standardised(X: Array) -> Array:
    spreads = X.std(axis=0)
    return np.asarray((X - X.mean(axis=0)) / np.where(spreads > 0, spreads, 1.0))


def _is_skewed_right(X: Array) -> Array:
    centred = X - X.mean(axis=0)
    return np.asarray(np.einsum("ti,ti,ti->i", centred, centred, centred) > 0)


def without_skew(X: Array) -> Array:
    """Centred ``log(x + shift)``, with the shift that leaves no skewness, and the same variance.

    That is the inverse of a three-parameter log-normal law. A column that is symmetric already gets
    a large shift, and so keeps its shape.
    """
    signs = np.where(_is_skewed_right(X), 1.0, -1.0)
    heights = signs * _standardised(X)
    heights -= heights.min(axis=0)
    shifts = np.ones(X.shape[1])
    step = LOG_SHIFT_RANGE
    for _ in range(BISECTIONS):
        step /= 2
        shifts *= np.exp(np.where(_is_skewed_right(np.log1p(heights / shifts)), -step, step))
    return np.asarray(signs * _standardised(np.log1p(heights / shifts)) * X.std(axis=0))
