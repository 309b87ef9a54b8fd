"""Measure the noise in a table's correlations from how they vary between blocks of its rows."""

import numpy as np
from sklearn.preprocessing import normalize

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS


def _squared_products(blocks: Array) -> float:
    """The sum of squares off the diagonal of each block's ``Z' Z``, by the smaller Gram matrix."""
    flipped = blocks.swapaxes(1, 2)
    gram = blocks @ flipped if blocks.shape[1] < blocks.shape[2] else flipped @ blocks
    return float((gram**2).sum() - ((blocks**2).sum(axis=1) ** 2).sum())


def variance_ratio(rows: Array, block_length: int, has_heavy_tails: bool = False) -> float:
    """The variance of the rows' correlations, as a multiple of that in independent, normal rows.

    It comes from how the blocks' sums of products vary, so it counts both tails and memory. A fit
    with `has_heavy_tails` gives a large row no more weight than another, and so neither does this.
    """
    present = ~np.isnan(rows)
    Z = np.where(present, rows, 0.0)
    Z = np.where(present, Z - Z.sum(axis=0) / np.maximum(present.sum(axis=0), 1), 0.0)
    if has_heavy_tails:
        Z = normalize(normalize(Z, axis=0), axis=1)
    Z = normalize(Z, axis=0)
    n, p = Z.shape
    blocks = Z.reshape(-1, block_length, p)
    of_blocks = _squared_products(blocks)
    of_all = _squared_products(Z[None])
    variance = of_blocks - of_all / len(blocks)
    return float(n * variance / (p * (p - 1) + of_all))


def batch_count(n_independent: float) -> int:
    """The usual rule for batch means, under which the blocks grow as their number does."""
    return max(int(np.sqrt(n_independent)), 2)


def batch_inflation(rows: Array, n_independent: float) -> float:
    """By how much memory multiplies the variance of the correlations, on average over the pairs."""
    n_blocks = batch_count(n_independent)
    length = len(rows) // n_blocks
    rows = rows[: n_blocks * length]
    in_blocks = variance_ratio(rows, length) * n_blocks / (n_blocks - 1)
    return in_blocks / max(variance_ratio(rows, 1), EPS)
