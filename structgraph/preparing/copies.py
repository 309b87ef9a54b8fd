"""Merge the rows that were repeated, as by `np.repeat`, a forward fill or a join."""

from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph.preparing.scales import are_answers
from structgraph.preparing.sorting import sort_keys
from structgraph.preparing.table import Table

BEYOND_CHANCE = 4.0  # standard errors, which chance all but never passes


def _are_copies(rows: Array, lag: int) -> Array:
    """Whether each row equals the one that is some way before it, round the table's end."""
    checksums = np.nansum(rows, axis=1)
    earlier = np.roll(np.arange(len(rows)), lag)
    are_copies = checksums == checksums[earlier]
    first = rows[are_copies]
    second = rows[earlier[are_copies]]
    are_copies[are_copies] = ((first == second) | np.isnan(first) & np.isnan(second)).all(axis=1)
    return np.asarray(are_copies)


def _is_beyond_chance(n_found: int, n_by_chance: int) -> bool:
    return bool(n_found - n_by_chance >= BEYOND_CHANCE * np.sqrt(max(n_found + n_by_chance, 1)))


def _merged(table: Table, originals: Array) -> Table:
    """Give each row's weight to its original, which is the first row that equals it."""
    assert table.rows is not None and table.used is not None
    is_original = originals == np.arange(len(originals))
    used = table.used.copy()
    used[used] = is_original
    weights = np.bincount(originals, table.weights, len(originals))[is_original].astype(float)
    return replace(table, rows=table.rows[is_original], weights=weights, used=used)


def _originals(rows: Array) -> Array:
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, numbers = np.unique(as_bytes, return_index=True, return_inverse=True)
    return np.asarray(first[numbers])


def _halves(rows: Array) -> tuple[Array, Array]:
    """Deal the columns out by their number of values, so that each half can tell rows apart."""
    order = np.argsort([len(np.unique(column)) for column in rows.T], kind="stable")
    return rows[:, order[::2]], rows[:, order[1::2]]


def with_copies_as_weights(table: Table) -> Table:
    """Rows that recur anywhere in a table are merged too, if chance cannot have made them equal.

    Where rows coincide by chance, more of them do so in only half of the columns. One common row,
    such as that of a holiday, counts once.
    """
    rows = table.rows
    assert rows is not None
    if not _is_beyond_chance(len(rows) - len(np.unique(np.nansum(rows, axis=1))), 0):
        return table
    originals = _originals(rows)
    distinct, counts = np.unique(originals, return_counts=True)
    halves = _halves(rows[distinct])
    n_near_misses = len(distinct) - min(len(np.unique(_originals(half))) for half in halves)
    if not _is_beyond_chance(int((counts > 1).sum()), n_near_misses):
        return table
    return _merged(table, originals)


def with_runs_as_weights(table: Table) -> Table:
    """A row that was repeated in place is one row, with the weight of all its copies.

    Answers on a scale also coincide by chance, but then as often in rows that are far apart,
    unless the table is sorted.
    """
    assert table.rows is not None
    are_repeats = _are_copies(table.rows, 1)
    are_repeats[0] = False
    if not are_repeats.any():
        return table
    n_by_chance = _are_copies(table.rows, len(table.rows) // 2).sum()
    if not _is_beyond_chance(are_repeats.sum(), n_by_chance):
        return table
    if are_answers(table.rows) and sort_keys(table.rows).size:
        return table
    return _merged(table, np.flatnonzero(~are_repeats)[np.cumsum(~are_repeats) - 1])
