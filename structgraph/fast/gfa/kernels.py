"""The passes over p x p entries that the factored GFA solver needs.

Only M's upper triangle is read. Entry (i, j) of M and of its sparse copy V differ at the penalty
parameter ``1 / (slack[i] + slack[j])``.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel

SETTLED = 1e-5  # a relative step of Newton's method, whose error is then about its square


@kernel
def times_blocks(blocks: Array, rows: Array) -> None:
    """Multiply the first entries of each row by its own block, in place."""
    size = blocks.shape[1]
    own = np.empty(size, rows.dtype)
    for n in range(len(rows)):
        own[:] = 0
        for j in range(size):
            for i in range(size):
                own[i] += blocks[n, j, i] * rows[n, j]
        for i in range(size):
            rows[n, i] = own[i]


@kernel
def budget_level(
    M: Array,
    Y: Array,
    l1: Array,
    up: float,
    slack: Array,
    ridge: float,
    total: float,
    level: float,
) -> float:
    """Find the multiplier at which V's upper triangle sums to `total`, from the last one."""
    p, previous = len(M), -1.0
    for _ in range(100):
        above = rate = 0.0
        for i in range(p - 1):
            m, y, limit = M[i, i + 1 :], Y[i, i + 1 :], l1[i % len(l1), i + 1 :]
            own, others = slack[i], slack[i + 1 :]
            for j in range(len(m)):
                step = own + others[j]
                t = m[j] + step * y[j]
                excess = max(t - step * up, -t) - step * limit[j]
                share = 1 / (1 + 2 * ridge * step) if ridge else 1.0
                share = share if excess > step * level else 0.0
                above += share * excess
                rate += share * step
        if rate == previous or (rate == 0 and (level == 0 or total == 0)):
            break
        last, level, previous = level, max((above - total) / rate, 0.0) if rate else 0.0, rate
        if abs(level - last) < SETTLED * level:
            break
    return level


@kernel
def lagrangian_slope(
    M: Array,
    Y: Array,
    l1: Array,
    up: float,
    slack: Array,
    ridge: float,
    level: float,
    C: Array,
    alpha: Array,
    G: Array,
    energy: Array,
) -> tuple[float, float]:
    """Fill G with the gradient in M of the trace and the envelope, and `energy` with the rows of
    the trace. Return the envelope's value, and the squared distance from M to its sparse copy V.

    The gradient is ``G + G'``, where G is upper triangular.
    """
    p, value, distance = len(M), 0.0, 0.0
    for i in range(p):
        G[i, i], energy[i] = alpha[i] ** 2 / 2, alpha[i] ** 2 * (M[i, i] + 1)
    for i in range(p - 1):
        later = slice(i + 1, p)
        m, y, limit, c, g = (
            M[i, later],
            Y[i, later],
            l1[i % len(l1), later],
            C[i, later],
            G[i, later],
        )
        row, scale, own_slack = 0.0, alpha[i], slack[i]
        slacks, scales, energies = slack[later], alpha[later], energy[later]
        for j in range(len(m)):
            step = own_slack + slacks[j]
            t, bound = m[j] + step * y[j], step * (limit[j] + level)
            v = t - min(max(t, -bound), bound + step * up)
            v = v / (1 + 2 * ridge * step) if ridge else v
            gap, a = m[j] - v, c[j] * scale * scales[j]
            penalty = gap / step
            g[j] = a + y[j] + penalty
            row, energies[j] = row + a * m[j], energies[j] + a * m[j]
            value += limit[j] * abs(v) + ridge * v * v + gap * (y[j] + penalty / 2)
            distance += gap * gap
        energy[i] += row
    return 2 * value, 2 * distance
