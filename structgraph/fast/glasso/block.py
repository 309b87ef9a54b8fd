"""One connected block of a graphical lasso, and its sweeps over the columns of the dual."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.driver import Monitor
from structgraph._util.errors import UnboundedError
from structgraph._util.floats import LONG_ROUNDING
from structgraph.canonical.boundedness import NO_PRECISION, SINGULAR
from structgraph.fast.glasso.bounds import least_share, sparse_slope
from structgraph.fast.glasso.pivoting import Dual
from structgraph.fast.glasso.sweep import update_columns
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import cholesky, correlation, inverse, log_determinant

COLUMNS = 128  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5  # sweeps that Anderson's method looks back on, each of which holds p squared floats

# The first W
DEFINITE = 1e-9  # the least eigenvalue that leaves the columns' systems solvable
INFLATED = 0.1  # the least eigenvalue that inflating the diagonal gives
DEFLATABLE = 1.5  # the least eigenvalue over the inflation, from which all of that can go at once

# Measuring the residual
NEAR = 1.5  # times tol: a change so small that the residual is worth measuring
LOOSE_BOUND = 30.0  # short of tol, a bound on the error this near the slope is not worth refining
SHRINKAGE = (0.99, 0.95, 0.8, 0.5, 0.0, 0.0)  # of the off-diagonal, after each failure

# From this many nodes a factorisation costs as much as several sweeps, so a block avoids them.
COSTLY_NODES = 1000
QUICK = 0.4  # while its sweeps contract this fast, it does not extrapolate
OVERSHOOT = 0.22  # it over-relaxes instead, which saves about a fifth of the sweeps
OVERSHOOT_FROM = 0.02  # once the change is so small that W stays definite
FEW = 30  # neighbours per node, up to which a bound on its residual is cheaper than an inverse
NEAR_INVERSE = 0.1  # the norm of ``theta W - I`` up to which that bound is of use
CLOSE = 10.0  # times tol: one more sweep is then cheaper than an inverse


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
        Whether the first W was taken to be definite without a factorisation.
    is_stale
        Whether the columns have changed since they were last evaluated.
    is_slow
        Whether any sweep has contracted by less than `QUICK`.
    """

    def __init__(
        self, C: Array, lower: Array, upper: Array, ridge: Array, start: Array | None, tol: float
    ) -> None:
        p = len(C)
        self.C = C
        self.lower = lower
        self.upper = upper
        self.ridge = ridge
        self.tol = tol
        self.has_ridge = bool(ridge.any())
        self.has_fixed = bool(np.count_nonzero(lower == upper) > p)

        self.W: Array | None = None
        self.B = np.zeros((p, p))
        self.diagonal = np.ones(p)
        self.work = np.empty((p, p))
        self.anderson = Anderson(MEMORY, np.float32)
        self.inflation = 0.0
        self.change = np.inf
        self.is_stale = False
        self.is_slow = False
        self.theta: Array | sparse.csr_array | None = None
        self.residual = np.inf

        has_no_penalty = self.has_fixed and not self.has_ridge and np.array_equal(lower, upper)
        factor = cholesky(C.copy()) if has_no_penalty else None
        if factor is not None:
            start = inverse(factor)
        is_cold_lasso = start is None and not (self.has_fixed or self.has_ridge)
        self.is_unchecked = is_cold_lasso and p >= COSTLY_NODES
        self.guess = None if start is None else self._evaluate(start)
        if start is not None and self.guess is not None:
            np.divide(start, -start.diagonal()[:, None], out=self.B)
            np.fill_diagonal(self.B, 0.0)
            self.diagonal = start.diagonal().copy()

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

    def _candidates(self, cold: Array) -> list[Array]:
        """Feasible values of W, best first."""
        if self.has_ridge:  # every definite W is feasible
            warm = cold if self.guess is None else correlation(self.guess)[0]
            np.fill_diagonal(warm, 1.0)
            return [warm, np.eye(len(cold))]
        if self.guess is None:
            return [cold]
        return [np.clip(self.guess, self.lower, self.upper), cold]

    def _first_dual(self) -> Array:
        """A definite W within its bounds, if need be by inflating the diagonal for a while."""
        cold = least_share(self.C, self.lower, self.upper) * self.C
        np.fill_diagonal(cold, 1.0)
        if self.is_unchecked:  # it is definite unless C is not, which a sweep then shows
            return cold
        for W in self._candidates(cold):
            if cholesky(W - DEFINITE * np.eye(len(W))) is not None:
                return W
        self.inflation = INFLATED - min(float(np.linalg.eigvalsh(cold)[0]), 0.0)
        np.fill_diagonal(cold, 1 + self.inflation)
        return cold

    def _begin(self) -> Array:
        self.W = self._first_dual()
        self.guess = None
        return self.W

    def _deflate(self, W: Array) -> None:
        smallest = float(np.linalg.eigvalsh(W)[0])
        if smallest < SINGULAR * len(W):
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

    def _is_plainly_solved(self, unexplained: Array) -> bool:
        """Try to bound the residual with no factorisation, which a dominant diagonal allows.

        That spares a third of the time on a large grid. Elsewhere it fails at next to no cost.
        """
        assert self.W is not None
        p = len(unexplained)
        if p < COSTLY_NODES or self.has_ridge:
            return False
        used = self.B != 0
        if np.count_nonzero(used) > FEW * p:
            return False
        i, j = np.divmod(np.flatnonzero(used), p)
        half = sparse.csr_array((self.B[i, j] / -unexplained[i] / 2, (i, j)), shape=(p, p))
        theta = sparse.csr_array(half + half.T + sparse.diags_array(1 / unexplained))
        is_dominant = (abs(theta).sum(axis=1) * unexplained).max() < 2  # and so definite
        if not is_dominant:
            return False
        starts = theta.indptr.astype(np.intp)
        others = theta.indices.astype(np.intp)
        error, norm, miss = sparse_slope(self.W, self.lower, self.upper, starts, others, theta.data)
        if p * error > NEAR_INVERSE:
            return False
        # With R = theta W - I, the inverse is W - W (I + R)^-1 R.
        residual = miss + (norm + 1) * error / (1 - p * error)
        self._keep_if_best(theta, residual)
        return residual <= CLOSE * self.tol

    def evaluate_columns(self) -> None:
        """Evaluate the precision that the columns imply; if it is indefinite, a shrunken one."""
        self.is_stale = False
        unexplained = self.unexplained()
        if unexplained.min() > 0 and not self._is_plainly_solved(unexplained):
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

    def update(self, monitor: Monitor, overshoot: float) -> float:
        """Update each column. Return the largest change, or infinity while W is infeasible."""
        W = self._begin() if self.W is None else self.W
        dual = Dual(W, self.lower, self.upper, self.B, self.ridge, self.diagonal, self.has_fixed)
        change = 0.0
        has_failed = False
        for begin in range(0, len(W), COLUMNS):
            if monitor.seconds_left > 0:
                end = min(begin + COLUMNS, len(W))
                moved, failed = update_columns(dual, begin, end, overshoot, self.work)
                change = max(change, moved)
                has_failed |= failed
        if has_failed and self.is_unchecked:  # start again, with care
            self.W = None
            self.B = np.zeros_like(self.B)
            self.is_unchecked = False
            return np.inf
        if self.inflation:
            self._deflate(W)
            return np.inf
        self.is_stale = True
        return change

    def sweep(self, monitor: Monitor) -> float:
        """Update and extrapolate, and return the best estimate of the residual."""
        W = self._begin() if self.W is None else self.W
        extrapolates = len(W) < COSTLY_NODES or self.is_slow
        overshoots = not extrapolates and self.change < OVERSHOOT_FROM
        before = squareform(W, checks=False) if extrapolates else W
        change = self.update(monitor, OVERSHOOT if overshoots else 0.0)
        if change == np.inf:
            return change
        if change <= NEAR * self.tol:
            self.evaluate_columns()
        if self.residual > self.tol and extrapolates:
            self._extrapolate(W, before)
        if change > QUICK * self.change:
            self.is_slow = True
        self.change = change
        return change if self.is_stale else self.residual
