"""Bound how far a precision with hidden nodes is from the optimum.

The slope on the low-rank part must be semidefinite, or that part could grow for ever. So the other
terms' slopes are shrunk until it is, which makes this gap of first order.
"""

from collections.abc import Callable

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import Atom, separable_prox
from structgraph.linalg.dense import cholesky, inverse, log_determinant
from structgraph.modeling.latent import LatentSpace

LONG_STEP = 1e9  # times an entry over its slope: the prox then moves a slope only as far as it must
SHRINKAGES = (1 - 1e-11, *(1 - 10.0 ** np.arange(-9, 0)), 0.5, 0.1, 0.0)


def latent_gap(
    space: LatentSpace,
    x: Array,
    on_edges: list[Atom],
    others: Callable[[float], tuple[Array, float]],
) -> float:
    """`others(t)` is the slope and the height of the other terms, with multipliers shrunk by t."""
    theta, Z, hidden = space.precision(x), space.low_rank(x), space.low_rank_space
    if (factor := cholesky(theta.copy())) is None:
        return np.inf
    log_det, sigma = log_determinant(factor), inverse(factor)
    edges, w, scale = space.edges, space.weights(x), np.sqrt(sigma.diagonal())
    step = LONG_STEP / (scale[edges.head] * scale[edges.tail]) ** 2
    for t in SHRINKAGES:
        slope, height = others(t)
        of_Z = slope[space.sparse_size :]
        T = -hidden.edges.symmetric(hidden.weights(of_Z) / 2, hidden.diagonal(of_Z))
        W = T + t * (sigma - T)
        v = w + step * (2 * edges.entries(W) - space.weights(slope))
        touching = separable_prox(on_edges, v, step)
        y = (v - touching) / step
        height += sum(a.value(w) - a.value(touching) for a in on_edges) - float(y @ (w - touching))
        W[edges.head, edges.tail] = W[edges.tail, edges.head] = (space.weights(slope) + y) / 2
        np.fill_diagonal(W, space.diagonal(slope))
        if cholesky(W - T) is not None and (factor := cholesky(W.copy())) is not None:
            of_log_det = np.vdot(W, theta) - log_determinant(factor) - log_det - len(W)
            return float(height + of_log_det + np.vdot(W - T, Z))
    return np.inf
