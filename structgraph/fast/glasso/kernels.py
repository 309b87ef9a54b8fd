"""Exact column updates for the graphical lasso's dual."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel

MAX_PIVOTS = 200
PENDING = 32  # columns that are written together
DIAGONAL_LAG = 1e-3  # relative; the next sweep takes up the rest
SLACK = 1e-15  # on the unit-diagonal scale


@kernel
def _factor_active(
    W: Array, active: Array, first: int, count: int, L: Array, ridge: Array, t: float
) -> bool:
    """Factor ``W + t Diag(ridge)`` on the active set, given the rows before `first`.

    Four rows meet two earlier ones at a time, so that each load serves several products.
    """
    for a in range(first, count):
        row, source = L[a], W[active[a]]
        for b in range(a + 1):
            row[b] = source[active[b]]
        row[a] += t * ridge[active[a]]
    for a in range(first, count, 4):
        last, paired = min(a + 3, count - 1), a - a % 2
        r0, r1, r2, r3 = L[a], L[min(a + 1, last)], L[min(a + 2, last)], L[last]
        for b in range(0, paired, 2):
            u, v = L[b], L[b + 1]
            s0, s1, s2, s3 = r0[b], r1[b], r2[b], r3[b]
            t0, t1, t2, t3 = r0[b + 1], r1[b + 1], r2[b + 1], r3[b + 1]
            for k in range(b):
                x, y, c0, c1, c2, c3 = u[k], v[k], r0[k], r1[k], r2[k], r3[k]
                s0, s1, s2, s3 = s0 - c0 * x, s1 - c1 * x, s2 - c2 * x, s3 - c3 * x
                t0, t1, t2, t3 = t0 - c0 * y, t1 - c1 * y, t2 - c2 * y, t3 - c3 * y
            d, e, f = u[b], u[b] * v[b], v[b + 1]
            r0[b], r1[b], r2[b], r3[b] = s0 * d, s1 * d, s2 * d, s3 * d
            r0[b + 1], r1[b + 1] = (t0 - s0 * e) * f, (t1 - s1 * e) * f
            r2[b + 1], r3[b + 1] = (t2 - s2 * e) * f, (t3 - s3 * e) * f
        for c in range(a, last + 1):
            row = L[c]
            for b in range(paired, c + 1):
                other, total = L[b], row[b]
                for k in range(b):
                    total -= row[k] * other[k]
                if b < c:
                    row[b] = total * other[b]
                elif total > 0:
                    row[c] = 1 / np.sqrt(total)  # the diagonal is kept inverted
                else:
                    return False
    return True


@kernel
def _solve_factored(L: Array, rhs: Array, count: int, out: Array) -> None:
    for a in range(count):
        row, total = L[a], rhs[a]
        for k in range(a):
            total -= row[k] * out[k]
        out[a] = total * row[a]
    for a in range(count - 1, -1, -1):
        row, value = L[a], out[a] * L[a, a]
        out[a] = value
        for k in range(a):
            out[k] -= value * row[k]


@kernel
def _mix_rows(W: Array, active: Array, beta: Array, count: int, out: Array) -> None:
    """Sum the active rows of W, weighted by beta, four at a time."""
    for i in range(len(out)):
        out[i] = 0.0
    for a in range(0, count - 3, 4):
        r0, r1, r2, r3 = W[active[a]], W[active[a + 1]], W[active[a + 2]], W[active[a + 3]]
        b0, b1, b2, b3 = beta[a], beta[a + 1], beta[a + 2], beta[a + 3]
        for i in range(len(out)):
            out[i] += b0 * r0[i] + b1 * r1[i] + b2 * r2[i] + b3 * r3[i]
    for a in range(count - count % 4, count):
        r0, b0 = W[active[a]], beta[a]
        for i in range(len(out)):
            out[i] += b0 * r0[i]


@inlined
def _catch_up(W: Array, i: int, first: int, end: int) -> None:
    """Copy row i's entries from some rows that are newer. Whole columns are slow to write."""
    for k in range(np.uintp(first), np.uintp(end)):
        W[np.uintp(i), k] = W[k, np.uintp(i)]


@inlined
def _largest(sizes: Array) -> float:
    """The largest of numbers that are not negative. Their bits, as integers, compare in vectors."""
    bits, top = sizes.view(np.int64), 0
    for i in range(len(bits)):
        top = max(top, bits[i])
    bits[0] = top
    return float(sizes[0])


@kernel
def sparse_slope(
    W: Array, lower: Array, upper: Array, starts: Array, others: Array, theta: Array
) -> tuple[float, float, float]:
    """For a sparse precision, given by rows, bound its slope without inverting it.

    Return the largest entry of ``theta W - I``, the largest row sum of abs(W), and how far W is
    from the bounds that the precision's signs call for.
    """
    error, norm, miss, row = 0.0, 0.0, 0.0, np.empty(len(W))
    for j in range(len(W)):
        own, total = slice(starts[j], starts[j + 1]), 0.0
        for i, entry in zip(others[own], theta[own]):  # noqa: B905
            miss = max(miss, abs(W[j, i] - (upper[j, i] if entry > 0 else lower[j, i])))
        _mix_rows(W, others[own], theta[own], starts[j + 1] - starts[j], row)
        row[j] -= 1.0
        for i in range(len(W)):
            outside = max(lower[j, i] - W[j, i], W[j, i] - upper[j, i], 0.0)
            row[i], total = abs(row[i]) + outside, total + abs(W[j, i])
        error, norm = max(error, _largest(row)), max(norm, total)
    return error, norm, miss


@kernel
def update_columns(
    W: Array,
    B: Array,
    lower: Array,
    upper: Array,
    ridge: Array,
    diagonal: Array,
    begin: int,
    end: int,
    L: Array,
    has_fixed: bool,
    overshoot: float,
) -> tuple[float, bool]:
    """Maximise log det W over each column in turn, within its bounds.

    Return the largest change, and whether any column had no solution. Each column goes
    past its maximum by the share `overshoot` of its step (successive over-relaxation).

    Column j is ``W B[j]``, where B[j] solves a lasso. Block principal pivoting finds it: swap all
    the entries that break optimality, or only the last one when that stops helping.

    Entry (i, j) has the ridge ``ridge[i] * ridge[j]``. Its effect on the lasso depends on the
    precision's `diagonal`, which is updated in place.
    """
    p, change, failed, pending = len(W), 0.0, False, begin
    active, before, side = np.zeros(p, np.intp), np.zeros(p, np.intp), np.zeros(p)
    rhs, beta, column, excess = np.zeros(p), np.zeros(p), np.zeros(p), np.zeros(p)
    for j in range(begin, end):
        low, high, own, count = lower[j], upper[j], B[j], 0
        side[:], earlier = 0.0, 0
        for i in range(p):
            if own[i] != 0 or (has_fixed and low[i] == high[i] and i != j):
                held = (own[i] > 0 and low[i] > -np.inf) or (own[i] < 0 and high[i] < np.inf)
                side[i] = np.sign(own[i]) if held else 1.0 * (low[i] == high[i])
                active[count], before[earlier] = i, i
                count, earlier = count + (side[i] != 0), earlier + 1
        first, fewest, chances, solved, left = 0, p + 1, 3, False, 0.0
        for _ in range(MAX_PIVOTS):
            for a in range(count):
                rhs[a] = low[active[a]] if side[active[a]] > 0 else high[active[a]]
            for a in range(first, count):
                _catch_up(W, active[a], pending, j)
            if not _factor_active(W, active, first, count, L, ridge, diagonal[j] * ridge[j]):
                break
            _solve_factored(L, rhs, count, beta)
            _mix_rows(W, active, beta, count, column)
            column[j], faults = W[j, j], 0
            for i in range(p):
                excess[i] = max(low[i] - column[i], column[i] - high[i]) - SLACK
            excess[j] = 0.0
            for a in range(count):
                i = active[a]
                excess[i] = 1.0 * (beta[a] * side[i] < 0 and low[i] < high[i])
            for i in range(p):
                faults += excess[i] > 0
            if faults == 0:
                slack, squares, t = W[j, j], 0.0, diagonal[j]
                for a in range(count):
                    slack -= beta[a] * rhs[a]
                    squares += beta[a] ** 2 * ridge[active[a]] * ridge[j]
                left = slack + t * squares
                if squares:  # solve t (slack + t squares) = 1, which contracts
                    root = np.sqrt(slack**2 + 4 * squares)
                    diagonal[j] = 2 / (slack + root) if slack > 0 else (root - slack) / squares / 2
                solved = abs(diagonal[j] - t) * squares <= DIAGONAL_LAG * abs(left)
                if solved:
                    break
                first, fewest, chances = 0, p + 1, 3
                continue
            last, worst = 0, 0.0
            for i in range(p):
                if excess[i] > 0:
                    last, worst = i, max(worst, excess[i] * (side[i] == 0))
            chances = 3 if faults < fewest else chances - 1
            fewest = min(fewest, faults)
            kept, first = 0, count
            for a in range(count):
                i = active[a]
                if excess[i] > 0 and (chances >= 0 or i == last):
                    side[i], excess[i], first = 0.0, 0.0, min(first, a)
                else:
                    active[kept] = i
                    kept += 1
            # From a poor start most entries are out of bounds, but few belong in the set.
            bar = 0.7 * worst if faults > 2 * count + 8 else 0.0
            count = kept
            for i in range(p):
                if side[i] == 0 and (
                    excess[i] > bar if chances >= 0 else excess[i] > 0 and i == last
                ):
                    side[i] = 1.0 if column[i] < low[i] else -1.0
                    active[count] = i
                    count += 1
        _catch_up(W, j, pending, j)
        if solved and left > 0:
            row = W[j]
            for i in range(p):
                step = column[i] - row[i]
                excess[i], row[i] = abs(step), column[i] + overshoot * step
            for a in range(earlier):
                own[before[a]] = 0.0
            change = max(change, _largest(excess))
            for a in range(count):
                own[active[a]] = beta[a]
            for i in range(pending, j):
                W[i, j] = row[i]
        else:
            failed = True
        if j + 1 - pending == PENDING or j + 1 == end:
            for i in range(p):
                _catch_up(W, i, pending, j + 1)
            pending = j + 1
    return change, failed


@kernel
def least_share(C: Array, lower: Array, upper: Array) -> float:
    """The least t for which ``t C`` and ``2 C - t C`` are within bounds off the diagonal."""
    share, row = 0.0, np.empty(len(C))
    for j in range(len(C)):
        for i in range(len(C)):
            room = min(upper[j, i] - C[j, i], C[j, i] - lower[j, i])
            row[i] = max(1 - room / (abs(C[j, i]) + 1e-300), 0.0)
        row[j] = 0.0
        share = max(share, _largest(row))
    return share
