"""Fit a copy of an estimator on some of the rows."""

from typing import Any

import pandas as pd
from sklearn.base import clone

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import as_table
from structgraph.api.result import Result
from structgraph.estimators.base import GraphEstimator, GraphLearner
from structgraph.fitting.fits import Start
from structgraph.preparing.table import partial_table


def as_frame(estimator: Any, X: Any) -> pd.DataFrame:
    """The samples with their labels, less the wholly empty rows."""
    if getattr(estimator, "covariance", None) == "precomputed":
        raise InputError('Refitting on rows needs samples, not covariance="precomputed".')
    values, nodes = as_table(X, "X")
    columns = pd.Index(nodes, tupleize_cols=False)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(values, index, columns).dropna(how="all")


def refit(estimator: Any, rows: pd.DataFrame, start: Result | None = None) -> tuple[Any, Array]:
    """Fit a clone on the columns that these rows have, and flag those columns.

    Ours do not warn, so that the caller can do so once for all the workers.
    """
    copy, values, columns = clone(estimator), rows.to_numpy(), tuple(rows.columns)
    if not isinstance(copy, GraphEstimator):
        kept = partial_table(values, columns, "raise", False).kept
        return copy.fit(values[:, kept]), kept
    table = copy._recipe.table(values, columns, partial=True)
    begin = Start(start) if start is not None and start.nodes == table.nodes else None
    outcome = copy._tune_and_fit(
        lambda: GraphLearner(copy, copy._prepare(table)), begin, show_progress=False
    )
    return copy._keep(outcome), table.kept
