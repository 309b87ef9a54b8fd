"""The augmented Lagrangian that the factored GFA solver minimises."""

import numpy as np
from scipy.linalg import lapack

from structgraph._util.arrays import Array, symmetrise
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.fast.gfa.kernels import budget_level, lagrangian_slope
from structgraph.linalg.dense import cholesky, leading_eigenpairs
from structgraph.modeling.spaces import FactorSpace, coupled_eigenvalues

SPARE_COLUMNS = 4  # with enough samples, M's rank is seldom more than this above the declared one
GROWTH, MOST_SPARE = 2, 36  # new columns per spare one, and the limit
IN_USE = 1e-6  # the squared length from which a column counts
SHORTEST_ROW = 0.02  # shorter rows get no stronger a penalty than this, unless all of B is short
TINY = 1e-2  # the trace of M below which that limit shrinks no further
COLLAPSED = 1e-3  # the trace of an M that may be on its way to zero
NEAR_ZERO = 0.3  # of the distance to V: an entry of V this small may vanish at any step
OTHER_CURVATURE = 1.0  # of a row, from the terms that the preconditioner leaves out
FORBIDDEN = 1e150  # a finite stand-in for an infinite slope, so that 0 * slope is 0


def padded(B: Array, count: int, length: float) -> Array:
    """Add columns of about this length. A zero column would be stuck at a saddle point."""
    noise = np.random.default_rng(B.shape[1]).standard_normal((len(B), count))
    return np.asarray(np.c_[B, length * noise / np.sqrt(len(B))])


class Lagrangian:
    """The function of ``x = [log alpha | B]``, flattened, on the scale of correlations.

    Many rows of B all but vanish. Their products are so small that one penalty parameter would
    take thousands of rounds to find their multipliers, so each entry's is `sigma` over the lengths
    of its two rows.
    """

    def __init__(self, form: Form, C: Array, B: Array, Y: Array, sigma: float) -> None:
        assert isinstance(form.space, FactorSpace)
        self.form, self.C, self.Y = form, C, Y
        self.rank, self.tau, p = form.space.rank, form.space.tau, len(C)
        edges = form.space.edges
        self.l1 = np.zeros((1, p))
        if form.l1.any() or not edges.is_complete:
            self.l1 = np.full((p, p), FORBIDDEN)
            self.l1[edges.head, edges.tail] = self.l1[edges.tail, edges.head] = form.l1
        self.up = FORBIDDEN if form.edge_bounds.high == 0 else 0.0
        self.proximal, self.centre = 0.0, np.zeros(0)
        self.ridge, self.level = form.curvature(EDGES) / 4, 0.0
        self.M, self.G = np.empty((2, p, p))
        self.energy, self.B = np.empty(p), B
        self.set_sigma(sigma)

    def set_sigma(self, sigma: float) -> None:
        """Set each entry's penalty parameter from the last point."""
        self.sigma = sigma
        squares = np.einsum("ik,ik->i", self.B, self.B)
        floor = SHORTEST_ROW**2 * min(max(squares.sum(), TINY), 1.0)
        self.slack = np.sqrt(squares + floor) / sigma

    def __call__(self, x: Array) -> tuple[float, Array]:
        p, rank, tau = len(self.C), self.rank, self.tau
        logs, B = x.reshape(p, -1)[:, 0], x.reshape(p, -1)[:, 1:].copy()
        self.alpha, self.B = np.exp(logs), B
        np.dot(B, B.T.copy(), out=self.M)
        shared = (self.M, self.Y, self.l1, self.up, self.slack, self.ridge)
        if self.form.budget < np.inf:
            self.level = budget_level(*shared, self.form.budget / 2, self.level)
        self.envelope, self.distance = lagrangian_slope(
            *shared, self.level, self.C, self.alpha, self.G, self.energy
        )
        self.mu, Q, _ = lapack.dsyev(B.T @ B)
        coupled = coupled_eigenvalues(self.mu[-rank:], tau)
        excess = self.mu.copy()
        excess[-rank:] -= coupled
        self.rotation, self.excess = Q, excess
        value = self.energy.sum() - 2 * logs.sum() - np.log1p(coupled).sum() + self.envelope
        value += tau / 2 * (excess @ excess)
        rows = np.empty((p, 1 + B.shape[1]))
        rows[:, 0], rows[:, 1:] = self.energy - 1, self.G @ B + B @ ((Q * (tau * excess)) @ Q.T)
        self.gradient = 2 * rows.ravel()
        self.x, self.value = x, value
        if not self.proximal:
            return float(value), self.gradient
        if len(self.centre) != len(x):
            self.centre = x
        away = x - self.centre
        return float(
            value + self.proximal / 2 * (away @ away)
        ), self.gradient + self.proximal * away

    def residuals(self, gradient: Array) -> tuple[float, float]:
        """The relative distance from M to V, and the relative gradient."""
        p, in_alpha = len(self.C), gradient[:: self.B.shape[1] + 1]
        # One runaway eigenvalue must not excuse errors in the rest of M.
        primal = self.distance**0.5 / (1 + min(float(self.mu @ self.mu), 100.0 * p) ** 0.5)
        in_B = (
            abs(float(gradient @ gradient - in_alpha @ in_alpha)) / max(self.mu.sum(), 1.0)
        ) ** 0.5
        return primal, max(in_B, float(np.abs(in_alpha).max())) / 2

    def multipliers(self) -> Array:
        """The multipliers that make the last point stationary in V."""
        Y = symmetrise(self.G - self.C * np.outer(self.alpha, self.alpha))
        np.fill_diagonal(Y, 0.0)
        return Y

    def sparse_copy(self) -> Array:
        """V, with M's diagonal."""
        inverse_penalty, bound = self.slack[:, None] + self.slack, self.l1 + self.level
        T = self.M / inverse_penalty + self.Y
        V: Array = T - np.clip(T, -bound, bound + self.up)
        V /= 1 / inverse_penalty + 2 * self.ridge if self.ridge else 1 / inverse_penalty
        np.fill_diagonal(V, self.M.diagonal())
        return V

    def inverse_curvature(self) -> Array:
        """For each row of x, the inverse of its own block of a Gauss-Newton Hessian."""
        (p, k), squares = self.B.shape, self.alpha**2
        slack, single = self.slack.astype(np.float32), self.B.astype(np.float32)
        penalties = (np.abs(self.sparse_copy()) <= NEAR_ZERO * self.distance**0.5) / (
            slack[:, None] + slack
        )
        outers = (single[:, :, None] * single[:, None, :]).reshape(p, -1)
        blocks = np.empty((p, k + 1, k + 1))
        blocks[:, 1:, 1:] = (penalties @ outers).reshape(p, k, k)
        blocks[:, 0, 1:] = blocks[:, 1:, 0] = squares[:, None] * self.B
        blocks[:, 0, 0] = 1 + squares * (1 + self.M.diagonal())
        rounding = 1e-5 * blocks[:, 1:, 1:].max(axis=(1, 2))
        own = squares + OTHER_CURVATURE * np.minimum(squares, 1) + rounding
        blocks[:, 1:, 1:] += own[:, None, None] * np.eye(k)
        return np.linalg.inv(2 * blocks + self.proximal * np.eye(k + 1))

    def has_collapsed(self, tol: float) -> bool:
        """Whether M = 0 is as good as the last point, although that one may break the constraints.

        No multipliers make M = 0 stationary under a strong penalty, so their ascent only circles
        it.
        """
        if self.level or not 0 < self.mu.sum() < COLLAPSED:
            return False
        coupled = float(coupled_eigenvalues(np.zeros(1), self.tau)[0])
        at_zero = len(self.C) + self.rank * (self.tau / 2 * coupled**2 - np.log1p(coupled))
        return bool(0 <= at_zero - self.value <= tol * len(self.C))

    def with_more_spare_columns(self) -> Array | None:
        """B with more spare columns, if it is using them all; otherwise None.

        M's exact zeros can take many tiny eigenvalues, and without room for them it crawls.
        """
        p, spare = len(self.C), self.B.shape[1] - self.rank
        count = min(max(GROWTH * spare, SPARE_COLUMNS), MOST_SPARE - spare, p - self.B.shape[1])
        return padded(self.B, count, 0.01) if count > 0 and self.mu[0] > IN_USE else None

    def with_descending_columns(self, slack: float) -> Array | None:
        """B with new columns where M would gain from a higher rank; None if it would not."""
        live = self.mu > 1e-12
        columns, mu = (self.B @ self.rotation)[:, live], self.mu[live]
        # The gradient in M, lifted on M's range, where it is zero at a stationary point.
        slope = self.G + (columns * ((self.tau * self.excess[live] + 1) / mu)) @ columns.T
        np.fill_diagonal(slope, slope.diagonal() + slack)
        if cholesky(slope.copy()) is not None or len(mu) == len(slope):
            return None
        gains, vectors = leading_eigenpairs(-slope, min(SPARE_COLUMNS, len(slope) - len(mu)))
        B = np.c_[columns, vectors * np.sqrt(np.maximum(gains, slack) / (self.tau + self.sigma))]
        return np.asarray(np.pad(B, ((0, 0), (0, max(self.rank - B.shape[1], 0)))))
