"""One connected block of a graphical lasso, and its sweeps over the columns of the dual."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.driver import Monitor
from structgraph._util.errors import UnboundedError
from structgraph._util.inputs import LARGE
from structgraph.canonical.boundedness import NO_PRECISION, SINGULAR
from structgraph.fast.glasso.kernels import least_share, sparse_slope, update_columns
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import cholesky, correlation, inverse, log_determinant

COLUMNS = 128  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5
QUICK = 0.4  # while a large problem's sweeps contract this fast, extrapolating does not pay
LOOSE_BOUND = 30.0  # short of tol, a bound on the error this near the slope is not worth refining
OVERSHOOT, OVERSHOOT_FROM = 0.22, 0.02  # in place of extrapolating, once the change is this small
FEW = 30  # neighbours per node
CLOSE = 10.0  # times tol: one more sweep is then cheaper than an inverse
NEAR = 1.5  # times tol: a change so small that the residual is worth measuring
SHRINKAGE = (0.99, 0.95, 0.8, 0.5, 0.0, 0.0)  # of the off-diagonal, after each failure


class Block:
    """One connected block of the screened problem, with the best precision that was evaluated."""

    def __init__(
        self, C: Array, lower: Array, upper: Array, ridge: Array, start: Array | None, tol: float
    ) -> None:
        self.C, self.lower, self.upper, self.tol, p = C, lower, upper, tol, len(C)
        self.ridge, self.diagonal = ridge, np.ones(p)
        self.theta: Any = None  # dense or sparse
        self.residual = np.inf
        self.B, self.work = np.zeros((p, p)), np.empty((p, p))
        self.anderson, self.inflation = Anderson(MEMORY, np.float32), 0.0
        self.W: Array | None = None
        self.is_stale, self.is_slow, self.change = False, False, np.inf
        self.has_fixed = np.count_nonzero(lower == upper) > p
        is_plain = self.has_fixed and not ridge.any() and np.array_equal(lower, upper)
        if is_plain and (factor := cholesky(C.copy())) is not None:
            start = inverse(factor)  # no penalty
        self.guess = None if start is None else self._evaluate(start)
        self.is_unchecked = p >= LARGE and start is None and not (self.has_fixed or ridge.any())
        if start is not None and self.guess is not None:
            np.divide(start, -start.diagonal()[:, None], out=self.B)
            np.fill_diagonal(self.B, 0.0)
            self.diagonal = start.diagonal().copy()

    def _evaluate(self, theta: Array) -> Array | None:
        """Keep a precision if it is the best yet. Return its inverse, if it is feasible."""
        factor = cholesky(theta.copy())
        used = np.flatnonzero(theta != 0)
        entries = theta.take(used)
        bounds = np.where(entries > 0, self.upper.take(used), self.lower.take(used))
        if factor is None or not np.isfinite(bounds).all():
            return None
        if self.ridge.any():
            i, j = np.divmod(used, len(theta))
            bounds += (i != j) * self.ridge[i] * self.ridge[j] * entries
        sigma = inverse(factor)
        slope = np.minimum(np.maximum(sigma, self.lower), self.upper)
        slope.put(used, bounds)
        slope -= sigma
        residual, p = float(max(slope.max(), -slope.min())), len(theta)
        # For an ill-conditioned precision a small slope does not mean a small error.
        bound = np.bincount(used // p, np.abs(entries)).max() * np.linalg.norm(slope) / p
        if bound > residual * (1 if residual <= self.tol else LOOSE_BOUND):
            scaled = theta @ slope
            residual = max(residual, abs(float(np.vdot(scaled, scaled.T))) ** 0.5 / p)
        if residual < self.residual:
            self.theta, self.residual = theta, residual
        return sigma

    def _first_dual(self) -> Array:
        """A definite W within its bounds, if need be by inflating the diagonal for a while."""
        cold = least_share(self.C, self.lower, self.upper) * self.C
        np.fill_diagonal(cold, 1.0)
        if self.is_unchecked:  # it is definite unless C is not, which a sweep then shows
            return cold
        tries = [cold]
        if self.guess is not None:
            warm = np.clip(self.guess, self.lower, self.upper)
            tries = [warm, 0.8 * warm + 0.2 * cold, 0.4 * warm + 0.6 * cold, cold]
        if self.ridge.any():  # every definite W is feasible
            warm = cold if self.guess is None else correlation(self.guess)[0]
            np.fill_diagonal(warm, 1.0)
            tries = [warm, np.eye(len(cold))]
        for W in tries:
            if cholesky(W - 1e-9 * np.eye(len(W))) is not None:
                return W
        self.inflation = 0.1 - min(float(np.linalg.eigvalsh(cold)[0]), 0.0)
        np.fill_diagonal(cold, 1 + self.inflation)
        return cold

    def _deflate(self, W: Array) -> None:
        smallest = float(np.linalg.eigvalsh(W)[0])
        if smallest < SINGULAR * len(W):
            raise UnboundedError(NO_PRECISION)
        done = smallest > 1.5 * self.inflation
        self.inflation = 0.0 if done else self.inflation - 0.5 * smallest
        np.fill_diagonal(W, 1 + self.inflation)

    def _is_plainly_solved(self, unexplained: Array) -> bool:
        """Try to bound the residual with no factorisation, as weak correlations allow."""
        assert self.W is not None
        p = len(unexplained)
        if p < LARGE or self.ridge.any() or np.count_nonzero(used := self.B != 0) > FEW * p:
            return False
        i, j = np.divmod(np.flatnonzero(used), p)
        half = sparse.csr_array((self.B[i, j] / -unexplained[i] / 2, (i, j)), shape=(p, p))
        theta = sparse.csr_array(half + half.T + sparse.diags_array(1 / unexplained))
        if (abs(theta).sum(axis=1) * unexplained).max() >= 2:  # otherwise it is plainly definite
            return False
        rows = theta.indptr.astype(np.intp), theta.indices.astype(np.intp), theta.data
        error, norm, miss = sparse_slope(self.W, self.lower, self.upper, *rows)
        if p * error > 0.1:
            return False
        # With R = theta W - I, the inverse is W - W (I + R)^-1 R.
        if (residual := miss + (norm + 1) * error / (1 - p * error)) < self.residual:
            self.theta, self.residual = theta, residual
        return residual <= CLOSE * self.tol

    def evaluate_columns(self) -> None:
        """Evaluate the precision that the columns imply; if it is indefinite, a shrunken one."""
        assert self.W is not None
        self.is_stale, unexplained = False, 1 - np.einsum("ij,ij->i", self.B, self.W)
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
        inside, cost = np.minimum(np.maximum(trial, self.lower), self.upper), 0.0
        if self.ridge.any():
            cost = float((1 / self.ridge) @ (trial - inside) ** 2 @ (1 / self.ridge)) / 2
        else:
            trial = inside
        factor = cholesky(trial.copy())
        dual = -np.inf if factor is None else log_determinant(factor) - cost
        if self.anderson.accept(-dual, 1e-13 * len(W)) and factor is not None:
            self.W = trial

    def update(self, monitor: Monitor, overshoot: float) -> float:
        """Update each column. Return the largest change, or infinity while W is infeasible."""
        if self.W is None:
            self.W, self.guess = self._first_dual(), None
        W, change, failed = self.W, 0.0, False
        for begin in range(0, len(W), COLUMNS):
            if monitor.seconds_left > 0:
                moved, has_failed = update_columns(
                    W, self.B, self.lower, self.upper, self.ridge, self.diagonal,
                    begin, min(begin + COLUMNS, len(W)), self.work, bool(self.has_fixed), overshoot,
                )  # fmt: skip
                change, failed = max(change, moved), failed or has_failed
        if failed and self.is_unchecked:
            self.W, self.B, self.is_unchecked = None, 0 * self.B, False
            return np.inf
        if self.inflation:
            self._deflate(W)
            return np.inf
        self.is_stale = True
        return change

    def sweep(self, monitor: Monitor) -> float:
        """Update and extrapolate, and return the best estimate of the residual."""
        if self.W is None:
            self.W, self.guess = self._first_dual(), None
        W, may_extrapolate = self.W, len(self.W) < LARGE or self.is_slow
        before = squareform(W, checks=False) if may_extrapolate else W
        change = self.update(
            monitor, OVERSHOOT * (not may_extrapolate and self.change < OVERSHOOT_FROM)
        )
        if change == np.inf:
            return change
        if change <= NEAR * self.tol:
            self.evaluate_columns()
        if self.residual > self.tol and may_extrapolate:
            self._extrapolate(W, before)
        self.is_slow, self.change = self.is_slow or change > QUICK * self.change, change
        return change if self.is_stale else self.residual
