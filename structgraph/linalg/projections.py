"""Euclidean projections, as plain functions that work alone."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import ConvergenceWarning
from structgraph._util.floats import TINY
from structgraph._util.inputs import check_count, check_number

Projection: TypeAlias = Callable[[Array], Array]


def map_eigenvalues(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to the eigenvalues of a matrix's symmetric part."""
    values, vectors = np.linalg.eigh(symmetrise(matrix))
    mapped = function(values)
    kept = vectors[:, mapped != 0]
    return symmetrise((kept * mapped[mapped != 0]) @ kept.T)


def project_psd(matrix: ArrayLike) -> Array:
    """Project onto the positive semidefinite cone, by setting negative eigenvalues to zero.

    >>> project_psd([[1.0, 0.0], [0.0, -1.0]]).tolist()
    [[1.0, 0.0], [0.0, 0.0]]
    """
    return map_eigenvalues(np.asarray(matrix, dtype=float), lambda values: np.maximum(values, 0))


def water_level(values: Array, total: float) -> float:
    """Solve ``sum(max(values - level, 0)) = total`` without sorting."""
    above = values.ravel()
    while True:
        level = (above.sum() - total) / len(above)
        remaining = above[above > level]
        if len(remaining) in (0, len(above)):
            return float(level if len(remaining) else above.max())
        above = remaining


def soft_threshold(values: Array, level: Array | float) -> Array:
    """Move each value towards zero by `level`, stopping at zero."""
    return np.asarray(values - np.clip(values, -level, level))


def prox_of_minus_log(v: Array, weight: float) -> Array:
    """Minimise ``-weight log u + (u - v)^2 / 2``, without cancellation for negative v."""
    larger = (np.abs(v) + np.sqrt(v**2 + 4 * weight)) / 2
    return np.asarray(np.where(v >= 0, larger, weight / np.maximum(larger, TINY)))


def project_simplex(vector: ArrayLike, total: float = 1.0) -> Array:
    """Project onto ``{x >= 0, sum(x) = total}``: subtract one level, and clip at zero.

    >>> project_simplex([2.0, 1.5, -1.0]).tolist()
    [0.75, 0.25, 0.0]
    """
    check_number(total, "total")
    values = np.asarray(vector, dtype=float)
    return np.asarray(np.maximum(values - water_level(values, total), 0.0))


def project_l1_ball(vector: ArrayLike, radius: float) -> Array:
    """Project onto ``{sum|x| <= radius}``, by soft thresholding."""
    check_number(radius, "radius")
    values = np.array(vector, dtype=float)
    sizes = np.abs(values)
    if sizes.sum() <= radius:
        return values
    shrunk = soft_threshold(values, max(water_level(sizes, radius), 0.0))
    used = np.abs(shrunk).sum()
    return shrunk if used <= radius else shrunk * (radius / used)  # rounding may leave an excess


def project_off_diagonal_l1(matrix: ArrayLike, radius: float) -> Array:
    """Project onto ``{sum_{i != j} |A_ij| <= radius}``. The diagonal is free.

    >>> project_off_diagonal_l1([[5.0, 2.0], [2.0, 5.0]], 1.0).tolist()
    [[5.0, 0.5], [0.5, 5.0]]
    """
    values = np.asarray(matrix, dtype=float)
    diagonal = np.diag(values.diagonal())
    return np.asarray(project_l1_ball(values - diagonal, radius) + diagonal)


def dykstra_rounds(
    point: Array, projections: Sequence[Projection], corrections: list[Array]
) -> Iterator[tuple[Array, float]]:
    """Yield each round's iterate and the largest change in `corrections`, which it updates."""
    x = point - sum(corrections)
    while True:
        change = 0.0
        for index, project in enumerate(projections):
            shifted = x + corrections[index]
            projected = project(shifted.copy())
            corrections[index] = shifted - projected
            change = max(change, float(np.abs(projected - x).max()))
            x = projected
        yield x, change


def dykstra(
    point: ArrayLike,
    projections: Sequence[Projection],
    *,
    tol: float = 1e-9,
    max_iter: int = 100_000,
    corrections: list[Array] | None = None,
) -> Array:
    """Project onto the intersection of convex sets, given the projection onto each.

    Parameters
    ----------
    point
        The array to project.
    projections
        One function per set. The result lies exactly in the last set.
    tol
        Stop when no correction term changes by more than this, relative to `point`. The iterate
        itself can stand still for many rounds, so it is no guide.
    max_iter
        After this many rounds, warn and return the iterate.
    corrections
        One array per set, to start from. The list is updated, so it can start the next call.

    Examples
    --------
    >>> positive = lambda x: np.maximum(x, 0)
    >>> sums_to_one = lambda x: x + (1 - x.sum()) / len(x)
    >>> dykstra([2.0, 1.5, -1.0], [sums_to_one, positive]).round(6).tolist()
    [0.75, 0.25, 0.0]
    """
    check_count(max_iter, "max_iter")
    values = np.asarray(point, dtype=float)
    if corrections is None:
        corrections = [np.zeros_like(values) for _ in projections]
    rounds = dykstra_rounds(values, projections, corrections)
    size = np.abs(values).max()
    for _ in range(max_iter):
        x, change = next(rounds)
        if change <= tol * max(size, np.abs(x).max()):
            return x
    message = f"Dykstra's algorithm did not settle in {max_iter} rounds: do the sets intersect?"
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return x


def lower_eigenvalues(A: Array, vectors: Array, moves: Array) -> Array:
    """A symmetric matrix, with the eigenvalue of each of its `vectors` lowered by its move.

    Only those that move are touched, so a matrix that stays does so exactly.
    """
    active = np.flatnonzero(moves)
    some = vectors[:, active]
    return np.asarray(A - symmetrise((some * moves[active]) @ some.T))
