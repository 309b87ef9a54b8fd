"""Derivatives of ``-log gdet L(w)``.

With Sigma the inverse of the definite L, the gradient at edge e is minus its effective resistance
``b_e' Sigma b_e``, and the Hessian is ``(b_e' Sigma b_f)^2``.
"""

from collections.abc import Callable

import numpy as np

from structgraph.arrays import Array, inverse
from structgraph.determinant import LaplacianFactor
from structgraph.fast.jit import kernel
from structgraph.operators import Edges

LANES = 32  # rows are padded to this, so that vector loops have no remainder
SINGLE_PRECISION_RANGE = 1e3  # float32 serves while resistances are not far below Sigma
DENSE_SHARE = 0.3  # above this many edges per entry, matrix products beat passes over rows


@kernel
def _resistances(sigma: Array, head: Array, tail: Array) -> Array:
    diagonal, out = np.zeros(len(sigma)), np.zeros(len(head))
    for i in range(len(sigma)):
        diagonal[i] = sigma[i, i]
    for e in range(len(head)):
        i, j = head[e], tail[e]
        total = diagonal[i] + diagonal[j]
        out[e] = max(total - 2 * sigma[i, j], 1e-16 * total)
    return out


@kernel
def _hessian_product(work: Array, head: Array, tail: Array, v: Array) -> Array:
    """Two passes over rows of Sigma, O(edges * p), taking four neighbours at a time.

    `work` holds Sigma, ``L(v) Sigma`` and its transpose.
    """
    sigma, flow, turned = work[0], work[1], work[2]
    (p, width), m = sigma.shape, len(v)
    ends, degrees = np.zeros(p + 1, np.intp), np.zeros(p, v.dtype)
    for e in range(m):
        ends[head[e]] += v[e] != 0
        ends[tail[e]] += v[e] != 0
    for i in range(p):
        ends[i + 1] += ends[i]
    others, weights = np.zeros(ends[p] + 4, np.uintp), np.zeros(ends[p] + 4, v.dtype)
    for e in range(m):
        if v[e] != 0:
            for i, j in ((head[e], tail[e]), (tail[e], head[e])):
                ends[i] -= 1
                others[ends[i]], weights[ends[i]] = j, v[e]
                degrees[i] += v[e]
    zero = weights[ends[p]]
    for i in range(p):
        for k in range(width):
            flow[i, k] = degrees[i] * sigma[i, k]
        for n in range(ends[i], ends[i + 1], 4):
            left = ends[i + 1] - n
            a, b, c, d = others[n], others[n + 1], others[n + 2], others[n + 3]
            wa, wb = weights[n], weights[n + 1] if left > 1 else zero
            wc, wd = weights[n + 2] if left > 2 else zero, weights[n + 3] if left > 3 else zero
            for k in range(width):
                flow[i, k] -= (
                    wa * sigma[a, k] + wb * sigma[b, k] + wc * sigma[c, k] + wd * sigma[d, k]
                )
    for block in range(0, p - 3, 4):
        for k in range(p):
            turned[k, block], turned[k, block + 1] = flow[block, k], flow[block + 1, k]
            turned[k, block + 2], turned[k, block + 3] = flow[block + 2, k], flow[block + 3, k]
    for i in range(p - p % 4, p):
        for k in range(p):
            turned[k, i] = flow[i, k]
    for i in range(p):
        total = zero
        for k in range(width):
            total += sigma[i, k] * turned[i, k]
        degrees[i] = total
    result, e = np.zeros(m + 3), 0
    while e < m:
        i, run = head[e], 1
        while run < 4 and e + run < m and head[e + run] == i:
            run += 1
        a, b, c, d = (
            tail[e],
            tail[e + min(1, run - 1)],
            tail[e + min(2, run - 1)],
            tail[e + run - 1],
        )
        wa = wb = wc = wd = zero
        for k in range(width):
            wa += sigma[i, k] * turned[a, k]
            wb += sigma[i, k] * turned[b, k]
            wc += sigma[i, k] * turned[c, k]
            wd += sigma[i, k] * turned[d, k]
        result[e], result[e + 1] = (
            degrees[i] + degrees[a] - 2 * wa,
            degrees[i] + degrees[b] - 2 * wb,
        )
        result[e + 2] = degrees[i] + degrees[c] - 2 * wc
        result[e + 3] = degrees[i] + degrees[d] - 2 * wd
        e += run
    return result[:m]


def unsigned(edges: Edges) -> tuple[Array, Array]:
    """The edges' ends, viewed as the kernels take them."""
    return edges.head.view(np.uintp), edges.tail.view(np.uintp)


class DenseBarrier:
    """Works from the p x p inverse."""

    def __init__(self, factor: Array, edges: Edges) -> None:
        self.sigma = inverse(factor)
        self.resistances = _resistances(self.sigma, *unsigned(edges))

    def hessian(self, edges: Edges, resistances: Array) -> Callable[[Array], Array]:
        """The Hessian on some edges, as a function of the direction."""
        p, top = len(self.sigma), self.sigma.diagonal().max()
        narrow = top < SINGLE_PRECISION_RANGE * resistances.min()
        dtype = np.float32 if narrow else np.float64
        if len(edges) > DENSE_SHARE * p * p and p > LANES:
            dense = (self.sigma / top).astype(dtype)
            return lambda v: (
                top
                * edges.distances(dense @ edges.laplacian(top * v).astype(dtype) @ dense).astype(
                    float
                )
            )
        work = np.zeros((3, p, -(-p // LANES) * LANES), dtype)
        np.multiply(self.sigma, 1 / top, out=work[0, :, :p], casting="same_kind")
        head, tail = unsigned(edges)
        return lambda v: top * _hessian_product(work, head, tail, (top * v).astype(dtype))


class SchurBarrier:
    """Works from the q x q inverse on a bipartite graph's smaller side.

    With d the larger side's degrees and ``U = Diag(d)^-1 B``, the resistance between i and j is
    ``1/d_i + (U_i - e_j)' Sigma (U_i - e_j)``.
    """

    def __init__(self, factor: Array, shares: Array, degrees: Array, edges: Edges) -> None:
        large, _, row, column = edges.blocks
        self.shares, self.sigma = shares, inverse(factor)
        self.leak = 1 / np.where(degrees[large] > 0, degrees[large], np.inf)
        self.potentials = shares @ self.sigma
        energy = np.einsum("ij,ij->i", self.potentials, shares)
        inner = energy[:, None] - 2 * self.potentials + self.sigma.diagonal()
        self.resistances = (np.maximum(inner, 0.0) + self.leak[:, None])[row, column]

    def hessian(self, edges: Edges, resistances: Array) -> Callable[[Array], Array]:
        """The Hessian on some edges, as a function of the direction."""
        U, G, sigma, leak = self.shares, self.potentials, self.sigma, self.leak[:, None]
        _, _, row, column = edges.blocks
        index = row * U.shape[1] + column
        V, ones = np.zeros_like(U), np.ones((U.shape[1], 1))

        def product(v: Array) -> Array:
            V.reshape(-1)[index] = v
            d_degree = V @ ones
            moved = V - d_degree * U
            cross = (V + moved).T @ U / 2
            d_sigma = (
                sigma @ (cross + cross.T - np.diag(np.bincount(column, v, len(sigma)))) @ sigma
            )
            d_shares = moved * leak
            d_potentials = d_shares @ sigma + U @ d_sigma
            by_row = d_degree * leak**2 - (d_potentials * U + G * d_shares) @ ones
            return np.asarray((2 * d_potentials + by_row - d_sigma.diagonal()).take(index))

        return product


def barrier(factor: LaplacianFactor, edges: Edges) -> DenseBarrier | SchurBarrier:
    """Invert a factor, which is used up, and find the resistance of each edge."""
    assert factor.factor is not None
    if factor.shares is None:
        return DenseBarrier(factor.factor, edges)
    return SchurBarrier(factor.factor, factor.shares, factor.degrees, edges)
