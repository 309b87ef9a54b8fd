"""Tell what kind of scale a table was measured on, from its values."""

import numpy as np

from structgraph._util.arrays import Array

MOST_STEPS = 11  # of a rating scale, which runs from 0 to 10 at the most


def are_answers(values: Array) -> bool:
    """Whether the typical column holds answers on a scale: a few values, which recur."""
    ordered = np.sort(values, axis=0)  # gaps come last, and differ from nothing
    n_steps = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
    n_values = (~np.isnan(values)).sum(axis=0)
    return bool(np.median(n_steps) <= min(MOST_STEPS, np.median(n_values) / 2))


def holidays(values: Array) -> Array:
    """The rows of zeros that stand for no observation, as a forward fill leaves among returns.

    Zero is the least of counts and amounts, and one of the answers on a scale. There it is data.
    """
    gaps = np.isnan(values)
    is_zero = (gaps | (values == 0)).all(axis=1)
    is_zero &= (~gaps).sum(axis=1) > gaps.sum(axis=1)
    if is_zero.any() and (not (values < 0).any() or are_answers(values)):
        is_zero[:] = False
    return np.asarray(is_zero)
