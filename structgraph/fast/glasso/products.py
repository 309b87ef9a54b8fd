"""Products with a symmetric matrix D held as its entries on some edges, then its diagonal."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.linalg.edges import Edges


@kernel
def _times(head: Array, tail: Array, v: Array, M: Array) -> Array:
    out, m = np.empty_like(M), len(head)
    for i in range(len(M)):
        for k in range(M.shape[1]):
            out[i, k] = v[m + i] * M[i, k]
    for e in range(m):
        entry, a, b, to_a, to_b = v[e], M[head[e]], M[tail[e]], out[head[e]], out[tail[e]]
        if entry != 0:
            for k in range(len(a)):
                to_a[k] += entry * b[k]
            for k in range(len(a)):
                to_b[k] += entry * a[k]
    return out


@kernel
def _sampled(head: Array, tail: Array, U: Array, V: Array) -> Array:
    m = len(head)
    out, zero = np.empty(m + len(U)), np.zeros(1, U.dtype)[0]
    for e in range(len(out)):
        u, v, total = U[head[e] if e < m else e - m], V[tail[e] if e < m else e - m], zero
        for k in range(len(u)):
            total += u[k] * v[k]
        out[e] = total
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
