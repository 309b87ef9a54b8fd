"""Test whether columns have more structure than one common factor and noise.

A similarity graph cannot tell: that of noise with few samples is as modular as that of real groups.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh

from structgraph._util.arrays import Array
from structgraph.clustering.margins import bends, hermite_coefficients

MARGIN = 3.0  # on the Tracy-Widom scale, which noise passes once in about 500 times
TAILS = 4.0  # the degrees of freedom of the rows' weights, as heavy as daily returns have
POWER_STEPS = 100  # of the factor's fit, which settles in far fewer unless there is no factor
SCALING_STEPS = 8  # of the weights, which are enough to take one wild value out of a column's scale
LEAST_UNIQUENESS = 1e-4  # so that a column which is the factor itself has a finite unit
EIGENVALUE_TOL = 1e-6  # far below the margin


class Factor(NamedTuple):
    """The noise's standard deviations, and the two leading eigenvalues in their units.

    `direction` is the first one's eigenvector.
    """

    noise: Array
    first: float
    second: float
    direction: Array


class Standardised(NamedTuple):
    """Rows with zeros in their gaps, and each cell's share of its column's weight."""

    Z: Array
    shares: Array


def _one_factor(
    C: LinearOperator, coefficients: Array | None = None, gaps: Array | float = 0.0
) -> Factor:
    """Fit by maximum likelihood to correlations, less what the columns' bends add to them.

    A column's share of `gaps` is its least uniqueness. Its correlations come from different rows,
    so however well the factor explains it, their errors do not follow the factor.
    """
    least = np.maximum(gaps, LEAST_UNIQUENESS)
    p = C.shape[0]
    start = 1 + np.random.default_rng(0).standard_normal(p)
    noise = np.ones(p)
    B = np.zeros((0, p))

    def in_noise_units(vector: Array) -> Array:
        v = vector / noise
        return np.asarray((C @ v - B @ v @ B + (B**2).sum(axis=0) * v) / noise)

    direction = start / np.linalg.norm(start)
    for _ in range(POWER_STEPS):
        image = in_noise_units(direction)
        eigenvalue = float(np.linalg.norm(image))
        direction = image / eigenvalue
        signal_to_noise = np.sqrt(max(eigenvalue - 1, 0)) * direction
        noise = np.sqrt(np.maximum(1 / (1 + signal_to_noise**2), least))
        if coefficients is not None:
            B = bends(coefficients, signal_to_noise * noise)
    operator = LinearOperator((p, p), in_noise_units, dtype=float)
    values, vectors = eigsh(operator, 2, which="LA", v0=start, tol=EIGENVALUE_TOL)
    return Factor(noise, values[1], values[0], vectors[:, 1])


def _noise_edge(p: int, n_samples: float) -> float:
    """The largest eigenvalue of noise (Johnstone). The mean and the factor each take a sample."""
    n = max(n_samples - 2, 1)
    root = np.sqrt(n) + np.sqrt(p)
    return float((root**2 + MARGIN * root * (n**-0.5 + p**-0.5) ** (1 / 3)) / n)


def _shows_groups(factor: Factor, n_samples: float) -> bool:
    """Whether there is a second factor, or the first has two clear loadings of each sign."""
    p = len(factor.noise)
    edge = _noise_edge(p, n_samples)
    if factor.second > edge:
        return True
    z_scores = factor.direction * np.sqrt(max(factor.first - edge, 0) * n_samples)
    by_chance = np.sqrt(2 * np.log(p)) + 1  # above the largest of p standard normals
    n_positive = (z_scores > by_chance).sum()
    n_negative = (z_scores < -by_chance).sum()
    return bool(min(n_positive, n_negative) >= 2)


def _standardised(rows: Array, weights: Array) -> Standardised:
    shares = weights[:, None] * ~np.isnan(rows)
    shares /= shares.sum(axis=0)
    Z = np.nan_to_num(rows - np.nansum(shares * rows, axis=0))
    return Standardised(Z / np.sqrt((shares * Z**2).sum(axis=0)), shares)


def _student_weights(Z: Array, present: Array) -> Array:
    """Each row's weight, by its mean square over the cells that it has."""
    dimensions = present.sum(axis=1)
    sizes = (Z**2 * present).sum(axis=1) / dimensions
    sizes /= np.median(sizes[sizes > 0])
    return np.asarray((TAILS + dimensions) / (TAILS + dimensions * sizes))


def _factor_of(rows: Standardised) -> Factor:
    roots = np.sqrt(rows.shares)
    Y = rows.Z * roots
    if rows.shares.all():
        C = aslinearoperator(Y.T) @ aslinearoperator(Y)  # which forms no p x p array
    else:
        overlaps = roots.T @ roots
        C = aslinearoperator(Y.T @ Y / np.where(overlaps > 0, overlaps, 1.0))
    gaps = (rows.shares == 0).mean(axis=0)
    return _one_factor(C, hermite_coefficients(rows.Z, rows.shares), gaps)


def correlations_have_groups(C: Array, n_samples: float) -> bool:
    """Test the correlations of Gaussian samples."""
    return _shows_groups(_one_factor(aslinearoperator(C)), n_samples)


def rows_have_groups(rows: Array, weights: Array, n_samples: float) -> bool:
    """Test weighted rows that may have gaps."""
    return _shows_groups(_factor_of(_standardised(rows, weights)), n_samples)


def robust_weights(rows: Array, weights: Array, n_samples: float) -> Array:
    """The weights times Student's, without which a few large rows would pass for a factor."""
    present = ~np.isnan(rows)
    robust = weights
    for _ in range(SCALING_STEPS):
        robust = weights * _student_weights(_standardised(rows, robust).Z, present)
    scaled = _standardised(rows, robust)
    factor = _factor_of(scaled)
    if factor.first <= _noise_edge(rows.shape[1], n_samples):
        return robust
    # Measured in whitened units, a row that is large only along the factor is no outlier.
    Z = scaled.Z / factor.noise
    scores = Z @ factor.direction / np.maximum(present @ factor.direction**2, np.finfo(float).tiny)
    whitened = Z - (1 - factor.first**-0.5) * np.outer(scores, factor.direction)
    return np.asarray(weights * _student_weights(whitened, present))
