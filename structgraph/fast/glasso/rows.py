"""Compiled linear algebra on a few rows of the dual matrix W: those of an active set A.

The set is the first `count` entries of `active`. Nothing here allocates.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined

RUN = 32  # entries of a sparse row that are skipped together if all are zero


@inlined
def _eliminate_four_rows(L: Array, first: int, last: int, columns: int) -> None:
    """Cholesky's ``L_ab = (K_ab - sum_k L_ak L_bk) / L_bb``, in an even number of columns b.

    The rows `first` to `last` meet two earlier rows at a time, so that each load serves several
    products. If they are fewer than four, the last one is repeated.
    """
    r0 = L[first]
    r1 = L[min(first + 1, last)]
    r2 = L[min(first + 2, last)]
    r3 = L[last]
    for b in range(0, columns, 2):
        u = L[b]
        v = L[b + 1]
        # Each line does the same to all four rows: s is their column b, and t the next.
        s0, s1, s2, s3 = r0[b], r1[b], r2[b], r3[b]
        t0, t1, t2, t3 = r0[b + 1], r1[b + 1], r2[b + 1], r3[b + 1]
        for k in range(b):
            x = u[k]
            y = v[k]
            c0, c1, c2, c3 = r0[k], r1[k], r2[k], r3[k]
            s0, s1, s2, s3 = s0 - c0 * x, s1 - c1 * x, s2 - c2 * x, s3 - c3 * x
            t0, t1, t2, t3 = t0 - c0 * y, t1 - c1 * y, t2 - c2 * y, t3 - c3 * y
        d = u[b]
        e = u[b] * v[b]  # column b's own term in the sum for the next
        f = v[b + 1]
        r0[b], r1[b], r2[b], r3[b] = s0 * d, s1 * d, s2 * d, s3 * d
        t0, t1, t2, t3 = t0 - s0 * e, t1 - s1 * e, t2 - s2 * e, t3 - s3 * e
        r0[b + 1], r1[b + 1], r2[b + 1], r3[b + 1] = t0 * f, t1 * f, t2 * f, t3 * f


@inlined
def _finish_row(L: Array, a: int, done: int) -> bool:
    """The same for row a alone, past `done` columns. Return whether its pivot is positive."""
    row = L[a]
    total = 0.0
    for b in range(done, a + 1):
        other = L[b]
        total = row[b]
        for k in range(b):
            total -= row[k] * other[k]
        row[b] = total * other[b] if b < a else 1 / np.sqrt(total)
    return total > 0


@inlined
def factor(
    W: Array, active: Array, first: int, count: int, L: Array, ridge: Array, t: float
) -> bool:
    """Factor ``K = W_AA + t Diag(ridge_A)`` as ``L L'``, given the rows of L before `first`.

    L's diagonal is kept inverted. Return whether K is positive definite.
    """
    for a in range(first, count):
        row = L[a]
        source = W[active[a]]
        for b in range(a + 1):
            row[b] = source[active[b]]
        row[a] += t * ridge[active[a]]
    is_definite = True
    for a in range(first, count, 4):
        last = min(a + 3, count - 1)
        paired = a - a % 2
        _eliminate_four_rows(L, a, last, paired)
        for c in range(a, last + 1):
            is_definite &= _finish_row(L, c, paired)
        if not is_definite:
            break
    return is_definite


@inlined
def solve(L: Array, rhs: Array, count: int, out: Array) -> None:
    """Solve ``L L' out = rhs``, forwards and then backwards."""
    for a in range(count):
        row = L[a]
        total = rhs[a]
        for k in range(a):
            total -= row[k] * out[k]
        out[a] = total * row[a]
    for a in range(count - 1, -1, -1):
        row = L[a]
        value = out[a] * row[a]
        out[a] = value
        for k in range(a):
            out[k] -= value * row[k]


@inlined
def combine(W: Array, active: Array, beta: Array, count: int, out: Array) -> None:
    """``out = beta' W_A``, four rows at a time."""
    for i in range(len(out)):
        out[i] = 0.0
    for a in range(0, count - 3, 4):
        r0, r1, r2, r3 = W[active[a]], W[active[a + 1]], W[active[a + 2]], W[active[a + 3]]
        b0, b1, b2, b3 = beta[a], beta[a + 1], beta[a + 2], beta[a + 3]
        for i in range(len(out)):
            out[i] += b0 * r0[i] + b1 * r1[i] + b2 * r2[i] + b3 * r3[i]
    for a in range(count - count % 4, count):
        r0 = W[active[a]]
        b0 = beta[a]
        for i in range(len(out)):
            out[i] += b0 * r0[i]


@inlined
def catch_up(W: Array, i: int, first: int, end: int) -> None:
    """Set ``W_ik = W_ki`` for the rows k from `first` to `end`, which are newer than row i."""
    for k in range(np.uintp(first), np.uintp(end)):
        W[np.uintp(i), k] = W[k, np.uintp(i)]


@inlined
def has_entries(row: Array) -> bool:
    """Whether any is not zero. With no early exit, this is tested in vectors."""
    count = 0
    for i in range(len(row)):
        count += row[i] != 0
    return count > 0


@inlined
def largest(sizes: Array) -> float:
    """The largest of numbers that are not negative, which overwrites the first.

    Their bits, read as integers, have the same order, and only integers are compared in vectors.
    """
    bits = sizes.view(np.int64)
    top = 0
    for i in range(len(bits)):
        top = max(top, bits[i])
    bits[0] = top
    return float(sizes[0])
