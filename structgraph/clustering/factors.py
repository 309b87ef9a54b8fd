"""Test whether columns have more structure than one common factor and noise.

A similarity graph cannot tell: that of noise with few samples is as modular as that of real groups.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh

from structgraph._util.arrays import Array
from structgraph._util.standardising import Standardised, standardised
from structgraph.clustering.margins import bends, hermite_coefficients

MARGIN = 3.0  # on the Tracy-Widom scale, which noise passes once in about 500 times
TAILS = 4.0  # the degrees of freedom of the rows' weights, as heavy as daily returns have
POWER_STEPS = 100  # of the factor's fit, which settles in far fewer unless there is no factor
SCALING_STEPS = 8  # of the weights, which are enough to take one wild value out of a column's scale
LEAST_UNIQUENESS = 1e-4  # so that a column which is the factor itself has a finite unit
# Loadings that spread evenly from 0 to 1 have a variance of 1/12, and leave a noise of 2/3.
FLAT_CONTRAST = 1 / 8
FLAT_DRAWS = 100  # of loadings, which those of one group pass at most once in as many times
EIGENVALUE_TOL = 1e-6  # far below the margin


class Factor(NamedTuple):
    """The noise's standard deviations, and the two leading eigenvalues in their units.

    `direction` is the first one's eigenvector. `level` is what a row's level would add to each
    standardised column, if the rows have lost it.
    """

    noise: Array
    first: float
    second: float
    direction: Array
    level: Array | None


def _one_factor(
    C: LinearOperator,
    level: Array | None,
    coefficients: Array | None = None,
    gaps: Array | float = 0.0,
) -> Factor:
    """Fit by maximum likelihood to correlations, less what the columns' bends add to them.

    A column's share of `gaps` is its least uniqueness. Its correlations come from different rows,
    so however well the factor explains it, their errors do not follow the factor. If the rows have
    lost their `level`, the fit is to all that is orthogonal to it.
    """
    least = np.maximum(gaps, LEAST_UNIQUENESS)
    p = C.shape[0]
    start = 1 + np.random.default_rng(0).standard_normal(p)
    noise = np.ones(p)
    B = np.zeros((0, p))

    def lost_direction() -> Array:
        return np.zeros(p) if level is None else level / noise / np.linalg.norm(level / noise)

    def in_noise_units(vector: Array) -> Array:
        v = vector / noise
        return np.asarray((C @ v - B @ v @ B + (B**2).sum(axis=0) * v) / noise)

    def without_level(vector: Array) -> Array:
        lost = lost_direction()
        image = in_noise_units(vector - (lost @ vector) * lost)
        return np.asarray(image - (lost @ image) * lost)

    def variance_ratios(signal_to_noise: Array) -> Array:
        """Each column's variance apart from the level, over the model's at a noise of 1."""
        if level is None:
            return np.asarray(1 / (1 + signal_to_noise**2))
        lost = lost_direction()
        image = in_noise_units(lost)
        variances = 1 - noise**2 * (2 * lost * image - (lost @ image) * lost**2)
        return np.asarray(variances / (1 - lost**2 + signal_to_noise**2))

    direction = start / np.linalg.norm(start)
    for _ in range(POWER_STEPS):
        image = without_level(direction)
        eigenvalue = float(np.linalg.norm(image))
        direction = image / eigenvalue
        signal_to_noise = np.sqrt(max(eigenvalue - 1, 0)) * direction
        noise = np.sqrt(np.maximum(variance_ratios(signal_to_noise), least))
        if coefficients is not None:
            B = bends(coefficients, signal_to_noise * noise)
    operator = LinearOperator((p, p), without_level, dtype=float)
    values, vectors = eigsh(operator, 2, which="LA", v0=start, tol=EIGENVALUE_TOL)
    return Factor(noise, values[1], values[0], vectors[:, 1], level)


def _noise_edge(p: int, n_samples: float) -> float:
    """The largest eigenvalue of noise (Johnstone). The mean and the factor each take a sample."""
    n = max(n_samples - 2, 1)
    root = np.sqrt(n) + np.sqrt(p)
    return float((root**2 + MARGIN * root * (n**-0.5 + p**-0.5) ** (1 / 3)) / n)


def _share_between_two_groups(values: Array) -> Array:
    """For each row, the share of its variance that the best split into low and high explains."""
    p = values.shape[1]
    centred = np.sort(values - values.mean(axis=1, keepdims=True), axis=1)
    n_low = np.arange(1, p)
    between = np.cumsum(centred, axis=1)[:, :-1] ** 2 * p / (n_low * (p - n_low))
    return np.asarray(between.max(axis=1) / (centred**2).sum(axis=1))


def _fall_into_two_groups(loadings: Array) -> bool:
    """Whether they split more clearly than those of a flat density, the nearest to a dip."""
    flat = np.random.default_rng(0).random((FLAT_DRAWS, len(loadings)))
    observed = _share_between_two_groups(loadings[None])
    return bool((observed > _share_between_two_groups(flat)).all())


def _shows_groups(factor: Factor, n_samples: float) -> bool:
    """Whether there is a second factor, or the first has two clear loadings of each sign.

    Rows that lost their level give any factor both signs. Its loadings must then differ more than
    those of one group do, or have a gap.
    """
    p = len(factor.noise)
    edge = _noise_edge(p, n_samples)
    if factor.second > edge:
        return True
    z_scores = factor.direction * np.sqrt(max(factor.first - edge, 0) * n_samples)
    by_chance = np.sqrt(2 * np.log(p)) + 1  # above the largest of p standard normals
    n_positive = (z_scores > by_chance).sum()
    n_negative = (z_scores < -by_chance).sum()
    if min(n_positive, n_negative) < 2:
        return False
    if factor.level is None or factor.first - 1 > FLAT_CONTRAST * (p - 1):
        return True
    return _fall_into_two_groups(factor.direction * factor.noise / factor.level)


def _student_weights(Z: Array, present: Array) -> Array:
    """Each row's weight, by its mean square over the cells that it has."""
    dimensions = present.sum(axis=1)
    sizes = (Z**2 * present).sum(axis=1) / dimensions
    sizes /= np.median(sizes[sizes > 0])
    return np.asarray((TAILS + dimensions) / (TAILS + dimensions * sizes))


def _factor_of(rows: Standardised, level: Array | None) -> Factor:
    roots = np.sqrt(rows.shares)
    Y = rows.Z * roots
    if rows.shares.all():
        C = aslinearoperator(Y.T) @ aslinearoperator(Y)  # which forms no p x p array
    else:
        overlaps = roots.T @ roots
        C = aslinearoperator(Y.T @ Y / np.where(overlaps > 0, overlaps, 1.0))
    gaps = (rows.shares == 0).mean(axis=0)
    level = None if level is None else level / rows.spreads
    return _one_factor(C, level, hermite_coefficients(rows.Z, rows.shares), gaps)


def correlations_have_groups(C: Array, level: Array | None, n_samples: float) -> bool:
    """Test the correlations of Gaussian samples, which may have lost a `level`."""
    return _shows_groups(_one_factor(aslinearoperator(C), level), n_samples)


def rows_have_groups(rows: Array, weights: Array, level: Array | None, n_samples: float) -> bool:
    """Test weighted rows that may have gaps, and may have lost a `level`."""
    return _shows_groups(_factor_of(standardised(rows, weights), level), n_samples)


def robust_weights(rows: Array, weights: Array, level: Array | None, n_samples: float) -> Array:
    """The weights times Student's, without which a few large rows would pass for a factor."""
    present = ~np.isnan(rows)
    robust = weights
    for _ in range(SCALING_STEPS):
        robust = weights * _student_weights(standardised(rows, robust).Z, present)
    scaled = standardised(rows, robust)
    factor = _factor_of(scaled, level)
    if factor.first <= _noise_edge(rows.shape[1], n_samples):
        return robust
    # Measured in whitened units, a row that is large only along the factor is no outlier.
    Z = scaled.Z / factor.noise
    scores = Z @ factor.direction / np.maximum(present @ factor.direction**2, np.finfo(float).tiny)
    whitened = Z - (1 - factor.first**-0.5) * np.outer(scores, factor.direction)
    return np.asarray(weights * _student_weights(whitened, present))
