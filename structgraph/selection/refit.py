"""Fit a copy of an estimator on some of the rows."""

from typing import NamedTuple

import pandas as pd
from sklearn.base import BaseEstimator, clone

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending
from structgraph._util.errors import InputError
from structgraph._util.inputs import as_table
from structgraph.api.result import Result
from structgraph.estimators.base import GraphEstimator, GraphLearner
from structgraph.fitting.fits import Start
from structgraph.preparing.reading import TableLike
from structgraph.preparing.table import partial_table
from structgraph.tuning.paths import Path


class Refit(NamedTuple):
    """A fitted copy, and the columns that it has `kept`. One of ours also says what to warn of."""

    estimator: BaseEstimator
    kept: Array
    paths: list[Path]
    endings: list[Ending]


def as_frame(estimator: BaseEstimator, X: TableLike) -> pd.DataFrame:
    """The samples with their labels, less the wholly empty rows."""
    if getattr(estimator, "covariance", None) == "precomputed":
        raise InputError('Refitting on rows needs samples, not covariance="precomputed".')
    values, nodes = as_table(X, "X")
    columns = pd.Index(nodes, tupleize_cols=False)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(values, index, columns).dropna(how="all")


def refit(estimator: BaseEstimator, rows: pd.DataFrame, previous: Result | None = None) -> Refit:
    """Fit a clone on the columns that these rows have.

    Ours do not warn, so that the caller can do so once for all the workers.
    """
    copy = clone(estimator)
    values = rows.to_numpy()
    columns = tuple(rows.columns)
    if not isinstance(copy, GraphEstimator):
        kept = partial_table(values, columns, "raise", drop_holidays=False).kept
        return Refit(copy.fit(values[:, kept]), kept, paths=[], endings=[])
    table = copy._recipe.table(values, columns, partial=True)
    start = None
    if previous is not None and previous.nodes == table.nodes:
        start = Start(previous)
    outcome = copy._tune_and_fit(
        lambda deadline: GraphLearner(copy, copy._prepare(table, deadline)),
        start,
        show_progress=False,
    )
    return Refit(copy._keep(outcome), table.kept, list(outcome.paths.values()), outcome.endings)
