"""Count the clusters of points that a single cloud of the same shape cannot explain.

This is Horn's parallel analysis, on the eigenvalues of the similarity graph. Any cloud has
communities, but each true cluster adds an eigenvalue that is lower than a cloud's.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.extmath import safe_sparse_dot

from structgraph._util.arrays import Array
from structgraph.clustering.neighbours import Points, neighbour_weights
from structgraph.clustering.spectrum import lowest_eigenpairs
from structgraph.linalg.dense import leading_eigenpairs

CLOUDS = 20  # enough for the mean and the spread of each eigenvalue
SIGNIFICANT = 4.0  # standard deviations, which one eigenvalue passes by chance once in 2,000 times
MOST_POINTS = 2000  # of more, a sample is tested, which bounds the cost
ROUNDING = 1e-12  # of an eigenvalue, relative to the largest


class Comparison(NamedTuple):
    """The most clusters that the points support, and whether any split is beyond chance."""

    most: int
    is_significant: bool


def _principal_components(points: Points) -> Array:
    """The first ``sqrt(n)``. Later ones hold mostly noise, which would drown the test."""
    gram = safe_sparse_dot(points, points.T, dense_output=True)
    gram = KernelCenterer().fit(gram).transform(gram)
    values, vectors = leading_eigenpairs(gram, int(np.sqrt(len(gram))))
    values = np.maximum(values, 0.0)
    varies = values >= ROUNDING * values[0]
    return np.asarray(vectors[:, varies] * np.sqrt(values[varies]))


def _cloud_like(components: Array, rng: np.random.Generator) -> Array:
    """Points in a box, with the same covariance. A flat density is the nearest to having a dip."""
    cloud = rng.random(components.shape)
    axes, _ = np.linalg.qr(cloud - cloud.mean(axis=0))
    return np.asarray(axes * np.linalg.norm(components, axis=0))


def _log_eigenvalues(points: Array, copies: Array, count: int) -> Array:
    """The lowest, without the first, which is 0 in every graph."""
    values = lowest_eigenpairs(neighbour_weights(points, copies), count).values[1:]
    return np.asarray(np.log(np.maximum(values, ROUNDING)))


def compare_with_clouds(points: Points, copies: Array, limit: int) -> Comparison:
    """Count the leading eigenvalues that are below their mean in such clouds, up to a limit."""
    rng = np.random.default_rng(0)
    sample = np.sort(rng.permutation(len(copies))[:MOST_POINTS])
    count = min(limit, len(sample) // 2)
    if count < 2:
        return Comparison(1, False)
    copies = copies[sample]
    components = _principal_components(points[sample])
    clouds = [_log_eigenvalues(_cloud_like(components, rng), copies, count) for _ in range(CLOUDS)]
    shortfalls = np.mean(clouds, axis=0) - _log_eigenvalues(components, copies, count)
    is_leading = np.logical_and.accumulate(shortfalls > 0)
    is_significant = shortfalls > SIGNIFICANT * np.std(clouds, axis=0, ddof=1)
    return Comparison(1 + int(is_leading.sum()), bool((is_leading & is_significant).any()))
