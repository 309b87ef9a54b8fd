"""How large the sampling error in a covariance is, beside its factors."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph.linalg.dense import correlation
from structgraph.linalg.projections import project_psd
from structgraph.preparing.data import Data

STRONG = 2.0  # times the edge of the Marchenko-Pastur law, which noise alone does not reach
# The least share of the variance that counts as noise. With under two samples to a node, the small
# eigenvalues are near zero by chance and understate it.
LEAST_NOISE = 1e-3
LEAST_NOISE_IF_SHORT = 0.2


def sampling_error(data: Data) -> float:
    """The spectral norm of the error in S, for the variance that the strong factors leave."""
    return data.memo.recall("sampling error", lambda: _sampling_error(data))


def _sampling_error(data: Data) -> float:
    eigenvalues = np.linalg.eigvalsh(data.covariance)
    p = len(eigenvalues)
    nodes_per_sample = p / data.assumed_samples
    edge = (1 + np.sqrt(nodes_per_sample)) ** 2
    noise = eigenvalues
    while len(noise) > p / 2 and noise[-1] > STRONG * edge * noise.mean() > 0:
        noise = noise[:-1]
    least_share = LEAST_NOISE_IF_SHORT if nodes_per_sample > 0.5 else LEAST_NOISE
    variance = max(noise.mean(), least_share * eigenvalues.mean())
    return float((edge - 1) * variance)


def distance_from_definite(S: Array) -> float:
    """The largest change in an entry that a semidefinite matrix with this diagonal needs."""
    scales = np.sqrt(np.outer(S.diagonal(), S.diagonal()))
    nearest = correlation(project_psd(S))[0] * scales
    return float(np.abs(nearest - S).max())
