"""Find the values that outweigh all the rest of their column, as typing errors and codes do."""

import numpy as np
from scipy.special import betainc

from structgraph._util.arrays import Array

FALSE_ALARMS = 1e-4  # the chance that a table of Gaussian noise has any
FEW_ROWS = 10  # in so few, an ordinary value can hold most of its column's variance


def _are_wild(shares: Array, n_rows: Array, n_cells: int) -> Array:
    """Grubbs's test, for the share of a column's variance that one value of `n_rows` holds."""
    chance = betainc(np.maximum(n_rows - 2, 1) / 2, 0.5, 1 - shares) * n_cells
    return np.asarray((shares > 0.5) & (chance < FALSE_ALARMS) & (n_rows > FEW_ROWS))


def _is_a_code(values: Array, row: int, column: int) -> bool:
    """Whether a value that recurs is further from all the others than they are from each other."""
    own = values[:, column]
    is_other = ~np.isnan(own) & (own != own[row])
    others = own[is_other]
    is_minority = len(others) > (own == own[row]).sum()
    if not (is_minority and 0 < np.ptp(others) < np.abs(others - own[row]).min()):
        return False
    return len(np.unique(values[is_other], axis=0)) > FEW_ROWS  # copies add no evidence


def wild_cells(values: Array) -> list[tuple[int, int]]:
    """The row and the column of each value that holds most of its column's variance."""
    present = ~np.isnan(values)
    n = present.sum(axis=0)
    squares = np.where(present, values - np.nanmean(values, axis=0), 0.0) ** 2
    largest = squares.max(axis=0)
    counts = (squares == largest).sum(axis=0)
    shares = np.minimum(counts * largest / squares.sum(axis=0) * n / np.maximum(n - counts, 1), 1.0)
    cells = []
    for column in np.flatnonzero(_are_wild(shares, n, present.sum())):
        row = int(squares[:, column].argmax())
        if counts[column] == 1 or _is_a_code(values, row, int(column)):
            cells.append((row, int(column)))
    return cells


def wild_beside(new: Array, rows: Array) -> Array:
    """Flag the new values that would be wild if they were added to some rows."""
    n = (~np.isnan(rows)).sum(axis=0)
    squares = (new - np.nanmean(rows, axis=0)) ** 2 * n / (n + 1)
    total = n * np.nanvar(rows, axis=0)
    flags = np.asarray(squares > total)
    columns = np.nonzero(flags)[1]
    shares = squares[flags] / (squares[flags] + total[columns])
    flags[flags] = _are_wild(shares, n[columns] + 1, new.size)
    return flags
