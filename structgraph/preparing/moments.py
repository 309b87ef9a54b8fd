"""Centre and scale a table's rows, their ranks, or a precomputed covariance."""

from dataclasses import replace

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, read_only, symmetrise
from structgraph._util.errors import InputError
from structgraph.linalg.dense import correlation
from structgraph.preparing.copula import as_copula, copula_correlation
from structgraph.preparing.data import Completion, Data
from structgraph.preparing.polychoric import polychoric
from structgraph.preparing.reading import TableLike
from structgraph.preparing.recoding import Margin, Recoding, margin_of
from structgraph.preparing.table import Table

ROUNDING = 1e-12  # relative; a smaller variance is what rounding leaves of a constant's


def _row_shares(table: Table) -> Array:
    """Each row's share of the total weight."""
    assert table.rows is not None
    if table.weights is None:
        return np.full(len(table.rows), 1 / len(table.rows))
    return np.asarray(table.weights / table.weights.sum())


def count_samples(table: Table) -> int:
    """The independent, complete rows of equal weight that would hold as much evidence."""
    return table.evidence.count(table.unpaired)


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
        n_samples = count_samples(table)
        return Data(
            table, location, scale, n_samples, unpaired=table.unpaired, completion=completion
        )
    if not centre:
        raise InputError('missing="pairwise" always centres. Use missing="em".')
    C = pairwise_correlations(table)
    return _from_pairs(table, location, scale, C * np.outer(spread / scale, spread / scale))


def pairwise_correlations(table: Table) -> Array:
    """Each pair's correlation in the rows that it shares, or NaN if it varies in too few."""
    assert table.rows is not None
    present = ~np.isnan(table.rows)
    Z = np.where(present, table.rows - np.nanmean(table.rows, axis=0), 0.0)
    shares = present * _row_shares(table)[:, None]
    # Entry (i, j) of each is over the rows that have both i and j.
    totals = np.maximum(shares.T @ present, np.finfo(float).tiny)
    means = Z.T @ shares / totals
    squares = (Z**2).T @ shares / totals
    variances = squares - means**2
    variances[variances <= ROUNDING * squares] = np.nan
    covariances = (Z * shares).T @ Z / totals - means * means.T
    C = np.clip(symmetrise(covariances) / np.sqrt(variances * variances.T), -1.0, 1.0)
    if table.unpaired is not None:
        C[table.unpaired] = np.nan
    np.fill_diagonal(C, 1.0)
    return np.asarray(C)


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


def _margins(table: Table) -> list[Margin]:
    assert table.rows is not None
    return [margin_of(column, table.weights) for column in table.rows.T]


def _recoded(table: Table, recoding: Recoding) -> Table:
    assert table.rows is not None
    return replace(table, rows=recoding(table.rows), recoding=recoding)


def from_ranks(table: Table, method: str) -> Data:
    """Replace a table's rows by their normal scores, and take their Gaussian copula.

    Where no p x p array fits, the scores stand as samples. Their correlations estimate the same
    copula, and need no transform.
    """
    table = _recoded(table, Recoding([margin.standardised() for margin in _margins(table)]))
    if len(table.columns) > inputs.MAX_NODES:  # by the columns, so that every fold does the same
        return from_samples(table, centre=True, standardize=True)
    assert table.rows is not None
    p = len(table.nodes)
    C = copula_correlation(table.rows, table.weights, method, table.unpaired)
    return _from_pairs(table, np.zeros(p), np.ones(p), C)


def from_answers(table: Table) -> Data:
    """Replace a table's rows by standardised scores, and take their polychoric correlations."""
    assert table.rows is not None
    n, p = table.rows.shape
    inputs.check_size(p, n, advice='With so many columns, use correlation="spearman".')
    margins = _margins(table)
    evidence = table.evidence
    n_shared = evidence.n_rows if evidence.overlaps is None else evidence.overlaps
    pairs = polychoric(Recoding(margins)(table.rows), table.weights, n_shared)
    recoding = Recoding([margin.standardised() for margin in margins], is_ordinal=True)
    table = replace(_recoded(table, recoding), polychoric=pairs)
    C = as_copula(pairs.correlations, table.unpaired)
    return _from_pairs(table, np.zeros(p), np.ones(p), C)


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
