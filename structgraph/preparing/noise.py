"""What noise alone can give: to a covariance beside its factors, and to one test among many."""

import numpy as np
from scipy.special import chdtrc

from structgraph._util.arrays import Array
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.linalg.projections import project_psd
from structgraph.preparing.data import Data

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


def could_be_noise(data: Data) -> bool:
    """Whether neither the largest correlation nor their sum of squares is beyond chance."""
    if data.table.rows is None or data.is_large:
        return False
    first, second = np.triu_indices(len(data.nodes), 1)
    correlations = correlation(data.covariance)[0][first, second]
    squares = correlations**2 * (data.table.evidence.of_pairs(first, second) - 1)
    is_any_large = len(squares) * chdtrc(1, squares.max()) < FALSE_ALARMS / 2
    are_many_large = chdtrc(len(squares), squares.sum()) < FALSE_ALARMS / 2
    return not (is_any_large or are_many_large)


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
