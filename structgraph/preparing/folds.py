"""Split the rows of one or several groups for cross-validation."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.model_selection import BaseCrossValidator, check_cv

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.preparing.recipe import Recipe
from structgraph.preparing.table import Table, TooFewColumnsError

Splitter: TypeAlias = int | BaseCrossValidator | Iterable[tuple[Array, Array]] | None

MANY_NODES = 1000  # each row's loss then averages over so many that two of the five folds suffice


class HeldOut(NamedTuple):
    """Rows to score, and their weights over the mean of all the rows' weights."""

    rows: Array
    weights: Array | float


class Split(NamedTuple):
    """One group's part in a fold: the table to fit, and the rows to score on its columns."""

    train: Table
    held_out: HeldOut


class _Group:
    """A table's rows on all the caller's columns, and where they stand in each fold."""

    def __init__(self, table: Table, cv: Splitter) -> None:
        if table.rows is None:
            raise InputError('Cross-validation needs samples: use criterion="ebic" and n_samples.')
        self.columns = table.columns
        self.weights = table.weights
        self.rows = table.widened()
        try:
            self.folds: list[tuple[Array, Array]] = list(check_cv(cv).split(self.rows))
        except ValueError as error:
            raise InputError(f"Cannot cross-validate: {error}") from error
        if cv is None and len(self.columns) > MANY_NODES:
            self.folds = self.folds[1::2]

    def training_table(self, fold: int, recipe: Recipe, allowed: Array | None = None) -> Table:
        """The rows to fit, on those of the allowed columns that vary in them."""
        train, _ = self.folds[fold]
        rows = self.rows[train]
        if allowed is not None:
            rows[:, ~allowed] = np.nan
        weights = None if self.weights is None else self.weights[train]
        return recipe.table(rows, self.columns, weights, partial=True)

    def held_out(self, fold: int, kept: Array) -> HeldOut:
        """The rows to score that have a value in the columns that are kept."""
        _, test = self.folds[fold]
        rows = self.rows[test][:, kept]
        has_value = ~np.isnan(rows).all(axis=1)
        if self.weights is None:
            return HeldOut(rows[has_value], 1.0)
        return HeldOut(rows[has_value], self.weights[test][has_value] / self.weights.mean())


def _split(groups: list[_Group], fold: int, recipe: Recipe) -> list[Split]:
    tables = [group.training_table(fold, recipe) for group in groups]
    shared = np.logical_and.reduce([table.kept for table in tables])
    if any((table.kept != shared).any() for table in tables):
        tables = [group.training_table(fold, recipe, shared) for group in groups]
    return [
        Split(table, group.held_out(fold, table.kept))
        for group, table in zip(groups, tables, strict=True)
    ]


def split_rows(tables: Sequence[Table], cv: Splitter, recipe: Recipe) -> Iterator[list[Split]]:
    """For each fold that can be used, a split of each group.

    A column that is constant or absent in one group's training rows is left out of all of them.
    """
    groups = [_Group(table, cv) for table in tables]
    for fold in range(min(len(group.folds) for group in groups)):
        try:
            splits = _split(groups, fold, recipe)
        except TooFewColumnsError:
            continue
        if any(len(split.held_out.rows) for split in splits):
            yield splits
