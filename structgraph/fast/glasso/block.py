"""One connected block of a graphical lasso, and its sweeps over the columns of the dual."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.driver import Monitor
from structgraph._util.errors import UnboundedError
from structgraph._util.floats import LONG_ROUNDING
from structgraph.canonical.boundedness import NO_PRECISION, SINGULAR
from structgraph.fast.glasso.bounds import Bounds, least_share, sparse_slope
from structgraph.fast.glasso.pivoting import Dual
from structgraph.fast.glasso.sweep import update_columns
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import cholesky, correlation, inverse, log_determinant

COLUMNS = 128  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5  # sweeps that Anderson's method looks back on, each of which holds p squared floats

# The first W
DEFINITE = 1e-9  # the least eigenvalue that leaves the columns' systems solvable
POWER_STEPS = (
    10  # each costs a pass over a sparse precision, and later ones seldom change the answer
)
INFLATED = 0.1  # the least eigenvalue that inflating the diagonal gives
DEFLATABLE = 1.5  # the least eigenvalue over the inflation, from which all of that can go at once

# Measuring the residual
NEAR = 1.5  # times tol: a likely residual so small that it is worth measuring
LOOSE_BOUND = 30.0  # short of tol, a bound on the error this near the slope is not worth refining
SHRINKAGE = (0.99, 0.95, 0.8, 0.5, 0.0, 0.0)  # of the off-diagonal, after each failure

# Sweeps that contract this fast need no extrapolation, and may leave dense columns inexact.
QUICK = 0.3
SLACK = 0.02  # of the last sweep's largest change; the next is about a tenth of that
FIRST_CHANGE = 0.1  # about what a first sweep gives

# With this many nodes for each neighbour, a factorisation costs more than a sweep.
SPARSE = 20
QUICK_IF_SPARSE = 0.6  # so extrapolation must save more before it pays
OVERSHOOT = 0.22  # over-relaxing, in place of extrapolating, saves about a fifth of the sweeps
OVERSHOOT_FROM = 0.02  # once the change is so small that W stays definite
NEAR_INVERSE = 0.5  # the norm of ``theta W - I`` up to which it bounds the residual


def _is_definite(W: Array) -> bool:
    shifted = W.copy()
    np.fill_diagonal(shifted, W.diagonal() - DEFINITE)
    return cholesky(shifted) is not None


def _is_dominant(theta: sparse.csr_array) -> bool:
    """Whether the diagonal outweighs the rest of each row, at some scale of the nodes.

    That proves theta definite. The power method on the entries' sizes heads for the best scale.
    """
    sizes = abs(theta)
    diagonal = theta.diagonal()
    scale = np.ones(len(diagonal))
    for _ in range(POWER_STEPS):
        sums = sizes @ scale / diagonal
        if (sums < (2 - DEFINITE) * scale).all():
            return True
        scale = sums
    return False


class Block:
    """One connected block of the screened problem. Its arrays are those of `Dual`.

    Attributes
    ----------
    theta, residual
        The best precision that was evaluated, and its residual.
    guess
        The inverse of a start, until the first W is made from it.
    inflation
        What has been added to W's diagonal, for now, to make it definite.
    is_unchecked
        Whether W is still only taken to be definite, as a cold one is unless C is not.
    change, degree
        The largest change in the last sweep, and the mean number of neighbours.
    lag
        The residual over the change, when that was last measured.
    is_stale
        Whether the columns have changed since they were last evaluated.
    is_slow
        Whether any sweep has contracted too little to do without extrapolation.
    """

    def __init__(
        self,
        C: Array,
        radius: Array,
        is_attractive: bool,
        ridge: Array,
        start: Array | None,
        tol: float,
    ) -> None:
        """W may lie `radius` from C. If the precision `is_attractive`, W may be any higher."""
        p = len(C)
        self.C = C
        self.radius = radius
        self.is_attractive = is_attractive
        self.ridge = ridge
        self.tol = tol
        self.has_ridge = bool(ridge.any())
        is_fixed = radius == 0
        if radius.ndim:
            np.fill_diagonal(is_fixed, False)
        self.has_fixed = not is_attractive and bool(is_fixed.any())

        self.W: Array | None = None
        self.B = np.zeros((p, p))
        self.diagonal = np.ones(p)
        self.work = np.empty((p, p))
        self.anderson = Anderson(MEMORY, np.float32)
        self.inflation = 0.0
        self.change = np.inf
        self.degree = 0.0
        self.lag = 1 / NEAR
        self.is_stale = False
        self.is_slow = False
        self.theta: Array | sparse.csr_array | None = None
        self.residual = np.inf

        has_no_penalty = self.has_fixed and not self.has_ridge and not radius.any()
        factor = cholesky(C.copy()) if has_no_penalty else None
        if factor is not None:
            start = inverse(factor)
        self.is_unchecked = start is None and not (self.has_fixed or self.has_ridge)
        self.guess = None if start is None else self._evaluate(start)
        if start is not None and self.guess is not None:
            np.divide(start, -start.diagonal()[:, None], out=self.B)
            np.fill_diagonal(self.B, 0.0)
            self.diagonal = start.diagonal().copy()

    @cached_property
    def _formed_bounds(self) -> Bounds:
        lower = self.C - self.radius
        upper = np.full_like(lower, np.inf) if self.is_attractive else self.C + self.radius
        np.fill_diagonal(lower, 1.0)
        np.fill_diagonal(upper, 1.0)
        return Bounds(lower, upper, 0.0)

    @property
    def lower(self) -> Array:
        """The lower bounds on W, which a caller may move."""
        return self._formed_bounds.lower

    @property
    def upper(self) -> Array:
        """The upper bounds on W, which a caller may move."""
        return self._formed_bounds.upper

    @property
    def _bounds(self) -> Bounds:
        """For the kernels, which need no matrices of bounds until others have formed them."""
        if self.radius.ndim or self.is_attractive or "_formed_bounds" in vars(self):
            return self._formed_bounds
        return Bounds(self.C, self.C, float(self.radius))

    def _keep_if_best(self, theta: Array | sparse.csr_array, residual: float) -> None:
        if residual < self.residual:
            self.theta = theta
            self.residual = residual

    def _evaluate(self, theta: Array) -> Array | None:
        """Keep a precision if it is the best yet. Return its inverse, if it is feasible.

        With G the smallest subgradient, the residual is the larger of ``max abs(G)`` and
        ``|theta^1/2 G theta^1/2|_F / p``.
        """
        p = len(theta)
        factor = cholesky(theta.copy())
        used = np.flatnonzero(theta != 0)
        entries = theta.take(used)
        bounds = np.where(entries > 0, self.upper.take(used), self.lower.take(used))
        if factor is None or not np.isfinite(bounds).all():
            return None
        if self.has_ridge:
            i, j = np.divmod(used, p)
            bounds += (i != j) * self.ridge[i] * self.ridge[j] * entries
        sigma = inverse(factor)
        G = np.minimum(np.maximum(sigma, self.lower), self.upper)
        G.put(used, bounds)
        G -= sigma
        residual = float(max(G.max(), -G.min()))

        # The second part costs a matrix product, so see first whether a bound on it matters.
        at_most = np.bincount(used // p, np.abs(entries)).max() * np.linalg.norm(G) / p
        if at_most > residual * (1 if residual <= self.tol else LOOSE_BOUND):
            scaled = theta @ G
            residual = max(residual, abs(float(np.vdot(scaled, scaled.T))) ** 0.5 / p)
        self._keep_if_best(theta, residual)
        return sigma

    def _cold(self) -> Array:
        """C, shrunk towards the identity as far as the bounds allow."""
        cold = least_share(self.C, self._bounds) * self.C
        np.fill_diagonal(cold, 1.0)
        return cold

    def _candidates(self) -> Iterator[Array]:
        """Feasible values of W, best first."""
        if self.has_ridge:  # every definite W is feasible
            warm = self._cold() if self.guess is None else correlation(self.guess)[0]
            np.fill_diagonal(warm, 1.0)
            yield warm
            yield np.eye(len(warm))
            return
        if self.guess is not None:
            yield np.clip(self.guess, self.lower, self.upper)
        yield self._cold()

    def _first_dual(self) -> Array:
        """A definite W within its bounds, if need be by inflating the diagonal for a while."""
        if self.is_unchecked:
            return self._cold()
        for W in self._candidates():
            if _is_definite(W):
                return W
        W = self._cold()
        self.inflation = INFLATED - min(float(np.linalg.eigvalsh(W)[0]), 0.0)
        np.fill_diagonal(W, 1 + self.inflation)
        return W

    def _begin(self) -> Array:
        self.W = self._first_dual()
        self.guess = None
        return self.W

    def _confirm_definite(self) -> bool:
        """Factor an unchecked W. If it is not definite, start again with care."""
        assert self.W is not None
        if self.is_unchecked and not _is_definite(self.W):
            self.W = None
            self.B = np.zeros_like(self.B)
            self.change = np.inf
            self.is_stale = False
        self.is_unchecked = False
        return self.W is not None

    def _inverse_is_a_ray(self, W: Array) -> bool:
        """Whether the objective falls without limit along the inverse of a definite W."""
        if self.has_ridge:
            return False
        theta = np.linalg.inv(W)
        used = theta != 0  # a bound may be infinite
        slopes = np.where(theta > 0, self.upper, self.lower)[used] * theta[used]
        return bool(slopes.sum() < -DEFINITE * np.abs(slopes).sum())

    def _deflate(self, W: Array) -> None:
        smallest = float(np.linalg.eigvalsh(W)[0])
        if smallest < SINGULAR * len(W) or self._inverse_is_a_ray(W):
            raise UnboundedError(NO_PRECISION)
        if smallest > DEFLATABLE * self.inflation:
            self.inflation = 0.0
        else:
            self.inflation -= smallest / 2
        np.fill_diagonal(W, 1 + self.inflation)

    def unexplained(self) -> Array:
        """The variance ``1 - beta'W beta`` of each node given the others."""
        assert self.W is not None
        return np.asarray(1 - np.einsum("ij,ij->i", self.B, self.W))

    @property
    def _is_sparse(self) -> bool:
        return len(self.C) > SPARSE * (self.degree + 1) and not self.is_slow

    def _bound_residual(self, unexplained: Array) -> bool:
        """Try to bound a sparse precision's residual with no factorisation.

        With ``R = theta W - I``, the inverse is ``W - W (I + R)^-1 R``. If R's norm is below 1,
        theta is as definite as W.
        """
        assert self.W is not None
        p = len(unexplained)
        if not self._is_sparse or self.has_ridge or self.inflation:
            return False
        i, j = np.divmod(np.flatnonzero(self.B != 0), p)
        half = sparse.csr_array((self.B[i, j] / -unexplained[i] / 2, (i, j)), shape=(p, p))
        theta = sparse.csr_array(half + half.T + sparse.diags_array(1 / unexplained))
        starts = theta.indptr.astype(np.intp)
        others = theta.indices.astype(np.intp)
        error, error_norm, norm, miss = sparse_slope(
            self.W, self._bounds, starts, others, theta.data
        )
        if not error_norm + miss < NEAR_INVERSE:
            return False
        if self.is_unchecked and not (_is_dominant(theta) or self._confirm_definite()):
            return False
        slope = miss + (norm + 1) * error / (1 - error_norm)
        size = abs(theta).sum(axis=1).max() * np.sqrt(theta.nnz) / p
        self._keep_if_best(theta, slope * max(size, 1.0))
        return True

    def evaluate_columns(self) -> None:
        """Evaluate the precision that the columns imply; if it is indefinite, a shrunken one."""
        self.is_stale = False
        unexplained = self.unexplained()
        is_positive = unexplained.min() > 0
        if is_positive and self._bound_residual(unexplained):
            return
        if self.W is not None and self._confirm_definite() and is_positive:
            theta = symmetrise(self.B / -unexplained[:, None])
            for share in SHRINKAGE:
                np.fill_diagonal(theta, 1 / unexplained)
                if self._evaluate(theta) is not None:
                    return
                theta *= share

    def _extrapolate(self, W: Array, before: Array) -> None:
        """Take Anderson's proposal unless it is indefinite, or below the last one taken."""
        image = squareform(W, checks=False)
        proposal = self.anderson.propose(before, image)
        if proposal is image:
            return
        trial = squareform(proposal)
        np.fill_diagonal(trial, 1.0)
        inside = np.minimum(np.maximum(trial, self.lower), self.upper)
        if self.has_ridge:
            cost = float((1 / self.ridge) @ (trial - inside) ** 2 @ (1 / self.ridge)) / 2
        else:
            cost = 0.0
            trial = inside
        factor = cholesky(trial.copy())
        dual = -np.inf if factor is None else log_determinant(factor) - cost
        if self.anderson.accept(-dual, LONG_ROUNDING * len(W)) and factor is not None:
            self.W = trial

    def update(self, monitor: Monitor, overshoot: float = 0.0, slack: float = 0.0) -> float:
        """Update each column. Return the largest change, or infinity while W is infeasible."""
        W = self._begin() if self.W is None else self.W
        dual = Dual(W, self._bounds, self.B, self.ridge, self.diagonal, self.has_fixed)
        change = 0.0
        self.degree = 0.0
        for begin in range(0, len(W), COLUMNS):
            if monitor.seconds_left > 0:
                end = min(begin + COLUMNS, len(W))
                moved, degrees = update_columns(dual, begin, end, overshoot, slack, self.work)
                change = max(change, moved)
                self.degree += degrees / len(W)
        if self.inflation:
            self._deflate(W)
            return np.inf
        if not (self._is_sparse or self._confirm_definite()):
            return np.inf
        self.is_stale = True
        return change

    def _slack(self) -> float:
        """How far from its best a dense column may be left."""
        if self.is_slow or self.has_ridge or self.inflation:
            return 0.0
        return SLACK * min(self.change, FIRST_CHANGE)

    def sweep(self, monitor: Monitor) -> float:
        """Update and extrapolate, and return the best estimate of the residual."""
        W = self._begin() if self.W is None else self.W
        extrapolates = self.is_slow
        overshoots = self._is_sparse and self.change < OVERSHOOT_FROM
        before = squareform(W, checks=False) if extrapolates else W
        change = self.update(monitor, OVERSHOOT if overshoots else 0.0, self._slack())
        if change == np.inf:
            return change
        if self.lag * change <= self.tol:
            self.evaluate_columns()
            if self.W is None:
                return np.inf
            if change > 0 and self.residual < np.inf:
                self.lag = self.residual / change / NEAR
        if self.residual > self.tol and extrapolates:
            self._extrapolate(W, before)
        if change > (QUICK_IF_SPARSE if self._is_sparse else QUICK) * self.change:
            self.is_slow = True
        self.change = change
        if self.is_stale:  # only a measured residual may end the solve
            return max(change, self.lag * change)
        return self.residual
