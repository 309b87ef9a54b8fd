"""The log-det of a precision and its derivatives, from the whole inverse."""

from collections.abc import Callable
from functools import partial

import numpy as np

from structgraph._util.arrays import Array
from structgraph.fast.glasso.products import sandwich
from structgraph.linalg import storage
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.dense import cholesky, inverse, log_determinant
from structgraph.linalg.edges import Edges

SINGLE_PRECISION_RANGE = 1e3  # of a variance over the conditional one, up to which float32 serves


def _dense_sandwich(places: tuple[Array, Array], D: Array, P: Array, v: Array) -> Array:
    """As `sandwich`, by BLAS. D is room for the matrix of v, which has each entry twice."""
    upper, lower = places
    flat = D.ravel()
    flat[upper] = flat[lower] = v
    return np.asarray((P @ D @ P).ravel()[upper])


def _sparse_sandwich(edges: Edges, P: Array, v: Array) -> Array:
    return sandwich(edges, v, P)


class WholeLogDet:
    """``-log det A`` at one A. `value` is infinite unless A is definite."""

    def __init__(self, edges: Edges, x: Array) -> None:
        self.A = edges.symmetric(x[: len(edges)], x[len(edges) :])
        self.factor = cholesky(self.A.copy())
        self.value = np.inf if self.factor is None else -log_determinant(self.factor)

    def covariance(self, edges: Edges) -> Array:
        """The inverse on the edges, and then on the diagonal."""
        assert self.factor is not None
        self.W = inverse(self.factor)
        return np.append(edges.entries(self.W), self.W.diagonal())

    def hessian(self, edges: Edges) -> tuple[Product, Product]:
        """Minus the derivative of `covariance` along a direction, and about its inverse.

        Both matrices are brought to unit size, to suit float32.
        """
        p = edges.n_nodes
        scale = np.sqrt(self.W.diagonal())
        units = np.outer(scale, scale)
        A = self.A * units
        dtype = np.float32 if A.diagonal().max() < SINGLE_PRECISION_RANGE else np.float64
        unit = np.append(edges.entries(units), scale**2)
        between: Callable[[Array, Array], Array]
        if storage.sandwiches_densely(p, len(edges)):
            nodes = np.arange(p) * (p + 1)
            upper = np.append(edges.head * p + edges.tail, nodes)
            lower = np.append(edges.tail * p + edges.head, nodes)
            between = partial(_dense_sandwich, (upper, lower), np.zeros((p, p), dtype))
        else:
            between = partial(_sparse_sandwich, edges)

        def scaled(P: Array, factors: Array) -> Product:
            return lambda v: factors * between(P, (factors * v).astype(dtype))

        return scaled((self.W / units).astype(dtype), unit), scaled(A.astype(dtype), 1 / unit)
