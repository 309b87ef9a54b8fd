"""Block coordinate ascent on ``log det W``: each column in turn goes to its best within bounds.

W is stored by rows, so a column is slow to write. A new column is therefore written as a row, and
is *pending* until several are copied across together. A row that is needed sooner catches up alone.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel
from structgraph.fast.glasso import rows
from structgraph.fast.glasso.descent import descend, is_dense
from structgraph.fast.glasso.pivoting import Dual, Lasso, solve_column

PENDING = 16  # columns that are written together, which fill a few cache lines of each row


@inlined
def _move_row(W: Array, j: int, column: Array, overshoot: float, steps: Array) -> float:
    """``W_j = column + overshoot (column - W_j)``. Return the largest entry of that difference."""
    for i in range(len(column)):
        step = column[i] - W[j, i]
        steps[i] = abs(step)
        W[j, i] = column[i] + overshoot * step
    return rows.largest(steps)


@inlined
def _keep_beta(B: Array, j: int, lasso: Lasso, count: int) -> None:
    for first in range(0, len(B), rows.RUN):
        run = B[j, first : first + rows.RUN]
        if rows.has_entries(run):  # a store would have all of a sparse row written back to memory
            for i in range(len(run)):
                run[i] = 0.0
    for a in range(count):
        B[j, lasso.active[a]] = lasso.beta[a]


@kernel
def update_columns(
    dual: Dual, begin: int, end: int, overshoot: float, slack: float, factor: Array
) -> tuple[float, int]:
    """Update some columns. Return the largest change, and the sum of their degrees.

    Each goes past its best by the share `overshoot` of its step (successive over-relaxation).
    A dense one may be left up to `slack` from its best. `factor` is room for a p x p matrix.
    """
    W = dual.W
    p = len(W)
    lasso = Lasso(
        active=np.zeros(p, np.intp),
        bounds=np.zeros(p),
        beta=np.zeros(p),
        factor=factor,
        signs=np.zeros(p),
        column=np.zeros(p),
        faults=np.zeros(p),
    )
    change = 0.0
    count = 0  # the last column's degree, which is the guess for the next
    degrees = 0
    for pending in range(begin, end, PENDING):
        last = min(pending + PENDING, end)
        for j in range(pending, last):
            is_solved = False
            if slack > 0 and is_dense(count, p):
                is_solved, count = descend(dual, j, lasso, pending, slack, count)
            if not is_solved:
                is_solved, count = solve_column(dual, j, lasso, pending)
            degrees += count
            rows.catch_up(W, j, pending, j)
            if is_solved:
                change = max(change, _move_row(W, j, lasso.column, overshoot, lasso.faults))
                _keep_beta(dual.B, j, lasso, count)
                for i in range(pending, j):  # the pending rows must stay the newest
                    W[i, j] = W[j, i]
        for i in range(p):
            rows.catch_up(W, i, pending, last)
    return change, degrees
