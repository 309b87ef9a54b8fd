"""Polychoric correlations: those of the normal values behind ordered answers.

Each pair's is found from its table of counts in two steps (Olsson): the thresholds from the table's
margins, and then the correlation of the greatest likelihood. The search is in Fisher's z, in which
the cells' probabilities are smooth right up to a correlation of 1.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.preparing.scales import MOST_STEPS

# An empty cell may leave the likelihood rising all the way to 1 or -1. The prior 1 - rho^2 stops
# that, and weighs as much as two rows of continuous values with no correlation.
PRIOR_ROWS = 2.0
# A column with more values than a scale has is cut at these normal scores, which keeps 97% of them.
CUTS = np.linspace(-2, 2, MOST_STEPS - 1)

LARGEST_Z = 7.0  # a correlation within 2e-6 of 1
LONGEST_STEP = 0.25  # in z, over which this quadrature is exact to about 1e-12
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(5)
LEAST_PROBABILITY = 1e-12  # of a cell; the quadrature cannot tell a smaller one from zero
SETTLED = 1e-8  # a step in z
MAX_STEPS = 100  # enough to walk to the largest z, and then bisect
NEAR_ZERO = 1e-4  # a z at which the likelihood ratio is mostly rounding


class Polychoric(NamedTuple):
    """For each pair, its correlation and what one of its rows is worth beside a continuous one.

    That `information` is the share of the rows which, had the normal values been seen, would give
    the same likelihood ratio against no correlation.
    """

    correlations: Array
    information: Array


@kernel
def _tables(steps: Array, weights: Array, column: int, n_steps: int) -> Array:
    """The weighted counts of one column against each before it. Gaps are the step `n_steps`."""
    tables = np.zeros((column, n_steps + 1, n_steps + 1))
    own = steps[column]
    for j in range(column):
        table = tables[j]
        other = steps[j]
        for t in range(len(weights)):
            table[own[t], other[t]] += weights[t]
    return tables


@kernel
def _add_slopes(cells: Array, h: Array, k: Array, z: float, factor: float) -> None:
    """Add a multiple of each cell's derivative in z, where h and k are the inner thresholds.

    By Plackett's identity, that of a quadrant is the density at its corner.
    """
    rho = math.tanh(z)
    cosh = math.cosh(z)
    height = factor / (2 * math.pi * cosh)
    for a in range(len(h)):
        for b in range(len(k)):
            distance = ((h[a] - rho * k[b]) * cosh) ** 2 + k[b] ** 2
            slope = height * math.exp(-distance / 2)
            cells[a, b] += slope
            cells[a + 1, b + 1] += slope
            cells[a + 1, b] -= slope
            cells[a, b + 1] -= slope


@kernel
def _score(counts: Array, cells: Array, slopes: Array) -> tuple[float, float]:
    """The derivative of the log-likelihood, and Fisher's information."""
    score = 0.0
    information = 0.0
    for a in range(counts.shape[0]):
        for b in range(counts.shape[1]):
            relative_slope = slopes[a, b] / max(cells[a, b], LEAST_PROBABILITY)
            score += counts[a, b] * relative_slope
            information += slopes[a, b] * relative_slope
    return score, information * counts.sum()


@kernel
def _fit_pair(counts: Array, h: Array, k: Array) -> tuple[float, float]:
    """A table's correlation, and the continuous rows that it is worth.

    The score's root is found by the secant method, within a bracket. The cells' probabilities
    start at independence, and are carried along each step by quadrature.
    """
    independent = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum() ** 2
    cells = independent.copy()
    slopes = np.empty(counts.shape)
    low = -LARGEST_Z
    high = LARGEST_Z
    z = 0.0
    step = 0.0
    last_score = 0.0
    information = 0.0
    for _ in range(MAX_STEPS):
        slopes[:] = 0.0
        _add_slopes(slopes, h, k, z, 1.0)
        score, information = _score(counts, cells, slopes)
        score -= PRIOR_ROWS * math.tanh(z)
        if score > 0:
            low = z
        else:
            high = z
        curvature = information + PRIOR_ROWS / math.cosh(z) ** 2
        if (last_score - score) * step > 0:
            curvature = (last_score - score) / step
        last_score = score
        step = min(max(score / curvature, -LONGEST_STEP), LONGEST_STEP)
        if not low <= z + step <= high:
            step = (low + high) / 2 - z
        if abs(step) < SETTLED:
            break
        for node, weight in zip(NODES, NODE_WEIGHTS):  # noqa: B905 (Numba has no strict)
            _add_slopes(cells, h, k, z + step * (1 + node) / 2, step * weight / 2)
        z += step

    if abs(z) < NEAR_ZERO:
        return math.tanh(z), information + 2 * PRIOR_ROWS  # the limit of the ratio below
    gain = (counts * np.log(np.maximum(cells, LEAST_PROBABILITY) / independent)).sum()
    return math.tanh(z), gain / math.log(math.cosh(z))


@kernel
def _fit_pairs(tables: Array, row_thresholds: Array, column_thresholds: Array) -> Array:
    """`_fit_pair` for each table, on the steps that occur in it. It needs two of each column's."""
    fits = np.full((len(tables), 2), np.nan)
    for j, table in enumerate(tables):
        rows = np.flatnonzero(table.sum(axis=1))
        columns = np.flatnonzero(table.sum(axis=0))
        if len(rows) > 1 and len(columns) > 1:
            h = row_thresholds[j][rows[:-1]]
            k = column_thresholds[j][columns[:-1]]
            fits[j, 0], fits[j, 1] = _fit_pair(table[rows][:, columns], h, k)
    return fits


def _thresholds(margins: Array) -> Array:
    """The normal quantile above each step, for each row of counts."""
    below = np.cumsum(margins, axis=1)
    shares = below / np.maximum(below[:, -1:], np.finfo(float).tiny)
    return np.asarray(ndtri(np.clip(shares, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))


def _steps(scores: Array) -> tuple[Array, int]:
    """Number each column's values, a column to a row, and count the most. Gaps get that count."""
    gaps = np.isnan(scores.T)
    steps = np.zeros(gaps.shape, dtype=np.uint8)
    for column, values in enumerate(scores.T):
        values = values[~gaps[column]]
        distinct, numbers = np.unique(values, return_inverse=True)
        is_scale = len(distinct) <= MOST_STEPS
        steps[column, ~gaps[column]] = numbers if is_scale else np.searchsorted(CUTS, values)
    n_steps = int(steps.max()) + 1
    steps[gaps] = n_steps
    return steps, n_steps


def polychoric(scores: Array, weights: Array | None, n_shared: Array | float) -> Polychoric:
    """Correlate columns of normal scores, each pair in the rows that it shares.

    Under their weights, those are worth `n_shared`. A pair that does not vary in them gets NaN.
    """
    n, p = scores.shape
    steps, n_steps = _steps(scores)
    weights = np.ones(n) if weights is None else weights / weights.mean()
    n_shared = np.broadcast_to(n_shared, (p, p))
    correlations = np.eye(p)
    information = np.ones((p, p))
    for i in range(1, p):
        tables = _tables(steps, weights, i, n_steps)[:, :-1, :-1]
        totals = tables.sum(axis=(1, 2))
        factors = n_shared[i, :i] / np.where(totals > 0, totals, 1.0)
        tables = tables * factors[:, None, None]
        fits = _fit_pairs(tables, _thresholds(tables.sum(axis=2)), _thresholds(tables.sum(axis=1)))
        correlations[i, :i] = correlations[:i, i] = fits[:, 0]
        # No answer says more than the value behind it. A pair with no correlation gets 1.
        information[i, :i] = information[:i, i] = np.fmin(fits[:, 1] / n_shared[i, :i], 1.0)
    return Polychoric(correlations, information)
