"""The passes over p x p entries that the factored GFA solver needs."""

from structgraph.arrays import Array
from structgraph.fast.jit import kernel


@kernel
def budget_level(
    M: Array,
    Y: Array,
    reach: Array,
    up: float,
    sigma: float,
    total: float,
    level: float,
    work: Array,
) -> float:
    """Find the level at which the entries of ``sigma M + Y`` beyond their reach sum to `total`.

    Only the upper triangle counts. Newton's method starts from the last level.
    """
    p, n = len(M), 0
    for i in range(p - 1):
        m, y = M[i, i + 1 :], Y[i, i + 1 :]
        limit, out = reach[i % len(reach), i + 1 :], work[n : n + p - i - 1]
        for j in range(len(m)):
            t = sigma * m[j] + y[j]
            out[j] = max(t - up, -t) - limit[j]
        n += len(m)
    previous = -1.0
    for _ in range(100):
        above = count = 0.0
        for e in range(n):
            above += work[e] if work[e] > level else 0.0
            count += 1.0 if work[e] > level else 0.0
        if count == previous or (count == 0 and (level == 0 or total == 0)):
            break
        level, previous = max((above - total) / count, 0.0) if count else 0.0, count
    return level


@kernel
def lagrangian_slope(
    M: Array,
    Y: Array,
    reach: Array,
    up: float,
    sigma: float,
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
    shrink = 1 / (sigma + 2 * ridge)
    for i in range(p):
        m, y, limit, c, g = M[i], Y[i], reach[i % len(reach)], C[i], G[i]
        own, m[i], row, scale = m[i], 0.0, 0.0, alpha[i]
        for j in range(p):
            t = sigma * m[j] + y[j]
            bound = limit[j] + level
            v = (t - min(max(t, -bound), bound + up)) * shrink
            gap, a = m[j] - v, c[j] * scale * alpha[j]
            g[j] = a + y[j] + sigma * gap
            row += a * m[j]
            value += limit[j] * abs(v) + ridge * v * v + gap * (y[j] + sigma / 2 * gap)
            distance += gap * gap
        m[i], energy[i] = own, row + scale**2 * (own + 1)
    return value, distance
