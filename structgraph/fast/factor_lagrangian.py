"""The augmented Lagrangian that the factored GFA solver minimises."""

import numpy as np
from scipy.linalg import lapack

from structgraph.arrays import Array, cholesky, leading_eigenpairs, symmetrise
from structgraph.fast.factor_kernel import budget_level, lagrangian_slope
from structgraph.spaces import FactorSpace, coupled_eigenvalues
from structgraph.step import PrecisionStep

SPARE_COLUMNS = 4  # M's rank is seldom more than this above the declared one
IN_USE = 1e-6  # the squared length from which a column counts
UNREACHABLE = 1e150  # a finite stand-in for an infinite slope, so that 0 * slope is 0


class Lagrangian:
    """The function of ``x = (log alpha, B)``, on the scale of correlations."""

    def __init__(self, step: PrecisionStep, C: Array, Y: Array, sigma: float) -> None:
        assert isinstance(step.space, FactorSpace)
        self.step, self.C, self.Y, self.sigma = step, C, Y, sigma
        self.rank, self.tau, p = step.space.rank, step.space.tau, len(C)
        edges = step.space.edges
        self.reach = np.zeros((1, p))
        if step.l1.any() or not edges.is_complete:
            self.reach = np.full((p, p), UNREACHABLE)
            self.reach[edges.head, edges.tail] = self.reach[edges.tail, edges.head] = step.l1
        self.up = UNREACHABLE if step.attractive else 0.0
        self.pull, self.centre = 0.0, np.zeros(0)
        self.ridge, self.level = step.ridge / 2, 0.0
        self.M, self.G = np.empty((2, p, p))
        self.energy, self.work = np.empty(p), np.empty(p * (p - 1) // 2)

    def __call__(self, x: Array) -> tuple[float, Array]:
        p, rank, tau = len(self.C), self.rank, self.tau
        self.alpha, B = np.exp(x[:p]), x[p:].reshape(p, -1)
        self.B = B
        np.dot(B, B.T.copy(), out=self.M)
        shared = (self.M, self.Y, self.reach, self.up, self.sigma)
        if self.step.budget < np.inf:
            total = self.step.budget / 2 * (self.sigma + 2 * self.ridge)
            self.level = budget_level(*shared, total, self.level, self.work)
        self.envelope, self.distance = lagrangian_slope(
            *shared, self.ridge, self.level, self.C, self.alpha, self.G, self.energy
        )
        self.mu, Q, _ = lapack.dsyev(B.T @ B)
        coupled = coupled_eigenvalues(self.mu[-rank:], tau)
        excess = self.mu.copy()
        excess[-rank:] -= coupled
        self.turn, self.excess = Q, excess
        value = self.energy.sum() - 2 * x[:p].sum() - np.log1p(coupled).sum() + self.envelope
        in_B = self.G @ B + B @ ((Q * (tau * excess)) @ Q.T)
        value, self.gradient = (
            value + tau / 2 * (excess @ excess),
            2 * np.append(self.energy - 1, in_B),
        )
        self.x = x
        if not self.pull:
            return float(value), self.gradient
        if len(self.centre) != len(x):
            self.centre = x
        away = x - self.centre
        return float(value + self.pull / 2 * (away @ away)), self.gradient + self.pull * away

    def residuals(self, gradient: Array) -> tuple[float, float]:
        """The relative distance from M to V, and the relative gradient."""
        p = len(self.C)
        # One runaway eigenvalue must not excuse errors in the rest of M.
        primal = self.distance**0.5 / (1 + min(float(self.mu @ self.mu), 100.0 * p) ** 0.5)
        in_B = (float(gradient[p:] @ gradient[p:]) / max(self.mu.sum(), 1.0)) ** 0.5
        return primal, max(in_B, float(np.abs(gradient[:p]).max())) / 2

    def multipliers(self) -> Array:
        """The multipliers that make the last point stationary in V."""
        Y = symmetrise(self.G - self.C * np.outer(self.alpha, self.alpha))
        np.fill_diagonal(Y, 0.0)
        return Y

    def twin(self) -> Array:
        """V, with M's diagonal."""
        T, bound = symmetrise(self.sigma * self.M + self.Y), self.reach + self.level
        V: Array = (T - np.clip(T, -bound, bound + self.up)) / (self.sigma + 2 * self.ridge)
        np.fill_diagonal(V, self.M.diagonal())
        return V

    def wider(self, slack: float, only_if_full: bool) -> Array | None:
        """B with new columns where M would gain from a higher rank; None if it would not."""
        if only_if_full and self.mu[0] < IN_USE:
            return None
        live = self.mu > 1e-12
        columns, mu = (self.B @ self.turn)[:, live], self.mu[live]
        # The gradient in M, lifted on M's range, where it is zero at a stationary point.
        slope = self.G + (columns * ((self.tau * self.excess[live] + 1) / mu)) @ columns.T
        np.fill_diagonal(slope, slope.diagonal() + slack)
        if cholesky(slope.copy()) is not None or len(mu) == len(slope):
            return None
        gains, vectors = leading_eigenpairs(-slope, min(SPARE_COLUMNS, len(slope) - len(mu)))
        B = np.c_[columns, vectors * np.sqrt(np.maximum(gains, slack) / (self.tau + self.sigma))]
        return np.asarray(np.pad(B, ((0, 0), (0, max(self.rank - B.shape[1], 0)))))
