"""Warn of samples that can be fitted, but are likely to mislead the fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc, ndtri

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph.preparing.data import Data
from structgraph.preparing.recoding import orientation

FEWEST_ITEMS = 5  # fewer columns hold no two scales to confuse
PLAINLY_NEGATIVE = 0.2  # the size of a correlation
FALSE_ALARMS = 1e-4  # the chance that a table of Gaussian noise is said to hold a wild cell


def _looks_like_a_covariance(values: Array) -> bool:
    """Samples are never square and symmetric by chance."""
    square = values.shape[0] == values.shape[1] and len(values) > 2
    return (
        square and np.allclose(values, values.T, rtol=1e-5, atol=0) and values.diagonal().min() > 0
    )


def _wild_cells(values: Array, columns: Nodes, index: Any) -> Iterator[str]:
    """The cells that hold most of their column's variance, where chance cannot explain it."""
    present = ~np.isnan(values)
    n = present.sum(axis=0)
    squares = np.where(present, values - np.nanmean(values, axis=0), 0.0) ** 2
    shares = np.minimum(squares.max(axis=0) / squares.sum(axis=0) * n / (n - 1), 1.0)
    chance = betainc(np.maximum(n - 2, 1) / 2, 0.5, 1 - shares) * present.sum()  # Grubbs's test
    for column in np.flatnonzero((shares > 0.5) & (chance < FALSE_ALARMS) & (n > 10)):
        row = int(squares[:, column].argmax())
        yield f"row {row if index is None else index[row]} of column {columns[column]!r}"


def reversed_columns(values: Array, data: Data) -> Iterator[str]:
    """A Laplacian has no negative edge, so it parts a reverse-keyed item from its own scale."""
    p = values.shape[1]
    if not FEWEST_ITEMS <= p <= inputs.LARGE or _looks_like_a_covariance(values):
        return
    if np.abs((S := data.covariance) @ data.scale).max() < 1e-6 * data.scale.max():
        return  # rows that sum to zero force negative correlations
    # Copies of a row add no evidence.
    n = len(np.unique(np.nan_to_num(values) @ np.sqrt(np.arange(2, p + 2))))
    weakest = max(PLAINLY_NEGATIVE, np.tanh(-ndtri(FALSE_ALARMS / p**2) / np.sqrt(n)))
    if (orientation(S, n, weakest) > 0).all():
        return
    # Ranks keep a few wild rows from raising the alarm.
    ranked = np.nan_to_num(pd.DataFrame(values).corr("spearman").to_numpy())
    if (flags := orientation(ranked, n, weakest) < 0).any():
        yield (
            f"Columns {inputs.flagged(data.nodes, flags)} correlate negatively with the columns "
            "that they resemble most, as reverse-keyed items do. A Laplacian has no negative edge, "
            'so it will put them apart. Reverse them, or pass signs="learn" or signs="keep".'
        )


def suspicions(X: Any, values: Array, data: Data, missing: str, robust: bool) -> Iterator[str]:
    """The messages for the caller's table X, which holds `values` and was prepared as `data`."""
    if _looks_like_a_covariance(values):
        yield (
            "X is square and symmetric, but is being read as samples. If it is a covariance or a "
            'correlation matrix, set covariance="precomputed".'
        )
        return
    gaps = np.isnan(values)
    whole, given = (~gaps.any(axis=1)).sum(), (~gaps.all(axis=1)).sum()
    if missing == "drop" and 2 * whole < given:
        worst = [data.nodes[i] for i in np.argsort(-gaps.sum(axis=0))[:3] if gaps[:, i].any()]
        yield (
            f'missing="drop" keeps only {whole} of the {given} rows. The columns with the most '
            f'gaps are {inputs.listing(worst)}: drop them, or use missing="em".'
        )
    if data.unpaired is not None:
        pairs = [(data.nodes[i], data.nodes[j]) for i, j in np.argwhere(np.triu(data.unpaired))]
        yield (
            f"The columns {inputs.listing(pairs)} vary together in too few rows to have a "
            "correlation, so they get no edge."
        )
    if missing == "drop":
        values = np.where(gaps.any(axis=1, keepdims=True), np.nan, values)
    index = X.index if hasattr(X, "iloc") else None
    if not robust and (cells := list(_wild_cells(values, data.nodes, index))):
        more = f" and {len(cells) - 3} more" if len(cells) > 3 else ""
        yield (
            f"One value holds most of its column's variance, which weakens that node's edges: "
            f"{', '.join(cells[:3])}{more}. Correct it, or fit with heavy tails, as in nu=4."
        )
