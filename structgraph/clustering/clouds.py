"""Count the clusters of points that a single cloud of the same shape cannot explain.

This is Horn's parallel analysis, on the eigenvalues of the similarity graph. Any cloud has
communities, but each true cluster adds an eigenvalue that is lower than a cloud's.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.extmath import safe_sparse_dot

from structgraph._util.arrays import Array
from structgraph._util.inputs import LARGE
from structgraph._util.wild_values import wild_cells
from structgraph.clustering.drift import drifting, surrogates
from structgraph.clustering.neighbours import Points, nearest_neighbours, neighbour_weights
from structgraph.clustering.skew import without_skew
from structgraph.clustering.spectrum import lowest_eigenpairs
from structgraph.linalg.dense import leading_eigenpairs

CLOUDS = 20  # enough for the mean and the spread of each eigenvalue
SIGNIFICANT = 4.0  # standard deviations, which one eigenvalue passes by chance once in 2,000 times
MOST_POINTS = 2000  # of more, a sample is tested, which bounds the cost
FIRST_COUNT = 20  # eigenvalues cost about as much as one; no answer depends on this
ROUNDING = 1e-12  # of an eigenvalue, relative to the largest


class Comparison(NamedTuple):
    """The most clusters that the points support, and whether any split is beyond chance."""

    most: int
    is_significant: bool


def _principal_components(points: Points) -> Array:
    """The first ``sqrt(n)``. Later ones hold mostly noise, which would drown the test."""
    n, p = points.shape
    count = min(int(np.sqrt(n)), p)
    if p > n:
        gram = safe_sparse_dot(points, points.T, dense_output=True)
        values, vectors = leading_eigenpairs(KernelCenterer().fit(gram).transform(gram), count)
        components = vectors * np.sqrt(np.maximum(values, 0.0))
    else:
        centred = sparse.csr_array(points).toarray()
        centred -= centred.mean(axis=0)
        values, axes = leading_eigenpairs(centred.T @ centred, count)
        components = centred @ axes
    return np.asarray(components[:, values >= ROUNDING * values[0]])


def _without_wild_points(points: Points, sample: Array) -> tuple[Array, Array]:
    """The sample and its components. One far point would stretch every cloud into a line."""
    while True:
        components = _principal_components(points[sample])
        wild = wild_cells(components[:, :1])
        if not wild:
            return sample, components
        sample = np.delete(sample, wild[0][0])


def _cloud_like(components: Array, in_time: Array, rng: np.random.Generator) -> Array:
    """Points in a box, with the same covariance. A flat density is the nearest to having a dip.

    A series winds about, so it falls into parts more readily than independent points do. Along any
    component that drifts, the cloud is therefore a series with the same memory.
    """
    box = rng.random(components.shape)
    axes, _ = np.linalg.qr(box - box.mean(axis=0))
    cloud = axes * np.linalg.norm(components, axis=0)
    drifts = np.ix_(in_time, drifting(components[in_time]))
    cloud[drifts] = surrogates(components[drifts], rng)
    return np.asarray(cloud)


def _graph(points: Array, copies: Array) -> sparse.csr_array:
    return neighbour_weights(nearest_neighbours(points), copies)


def _log_eigenvalues(W: sparse.csr_array, count: int) -> Array:
    """The lowest, without the first, which is 0 in every graph."""
    values = lowest_eigenpairs(W, count).values[1:]
    return np.asarray(np.log(np.maximum(values, ROUNDING)))


def _by_chance(clouds: list[sparse.csr_array], count: int) -> tuple[Array, Array]:
    """The mean of each log eigenvalue in the clouds, and the lowest that chance explains."""
    logs = [_log_eigenvalues(W, count) for W in clouds]
    means = np.mean(logs, axis=0)
    return means, means - SIGNIFICANT * np.std(logs, axis=0, ddof=1)


def compare_with_clouds(points: Points, copies: Array, times: Array, limit: int) -> Comparison:
    """Count the leading eigenvalues that are below their mean in such clouds, up to a limit.

    The `times` are the points' places in the table.
    """
    rng = np.random.default_rng(0)
    sample = np.sort(rng.permutation(len(copies))[:MOST_POINTS])
    limit = min(limit, len(sample) // 2)
    if limit < 2:
        return Comparison(1, False)
    sample, components = _without_wild_points(points, sample)
    limit = min(limit, len(sample) // 2)
    copies = copies[sample]
    points = points[sample]
    in_time = np.argsort(times[sample])
    draws = (_cloud_like(components, in_time, rng) for _ in range(CLOUDS))
    clouds = [_graph(cloud, copies) for cloud in draws]
    W = _graph(components, copies)
    # Only the leading run counts, and in noise that ends long before the limit.
    for count in sorted({min(FIRST_COUNT, limit), limit}):
        means, by_chance = _by_chance(clouds, count)
        observed = _log_eigenvalues(W, count)
        is_leading = np.logical_and.accumulate(observed < means)
        if not is_leading[-1]:
            break
    is_significant = bool((is_leading & (observed < by_chance)).any())
    # A true split holds on any scale. Of very many columns, a component has lost their skew.
    if is_significant and points.shape[1] <= LARGE:
        symmetric = _principal_components(without_skew(sparse.csr_array(points).toarray()))
        W = _graph(symmetric, copies)
        is_significant = bool((_log_eigenvalues(W, count) < by_chance).any())
        if not is_significant and count < limit:  # here any eigenvalue counts
            _, by_chance = _by_chance(clouds, limit)
            is_significant = bool((_log_eigenvalues(W, limit) < by_chance).any())
    return Comparison(1 + int(is_leading.sum()), is_significant)
