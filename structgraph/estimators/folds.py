"""The folds of a cross-validation."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.preparing.data import Data
from structgraph.preparing.table import TooFewColumnsError

if TYPE_CHECKING:
    from structgraph.estimators.base import GraphEstimator


MANY_NODES = 1000  # each row's loss then averages over so many that two of the five folds suffice


class Fold(NamedTuple):
    """The data to fit on, and the rows to score on the columns that it has."""

    train: Data
    test: Array
    weights: Array | float = 1.0  # of the rows to score, over the mean of all the rows'


def splits_of(estimator: "GraphEstimator", rows: Array) -> list[tuple[Array, Array]]:
    """The rows to fit on and to score, for each fold."""
    try:
        splits = list(check_cv(estimator.cv).split(rows))
    except ValueError as error:
        raise InputError(f"Cannot cross-validate: {error}") from error
    return splits[1::2] if estimator.cv is None and rows.shape[1] > MANY_NODES else splits


def make_folds(estimator: "GraphEstimator", data: Data) -> list[Fold]:
    """Split the rows. A fold leaves out the columns that are constant or absent in it."""
    if data.table.rows is None:
        raise InputError('Cross-validation needs samples: use criterion="ebic" and n_samples.')
    rows, weights, folds = data.table.widened(), data.table.weights, []
    for train, test in splits_of(estimator, rows):
        with suppress(TooFewColumnsError):
            part = estimator._prepare(
                rows[train],
                data.table.columns,
                None if weights is None else weights[train],
                partial=True,
            )
            held_out = rows[test][:, part.table.kept]
            if (seen := ~np.isnan(held_out).all(axis=1)).any():
                counts = 1.0 if weights is None else weights[test][seen] / weights.mean()
                folds.append(Fold(part, part.table.recoding(held_out[seen]), counts))
    if not folds:
        raise InputError("Cannot cross-validate: in every fold, fewer than 2 columns vary.")
    return folds
