"""The best column j of the dual matrix W, given the others, by block principal pivoting.

That column is ``W beta``, where beta solves a lasso and is zero off an *active set* A:

    where beta_i > 0,   (W beta)_i is at its lower bound
    where beta_i < 0,   (W beta)_i is at its upper bound
    where beta_i = 0,   (W beta)_i is within its bounds

A guess at A and its signs makes the first two lines a linear system. An entry that then breaks its
line is a *fault*, and the next guess moves the faults into or out of A. The precision's column is
``-beta / (1 - beta'W beta)``. See "One column" in docs/maths/precision.md.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS
from structgraph._util.jit import inlined
from structgraph.fast.glasso import rows
from structgraph.fast.glasso.bounds import Bounds, high, low

MAX_PIVOTS = 200  # a few are usual, so this only ends a cycle that rounding has caused
CHANCES = 3  # swaps of all the faults that may leave no fewer, before they go one at a time
SLACK = 4 * EPS  # by which an entry of W, which is at most 1, may pass its bound
DIAGONAL_LAG = 1e-3  # relative; the next sweep takes up the rest
# From a poor start most entries are out of bounds, but few belong in A. While the faults are this
# many more than twice its size, only those above this share of the worst are admitted.
MANY_FAULTS = 8
NEAR_WORST = 0.7


class Dual(NamedTuple):
    """The dual problem and its iterate, on the scale where W has a unit diagonal.

    Attributes
    ----------
    W, bounds
        The matrix, and the bounds on each entry.
    B
        Row j is the last beta of column j.
    ridge
        Entry (i, j) of the precision has the ridge ``ridge[i] * ridge[j]``.
    diagonal
        The precision's diagonal, on which the effect of a ridge depends.
    has_fixed
        Whether any entry off the diagonal has equal bounds. Such an entry is always active.
    """

    W: Array
    bounds: Bounds
    B: Array
    ridge: Array
    diagonal: Array
    has_fixed: bool


class Lasso(NamedTuple):
    """Room for one column's lasso. Its size, `count`, is passed beside it.

    Attributes
    ----------
    active, bounds, beta, factor
        For each member of A: its node, the bound that it is held at, its coefficient, and its row
        of the Cholesky factor.
    signs, column, faults
        For each node: the sign guessed for beta, or 0 outside A; ``W beta``; and a number that is
        positive at a fault.
    """

    active: Array
    bounds: Array
    beta: Array
    factor: Array
    signs: Array
    column: Array
    faults: Array


@inlined
def _first_sign(dual: Dual, j: int, i: int) -> float:
    """That of the last beta, if it has a bound on that side. A fixed entry is always active."""
    beta = dual.B[j, i]
    if beta > 0 and low(dual.bounds, j, i) > -np.inf:
        return 1.0
    if beta < 0 and high(dual.bounds, j, i) < np.inf:
        return -1.0
    return 1.0 if low(dual.bounds, j, i) == high(dual.bounds, j, i) and i != j else 0.0


@inlined
def _first_guess(dual: Dual, j: int, lasso: Lasso) -> int:
    """Take A and its signs from the column's last beta. Return the size of A."""
    count = 0
    for i in range(len(lasso.signs)):
        lasso.signs[i] = 0.0
    for first in range(0, len(lasso.signs), rows.RUN):
        run = dual.B[j, first : first + rows.RUN]
        if not (dual.has_fixed or rows.has_entries(run)):
            continue
        for i in range(first, first + len(run)):
            if dual.has_fixed or dual.B[j, i] != 0:
                lasso.signs[i] = _first_sign(dual, j, i)
                lasso.active[count] = i
                count += lasso.signs[i] != 0
    return count


@inlined
def _try_guess(dual: Dual, j: int, lasso: Lasso, count: int, factored: int) -> bool:
    """Solve ``(W_AA + t R) beta = bounds``, and form ``W beta``. False if that is not definite.

    R holds the ridges of the entries (A, j), and t is the precision's entry (j, j). The first
    `factored` rows of the factor still hold.
    """
    for a in range(count):
        i = lasso.active[a]
        lasso.bounds[a] = low(dual.bounds, j, i) if lasso.signs[i] > 0 else high(dual.bounds, j, i)
    t = dual.diagonal[j] * dual.ridge[j]
    is_definite = rows.factor(dual.W, lasso.active, factored, count, lasso.factor, dual.ridge, t)
    if is_definite:
        rows.solve(lasso.factor, lasso.bounds, count, lasso.beta)
        rows.combine(dual.W, lasso.active, lasso.beta, count, lasso.column)
        lasso.column[j] = dual.W[j, j]
    return is_definite


@inlined
def _find_faults(dual: Dual, j: int, lasso: Lasso, count: int) -> int:
    """Mark how far each entry outside A is out of bounds, and each wrong sign in A. Count them."""
    for i in range(len(lasso.faults)):
        entry = lasso.column[i]
        excess = max(low(dual.bounds, j, i) - entry, entry - high(dual.bounds, j, i))
        lasso.faults[i] = excess - SLACK
    lasso.faults[j] = 0.0
    for a in range(count):
        i = lasso.active[a]
        has_room = low(dual.bounds, j, i) < high(dual.bounds, j, i)
        is_wrong = has_room and lasso.beta[a] * lasso.signs[i] < 0
        lasso.faults[i] = 1.0 if is_wrong else 0.0
    n_faults = 0
    for i in range(len(lasso.faults)):
        n_faults += lasso.faults[i] > 0
    return n_faults


@inlined
def _keep_last_fault(lasso: Lasso) -> None:
    """Murty's rule, which cannot cycle: swap only the fault of highest index."""
    last = len(lasso.faults) - 1
    while not lasso.faults[last] > 0:
        last -= 1
    for i in range(last):
        lasso.faults[i] = 0.0


@inlined
def _worst_outside(lasso: Lasso) -> float:
    """The furthest that an entry outside A is out of bounds."""
    worst = 0.0
    for i in range(len(lasso.faults)):
        if lasso.signs[i] == 0:
            worst = max(worst, lasso.faults[i])
    return worst


@inlined
def _drop_faults(lasso: Lasso, count: int) -> tuple[int, int]:
    """Take the wrong signs out of A. Return its size, and how many members kept their places."""
    kept = 0
    unmoved = count
    for a in range(count):
        i = lasso.active[a]
        if lasso.faults[i] > 0:
            lasso.signs[i] = 0.0
            lasso.faults[i] = 0.0
            unmoved = min(unmoved, a)
        else:
            lasso.active[kept] = i
            kept += 1
    return kept, unmoved


@inlined
def _admit_faults(dual: Dual, j: int, lasso: Lasso, count: int, threshold: float) -> int:
    """Put into A the entries that are out of bounds by more than a threshold. Return its size."""
    for i in range(len(lasso.faults)):
        if lasso.faults[i] > threshold:
            lasso.signs[i] = 1.0 if lasso.column[i] < low(dual.bounds, j, i) else -1.0
            lasso.active[count] = i
            count += 1
    return count


@inlined
def _update_diagonal(dual: Dual, j: int, lasso: Lasso, count: int) -> tuple[float, bool]:
    """Return ``W_jj - beta'W beta``, and whether the diagonal t was near enough to its inverse.

    That variance is ``s + t q``, with ``s = W_jj - beta'bounds`` and ``q = beta'R beta``. Under a
    ridge, t moves to the root of ``t (s + t q) = 1``. Repeating this contracts.
    """
    s = dual.W[j, j]
    q = 0.0
    for a in range(count):
        s -= lasso.beta[a] * lasso.bounds[a]
        q += lasso.beta[a] ** 2 * dual.ridge[lasso.active[a]] * dual.ridge[j]
    t = dual.diagonal[j]
    variance = s + t * q
    if q:
        root = np.sqrt(s**2 + 4 * q)
        dual.diagonal[j] = 2 / (s + root) if s > 0 else (root - s) / q / 2
    return variance, abs(dual.diagonal[j] - t) * q <= DIAGONAL_LAG * abs(variance)


@inlined
def solve_column(dual: Dual, j: int, lasso: Lasso, pending: int) -> tuple[bool, int]:
    """Fill `lasso` for column j. Return whether it keeps W definite, and the size of A.

    The rows of W from `pending` up to j have not yet been copied to their columns.
    """
    count = _first_guess(dual, j, lasso)
    factored = 0
    fewest = len(dual.W) + 1
    chances = CHANCES
    is_solved = False
    for _ in range(MAX_PIVOTS):
        for a in range(factored, count):
            rows.catch_up(dual.W, lasso.active[a], pending, j)
        if not _try_guess(dual, j, lasso, count, factored):
            break
        n_faults = _find_faults(dual, j, lasso, count)

        if n_faults == 0:
            variance, is_settled = _update_diagonal(dual, j, lasso, count)
            if is_settled:
                is_solved = variance > 0
                break
            factored = 0  # the diagonal has changed the system, so begin again
            fewest = len(dual.W) + 1
            continue

        chances = CHANCES if n_faults < fewest else chances - 1
        fewest = min(fewest, n_faults)
        threshold = 0.0
        if chances < 0:
            _keep_last_fault(lasso)
        elif n_faults > 2 * count + MANY_FAULTS:
            threshold = NEAR_WORST * _worst_outside(lasso)
        count, factored = _drop_faults(lasso, count)
        count = _admit_faults(dual, j, lasso, count, threshold)
    return is_solved, count
