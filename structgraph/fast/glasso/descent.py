"""Nearly the best column j of the dual matrix W, by coordinate descent on its lasso.

With d neighbours among p nodes, a pass costs ``d p`` and a factorisation about ``d^3 / 3``. So a
dense column is tried this way first. Where its neighbours are strongly related the passes are slow,
and pivoting goes on from the signs that they have reached.
"""

from structgraph._util.jit import inlined
from structgraph.fast.glasso import rows
from structgraph.fast.glasso.bounds import high, low
from structgraph.fast.glasso.pivoting import Dual, Lasso

FEWEST_PASSES = 3  # that a column needs, however well conditioned it is


@inlined
def _affordable_steps(degree: int, p: int) -> int:
    """The steps along one coordinate that cost as much as a factorisation."""
    return degree**3 // (3 * p)


@inlined
def is_dense(degree: int, p: int) -> bool:
    """Whether a few passes over a column cost less than a factorisation."""
    return _affordable_steps(degree, p) > FEWEST_PASSES * degree


@inlined
def _list_active(dual: Dual, j: int, lasso: Lasso) -> int:
    """Copy the entries of beta that are not zero into `lasso`. Return their number."""
    count = 0
    for i in range(len(dual.W)):
        if dual.B[j, i] != 0:
            lasso.active[count] = i
            lasso.beta[count] = dual.B[j, i]
            count += 1
    return count


@inlined
def _pass(dual: Dual, j: int, lasso: Lasso, pending: int, slack: float) -> int:
    """Move each coefficient that is further than `slack` from its best. Return how many moved."""
    W = dual.W
    column = lasso.column
    n_steps = 0
    for i in range(len(W)):
        beta = dual.B[j, i]
        of_others = column[i] - beta
        within = min(max(of_others, low(dual.bounds, j, i)), high(dual.bounds, j, i))
        best = within - of_others
        step = best - beta
        has_wrong_sign = beta != 0 and beta * best <= 0  # which matters however small it is
        if (abs(step) > slack or has_wrong_sign) and i != j:
            dual.B[j, i] = best
            rows.catch_up(W, i, pending, j)
            for k in range(len(W)):
                column[k] += step * W[i, k]
            n_steps += 1
    return n_steps


@inlined
def descend(
    dual: Dual, j: int, lasso: Lasso, pending: int, slack: float, degree: int
) -> tuple[bool, int]:
    """As `solve_column`, but each entry may end up to `slack` from where it belongs.

    It gives up at the cost of factoring a column of this `degree`. W must have a unit diagonal.
    """
    count = _list_active(dual, j, lasso)
    for a in range(count):
        rows.catch_up(dual.W, lasso.active[a], pending, j)
    rows.combine(dual.W, lasso.active, lasso.beta, count, lasso.column)
    steps_left = _affordable_steps(degree, len(dual.W))
    n_steps = 1
    while n_steps and steps_left > 0:
        n_steps = _pass(dual, j, lasso, pending, slack)
        steps_left -= n_steps

    count = _list_active(dual, j, lasso)
    lasso.column[j] = 1.0
    variance = 1.0
    doubt = 0.0  # what the slack could hide of that variance
    for a in range(count):
        variance -= lasso.beta[a] * lasso.column[lasso.active[a]]
        doubt += 2 * slack * abs(lasso.beta[a])
    return n_steps == 0 and variance > doubt, count
