"""The passes over p x p entries that the factored GFA solver needs.

Entry (i, j) of M is tied to its twin with the stiffness ``1 / (slack[i] + slack[j])``.
"""

from structgraph.arrays import Array
from structgraph.fast.jit import kernel


@kernel
def budget_level(
    M: Array,
    Y: Array,
    reach: Array,
    up: float,
    slack: Array,
    ridge: float,
    total: float,
    level: float,
) -> float:
    """Find the price at which the twin's upper triangle sums to `total`, from the last one."""
    p, previous = len(M), -1.0
    for _ in range(100):
        above = rate = 0.0
        for i in range(p - 1):
            m, y, limit = M[i, i + 1 :], Y[i, i + 1 :], reach[i % len(reach), i + 1 :]
            own, others = slack[i], slack[i + 1 :]
            for j in range(len(m)):
                give = own + others[j]
                t = m[j] + give * y[j]
                excess = max(t - give * up, -t) - give * limit[j]
                share = 1 / (1 + 2 * ridge * give) if ridge else 1.0
                share = share if excess > give * level else 0.0
                above += share * excess
                rate += share * give
        if rate == previous or (rate == 0 and (level == 0 or total == 0)):
            break
        level, previous = max((above - total) / rate, 0.0) if rate else 0.0, rate
    return level


@kernel
def lagrangian_slope(
    M: Array,
    Y: Array,
    reach: Array,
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
    the trace. Return the envelope's value, and the squared distance from M to its sparse twin V.
    """
    p, value, distance = len(M), 0.0, 0.0
    for i in range(p):
        m, y, limit, c, g = M[i], Y[i], reach[i % len(reach)], C[i], G[i]
        own, m[i], row, scale, loose = m[i], 0.0, 0.0, alpha[i], slack[i]
        for j in range(p):
            give = loose + slack[j]
            t, bound = m[j] + give * y[j], give * (limit[j] + level)
            v = t - min(max(t, -bound), bound + give * up)
            v = v / (1 + 2 * ridge * give) if ridge else v
            gap, a = m[j] - v, c[j] * scale * alpha[j]
            force = gap / give
            g[j] = a + y[j] + force
            row += a * m[j]
            value += limit[j] * abs(v) + ridge * v * v + gap * (y[j] + force / 2)
            distance += gap * gap
        m[i], energy[i] = own, row + scale**2 * (own + 1)
    return value, distance
