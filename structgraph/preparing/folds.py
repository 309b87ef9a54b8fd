"""Split the rows of one or several groups for cross-validation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit, check_cv

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.preparing.memory import volatility_has_memory
from structgraph.preparing.recipe import Recipe
from structgraph.preparing.table import Table, TooFewColumnsError

Splitter: TypeAlias = int | BaseCrossValidator | Iterable[tuple[Array, Array]] | None

USUAL_FOLDS = 5
# The noise in a score averages out over nodes as it does over folds, so a large graph needs fewer
# folds. Those that are used must score this many nodes between them, and this many values, unless
# that would more than double the work.
ENOUGH_NODES = 400
ENOUGH_VALUES = 25_000
SAMPLES_PER_RUN = 10  # so that few of a run's rows are near enough to its ends to be given away


class HeldOut(NamedTuple):
    """Rows to score, their weights over the mean of all the rows' weights, and their worth."""

    rows: Array
    weights: Array | float
    n_samples: float


class Split(NamedTuple):
    """One group's part in a fold: the table to fit, and the rows to score on its columns."""

    train: Table
    held_out: HeldOut


class _Fold(NamedTuple):
    """The positions of the rows to fit, and of those to score."""

    train: Array
    test: Array


def _listed(cv: Splitter) -> list[_Fold] | None:
    """The folds of a `cv` that names the caller's rows, and is no rule for splitting any."""
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    if not isinstance(cv, Iterable) or isinstance(cv, str):
        return None
    try:
        folds = [_Fold(np.asarray(train), np.asarray(test)) for train, test in cv]
    except (TypeError, ValueError):
        folds = []
    if not folds:
        raise InputError("A list for cv must hold pairs of the rows to fit and the rows to score.")
    return folds


def _among_used(callers_rows: Array, used: Array) -> Array:
    """Where some of the caller's rows stand among those that are used."""
    try:
        is_used = used[callers_rows]
    except IndexError as error:
        raise InputError(f"cv lists rows that X lacks: {error}.") from None
    positions = np.cumsum(used) - 1
    return np.asarray(positions[callers_rows][is_used])


def _row_sizes(rows: Array) -> Array:
    """These depend on neither the order nor the units of the columns."""
    Z = (rows - np.nanmean(rows, axis=0)) / np.nanstd(rows, axis=0)
    return np.asarray(np.nanmean(Z**2, axis=1))


def _runs(n_rows: int, count: int) -> Array:
    return np.asarray(np.arange(n_rows) * count // n_rows)


def _dealt_in_rounds(sizes: Array, count: int) -> Array:
    """Each round deals items of about one size, so every fold has its share of the large ones."""
    rounds = np.tile(np.arange(count), (ceil(len(sizes) / count), 1))
    lots = np.random.default_rng(0).permuted(rounds, axis=1).ravel()
    numbers = np.empty(len(sizes), dtype=int)
    numbers[np.argsort(-sizes)] = lots[: len(sizes)]
    return numbers


def _fold_numbers(table: Table, count: int, n_used: int) -> Array:
    """A series is cut into runs, since a row's neighbours would give it away.

    Other rows are dealt out by lot, from an order that they set, so that the caller's cannot
    matter. Either way, no class is held out whole. If only some of the folds are used, each must
    stand for the whole table, so it gets rows of every size, or short runs from all over a series.
    """
    assert table.rows is not None
    n = len(table.rows)
    order = table.evidence.order
    starts = order.class_starts
    is_plain = len(starts) == 1 and not order.is_sorted
    sizes = _row_sizes(table.rows)
    is_series = order.has_memory or (is_plain and volatility_has_memory(sizes))
    if n_used < count:
        n_runs = max(int(table.evidence.n_independent / SAMPLES_PER_RUN), count) if is_series else n
        runs = _runs(n, n_runs)
        return _dealt_in_rounds(np.bincount(runs, sizes), count)[runs]
    if is_series:
        return np.concatenate(
            [_runs(stop - start, count) for start, stop in pairwise([*starts, n])]
        )
    numbers = np.empty(n, dtype=int)
    numbers[np.argsort(sizes)] = np.random.default_rng(0).permutation(_runs(n, count))
    return numbers


def _folds_needed(tables: Sequence[Table]) -> int:
    """How many of the usual folds give a score that is steady enough."""
    n_nodes = 0
    n_values = 0.0
    for table in tables:
        if table.rows is None:
            raise InputError('Cross-validation needs samples: use criterion="ebic" and n_samples.')
        sizes = _row_sizes(table.rows)  # a few large rows can decide a score, so they count as few
        n_samples = table.evidence.n_independent * sizes.mean() ** 2 / (sizes**2).mean()
        n_values += n_samples * len(table.nodes)
        n_nodes += len(table.nodes)
    for_nodes = ceil(ENOUGH_NODES / n_nodes)
    for_values = ceil(ENOUGH_VALUES * USUAL_FOLDS / n_values)
    return min(max(for_nodes, for_values), 2 * for_nodes, USUAL_FOLDS)


def _folds_of(table: Table, cv: Splitter, listed: list[_Fold] | None, needed: int) -> list[_Fold]:
    assert table.used is not None
    if listed is not None:
        return [_Fold(*(_among_used(rows, table.used) for rows in fold)) for fold in listed]
    try:
        folds = [
            _Fold(train, test)
            for train, test in check_cv(USUAL_FOLDS if cv is None else cv).split(table.rows)
        ]
    except ValueError as error:
        raise InputError(f"Cannot cross-validate: {error}") from error
    if cv is not None and not isinstance(cv, Integral):
        return folds
    n_used = needed if cv is None else len(folds)
    splitter = PredefinedSplit(_fold_numbers(table, len(folds), n_used))
    return [_Fold(train, test) for train, test in splitter.split()][:n_used]


class _Group:
    """A table's rows on all the caller's columns, and where they stand in each fold."""

    def __init__(self, table: Table, cv: Splitter, listed: list[_Fold] | None, needed: int) -> None:
        assert table.rows is not None
        self.columns = table.columns
        self.kept = table.kept
        self.weights = table.weights
        self.level = None if table.level is None else table.on_every_column(table.level)
        self.rows = table.on_every_column(table.rows)
        self.samples_per_row = table.evidence.n_independent / len(self.rows)
        self.folds = _folds_of(table, cv, listed, needed)

    def training_table(self, fold: int, recipe: Recipe, allowed: Array | None = None) -> Table:
        """The rows to fit, on those of the allowed columns that vary in them."""
        train = self.folds[fold].train
        rows = self.rows[train]
        if allowed is not None:
            rows[:, ~allowed] = np.nan
        weights = None if self.weights is None else self.weights[train]
        table = recipe.table(rows, self.columns, weights, partial=True)
        return table if self.level is None else replace(table, level=self.level[table.kept])

    def held_out(self, fold: int, kept: Array) -> HeldOut:
        """The rows to score that have a value in the columns that are kept."""
        test = self.folds[fold].test
        rows = self.rows[test][:, kept]
        has_value = ~np.isnan(rows).all(axis=1)
        n_samples = self.samples_per_row * float(has_value.sum())
        if self.weights is None:
            return HeldOut(rows[has_value], 1.0, n_samples)
        weights = self.weights[test][has_value] / self.weights.mean()
        return HeldOut(rows[has_value], weights, n_samples)


def _split(groups: list[_Group], fold: int, recipe: Recipe) -> list[Split]:
    tables = [group.training_table(fold, recipe) for group in groups]
    lost = np.logical_or.reduce(
        [group.kept & ~table.kept for group, table in zip(groups, tables, strict=True)]
    )
    if any((table.kept & lost).any() for table in tables):
        tables = [group.training_table(fold, recipe, ~lost) for group in groups]
    return [
        Split(table, group.held_out(fold, table.kept))
        for group, table in zip(groups, tables, strict=True)
    ]


def split_rows(tables: Sequence[Table], cv: Splitter, recipe: Recipe) -> Iterator[list[Split]]:
    """For each fold that can be used, a split of each group.

    A column that one group has, but not in its training rows, is left out of all of them.
    """
    listed = _listed(cv)
    needed = _folds_needed(tables)
    groups = [_Group(table, cv, listed, needed) for table in tables]
    for fold in range(min(len(group.folds) for group in groups)):
        try:
            splits = _split(groups, fold, recipe)
        except TooFewColumnsError:
            continue
        if any(len(split.held_out.rows) for split in splits):
            yield splits
