"""A term's Hessian on the few entries of x that a step moves, in whichever way is cheapest."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.fast.glasso.products import sampled
from structgraph.fast.lagrangian.stars import WeightedRows
from structgraph.linalg import storage
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.curvature import Curvature, InEigenbasis, LowRank
from structgraph.linalg.edges import Edges
from structgraph.linalg.operators import Factored, Operator, compressed, on_columns


class Restricted(NamedTuple):
    """The product with a direction, and the sparse rows of most of it, if there are such."""

    product: Product
    rows: WeightedRows | None = None


def _between(matrix: Operator, middle: Product) -> Product:
    adjoint = matrix.T
    return lambda v: adjoint @ middle(matrix @ v)


def _on_few_entries(hessian: InEigenbasis, reached: Array) -> Product:
    """The map between the reached entries of a flattened matrix, which is never formed."""
    p = len(hessian.vectors)
    i, j = np.divmod(reached, p)
    D = sparse.csr_array((np.zeros(len(i), np.float32), j, np.searchsorted(i, np.arange(p + 1))))
    D.resize(p, p)
    pairs = Edges(p, i, j)
    single = hessian.in_single_precision()
    some = single.active_vectors

    def product(entries: Array) -> Array:
        D.data[:] = entries
        half = single.half(D @ some)
        return 2.0 * sampled(pairs, half, some)[: len(i)]  # x sees only the symmetric part

    return product


def restricted(matrix: Operator, hessian: Curvature, index: Array) -> Restricted:
    """``A' H A`` on some of A's columns."""
    matrix = on_columns(matrix, lambda columns: columns[:, index])
    if isinstance(matrix, Factored):
        curved = np.flatnonzero(hessian.diagonal) if isinstance(hessian, LowRank) else None
        written = None if curved is None else matrix.written_out(curved)
        if written is None:
            return Restricted(_between(matrix.in_single_precision(), hessian))
        assert isinstance(hessian, LowRank) and curved is not None
        matrix = written
        hessian = hessian.select(curved)
    few, reached = compressed(matrix)
    if isinstance(hessian, LowRank):
        hessian = hessian.select(reached)
        return Restricted(_between(few, hessian), WeightedRows(few, hessian.diagonal))
    p = len(hessian.vectors)
    if matrix.shape[0] == p * p and not storage.sandwiches_densely(p, len(reached) // 2):
        return Restricted(_between(few, _on_few_entries(hessian, reached)))
    return Restricted(_between(matrix, hessian))
