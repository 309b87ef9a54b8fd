"""Write values into the gaps of the caller's table, and keep the kind of table that it is."""

from typing import Any

import numpy as np
import pandas as pd

from structgraph._util.arrays import Array


def _codes_within(values: Array, n_answers: int) -> Array:
    """An ordered categorical holds only its own answers, so each value takes the nearest."""
    return np.rint(values).clip(0, n_answers - 1).astype(int)


def _pandas_column(column: pd.Series, values: Array) -> Any:
    kind = column.dtype
    if isinstance(kind, pd.CategoricalDtype):
        return pd.Categorical.from_codes(_codes_within(values, len(kind.categories)), dtype=kind)
    return pd.Series(values, index=column.index, dtype=kind if kind.kind == "f" else float)


def _polars_column(column: Any, values: Array) -> Any:
    series = type(column)
    if type(column.dtype).__name__ != "Enum":
        kind = column.dtype if column.dtype.is_float() else None
        return series(column.name, values, dtype=kind)
    answers = list(column.dtype.categories)
    codes = _codes_within(values, len(answers))
    return series(column.name, [answers[code] for code in codes], dtype=column.dtype)


def with_values(X: Any, values: Array, changed: Array) -> Any:
    """A copy of X that has these values in the `changed` columns. An array gives just them."""
    if not hasattr(X, "columns"):
        return values
    if not isinstance(X, pd.DataFrame):
        return X.with_columns(_polars_column(X.to_series(int(j)), values[:, j]) for j in changed)
    filled = X.copy()
    for j in changed:
        filled.isetitem(j, _pandas_column(X.iloc[:, j], values[:, j]))
    return filled
