"""What noise alone can give: to a covariance beside its factors, and to one test among many."""

from contextlib import suppress
from itertools import compress

import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS, TINY
from structgraph._util.inputs import LARGE
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.linalg.projections import project_psd
from structgraph.preparing.data import Data
from structgraph.preparing.table import Table, TooFewColumnsError, partial_table

FALSE_ALARMS = 0.05  # the chance that independent columns seem to be related
STRONG = 2.0  # times the edge of the Marchenko-Pastur law, which noise alone does not reach
# The least share of the variance that counts as noise. With under two samples to a node, the small
# eigenvalues are near zero by chance and understate it.
LEAST_NOISE = 1e-3
LEAST_NOISE_IF_SHORT = 0.2


def _edge(data: Data) -> float:
    """The largest eigenvalue of the correlations of noise."""
    return float((1 + np.sqrt(len(data.nodes) / data.assumed_samples)) ** 2)


def _without_strong_factors(eigenvalues: Array, edge: float) -> Array:
    noise = eigenvalues
    while len(noise) > len(eigenvalues) / 2 and noise[-1] > STRONG * edge * noise.mean() > 0:
        noise = noise[:-1]
    return noise


def has_strong_factors(data: Data) -> bool:
    """Whether some common factor moves the columns far more than noise could."""
    largest = leading_eigenpairs(correlation(data.covariance)[0], 1)[0][0]
    p = len(data.nodes)
    others = (p - largest) / (p - 1)
    return bool(largest > STRONG * _edge(data) * others)


def sampling_error(data: Data) -> float:
    """The spectral norm of the error in S, for the variance that the strong factors leave."""
    eigenvalues = np.linalg.eigvalsh(data.covariance)
    edge = _edge(data)
    is_short = len(eigenvalues) > data.assumed_samples / 2
    least_share = LEAST_NOISE_IF_SHORT if is_short else LEAST_NOISE
    noise = _without_strong_factors(eigenvalues, edge)
    return float((edge - 1) * max(noise.mean(), least_share * eigenvalues.mean()))


def _rank_scores(table: Table) -> Array:
    """For each pair, Fisher's transform of its rank correlation, in standard errors."""
    assert table.rows is not None
    ranks = rankdata(table.rows, axis=0, nan_policy="omit")
    weights = np.ones(len(ranks)) if table.weights is None else table.weights
    present = ~np.isnan(ranks) * weights[:, None]
    ranks = np.nan_to_num(ranks)
    Z = (ranks - (ranks * present).sum(axis=0) / present.sum(axis=0)) * (present > 0)
    squares = (Z**2).T @ present  # of one column, in the rows that it shares with another
    first, second = np.triu_indices(Z.shape[1], 1)
    scales = np.maximum(squares * squares.T, TINY)[first, second]
    correlations = (Z.T @ (Z * present))[first, second] / np.sqrt(scales)
    if table.polychoric is not None:  # whose counts the evidence has
        correlations = np.nan_to_num(table.polychoric.correlations[first, second])
    # Heavy tails make the columns large together, which adds to the variance.
    fourth = ((Z**2).T @ (Z**2 * present) * (present.T @ (present > 0)))[first, second]
    kurtosis = max(float(np.mean(fourth / scales)), 1.0)
    n = np.maximum(table.evidence.of_pairs(first, second) / kurtosis - 3, 0.0)
    return np.asarray(np.arctanh(np.clip(correlations, EPS - 1, 1 - EPS)) * np.sqrt(n))


def _shows_dependence(table: Table, false_alarms: float) -> bool:
    """Whether the largest rank correlation, or their sum of squares, is beyond chance."""
    squares = _rank_scores(table) ** 2
    is_any_large = len(squares) * chdtrc(1, squares.max()) < false_alarms / 2
    are_many_large = chdtrc(len(squares), squares.sum()) < false_alarms / 2
    return bool(is_any_large or are_many_large)


def could_be_noise(table: Table) -> bool:
    """Whether the columns could be independent.

    A slow series is worth only a few samples, so its steps are tested too.
    """
    if table.rows is None or table.rows.shape[1] > LARGE:
        return False
    tables = [table]
    if table.evidence.has_memory:
        with suppress(TooFewColumnsError):
            steps = np.diff(table.rows, axis=0)
            tables.append(partial_table(steps, table.nodes, "pairwise", drop_holidays=False))
    return not any(_shows_dependence(each, FALSE_ALARMS / len(tables)) for each in tables)


def could_be_noise_without(table: Table, left_out: Array) -> bool:
    """Whether the nodes that are not flagged could be independent."""
    if table.rows is None:
        return False
    nodes = tuple(compress(table.nodes, ~left_out))
    try:
        rest = partial_table(table.rows[:, ~left_out], nodes, "pairwise", False, table.weights)
    except TooFewColumnsError:
        return True
    return could_be_noise(rest)


def distance_from_definite(S: Array) -> float:
    """The largest change in an entry that a semidefinite matrix with this diagonal needs."""
    scales = np.sqrt(np.outer(S.diagonal(), S.diagonal()))
    nearest = correlation(project_psd(S))[0] * scales
    return float(np.abs(nearest - S).max())


def q_values(p_values: Array, n_tests: int) -> Array:
    """Benjamini and Hochberg's, where the tests that are not listed have found nothing."""
    order = np.argsort(-p_values)
    ranks = np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum.accumulate(p_values[order] * n_tests / ranks)
    return np.minimum(adjusted, 1.0)
