"""The graphical lasso, by block coordinate ascent on its dual.

The dual maximises ``log det W`` with each W_ij in an interval around S_ij. A forbidden edge has no
bounds, and an attractive one has no upper bound. Everything is scaled to a unit diagonal.
"""

import numpy as np

from structgraph.acceleration import Anderson
from structgraph.arrays import Array, cholesky, correlation, inverse, log_determinant, symmetrise
from structgraph.boundedness import NO_PRECISION, SINGULAR
from structgraph.errors import UnboundedError
from structgraph.fast.lasso_kernel import update_columns
from structgraph.monitor import Monitor, Status
from structgraph.step import PrecisionStep, Solution, Step

DESCRIPTION = "exact screening into blocks, then block coordinate ascent on the dual"
REASON = "The likelihood has only lasso weights, a support and signs."
MAX_ITER = 5000
PATIENCE = 60  # sweeps without progress before giving up
COLUMNS = 128  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5


def accepts(step: Step) -> bool:
    """A likelihood with only lasso weights, a support and signs."""
    plain = not (step.general or step.ridge or step.closeness) and step.budget == np.inf
    return isinstance(step, PrecisionStep) and step.log_det and plain


class _Block:
    """One connected block of the screened problem, with the best precision found so far."""

    def __init__(self, C: Array, lower: Array, upper: Array, start: Array | None) -> None:
        self.C, self.lower, self.upper, p = C, lower, upper, len(C)
        self.theta, self.value, self.residual = np.eye(p), float(p), np.inf
        self.B, self.work = np.zeros((p, p)), np.empty((p, p))
        self.anderson, self.inflation = Anderson(MEMORY), 0.0
        self.W: Array | None = None
        self.guess = None if start is None else self._judge(start, measure=True)
        if start is not None and self.guess is not None:
            self.B = -start / start.diagonal()[:, None]
            np.fill_diagonal(self.B, 0.0)

    def _judge(self, theta: Array, measure: bool) -> Array | None:
        """Keep a precision if it is the best yet. If `measure`, find its residual and inverse."""
        factor = cholesky(theta.copy())
        used = np.flatnonzero(theta)
        entries = theta.take(used)
        bounds = np.where(entries > 0, self.upper.take(used), self.lower.take(used))
        if factor is None or not np.isfinite(bounds).all():
            return None
        value, sigma, residual = float(bounds @ entries) - log_determinant(factor), None, np.inf
        if measure:
            sigma = inverse(factor)
            slope = np.minimum(np.maximum(sigma, self.lower), self.upper)
            slope.put(used, bounds)
            slope -= sigma
            residual = float(np.abs(slope).max())
            if residual * np.abs(theta).sum(axis=1).max() > residual * len(theta) ** 0.5:
                # For an ill-conditioned precision a small slope does not mean a small error.
                scaled = theta @ slope
                residual = max(residual, abs(float(np.vdot(scaled, scaled.T))) ** 0.5 / len(theta))
        if residual < self.residual or (value < self.value and self.residual == np.inf):
            self.theta, self.value, self.residual = theta, value, residual
        return sigma

    def _first_dual(self) -> Array:
        """A definite W within its bounds, if need be by inflating the diagonal for a while."""
        room = np.minimum(self.upper - self.C, self.C - self.lower)
        np.fill_diagonal(room, np.inf)
        shrink = min(float((room / (np.abs(self.C) + 1e-300)).min()), 1.0)
        cold = (1 - shrink) * self.C
        np.fill_diagonal(cold, 1.0)
        tries = [cold]
        if self.guess is not None:
            warm = np.clip(self.guess, self.lower, self.upper)
            tries = [warm, 0.8 * warm + 0.2 * cold, 0.4 * warm + 0.6 * cold, cold]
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

    def sweep(self, monitor: Monitor) -> float:
        """Update every column once, and return the best estimate of the residual."""
        if self.W is None:
            self.W = self._first_dual()
        W, before, change = self.W, self.W.copy(), 0.0
        for begin in range(0, len(W), COLUMNS):
            if monitor.seconds_left > 0:
                end = min(begin + COLUMNS, len(W))
                moved = update_columns(W, self.B, self.lower, self.upper, begin, end, self.work)
                change = max(change, moved)
        if self.inflation:
            self._deflate(W)
            return np.inf
        unexplained = 1 - np.einsum("ij,ij->i", self.B, W)
        if unexplained.min() > 0:
            theta = symmetrise((np.eye(len(W)) - self.B) / unexplained[:, None])
            self._judge(theta, measure=change <= 3 * monitor.tol)
        image = W.ravel().copy()
        proposal = self.anderson.propose(before.ravel(), image)
        if proposal is not image:
            trial = np.clip(proposal.reshape(W.shape), self.lower, self.upper)
            factor, plain = cholesky(trial.copy()), cholesky(W.copy())
            floor = np.inf if plain is None else log_determinant(plain) - 1e-13 * len(W)
            if factor is not None and log_determinant(factor) >= floor:
                self.W = trial
        return self.residual if change <= 3 * monitor.tol else change


def solve(step: PrecisionStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    assert step.covariance is not None
    edges, p = step.space.edges, len(step.space.nodes)
    C, scale = correlation(step.covariance)
    np.fill_diagonal(C, 1.0)
    units = np.outer(scale, scale)
    reach = np.full((p, p), np.inf)
    slopes = step.l1 / edges.entries(units)
    reach[edges.head, edges.tail] = reach[edges.tail, edges.head] = slopes
    np.fill_diagonal(reach, 0.0)
    lower, upper = C - reach, C + reach
    if step.attractive:
        upper = np.where(np.eye(p, dtype=bool), 1.0, np.inf)
    # Where zero lies within the bounds of every entry between two sets, they separate exactly.
    pieces = edges.select((edges.entries(lower) > 0) | (edges.entries(upper) < 0)).pieces
    warm = None if start is None else step.space.matrix(start.x) * units
    grids = [np.ix_(*[pieces == piece] * 2) for piece in np.flatnonzero(np.bincount(pieces) > 1)]
    blocks = [_Block(C[g], lower[g], upper[g], None if warm is None else warm[g]) for g in grids]
    constant = float(p - sum(len(block.C) for block in blocks) + 2 * np.log(scale).sum())

    residual = max((block.residual for block in blocks), default=0.0)
    best, idle = np.inf, 0
    while not (status := monitor.verdict(residual, MAX_ITER)):
        residual = max(block.sweep(monitor) for block in blocks if block.residual > monitor.tol)
        monitor.record(constant + sum(block.value for block in blocks), residual)
        idle = 0 if residual < best or residual == np.inf else idle + 1
        best = min(best, residual)
        if idle > PATIENCE:
            status = Status.STALLED
            break
    theta = np.eye(p)
    for grid, block in zip(grids, blocks, strict=True):
        theta[grid] = block.theta
    return Solution(step.space.vector(theta / units), status, residual)
