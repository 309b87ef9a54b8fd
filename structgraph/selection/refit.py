"""Fit a copy of an estimator on some of the rows."""

from typing import Any

import pandas as pd
from sklearn.base import clone

from structgraph.errors import InputError
from structgraph.estimators.base import GraphEstimator
from structgraph.inputs import as_table
from structgraph.result import Result


def as_frame(estimator: Any, X: Any) -> pd.DataFrame:
    """The samples with their labels, less the wholly empty rows."""
    if getattr(estimator, "covariance", None) == "precomputed":
        raise InputError('Refitting on rows needs samples, not covariance="precomputed".')
    values, nodes = as_table(X, "X")
    columns = pd.Index(nodes, tupleize_cols=False)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(values, index, columns).dropna(how="all")


def refit(estimator: Any, rows: pd.DataFrame, start: Result | None = None) -> Any:
    """Fit a clone. Ours do not warn, so that the caller can do so once for all the workers."""
    copy = clone(estimator)
    if not isinstance(copy, GraphEstimator):
        return copy.fit(rows.to_numpy())
    copy._fit(rows, start, progress=False)
    return copy
