"""Find the values by which a table has been sorted, and what they leave of the other columns."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING

FEWEST_TIES = 20  # among fewer pairs of rows, a column could keep one direction by chance


def sort_keys(rows: Array) -> Array:
    """The columns, or the total of each row, that only rise or only fall.

    A later key need do so only among the rows that tie in the earlier ones.
    """
    totals = np.nansum(rows, axis=1)
    candidates = np.column_stack([rows, totals])
    steps = np.nan_to_num(np.diff(candidates, axis=0))  # a gap breaks no order
    steps[np.abs(steps[:, -1]) <= LONG_ROUNDING * np.abs(totals).max(), -1] = 0.0
    keys = []
    while len(steps) >= FEWEST_TIES:
        rises = (steps > 0).sum(axis=0)
        falls = (steps < 0).sum(axis=0)
        counts = np.where(np.minimum(rises, falls) == 0, rises + falls, 0)
        key = int(counts.argmax())
        if not counts[key]:
            break
        keys.append(key)
        steps = steps[steps[:, key] == 0]
    return candidates[:, keys]


def without_keys(Z: Array, keys: Array) -> Array:
    """The residuals of centred columns on centred keys, less those that the keys explain wholly."""
    residuals = Z - keys @ np.linalg.lstsq(keys, Z)[0]
    is_left = np.linalg.norm(residuals, axis=0) > np.sqrt(LONG_ROUNDING) * np.linalg.norm(Z, axis=0)
    return np.asarray(residuals[:, is_left])
