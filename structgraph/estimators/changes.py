"""Test which of a joint fit's changes are beyond chance.

A group coupling ties no weights, so every edge differs a little from one graph to the next. The
test compares the groups' own data, through one matrix A that lies between their two fits. The
entries of ``A z`` are each node's residual given the others, and their correlation is the same in
groups that do not differ, whatever A is. It is a score test.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtr

from structgraph._util.arrays import Array
from structgraph.fitting.fits import Fit
from structgraph.preparing.data import Data
from structgraph.preparing.noise import q_values

FALSE_DISCOVERIES = 0.05  # the expected share of the listed changes that are chance
TINY = 1e-12  # keeps the test finite for copies, and for groups of a few rows


class _Estimates(NamedTuple):
    """Fisher's transform of each pair's correlation, and its variance."""

    values: Array
    variances: Array


def _positions(data: Data, columns: Array) -> Array:
    """Where some of the caller's columns stand among a group's nodes."""
    return np.asarray((np.cumsum(data.table.kept) - 1)[columns])


def _matrix(fit: Fit, columns: Array) -> Array | sparse.csr_array:
    matrix = fit.result.to_sparse() if fit.data.is_large else fit.result.matrix
    positions = _positions(fit.data, columns)
    return matrix[positions][:, positions]


def _residual_correlations(U: Array, ends: Array) -> tuple[Array, Array]:
    """Some pairs' correlations, and the variances of their Fisher transforms."""
    first, second = ends
    U = U / np.linalg.norm(U, axis=0)
    products = U[:, first] * U[:, second]
    r = products.sum(axis=0)
    influences = products - r / 2 * (U[:, first] ** 2 + U[:, second] ** 2)
    return r, (influences**2).sum(axis=0) / np.maximum(1 - r**2, TINY) ** 2


def _samples(data: Data) -> Array:
    """The prepared rows. With gaps, those that show the tails, which are zero in the gaps."""
    rows = data.table.rows
    if data.Z is not None:
        return data.Z
    assert rows is not None
    spreads = np.sqrt(data.covariance.diagonal()) / np.nanstd(rows, axis=0)
    Z = np.nan_to_num(rows - np.nanmean(rows, axis=0)) * spreads
    for weights in data.weights, data.table.weights:
        if weights is not None:
            Z *= np.sqrt(weights)[:, None]
    return np.asarray(Z)


def _estimates(data: Data, columns: Array, A: Array | sparse.csr_array, ends: Array) -> _Estimates:
    """The correlations of the residuals on some columns. `ends` are positions among those."""
    positions = _positions(data, columns)
    first, second = ends
    evidence = data.table.evidence
    n_samples = evidence.of_pairs(positions[first], positions[second])
    r, variances = _residual_correlations(_samples(data)[:, positions] @ A, ends)
    # Heavy tails give a correlation more variance than its samples would if they were normal.
    n_samples = n_samples / np.maximum(variances * evidence.n_rows, 1.0)
    if data.Z is None:
        V = A @ data.covariance[np.ix_(positions, positions)] @ A
        r = V[first, second] / np.sqrt(V.diagonal()[first] * V.diagonal()[second])
    values = np.arctanh(np.clip(r, TINY - 1, 1 - TINY))
    return _Estimates(values, 1 / np.maximum(n_samples - 3, TINY))


def _p_values(before: Fit, after: Fit, ends: Array) -> Array:
    """Test pairs of the caller's columns, given the others that both groups have."""
    columns = np.flatnonzero(before.data.table.kept & after.data.table.kept)
    A = _matrix(before, columns) + _matrix(after, columns)
    ends = np.searchsorted(columns, ends)
    earlier = _estimates(before.data, columns, A, ends)
    later = _estimates(after.data, columns, A, ends)
    errors = np.sqrt(earlier.variances + later.variances)
    return np.asarray(2 * ndtr(-np.abs(later.values - earlier.values) / errors))


def tested_changes(
    changes: pd.DataFrame, fits: Sequence[Fit], labels: Sequence[Hashable]
) -> pd.DataFrame:
    """Add a q-value to each of a joint's changes, and name the groups that it had numbered.

    A pair can change only between groups that both have its two nodes.
    """
    columns = pd.Index(fits[0].data.table.columns, tupleize_cols=False)
    ends = np.array([columns.get_indexer(changes[end]) for end in ("source", "target")])
    steps = changes["before"].to_numpy(dtype=int)
    kept = np.array([fit.data.table.kept for fit in fits])
    is_shared = kept[:-1] & kept[1:]
    is_possible = is_shared[steps, ends].all(axis=0)
    changes = changes[is_possible].reset_index(drop=True)
    ends = ends[:, is_possible]
    steps = steps[is_possible]

    p_values = np.ones(len(changes))
    for step in np.unique(steps):
        here = steps == step
        p_values[here] = _p_values(fits[step], fits[step + 1], ends[:, here])
    n_shared = is_shared.sum(axis=1)
    n_tests = int((n_shared * (n_shared - 1) // 2).sum())
    names = pd.Index(labels, tupleize_cols=False)
    return changes.assign(
        before=names[steps], after=names[steps + 1], q_value=q_values(p_values, n_tests)
    )
