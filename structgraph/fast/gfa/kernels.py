"""The passes over p x p entries that the factored GFA solver needs.

Entry (i, j) of M and of its sparse copy V differ at the penalty parameter ``1 / (slack[i] +
slack[j])``.
"""

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel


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
        level, previous = max((above - total) / rate, 0.0) if rate else 0.0, rate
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
    """
    p, value, distance = len(M), 0.0, 0.0
    for i in range(p):
        m, y, limit, c, g = M[i], Y[i], l1[i % len(l1)], C[i], G[i]
        own, m[i], row, scale, own_slack = m[i], 0.0, 0.0, alpha[i], slack[i]
        for j in range(p):
            step = own_slack + slack[j]
            t, bound = m[j] + step * y[j], step * (limit[j] + level)
            v = t - min(max(t, -bound), bound + step * up)
            v = v / (1 + 2 * ridge * step) if ridge else v
            gap, a = m[j] - v, c[j] * scale * alpha[j]
            penalty = gap / step
            g[j] = a + y[j] + penalty
            row += a * m[j]
            value += limit[j] * abs(v) + ridge * v * v + gap * (y[j] + penalty / 2)
            distance += gap * gap
        m[i], energy[i] = own, row + scale**2 * (own + 1)
    return value, distance
