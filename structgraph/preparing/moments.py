"""Centre and scale a table's rows, their ranks, or a precomputed covariance."""

from dataclasses import replace

import numpy as np
import pandas as pd

from structgraph._util import inputs
from structgraph._util.arrays import Array, read_only
from structgraph._util.errors import InputError
from structgraph.linalg.dense import correlation
from structgraph.preparing.copula import copula_correlation
from structgraph.preparing.data import Completion, Data
from structgraph.preparing.reading import TableLike, are_counts
from structgraph.preparing.recoding import Recoding, margin_of
from structgraph.preparing.table import Table, fewest_shared_rows


def _row_shares(table: Table) -> Array:
    """Each row's share of the total weight."""
    assert table.rows is not None
    if table.weights is None:
        return np.full(len(table.rows), 1 / len(table.rows))
    return np.asarray(table.weights / table.weights.sum())


def count_samples(table: Table) -> int:
    """Weights that are whole numbers count rows, and others give Kish's effective number."""
    assert table.rows is not None
    if table.weights is None:
        return len(table.rows)
    if are_counts(table.weights):
        return round(float(table.weights.sum()))
    shares = _row_shares(table)
    return round(float(1 / (shares @ shares)))


def _weigh_rows(Z: Array, table: Table) -> None:
    """Scale the rows in place, so that ``Z' Z / n`` is the weighted covariance."""
    if table.weights is not None:
        Z *= np.sqrt(_row_shares(table) * len(Z))[:, None]


def mean_squares(Z: Array) -> Array:
    """The mean square of each column, with no copy of Z."""
    return np.asarray(np.einsum("ti,ti->i", Z, Z) / len(Z))


def from_samples(table: Table, centre: bool, standardize: bool, fill: bool = False) -> Data:
    """Centre and scale a table's rows. Gaps take their column's mean if they are to be filled."""
    rows = table.rows
    assert rows is not None
    if np.isnan(rows).any():
        return _from_rows_with_gaps(table, centre, standardize, fill)
    p = len(table.nodes)
    means = rows.mean(axis=0) if table.weights is None else _row_shares(table) @ rows
    location = means if centre else np.zeros(p)
    Z = rows - location
    _weigh_rows(Z, table)
    scale = np.sqrt(mean_squares(Z)) if standardize else np.ones(p)
    Z /= scale
    return Data(table, location, scale, count_samples(table), Z=read_only(Z))


def _from_rows_with_gaps(table: Table, centre: bool, standardize: bool, fill: bool) -> Data:
    rows = table.rows
    assert rows is not None
    n, p = rows.shape
    inputs.check_size(p, n)
    gaps = np.isnan(rows)
    shares = _row_shares(table)
    coverage = shares @ ~gaps  # the share of each column that is present
    location = shares @ np.nan_to_num(rows) / coverage if centre else np.zeros(p)
    Z = np.where(gaps, 0.0, rows - location)
    _weigh_rows(Z, table)
    spread = np.sqrt(mean_squares(Z) / coverage)
    scale = spread if standardize else np.ones(p)
    if fill:
        lost_variances = (1 - coverage) * spread**2
        completion = Completion(np.where(gaps, location, rows), np.diag(lost_variances))
        return Data(table, location, scale, count_samples(table), completion=completion)
    if not centre or table.weights is not None:
        raise InputError(
            'missing="pairwise" always centres, and takes only whole numbers as weights. '
            'Use missing="em".'
        )
    C = pd.DataFrame(rows).corr(min_periods=fewest_shared_rows(n)).to_numpy()
    return _from_pairs(table, location, scale, C * np.outer(spread / scale, spread / scale))


def _from_pairs(table: Table, location: Array, scale: Array, S: Array) -> Data:
    """S was found pair by pair, and is NaN where a pair shares too few rows."""
    unpaired = np.isnan(S)
    return Data(
        table,
        location,
        scale,
        count_samples(table),
        S=read_only(np.nan_to_num(S)),
        unpaired=unpaired if unpaired.any() else None,
    )


def from_ranks(table: Table, method: str) -> Data:
    """Replace a table's rows by their normal scores, and take their Gaussian copula."""
    assert table.rows is not None
    n, p = table.rows.shape
    inputs.check_size(p, n)
    recoding = Recoding([margin_of(column) for column in table.rows.T])
    scores = recoding(table.rows)
    C = copula_correlation(scores, method, fewest_shared_rows(n))
    return _from_pairs(replace(table, rows=scores, recoding=recoding), np.zeros(p), np.ones(p), C)


def from_covariance(X: TableLike, standardize: bool, n_samples: int | None) -> Data:
    """Prepare a precomputed covariance."""
    if n_samples is not None:
        inputs.check_count(n_samples, "n_samples", 2)
    S, nodes = inputs.as_covariance(X, "The precomputed covariance")
    p = len(nodes)
    scale: Array = np.ones(p)
    if standardize:
        S, scale = correlation(S)
    table = Table(nodes, kept=np.ones(p, dtype=bool), rows=None)
    return Data(table, np.zeros(p), scale, n_samples, S=S)
