"""Test whether data has more structure than one common factor and noise.

A similarity graph cannot tell: that of noise with few samples is as modular as that of real groups.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from structgraph._util.arrays import Array
from structgraph.linalg.dense import correlation

ROUNDS = 100
PASSES = 8
LEAST_UNIQUENESS = 1e-4
MARGIN = 3.0  # on the Tracy-Widom scale, which noise passes once in about 500 times
TAILS = 4.0  # the degrees of freedom of the weights


def _one_factor(times_C: Callable[[Array], Array], p: int) -> tuple[Array, Array, Array]:
    """Fit one factor by maximum likelihood, to the correlations C.

    Returns the noise's standard deviations, and the two leading eigenpairs of C in their units.
    """
    start = 1 + np.random.default_rng(0).standard_normal(p)
    noise, u = np.ones(p), start
    for _ in range(ROUNDS):
        image = times_C(u / noise) / noise
        u = image / (size := np.linalg.norm(image))
        noise = np.sqrt(np.maximum(1 / (1 + max(size - 1, 0) * u**2), LEAST_UNIQUENESS))
    whitened = LinearOperator((p, p), lambda v: times_C(v / noise) / noise, dtype=float)
    values, vectors = eigsh(whitened, 2, which="LA", v0=start, tol=1e-6)
    return noise, values[::-1], vectors[:, ::-1]


def _weighted(Z: Array, energies: Array) -> tuple[Array, Array]:
    """Standardise under Student-t weights. Return those rows, and the same times their weights."""
    weights = 1 / (TAILS + energies * Z.shape[1] / np.median(energies[energies > 0]))
    centred = Z - weights @ Z / weights.sum()
    centred /= np.sqrt(weights @ centred**2)
    return centred, centred * np.sqrt(weights)[:, None]


def _of_samples(Z: Array, edge: float) -> tuple[Array, Array]:
    """Fit the factor with weights, or a few large rows would pass for a second one."""
    energies = np.ones(len(Z))
    for _ in range(PASSES):
        energies = (_weighted(Z, energies)[0] ** 2).sum(axis=1)
    for _ in range(2):
        centred, Y = _weighted(Z, energies)
        noise, values, vectors = _one_factor(partial(_times_gram, Y), Y.shape[1])
        if values[0] <= edge:
            break
        along = (centred / noise) @ vectors[:, 0]
        energies = ((centred / noise) ** 2).sum(axis=1) - (1 - 1 / values[0]) * along**2
    return values, vectors


def _times_gram(Y: Array, v: Array) -> Array:
    return np.asarray(Y @ v @ Y)


def has_groups(Z: Array | None, S: Array | None, n_samples: int) -> bool:
    """Whether centred samples, or their covariance, have a second factor or one of both signs."""
    data = S if Z is None else Z
    assert data is not None
    # The largest eigenvalue of noise (Johnstone). The mean and the factor each take a sample.
    n, p = max(n_samples - 2, 1), data.shape[1]
    root = np.sqrt(n) + np.sqrt(p)
    edge = (root**2 + MARGIN * root * (n**-0.5 + p**-0.5) ** (1 / 3)) / n
    if Z is None:
        _, values, vectors = _one_factor(correlation(data)[0].dot, p)
    else:
        values, vectors = _of_samples(Z, edge)
    if values[1] > edge:
        return True
    # Nodes that load in opposite directions form two groups.
    loadings = vectors[:, 0] * np.sqrt(max(values[0] - edge, 0) * n)
    bar = np.sqrt(2 * np.log(p)) + 1
    return bool(min((loadings > bar).sum(), (loadings < -bar).sum()) >= 2)
