"""Convert what the caller passes: the samples, and a weight for each row."""

from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError

TableLike: TypeAlias = ArrayLike | pd.DataFrame


def read_rows(X: TableLike, min_samples: int = 2, min_features: int = 2) -> tuple[Array, Nodes]:
    """Convert samples, in which NaN may remain, and name their columns."""
    if not hasattr(X, "columns") and not np.ma.isMaskedArray(X):
        try:
            X = check_array(
                X,
                ensure_all_finite=False,
                ensure_min_samples=min_samples,
                ensure_min_features=min_features,
            )
        except ValueError as error:
            raise InputError(str(error)) from error
    return inputs.as_table(X, "X")


def in_row_order(given: ArrayLike, X: TableLike) -> TableLike:
    """Match a Series to a DataFrame's rows by its index, if that names each of them."""
    if not (isinstance(given, pd.Series) and isinstance(X, pd.DataFrame)):
        return given
    is_shuffled = given.index.is_unique and not given.index.equals(X.index)
    if is_shuffled and X.index.isin(given.index).all():
        return given.loc[X.index]
    return given


def read_weights(given: ArrayLike, X: TableLike, n_rows: int) -> Array:
    """Convert one weight for each row. Only the ratios matter, so the largest becomes 1."""
    weights = np.asarray(in_row_order(given, X)).astype(float)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError(
            "sample_weight must be finite and not negative, and its weights not all zero."
        )
    return np.asarray(weights / weights.max())


def categories_of(X: TableLike) -> dict[Hashable, tuple[Hashable, ...]]:
    """The answers of each ordered categorical in a pandas or polars DataFrame, from the lowest."""
    if not hasattr(X, "columns") or not hasattr(X, "dtypes"):
        return {}
    return {
        name: tuple(kind.categories)
        for name, kind in zip(X.columns, X.dtypes, strict=True)
        if getattr(kind, "ordered", False) or type(kind).__name__ == "Enum"
    }
