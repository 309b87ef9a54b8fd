"""Merge the rows that were repeated in place, as by `np.repeat` or a forward fill."""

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


def with_runs_as_weights(table: Table) -> Table:
    """A row that was repeated in place is one row, with the weight of all its copies.

    Answers on a scale also coincide by chance, but then as often in rows that are far apart,
    unless the table is sorted.
    """
    assert table.rows is not None and table.used is not None
    are_repeats = _are_copies(table.rows, 1)
    are_repeats[0] = False
    if not are_repeats.any():
        return table
    n_repeats = are_repeats.sum()
    n_by_chance = _are_copies(table.rows, len(table.rows) // 2).sum()
    if n_repeats - n_by_chance < BEYOND_CHANCE * np.sqrt(n_repeats + n_by_chance):
        return table
    if are_answers(table.rows) and sort_keys(table.rows).size:
        return table
    used = table.used.copy()
    used[used] = ~are_repeats
    weights = np.bincount(np.cumsum(~are_repeats) - 1, table.weights).astype(float)
    return replace(table, rows=table.rows[~are_repeats], weights=weights, used=used)
