"""Find the columns that repeat another in some unit, as degrees Celsius and Fahrenheit do.

The likelihood gains without limit from a closer fit to such a pair, which would sway any choice.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING
from structgraph.linalg.dense import correlation

NEXT_TO_NOTHING = 0.01  # of what a usual column's best partner leaves unexplained


def copied_columns(S: Array) -> Array:
    """Flag the columns of which an earlier one leaves next to nothing to explain."""
    unexplained = 1 - correlation(S)[0] ** 2
    np.fill_diagonal(unexplained, 1.0)
    usual = np.median(unexplained.min(axis=1))
    are_copies = unexplained < max(NEXT_TO_NOTHING * usual, LONG_ROUNDING)
    return np.asarray(np.tril(are_copies, -1).any(axis=1))
