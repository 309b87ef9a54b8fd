"""Products with a symmetric matrix D held as its entries on some edges, then its diagonal."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel
from structgraph.linalg.edges import Edges


@inlined
def _add_row(target: Array, factor: float, row: Array) -> None:
    for k in range(len(row)):
        target[k] += factor * row[k]


@inlined
def _dot(u: Array, v: Array, total: float) -> float:
    for k in range(len(u)):
        total += u[k] * v[k]
    return total


@kernel
def _times(head: Array, tail: Array, v: Array, M: Array) -> Array:
    m = len(head)
    out = np.empty_like(M)
    for i in range(len(M)):
        for k in range(M.shape[1]):
            out[i, k] = v[m + i] * M[i, k]
    for e in range(m):
        if v[e] != 0:
            _add_row(out[head[e]], v[e], M[tail[e]])
            _add_row(out[tail[e]], v[e], M[head[e]])
    return out


@kernel
def _sampled(head: Array, tail: Array, U: Array, V: Array) -> Array:
    m = len(head)
    out = np.empty(m + len(U))
    zero = np.zeros(1, U.dtype)[0]  # so that float32 is summed as float32
    for e in range(m):
        out[e] = _dot(U[head[e]], V[tail[e]], zero)
    for i in range(len(U)):
        out[m + i] = _dot(U[i], V[i], zero)
    return out


def times(edges: Edges, v: Array, M: Array) -> Array:
    """``D M``."""
    return _times(edges.head, edges.tail, v, M)


def sampled(edges: Edges, U: Array, V: Array) -> Array:
    """``U V'`` on the edges, and then on the diagonal."""
    return _sampled(edges.head, edges.tail, U, V)


def sandwich(edges: Edges, v: Array, P: Array) -> Array:
    """``P D P`` for a symmetric P, on the edges and then on the diagonal."""
    return sampled(edges, P, np.ascontiguousarray(times(edges, v, P).T))
