"""Give an answer the exact zeros and ties that its optimality conditions call for.

A row is *active* if its atom's prox stays put when its input is nudged: the row lies at a bound or
at a kink, with a multiplier to spare. The optimum meets the active rows exactly. So the answer is
moved the shortest way onto them, and an entry that they force to zero becomes zero. No threshold on
the entries is involved, so this holds at any scale of the data.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING

NUDGE = 1e-9  # relative: far above rounding, and far below a solve's error
ACCURACY = 1e-10  # of the least squares, relative to the rows' errors
MAX_STEPS = 500
VANISHED = 1e-6  # of the rows' errors: what is left of an entry that they fix at zero
LONGEST_MOVE = 100  # times the residual; a longer one shows that some rows are not active after all


def are_active(prox: Callable[[Array], Array], v: Array, unit: Array | float = 1.0) -> Array:
    """Flag the active rows, given a prox and its input, whose entries are of about this unit."""
    z = prox(v)
    nudge = NUDGE * (unit + np.abs(v)) * np.random.default_rng(0).uniform(0.5, 1, len(v))
    return np.asarray((prox(v + nudge) == z) & (prox(v - nudge) == z))


def onto_rows(
    x: Array, A: sparse.csr_array, target: Array, is_free: Array, residual: float
) -> Array:
    """Move x's free entries the shortest way to ``A x = target``. All are in units near 1."""
    single = np.flatnonzero(np.diff(A.indptr) == 1)
    columns = A.indices[A.indptr[single]]
    x = x.copy()
    x[columns] = target[single] / A.data[A.indptr[single]]
    is_free = is_free.copy()
    is_free[columns] = False

    errors = target - A @ x
    free = np.flatnonzero(is_free & (np.bincount(A.indices, minlength=len(x)) > 0))
    if not len(free):
        return x
    move = lsqr(A[:, free], errors, atol=ACCURACY, btol=ACCURACY, iter_lim=MAX_STEPS)[0]
    if np.abs(move).max() > LONGEST_MOVE * residual * max(np.abs(x).max(), 1.0):
        return x
    moved = x[free] + move
    has_vanished = np.abs(moved) <= VANISHED * np.abs(errors).max() + ROUNDING
    x[free] = np.where(has_vanished, 0.0, moved)
    return x
