"""Tell a series that drifts from a table that is sorted by class, and draw series like it.

Neighbouring rows are alike in both. But within a class each value is as likely as any to be the
highest of three, so a sorted table turns up and down as often as a shuffled one (Kendall's test of
turning points). A series goes on in the same direction more often.
"""

import numpy as np
from scipy import fft

from structgraph._util.arrays import Array

TURNS_IF_SHUFFLED = 2 / 3  # the share of the values that are a peak or a trough
TURNS_IN_A_WALK = 1 / 2
SIGNIFICANT = 3.0  # standard errors, which shuffled rows pass about once in 1,000 times


def drifting(series: Array) -> Array:
    """Flag the uncorrelated columns that turn more like a random walk than like shuffled values.

    None is flagged unless they turn too seldom together, each counting for its variance.
    """
    n = len(series)
    rises = np.diff(series, axis=0) > 0
    turns = (rises[1:] != rises[:-1]).mean(axis=0)
    standard_error = np.sqrt((16 * n - 29) / 90) / (n - 2)
    variances = series.var(axis=0)
    shortfall = (TURNS_IF_SHUFFLED - turns) @ variances / np.linalg.norm(variances)
    is_significant = shortfall > SIGNIFICANT * standard_error
    return np.asarray(is_significant & (turns < (TURNS_IF_SHUFFLED + TURNS_IN_A_WALK) / 2))


def surrogates(series: Array, rng: np.random.Generator) -> Array:
    """Gaussian series in which each column has, on average, its power at every frequency.

    With exactly that power, they would vary less than the draws of one process do. Cosines,
    unlike Fourier's waves, do not need the series to end where it began.
    """
    factors = rng.standard_normal(series.shape)
    return np.asarray(fft.idct(factors * fft.dct(series, axis=0), axis=0))
