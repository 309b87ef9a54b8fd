"""Products with the Hessian of ``-log gdet L(w)`` whose cost follows the number of edges."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel

SPARE = 4  # entries past the end of a list, so that it can be read or written four at a time


def neighbour_lists(
    head: Array, tail: Array, v: Array, p: int
) -> tuple[Array, Array, Array, Array]:
    """L(v) by rows: where each begins, the neighbours, their weights, and the degrees."""
    ends = np.zeros(p + 1, np.intp)
    others = np.zeros(2 * len(v) + SPARE, np.uintp)
    weights = np.zeros(2 * len(v) + SPARE, v.dtype)
    degrees = np.zeros(p, v.dtype)
    _fill_lists(head, tail, v, ends, others, weights, degrees)
    return ends, others, weights, degrees


@kernel
def _fill_lists(
    head: Array, tail: Array, v: Array, ends: Array, others: Array, weights: Array, degrees: Array
) -> None:
    m = len(v)
    p = len(degrees)
    for e in range(m):
        ends[head[e]] += v[e] != 0
        ends[tail[e]] += v[e] != 0
    for i in range(p):
        ends[i + 1] += ends[i]
    for e in range(m):
        if v[e] != 0:
            for i, j in ((head[e], tail[e]), (tail[e], head[e])):
                ends[i] -= 1
                others[ends[i]] = j
                weights[ends[i]] = v[e]
                degrees[i] += v[e]


@inlined
def _transpose(source: Array, target: Array, rows: int, columns: int) -> None:
    """Four rows at a time, so that each write to the target fills more of a cache line."""
    for i in range(0, rows - 3, 4):
        for k in range(columns):
            target[k, i], target[k, i + 1] = source[i, k], source[i + 1, k]
            target[k, i + 2], target[k, i + 3] = source[i + 2, k], source[i + 3, k]
    for i in range(rows - rows % 4, rows):
        for k in range(columns):
            target[k, i] = source[i, k]


@kernel
def multiply_panels(
    work: Array, ends: Array, others: Array, weights: Array, degrees: Array, first: int, end: int
) -> None:
    """The first pass of a product, O(edges * p), which takes four neighbours at a time.

    `work` holds Sigma, ``L(v) Sigma`` and its transpose, each cut into panels of columns that
    fit in the cache. This fills the last two from some of Sigma's panels.
    """
    _, panels, p, width = work.shape
    zero = weights[ends[-1]]  # a spare entry, which has the right type
    for panel in range(first, end):
        sigma = work[0, panel]
        flow = work[1, panel]
        for i in range(p):
            for k in range(width):
                flow[i, k] = degrees[i] * sigma[i, k]
            for n in range(ends[i], ends[i + 1], 4):
                left = ends[i + 1] - n
                a, b, c, d = others[n], others[n + 1], others[n + 2], others[n + 3]
                wa = weights[n]
                wb = weights[n + 1] if left > 1 else zero
                wc = weights[n + 2] if left > 2 else zero
                wd = weights[n + 3] if left > 3 else zero
                for k in range(width):
                    pair = wa * sigma[a, k] + wb * sigma[b, k]
                    flow[i, k] -= pair + wc * sigma[c, k] + wd * sigma[d, k]
        columns = min(width, p - panel * width)
        for other in range(panels):
            rows = min(width, p - other * width)
            _transpose(flow[other * width :], work[2, other, panel * width :], rows, columns)


@kernel
def sample_panels(
    work: Array, head: Array, tail: Array, results: Array, first: int, end: int
) -> None:
    """The second pass: each panel's part of the product, in its own row of `results`.

    With ``K = Sigma L(v) Sigma``, that is ``K_ii + K_jj - 2 K_ij`` at each edge. Up to four edges
    with the same head are taken at a time.
    """
    _, _, p, width = work.shape
    m = len(head)
    zero = np.zeros(1, work.dtype)[0]
    diagonal = np.zeros(p)
    for panel in range(first, end):
        sigma = work[0, panel]
        turned = work[2, panel]
        result = results[panel]
        for i in range(p):
            total = zero
            for k in range(width):
                total += sigma[i, k] * turned[i, k]
            diagonal[i] = total
        e = 0
        while e < m:
            i = head[e]
            run = 1
            while run < 4 and e + run < m and head[e + run] == i:
                run += 1
            last = e + run - 1
            a, b, c, d = tail[e], tail[min(e + 1, last)], tail[min(e + 2, last)], tail[last]
            wa = wb = wc = wd = zero
            for k in range(width):
                wa += sigma[i, k] * turned[a, k]
                wb += sigma[i, k] * turned[b, k]
                wc += sigma[i, k] * turned[c, k]
                wd += sigma[i, k] * turned[d, k]
            result[e], result[e + 1], result[e + 2], result[e + 3] = wa, wb, wc, wd
            e += run
        for e in range(m):
            result[e] = diagonal[head[e]] + diagonal[tail[e]] - 2 * result[e]


@kernel
def schur_change(starts: Array, column: Array, u: Array, v: Array, q: int) -> Array:
    """The derivative of the Schur complement along v. Row i's edges begin at ``starts[i]``."""
    change = np.zeros((q, q))
    for i in range(len(starts) - 1):
        total = 0.0
        for e in range(starts[i], starts[i + 1]):
            total += v[e]
        for e in range(starts[i], starts[i + 1]):
            change[column[e], column[e]] += v[e]
            for f in range(starts[i], starts[i + 1]):
                change[column[e], column[f]] -= v[e] * u[f] + u[e] * (v[f] - total * u[f])
    return change


@kernel
def schur_product(
    starts: Array,
    column: Array,
    u: Array,
    v: Array,
    inverse_degrees: Array,
    sigma: Array,
    d_sigma: Array,
) -> Array:
    """Minus the derivative of the resistances along v, given that of Sigma."""
    result = np.zeros(len(v))
    for i in range(len(starts) - 1):
        total = shared = 0.0
        for e in range(starts[i], starts[i + 1]):
            total += v[e]
        for e in range(starts[i], starts[i + 1]):
            j = column[e]
            by_shares = by_sigma = 0.0
            for f in range(starts[i], starts[i + 1]):
                by_shares += (v[f] - total * u[f]) * inverse_degrees[i] * sigma[j, column[f]]
                by_sigma += u[f] * d_sigma[j, column[f]]
            result[e] = 2 * (by_shares + by_sigma) - d_sigma[j, j]
            shared += u[e] * (2 * by_shares + by_sigma)
        for e in range(starts[i], starts[i + 1]):
            result[e] += total * inverse_degrees[i] ** 2 - shared
    return result
