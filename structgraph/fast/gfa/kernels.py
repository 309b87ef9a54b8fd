"""The compiled passes of the factored GFA solver. On small matrices they spare NumPy's overhead.

Only M's upper triangle is read. Entry (i, j) of M and of its sparse copy V differ at the penalty
parameter ``1 / (slack[i] + slack[j])``, with the multiplier Y_ij. An entry v of V costs

    (l1_ij + level) |v| + up max(v, 0) + ridge v^2,

where `level` is the budget's multiplier, and a single row of `l1` stands for every row.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.variables.factor import coupled_eigenvalues

SETTLED = 1e-5  # a relative step of Newton's method, whose error is then about its square
NEWTON_STEPS = 100  # the equation is piecewise linear, so a few are usual


_coupled_eigenvalues = kernel(coupled_eigenvalues)


@kernel
def eigenvalue_terms(mu: Array, Q: Array, rank: int, tau: float, excess: Array, K: Array) -> float:
    """Return their value, for ``B'B = Q Diag(mu) Q'``.

    Fill in each mu's excess over Lambda's eigenvalue, and the K for which their gradient in B is
    ``2 B K``.
    """
    k = len(mu)
    coupled = _coupled_eigenvalues(mu[k - rank :], tau)
    excess[:] = mu
    value = 0.0
    for a in range(rank):
        excess[k - rank + a] -= coupled[a]
        value -= np.log1p(coupled[a])
    K[:] = 0.0
    for a in range(k):
        value += tau / 2 * excess[a] ** 2
        for i in range(k):
            for j in range(k):
                K[i, j] += tau * excess[a] * Q[i, a] * Q[j, a]
    return value


@kernel
def scale_terms(table: Array, energy: Array, in_B: Array, gradient: Array) -> float:
    """Return the trace less the scales' log-det. Fill in the gradient, given half of that in B."""
    p, k = in_B.shape
    value = 0.0
    for i in range(p):
        value += energy[i] - 2 * table[i, 0]
        gradient[i, 0] = 2 * (energy[i] - 1)
        for a in range(k):
            gradient[i, a + 1] = 2 * in_B[i, a]
    return value


@kernel
def gradient_sizes(table: Array) -> tuple[float, float]:
    """The largest size in the first column, and the sum of squares in the others."""
    largest = squares = 0.0
    for row in table:
        largest = max(largest, abs(row[0]))
        for a in range(1, len(row)):
            squares += row[a] ** 2
    return largest, squares


@kernel
def times_blocks(blocks: Array, rows: Array) -> None:
    """Multiply the first entries of each row by its own block, in place."""
    size = blocks.shape[1]
    product = np.empty(size, rows.dtype)
    for n in range(len(rows)):
        product[:] = 0
        for j in range(size):
            for i in range(size):
                product[i] += blocks[n, j, i] * rows[n, j]
        for i in range(size):
            rows[n, i] = product[i]


@kernel
def budget_level(
    M: Array, Y: Array, l1: Array, up: float, ridge: float, slack: Array, total: float, level: float
) -> float:
    """Find the multiplier at which V's upper triangle sums to `total`, from the last one.

    While the same entries are not zero, that sum is ``above - rate * level``.
    """
    last_rate = -1.0
    for _ in range(NEWTON_STEPS):
        above = rate = 0.0
        for i in range(len(M) - 1):
            m = M[i, i + 1 :]
            y = Y[i, i + 1 :]
            limit = l1[i % len(l1), i + 1 :]
            row_slack = slack[i]
            slacks = slack[i + 1 :]
            for j in range(len(m)):
                step = row_slack + slacks[j]
                t = m[j] + step * y[j]
                excess = max(t - step * up, -t) - step * limit[j]
                share = 1 / (1 + 2 * ridge * step) if ridge else 1.0
                share = share if excess > step * level else 0.0
                above += share * excess
                rate += share * step
        if rate == last_rate or (rate == 0 and (level == 0 or total == 0)):
            break
        last_level = level
        last_rate = rate
        level = max((above - total) / rate, 0.0) if rate else 0.0
        if abs(level - last_level) < SETTLED * level:
            break
    return level


@kernel
def lagrangian_slope(
    M: Array,
    Y: Array,
    l1: Array,
    up: float,
    ridge: float,
    slack: Array,
    level: float,
    C: Array,
    alpha: Array,
    G: Array,
    energy: Array,
) -> tuple[float, float]:
    """Fill G with the gradient in M of the trace and the envelope, and `energy` with the rows of
    the trace. Return the envelope's value, and the squared distance from M to its sparse copy V.

    G holds the gradient's upper triangle.
    """
    p = len(M)
    value = distance = 0.0
    for i in range(p):
        G[i, i] = alpha[i] ** 2
        energy[i] = alpha[i] ** 2 * (M[i, i] + 1)
    for i in range(p - 1):
        # Slices that start at zero let the loop below vectorise.
        later = slice(i + 1, p)
        m = M[i, later]
        y = Y[i, later]
        c = C[i, later]
        g = G[i, later]
        limit = l1[i % len(l1), later]
        slacks = slack[later]
        scales = alpha[later]
        energies = energy[later]
        row_slack = slack[i]
        row_scale = alpha[i]
        row_energy = 0.0
        for j in range(len(m)):
            step = row_slack + slacks[j]
            t = m[j] + step * y[j]
            bound = step * (limit[j] + level)
            v = t - min(max(t, -bound), bound + step * up)
            v = v / (1 + 2 * ridge * step) if ridge else v
            gap = m[j] - v
            a = c[j] * row_scale * scales[j]
            penalty = gap / step
            g[j] = a + y[j] + penalty
            row_energy += a * m[j]
            energies[j] += a * m[j]
            value += limit[j] * abs(v) + ridge * v * v + gap * (y[j] + penalty / 2)
            distance += gap * gap
        energy[i] += row_energy
    return 2 * value, 2 * distance
