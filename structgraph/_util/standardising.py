"""Standardise the columns of weighted rows that may have gaps."""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY


class Standardised(NamedTuple):
    """Rows with zeros in their gaps, each cell's share of its column's weight, and the units."""

    Z: Array
    shares: Array
    spreads: Array


def standardised(rows: Array, weights: Array) -> Standardised:
    """Give each column a mean of 0 and a variance of 1, over the cells that it has."""
    shares = weights[:, None] * ~np.isnan(rows)
    shares /= shares.sum(axis=0)
    Z = np.nan_to_num(rows - np.nansum(shares * rows, axis=0))
    spreads = np.sqrt((shares * Z**2).sum(axis=0) + TINY)
    return Standardised(Z / spreads, shares, spreads)
