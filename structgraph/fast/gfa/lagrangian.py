"""The augmented Lagrangian that the factored GFA solver minimises."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from structgraph._util.arrays import Array, symmetrise
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.fast.gfa.kernels import budget_level, lagrangian_slope, times_blocks
from structgraph.linalg.dense import cholesky, inverse, leading_eigenpairs
from structgraph.modeling.spaces import FactorSpace, coupled_eigenvalues

SPARE_COLUMNS = 4  # with enough samples, M's rank is seldom more than this above the declared one
GROWTH, MOST_SPARE = 2, 36  # new columns per spare one, and the limit
WIDE = 0.2  # columns per node that a singular covariance gets at once
IN_USE = 1e-6  # the squared length from which a column counts
SHORTEST_ROW = 0.02  # shorter rows get no stronger a penalty than this, unless all of B is short
TINY = 1e-2  # the trace of M below which that limit shrinks no further
COLLAPSED = 1e-3  # the trace of an M that may be on its way to zero
NEAR_ZERO = 0.3  # of the distance to V: an entry of V this small may vanish at any step
OTHER_CURVATURE = 1.0  # of a row, from the terms that the preconditioner leaves out
STRIP = 128  # rows of a triangle in one product
EARLY = 3  # preconditioners with no dense matrix, which an easy problem would not repay
SHARED_AGE = 3  # preconditioners that share one dense matrix
LONG = 0.05  # of the last factor's squared length: a spare column that acts as a factor
LEAST_CURVATURE = 0.03  # of a spare column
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
        self.M, self.G = np.zeros((2, p, p))  # only their upper triangles are kept
        self.energy, self.B = np.empty(p), B
        self.is_singular = cholesky(C - 1e-6 * np.eye(p)) is None
        self.built = 0
        self.age, self.shared_for, self.shared = 0, (0, 0), np.zeros(0)
        self.strips = [(slice(i, i + STRIP), slice(i, p)) for i in range(0, p, STRIP)]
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
        columns = B.T.copy()
        for rows, later in self.strips:
            np.matmul(B[rows], columns[:, later], out=self.M[rows, later])
        shared = (self.M, self.Y, self.l1, self.up, self.slack, self.ridge)
        if self.form.budget < np.inf:
            self.level = budget_level(*shared, self.form.budget / 2, self.level)
        self.envelope, self.distance = lagrangian_slope(
            *shared, self.level, self.C, self.alpha, self.G, self.energy
        )
        self.mu, Q, info = lapack.dsyevd(B.T @ B)
        if info:
            raise np.linalg.LinAlgError("The eigenvalues of GFA's factor did not converge.")
        coupled = coupled_eigenvalues(self.mu[-rank:], tau)
        excess = self.mu.copy()
        excess[-rank:] -= coupled
        self.rotation, self.excess = Q, excess
        value = self.energy.sum() - 2 * logs.sum() - np.log1p(coupled).sum() + self.envelope
        value += tau / 2 * (excess @ excess)
        in_B = B @ ((Q * (tau * excess)) @ Q.T)
        for rows, later in self.strips:
            in_B[rows] += self.G[rows, later] @ B[later]
            in_B[later] += self.G[rows, later].T @ B[rows]
        self.gradient = 2 * np.concatenate([self.energy[:, None] - 1, in_B], axis=1).ravel()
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
        Y: Array = 2 * symmetrise(self.G) - self.C * np.outer(self.alpha, self.alpha)
        np.fill_diagonal(Y, 0.0)
        return Y

    def sparse_copy(self) -> Array:
        """V, with M's diagonal."""
        inverse_penalty, bound = self.slack[:, None] + self.slack, self.l1 + self.level
        T = self.B @ self.B.T / inverse_penalty + self.Y
        V: Array = T - np.clip(T, -bound, bound + self.up)
        V /= 1 / inverse_penalty + 2 * self.ridge if self.ridge else 1 / inverse_penalty
        np.fill_diagonal(V, self.M.diagonal())
        return V

    def inverse_curvature(self) -> Callable[[Array], Array]:
        """Stands for the inverse Hessian, with B's columns turned to its principal axes.

        On alpha and the factors, each row has its own block of a Gauss-Newton Hessian. The spare
        columns are short and feel mostly the gradient in M, which a short sample makes nearly
        singular, so they share one dense matrix.
        """
        (p, k), squares = self.B.shape, self.alpha**2
        turn = np.eye(k + 1, dtype=np.float32)
        turn[1:, 1:] = self.rotation[:, ::-1]
        r = max(self.rank, int((self.mu > LONG * self.mu[-self.rank]).sum()))
        self.built += 1
        r = k if self.built <= EARLY and not self.is_singular else r
        slack, single = self.slack.astype(np.float32), self.B.astype(np.float32) @ turn[1:, 1:]
        B, spare = single[:, :r], single[:, r:]
        is_held = np.abs(self.sparse_copy()) <= NEAR_ZERO * self.distance**0.5
        penalties = is_held / (slack[:, None] + slack)
        blocks = np.empty((p, r + 1, r + 1))
        blocks[:, 1:, 1:] = (penalties @ (B[:, :, None] * B[:, None, :]).reshape(p, -1)).reshape(
            p, r, r
        )
        blocks[:, 0, 1:] = blocks[:, 1:, 0] = squares[:, None] * B
        blocks[:, 0, 0] = 1 + squares * (1 + self.M.diagonal())
        rounding = 1e-5 * blocks[:, 1:, 1:].max(axis=(1, 2))
        own = squares + OTHER_CURVATURE * np.minimum(squares, 1) + rounding
        blocks[:, 1:, 1:] += own[:, None, None] * np.eye(r)
        blocks = np.linalg.inv(2 * blocks + self.proximal * np.eye(r + 1)).astype(np.float32)
        self.age = (self.age + 1) % SHARED_AGE * (self.shared_for == (r, k))
        if r < k and not self.age:
            K = self.C * np.outer(self.alpha, self.alpha)
            K.flat[:: p + 1] += (
                penalties @ (spare**2).mean(axis=1) + LEAST_CURVATURE + self.proximal / 2
            )
            factor = cholesky(K)  # only an indefinite covariance has none
            self.shared_for, self.shared = (
                (r, k),
                (np.eye(p) / 2 if factor is None else inverse(factor)).astype(np.float32),
            )

        def product(v: Array) -> Array:
            times_blocks(blocks, rows := v.reshape(p, -1) @ turn)
            if r < k:
                rows[:, r + 1 :] = self.shared @ rows[:, r + 1 :]
            return np.asarray((rows @ turn.T).ravel())

        return product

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
        wanted = max(GROWTH * spare, SPARE_COLUMNS, int(WIDE * p) * self.is_singular)
        count = min(wanted, max(MOST_SPARE, int(1.3 * WIDE * p)) - spare, p - self.B.shape[1])
        return padded(self.B, count, 0.01) if count > 0 and self.mu[0] > IN_USE else None

    def with_descending_columns(self, slack: float) -> Array | None:
        """B with new columns where M would gain from a higher rank; None if it would not."""
        live = self.mu > 1e-12
        columns, mu = (self.B @ self.rotation)[:, live], self.mu[live]
        # The gradient in M, lifted on M's range, where it is zero at a stationary point.
        slope = (
            self.G + self.G.T + (columns * ((self.tau * self.excess[live] + 1) / mu)) @ columns.T
        )
        np.fill_diagonal(slope, slope.diagonal() + slack)
        if cholesky(slope.copy()) is not None or len(mu) == len(slope):
            return None
        gains, vectors = leading_eigenpairs(-slope, min(SPARE_COLUMNS, len(slope) - len(mu)))
        B = np.c_[columns, vectors * np.sqrt(np.maximum(gains, slack) / (self.tau + self.sigma))]
        return np.asarray(np.pad(B, ((0, 0), (0, max(self.rank - B.shape[1], 0)))))
