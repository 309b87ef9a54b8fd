"""The minorants of ``-log gdet`` whose slopes are near its gradient at a point."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph.linalg import storage
from structgraph.linalg.dense import cholesky, log_determinant
from structgraph.modeling.spaces import Space

SMALL_HEIGHT = 1e-7  # per node: below this, the cheap bound on a height will do


def height_if_shrunk(space: Space, t: float) -> float:
    """The height at the point above the highest minorant whose slope is t times the gradient."""
    return float((len(space.nodes) - space.nullity) * (t - 1 - np.log(t)))


def height_if_tilted(space: Space, x: Array, tilt: Array) -> float:
    """The height at x above the highest minorant whose slope is the gradient less `tilt`.

    With E a symmetric matrix for which ``tr(E A) = tilt'x`` throughout the space, that height is
    the sum of ``e - log(1 + e)`` over the eigenvalues e of E A.
    """
    edges = space.edges
    p = len(space.nodes)
    # Both matrices are balanced by A's diagonal, which leaves those eigenvalues as they are.
    diagonal = space.diagonal(x)
    diagonal = np.where(diagonal > 0, diagonal, 1.0)
    scale = np.sqrt(diagonal)
    beside = scale[edges.head] * scale[edges.tail]
    on_nodes, on_edges = space.cost_entries(tilt)
    on_nodes = on_nodes * diagonal
    on_edges = on_edges * beside

    # Gershgorin's circles bound A's largest eigenvalue, in each of two similar forms.
    sizes = np.abs(space.weights(x))
    radius = min(edges.degrees(sizes / beside).max(), (edges.degrees(sizes) / diagonal).max())
    norm = (1 + radius) * float(np.sqrt(2 * on_edges @ on_edges + on_nodes @ on_nodes))
    cheap = float(-norm - np.log1p(-norm)) if norm < 1 else np.inf
    if cheap < SMALL_HEIGHT * p or (edges.is_sparse and storage.is_large(p)):
        return cheap

    values, vectors = np.linalg.eigh(space.matrix(x) / np.outer(scale, scale))
    root = vectors * np.sqrt(np.maximum(values, 0.0))
    product = root.T @ edges.symmetric(on_edges, on_nodes) @ root
    factor = cholesky(np.eye(p) + product) if np.isfinite(product).all() else None
    return np.inf if factor is None else float(product.trace()) - log_determinant(factor)
