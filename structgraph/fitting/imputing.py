"""The mean of each gap given the rest of its row, under a fitted model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from structgraph._util.arrays import Array
from structgraph._util.inputs import MAX_NODES, check_size
from structgraph.fitting.core import FittedMatrix
from structgraph.fitting.density import Density
from structgraph.fitting.ordinal import OrdinalDensity
from structgraph.preparing.recoding import Recoding

# Relative to the diagonal. A level that the row leaves free then stays at its mean, as when a whole
# component of a Laplacian is missing.
RIDGE = 1e-12


class _Normal(NamedTuple):
    """The mean and the variance of each gap, as a standardised normal value."""

    means: Array
    variances: Array


class _Pattern(NamedTuple):
    """The rows that lack the same nodes, and the conditional covariance of those."""

    rows: Array
    missing: Array
    covariance: Array

    @property
    def cells(self) -> tuple[Array, ...]:
        return np.ix_(self.rows, self.missing)


def _patterns(A: Array | sparse.csr_array, gaps: Array) -> Iterator[_Pattern]:
    if not gaps.any():
        return
    _, numbers, counts = np.unique(
        np.packbits(gaps, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    ridge = RIDGE * np.where(A.diagonal() > 0, A.diagonal(), 1.0)
    for rows in np.split(np.argsort(numbers), np.cumsum(counts)[:-1]):
        missing = np.flatnonzero(gaps[rows[0]])
        if len(missing):
            check_size(len(missing), advice="That many are missing from one row: drop it.")
            block = A[np.ix_(missing, missing)] + np.diag(ridge[missing])
            yield _Pattern(rows, missing, cho_solve(cho_factor(block), np.eye(len(missing))))


def _precision(density: Density) -> Array | sparse.csr_array:
    """That of the standardised rows, which ignores any level that they have lost."""
    result = density.result
    if density.level is None:
        return result.matrix if len(result.nodes) <= MAX_NODES else result.to_sparse()
    assert not isinstance(density.matrix, FittedMatrix)
    return density.matrix.dense


def _given_values(density: Density, Z: Array, gaps: Array) -> _Normal:
    """The gaps m have the mean ``-inv(A_mm) A_mo z_o``, and the covariance ``inv(A_mm)``."""
    A = _precision(density)
    pulls = Z @ A
    law = _Normal(np.zeros(Z.shape), np.zeros(Z.shape))
    for pattern in _patterns(A, gaps):
        law.means[pattern.cells] = -pulls[pattern.cells] @ pattern.covariance
        law.variances[pattern.cells] = pattern.covariance.diagonal()
    return law


def _given_answers(density: OrdinalDensity, Z: Array, gaps: Array) -> _Normal:
    """Regress the normal value behind each gap on the scores that its row has.

    B holds the covariances of the scores with the normal values. The precision of the scores that
    are seen is the Schur complement of the gaps in A.
    """
    A = density.precision_of_scores
    B = density.coefficients[0][:, None] * density.latent_correlations
    slopes = A @ B
    unexplained = 1 - np.einsum("ij,ij->j", B, slopes)
    pulls = Z @ A
    law = _Normal(Z @ slopes, np.zeros(Z.shape))
    for pattern in _patterns(A, gaps):
        on_gaps = slopes[np.ix_(pattern.missing, pattern.missing)]
        lost = pattern.covariance @ on_gaps
        law.means[pattern.cells] -= pulls[pattern.cells] @ lost
        law.variances[pattern.cells] = unexplained[pattern.missing] + (on_gaps * lost).sum(axis=0)
    return law


def conditional_means(density: Density, recoding: Recoding, rows: Array) -> Array:
    """For recoded rows, the mean of each gap in the caller's units. Other cells are NaN.

    Heavy tails widen a gap's law, but do not move its mean.
    """
    gaps = np.isnan(rows)
    Z = np.where(gaps, 0.0, (rows - density.location) / density.scale)
    if isinstance(density, OrdinalDensity):
        law = _given_answers(density, Z, gaps)
    else:
        law = _given_values(density, Z, gaps)
    means = np.where(gaps, density.location + density.scale * law.means, np.nan)
    return recoding.expected_values(means, density.scale**2 * law.variances)
