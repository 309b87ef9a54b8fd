"""Dense matrix helpers."""

from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.linalg import eigh, lapack
from scipy.sparse.csgraph import connected_components

from structgraph._util.arrays import Array


def cholesky(matrix: Array) -> Array | None:
    """Factor a symmetric matrix, which is overwritten; None unless it is positive definite."""
    factor, info = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    return factor if info == 0 and np.isfinite(factor.trace()) else None


def log_determinant(factor: Array) -> float:
    """Return log det A from A's Cholesky factor."""
    return 2 * float(np.log(factor.diagonal()).sum())


def inverse(factor: Array) -> Array:
    """Return the inverse of A from A's Cholesky factor, which is overwritten."""
    triangle, info = lapack.dpotri(factor, lower=True, overwrite_c=True)
    if info:
        raise np.linalg.LinAlgError("The Cholesky factor is singular.")
    full: Array = np.add(triangle.T, triangle, order="C")
    np.fill_diagonal(full, triangle.diagonal())
    return full


def pair_distances(gram: Array) -> Array:
    """Return the matrix G_ii + G_jj - 2 G_ij."""
    diagonal = gram.diagonal()
    return np.asarray(diagonal[:, None] + diagonal - 2 * gram)


def correlation(covariance: Array) -> tuple[Array, Array]:
    """Scale a matrix to a unit diagonal; also return the square roots of its diagonal."""
    scale = np.sqrt(covariance.diagonal())
    return covariance / np.outer(scale, scale), scale


def leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest eigenvalues, in descending order, and their eigenvectors."""
    p = len(matrix)
    values = vectors = np.zeros(0)
    with suppress(np.linalg.LinAlgError):
        values, vectors = eigh(matrix, subset_by_index=(p - count, p - 1), check_finite=False)
    if len(values) < count:  # on tied eigenvalues, LAPACK's partial solver can fail or drop some
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def diagonal_blocks(A: Array) -> list[Array]:
    """A symmetric matrix on each set of rows that its entries connect."""
    is_entry = A != 0
    if is_entry[0].all():
        return [A]
    n_blocks, labels = connected_components(sparse.csr_array(is_entry), directed=False)
    members = (np.flatnonzero(labels == block) for block in range(n_blocks))
    return [A[np.ix_(rows, rows)] for rows in members]
