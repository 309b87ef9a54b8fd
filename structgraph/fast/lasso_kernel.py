"""Exact column updates for the graphical lasso's dual."""

import numpy as np

from structgraph.arrays import Array
from structgraph.fast.jit import kernel

MAX_PIVOTS = 200
SLACK = 1e-15  # on the unit-diagonal scale


@kernel
def _solve_active(
    W: Array, active: Array, rhs: Array, first: int, count: int, L: Array, out: Array
) -> bool:
    """Solve on the active set by Cholesky. The factor's rows before `first` are still good."""
    for a in range(first, count):
        row, source = L[a], W[active[a]]
        for b in range(a + 1):
            other, total = L[b], source[active[b]]
            for k in range(b):
                total -= row[k] * other[k]
            if b < a:
                row[b] = total * other[b]
            elif total > 0:
                row[a] = 1 / np.sqrt(total)  # the diagonal is kept inverted
            else:
                return False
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
    return True


@kernel
def update_columns(
    W: Array, B: Array, lower: Array, upper: Array, begin: int, end: int, L: Array
) -> float:
    """Maximise log det W over each column in turn, within its bounds; return the largest change.

    Column j is ``W B[j]``, where B[j] solves a lasso. Block principal pivoting finds it: swap all
    the entries that break optimality, or only the last one when that stops helping.
    """
    p, change = len(W), 0.0
    active, side = np.zeros(p, np.intp), np.zeros(p)
    rhs, beta, column, excess = np.zeros(p), np.zeros(p), np.zeros(p), np.zeros(p)
    for j in range(begin, end):
        low, high, count = lower[j], upper[j], 0
        for i in range(p):
            value = B[j, i]
            held = (value > 0 and low[i] > -np.inf) or (value < 0 and high[i] < np.inf)
            side[i] = np.sign(value) if held else 1.0 * (low[i] == high[i] and i != j)
            if side[i] != 0:
                active[count] = i
                count += 1
        first, fewest, chances, solved = 0, p + 1, 3, False
        for _ in range(MAX_PIVOTS):
            for a in range(count):
                rhs[a] = low[active[a]] if side[active[a]] > 0 else high[active[a]]
            if not _solve_active(W, active, rhs, first, count, L, beta):
                break
            for i in range(p):
                column[i] = 0.0
            for a in range(count):
                source, value = W[active[a]], beta[a]
                for i in range(p):
                    column[i] += value * source[i]
            for i in range(p):
                excess[i] = max(low[i] - column[i], column[i] - high[i]) - SLACK
            excess[j] = 0.0
            for a in range(count):
                i = active[a]
                excess[i] = 1.0 * (beta[a] * side[i] < 0 and low[i] < high[i])
            faults, last, worst = 0, 0, 0.0
            for i in range(p):
                if excess[i] > 0:
                    faults, last = faults + 1, i
                    worst = max(worst, excess[i] * (side[i] == 0))
            solved = faults == 0
            if solved:
                break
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
        explained = 0.0
        for a in range(count):
            explained += beta[a] * rhs[a]
        if solved and explained < W[j, j]:
            column[j] = W[j, j]
            for i in range(p):
                change = max(change, abs(column[i] - W[j, i]))
                W[i, j] = W[j, i] = column[i]
                B[j, i] = 0.0
            for a in range(count):
                B[j, active[a]] = beta[a]
            B[j, j] = 0.0
    return change
