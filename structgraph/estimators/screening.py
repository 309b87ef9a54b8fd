"""Warn of samples that can be fitted, but are likely to mislead the fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import betainc

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph.estimators.data import Data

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
