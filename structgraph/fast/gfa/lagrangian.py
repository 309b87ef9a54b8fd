"""The augmented Lagrangian that the factored GFA solver minimises."""

import numpy as np
from scipy.linalg import blas, lapack

from structgraph._util.arrays import Array, symmetrise
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.fast.gfa.kernels import (
    budget_level,
    eigenvalue_terms,
    gradient_sizes,
    lagrangian_slope,
    scale_terms,
    times_blocks,
)
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.dense import cholesky, inverse, leading_eigenpairs
from structgraph.variables.factor import FactorSpace, coupled_eigenvalues

FORBIDDEN = 1e150  # a finite stand-in for an infinite slope, so that 0 * slope is 0
SHORTEST_ROW = 0.02  # shorter rows get no stronger a penalty than this, unless all of B is short
LEAST_TRACE = 1e-2  # of M, below which that limit shrinks no further
COLLAPSED = 1e-3  # the trace of an M that may be on its way to zero
LARGEST_SQUARES = 100.0  # of M, per node: a runaway eigenvalue must not excuse errors in the rest

# The columns of B
SPARE_COLUMNS = 4  # with enough samples, M's rank is seldom more than this above the declared one
GROWTH = 2  # new columns per spare one
MOST_SPARE = 36  # two such growths
SINGULAR = 1e-6  # a correlation's eigenvalue, below which M needs many more
WIDE = 0.2  # columns per node that a singular covariance gets at once
WIDEST = 1.3 * WIDE  # spare ones per node, which leaves room for those that it had
NEW_LENGTH = 0.01  # short enough to leave the point as good as it was
IN_USE = 1e-6  # the squared length from which a column counts
VANISHED = 1e-12  # and that below which its direction is noise

# The preconditioner
NEAR_ZERO = 0.3  # of the distance to V: an entry of V this small may vanish at any step
OTHER_CURVATURE = 1.0  # of a row, from the terms that it leaves out
SINGLE_ROUNDING = 1e-5  # of a sum in float32, which must not make a block indefinite
EARLY = 3  # preconditioners with no dense matrix, which an easy problem would not repay
SHARED_AGE = 3  # preconditioners that share one dense matrix
LONG = 0.05  # of the last factor's squared length: a spare column that acts as a factor
LEAST_CURVATURE = 0.03  # of a spare column


def padded(B: Array, count: int, length: float) -> Array:
    """Add columns of about this length. A zero column would be stuck at a saddle point."""
    noise = np.random.default_rng(B.shape[1]).standard_normal((len(B), count))
    return np.asarray(np.c_[B, length * noise / np.sqrt(len(B))])


class Lagrangian:
    """The function of ``x = [log alpha | B]``, flattened, on the scale of correlations.

    Many rows of B all but vanish. Their products are so small that one penalty parameter would
    take thousands of rounds to find their multipliers, so each entry's is `sigma` over the lengths
    of its two rows.

    Attributes
    ----------
    Y, level
        The multipliers of ``M = V``, and that of the budget.
    proximal, centre
        The weight of a further term ``|x - centre|^2 / 2``, and its centre.
    x, alpha, B, M, value, gradient
        The last point, and the function there without that term.
    mu, rotation, excess
        The eigenvalues of B'B, its eigenvectors, and how far each eigenvalue is above Lambda's.
    G, energy, distance
        See `lagrangian_slope`.
    coupling_slope
        What a coupling to other graphs adds to the gradient in M.
    """

    def __init__(self, form: Form, C: Array, B: Array, Y: Array, sigma: float) -> None:
        assert isinstance(form.space, FactorSpace)
        p = len(C)
        self.form = form
        self.C = C
        self.rank = form.space.rank
        self.tau = form.space.tau
        self.is_singular = cholesky(C - SINGULAR * np.eye(p)) is None
        edges = form.space.edges
        self.l1 = np.zeros((1, p))
        if form.l1.any() or not edges.is_complete:
            self.l1 = np.full((p, p), FORBIDDEN)
            self.l1[edges.head, edges.tail] = self.l1[edges.tail, edges.head] = form.l1
        self.up = FORBIDDEN if form.edge_bounds.high == 0 else 0.0
        self.ridge = form.curvature(EDGES) / 4

        self.B = B
        self.Y = Y
        self.level = 0.0
        self.proximal = 0.0
        self.centre = np.zeros(0)
        self.coupling_slope: Array | float = 0.0
        self.M, self.G = np.zeros((2, p, p))  # only their upper triangles are kept
        self.energy = np.empty(p)
        self.set_sigma(sigma)

        self.n_preconditioners = 0
        self.shared = np.zeros(0)
        self.shared_for = (0, 0)  # the numbers of factors and of columns
        self.shared_age = 0

    def set_sigma(self, sigma: float) -> None:
        """Set each entry's penalty parameter from the last point."""
        self.sigma = sigma
        squares = np.einsum("ik,ik->i", self.B, self.B)
        floor = SHORTEST_ROW**2 * min(max(squares.sum(), LEAST_TRACE), 1.0)
        self.slack = np.sqrt(squares + floor) / sigma

    def __call__(self, x: Array) -> tuple[float, Array]:
        table = x.reshape(len(self.C), -1)
        self.x = x
        self.alpha = np.exp(table[:, 0])
        self.B = B = table[:, 1:].copy()

        # The terms on M's entries
        # BLAS reads by columns, so it is given transposes, whose lower triangles are kept.
        blas.dsyrk(1.0, B.T, trans=True, c=self.M.T, lower=True, overwrite_c=True)
        entries = (self.M, self.Y, self.l1, self.up, self.ridge, self.slack)
        if self.form.budget < np.inf:
            self.level = budget_level(*entries, self.form.budget / 2, self.level)
        envelope, self.distance = lagrangian_slope(
            *entries, self.level, self.C, self.alpha, self.G, self.energy
        )

        # The terms on its eigenvalues
        self.mu, self.rotation, info = lapack.dsyevd(B.T @ B)
        if info:
            raise np.linalg.LinAlgError("The eigenvalues of GFA's factor did not converge.")
        self.excess = np.empty(self.mu.shape)
        K = np.empty(self.rotation.shape)
        of_eigenvalues = eigenvalue_terms(
            self.mu, self.rotation, self.rank, self.tau, self.excess, K
        )

        in_B = blas.dsymm(1.0, self.G.T, B.T, 1.0, (B @ K).T, side=True, lower=True).T
        gradient = np.empty(table.shape)
        of_scales = scale_terms(table, self.energy, in_B, gradient)
        self.gradient = gradient.ravel()
        self.value = envelope + of_eigenvalues + of_scales
        if not self.proximal:
            return float(self.value), self.gradient

        if len(self.centre) != len(x):
            self.centre = x
        away = x - self.centre
        value = self.value + self.proximal / 2 * (away @ away)
        return float(value), self.gradient + self.proximal * away

    def residuals(self, gradient: Array) -> tuple[float, float]:
        """The relative distance from M to V, and the relative gradient."""
        squares = min(float(self.mu @ self.mu), LARGEST_SQUARES * len(self.C))
        primal = self.distance**0.5 / (1 + squares**0.5)
        in_alpha, squares_in_B = gradient_sizes(gradient.reshape(len(self.C), -1))
        in_B = (squares_in_B / max(self.mu.sum(), 1.0)) ** 0.5
        return primal, max(in_B, in_alpha) / 2

    def multipliers(self) -> Array:
        """The multipliers that make the last point stationary in V."""
        Y: Array = 2 * symmetrise(self.G) - self.C * np.outer(self.alpha, self.alpha)
        np.fill_diagonal(Y, 0.0)
        return Y

    def sparse_copy(self) -> Array:
        """V, with M's diagonal."""
        inverse_penalty = self.slack[:, None] + self.slack
        bound = self.l1 + self.level
        T = self.B @ self.B.T / inverse_penalty + self.Y
        V: Array = T - np.clip(T, -bound, bound + self.up)
        V /= 1 / inverse_penalty + 2 * self.ridge if self.ridge else 1 / inverse_penalty
        np.fill_diagonal(V, self.M.diagonal())
        return V

    def _inverse_blocks(self, factors: Array, penalties: Array) -> Array:
        """For each row, the inverse of a Gauss-Newton Hessian in its log alpha and its factors."""
        p, r = factors.shape
        squares = self.alpha**2
        outer_products = (factors[:, :, None] * factors[:, None, :]).reshape(p, -1)
        blocks = np.empty((p, r + 1, r + 1))
        blocks[:, 1:, 1:] = (penalties @ outer_products).reshape(p, r, r)
        blocks[:, 0, 1:] = blocks[:, 1:, 0] = squares[:, None] * factors
        blocks[:, 0, 0] = 1 + squares * (1 + self.M.diagonal())
        rounding = SINGLE_ROUNDING * blocks[:, 1:, 1:].max(axis=(1, 2))
        diagonal = squares + OTHER_CURVATURE * np.minimum(squares, 1) + rounding
        blocks[:, 1:, 1:] += diagonal[:, None, None] * np.eye(r)
        return np.linalg.inv(2 * blocks + self.proximal * np.eye(r + 1)).astype(np.float32)

    def _shared_inverse(self, spare: Array, penalties: Array) -> Array:
        """About the inverse Hessian in any one of the spare columns."""
        p = len(spare)
        K = self.C * np.outer(self.alpha, self.alpha)
        K.flat[:: p + 1] += (
            penalties @ (spare**2).mean(axis=1) + LEAST_CURVATURE + self.proximal / 2
        )
        factor = cholesky(K)  # only an indefinite covariance has none
        return (np.eye(p) / 2 if factor is None else inverse(factor)).astype(np.float32)

    def inverse_curvature(self, other_penalties: Array | float = 0.0) -> Product:
        """Stands for the inverse Hessian, with B's columns turned to its principal axes.

        On alpha and the factors, each row has its own block of a Gauss-Newton Hessian. The spare
        columns are short and feel mostly the gradient in M, which a short sample makes nearly
        singular, so they share one dense matrix.
        """
        p, k = self.B.shape
        self.n_preconditioners += 1
        if self.n_preconditioners <= EARLY and not self.is_singular:
            r = k
        else:
            r = max(self.rank, int((self.mu > LONG * self.mu[-self.rank]).sum()))
        turn = np.eye(k + 1, dtype=np.float32)
        turn[1:, 1:] = self.rotation[:, ::-1]
        turned = self.B.astype(np.float32) @ turn[1:, 1:]
        slack = self.slack.astype(np.float32)
        is_held = np.abs(self.sparse_copy()) <= NEAR_ZERO * self.distance**0.5
        penalties = is_held / (slack[:, None] + slack) + other_penalties

        blocks = self._inverse_blocks(turned[:, :r], penalties)
        self.shared_age = (self.shared_age + 1) % SHARED_AGE if self.shared_for == (r, k) else 0
        if r < k and self.shared_age == 0:
            self.shared = self._shared_inverse(turned[:, r:], penalties)
            self.shared_for = (r, k)

        def product(v: Array) -> Array:
            rows = v.reshape(p, -1) @ turn
            times_blocks(blocks, rows)
            if r < k:
                rows[:, r + 1 :] = self.shared @ rows[:, r + 1 :]
            return np.asarray((rows @ turn.T).ravel())

        return product

    @property
    def is_collapsing(self) -> bool:
        """Whether M may be on its way to zero."""
        return bool(not self.level and 0 < self.mu.sum() < COLLAPSED)

    def rise_at_zero(self) -> float:
        """How much higher the objective is at M = 0 than the value at the last point."""
        coupled = float(coupled_eigenvalues(np.zeros(1), self.tau)[0])
        at_zero = len(self.C) + self.rank * (self.tau / 2 * coupled**2 - np.log1p(coupled))
        return float(at_zero - self.value)

    def with_more_spare_columns(self) -> Array | None:
        """B with more spare columns, if it is using them all; otherwise None.

        M's exact zeros can take many tiny eigenvalues, and without room for them it crawls.
        """
        p, k = self.B.shape
        spare = k - self.rank
        wanted = max(GROWTH * spare, SPARE_COLUMNS)
        if self.is_singular:
            wanted = max(wanted, int(WIDE * p))
        most_spare = max(MOST_SPARE, int(WIDEST * p))
        count = min(wanted, most_spare - spare, p - k)
        return padded(self.B, count, NEW_LENGTH) if count > 0 and self.mu[0] > IN_USE else None

    def with_descending_columns(self, slack: float) -> Array | None:
        """B with new columns where M would gain from a higher rank; None if it would not."""
        live = self.mu > VANISHED
        mu = self.mu[live]
        columns = (self.B @ self.rotation)[:, live]
        # The gradient in M, lifted on M's range, where it is zero at a stationary point.
        lift = (self.tau * self.excess[live] + 1) / mu
        slope = self.G + np.triu(self.G, 1).T + self.coupling_slope + (columns * lift) @ columns.T
        np.fill_diagonal(slope, slope.diagonal() + slack)
        if cholesky(slope.copy()) is not None or len(mu) == len(slope):
            return None
        gains, vectors = leading_eigenpairs(-slope, min(SPARE_COLUMNS, len(slope) - len(mu)))
        B = np.c_[columns, vectors * np.sqrt(np.maximum(gains, slack) / (self.tau + self.sigma))]
        return np.asarray(np.pad(B, ((0, 0), (0, max(self.rank - B.shape[1], 0)))))
