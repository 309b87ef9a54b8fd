"""The graphical lasso, by block coordinate ascent on its dual.

The dual maximises ``log det W`` with each W_ij in an interval around S_ij. A forbidden edge has no
bounds, and an attractive one has no upper bound. A ridge turns the bounds into a quadratic cost for
passing them. Everything is scaled to a unit diagonal.
"""

import numpy as np
from scipy.spatial.distance import squareform

from structgraph.acceleration import Anderson
from structgraph.arrays import Array, cholesky, correlation, inverse, log_determinant, symmetrise
from structgraph.boundedness import NO_PRECISION, SINGULAR
from structgraph.errors import UnboundedError
from structgraph.fast.lasso_kernel import update_columns
from structgraph.monitor import Monitor, Status
from structgraph.step import PrecisionStep, Solution, Step

DESCRIPTION = "exact screening into blocks, then block coordinate ascent on the dual"
REASON = "The likelihood has only lasso weights, a ridge, a support and signs."
MAX_ITER = 5000
PATIENCE = 60  # sweeps without progress before giving up
COLUMNS = 128  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5
LARGE, QUICK = (
    1000,
    0.3,
)  # nodes from which extrapolating does not pay while sweeps contract so fast
DENSE_DEGREE = 100  # with more neighbours, a sweep costs more than ADMM's eigendecompositions
LOOSE_BOUND = 30.0  # short of tol, a bound on the error this near the slope is not worth refining
NEAR = 1.5  # times tol: a change so small that the residual is worth measuring
SHRINKAGE = (0.99, 0.95, 0.8, 0.5, 0.0, 0.0)  # of the off-diagonal, after each failure


def accepts(step: Step) -> bool:
    """A likelihood with only built-in terms and no budget, unless a ridge leaves it dense."""
    plain = step.log_det and not (step.general or step.closeness) and step.budget == np.inf
    if not (plain and isinstance(step, PrecisionStep)):
        return False
    few = 2 * len(step.l1) <= DENSE_DEGREE * len(step.space.nodes)
    return bool(not step.ridge or few or step.attractive or step.l1.any())


class _Block:
    """One connected block of the screened problem, with the best precision that was judged."""

    def __init__(
        self, C: Array, lower: Array, upper: Array, ridge: Array, start: Array | None, tol: float
    ) -> None:
        self.C, self.lower, self.upper, self.tol, p = C, lower, upper, tol, len(C)
        self.ridge, self.diagonal = ridge, np.ones(p)
        self.theta: Array | None = None
        self.residual = np.inf
        self.B, self.work = np.zeros((p, p)), np.empty((p, p))
        self.anderson, self.inflation = Anderson(MEMORY, np.float32), 0.0
        self.W: Array | None = None
        self.dual, self.unjudged, self.change = -np.inf, False, np.inf
        if (
            not ridge.any()
            and np.array_equal(lower, upper)
            and (factor := cholesky(C.copy())) is not None
        ):
            start = inverse(factor)  # no penalty
        self.guess = None if start is None else self._judge(start)
        if start is not None and self.guess is not None:
            np.divide(start, -start.diagonal()[:, None], out=self.B)
            np.fill_diagonal(self.B, 0.0)
            self.diagonal = start.diagonal().copy()

    def _judge(self, theta: Array) -> Array | None:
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
        room = np.minimum(self.upper - self.C, self.C - self.lower)
        np.fill_diagonal(room, np.inf)
        shrink = min(float((room / (np.abs(self.C) + 1e-300)).min()), 1.0)
        cold = (1 - shrink) * self.C
        np.fill_diagonal(cold, 1.0)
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

    def judge_columns(self) -> None:
        """Judge the precision that the columns imply; if it is indefinite, a shrunken one."""
        assert self.W is not None
        self.unjudged, unexplained = False, 1 - np.einsum("ij,ij->i", self.B, self.W)
        if unexplained.min() > 0:
            theta = symmetrise(self.B / -unexplained[:, None])
            for share in SHRINKAGE:
                np.fill_diagonal(theta, 1 / unexplained)
                if self._judge(theta) is not None:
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
        if dual > self.dual - 1e-13 * len(W):
            self.W, self.dual = trial, dual

    def sweep(self, monitor: Monitor) -> float:
        """Update every column once, and return the best estimate of the residual."""
        if self.W is None:
            self.W, self.guess = self._first_dual(), None
        W, before, change = self.W, squareform(self.W, checks=False), 0.0
        for begin in range(0, len(W), COLUMNS):
            if monitor.seconds_left > 0:
                end = min(begin + COLUMNS, len(W))
                moved = update_columns(
                    W,
                    self.B,
                    self.lower,
                    self.upper,
                    self.ridge,
                    self.diagonal,
                    begin,
                    end,
                    self.work,
                )
                change = max(change, moved)
        if self.inflation:
            self._deflate(W)
            return np.inf
        self.unjudged = True
        if change <= NEAR * self.tol:
            self.judge_columns()
        if self.residual > self.tol and (len(W) < LARGE or change > QUICK * self.change):
            self._extrapolate(W, before)
        self.change = change
        return change if self.unjudged else self.residual


def _screen(step: PrecisionStep) -> list[Array]:
    """Each block's nodes. Two sets separate exactly if every interval between them holds zero."""
    assert step.covariance is not None
    edges = step.space.edges
    pull = edges.entries(step.covariance)
    linked = edges.select(np.flatnonzero((pull if step.attractive else np.abs(pull)) > step.l1))
    order = np.argsort(linked.pieces, kind="stable")
    blocks = np.split(order, np.cumsum(np.bincount(linked.pieces))[:-1])
    return [nodes for nodes in blocks if len(nodes) > 1]


def _block(
    step: PrecisionStep, nodes: Array, reach: Array, warm: Array | None, tol: float
) -> _Block:
    """The problem on some nodes, scaled to a unit diagonal. `reach` holds the lasso's weights."""
    assert step.covariance is not None
    grid = np.s_[:, :] if len(nodes) == len(reach) else np.ix_(nodes, nodes)
    C, scale = correlation(step.covariance[grid])
    np.fill_diagonal(C, 1.0)
    units = np.outer(scale, scale)
    reach = reach[grid] / units
    upper = np.where(np.eye(len(C), dtype=bool), 1.0, np.inf) if step.attractive else C + reach
    start = None if warm is None else warm[grid] * units
    return _Block(C, C - reach, upper, np.sqrt(step.ridge) / scale**2, start, tol)


def _reach(step: PrecisionStep) -> Array:
    """How far each entry of W may lie from S: without limit where there is no edge."""
    edges, p = step.space.edges, len(step.space.nodes)
    if edges.is_complete:
        return np.asarray(squareform(step.l1))
    reach = np.full((p, p), np.inf)
    reach[edges.head, edges.tail] = reach[edges.tail, edges.head] = step.l1
    np.fill_diagonal(reach, 0.0)
    return reach


def solve(step: PrecisionStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    assert step.covariance is not None
    members, reach = _screen(step), _reach(step)
    warm = None if start is None else step.space.matrix(start.x)
    blocks = [_block(step, nodes, reach, warm, monitor.tol) for nodes in members]
    del reach, warm

    residual = max((block.residual for block in blocks), default=0.0)
    best, idle = np.inf, 0
    while not (status := monitor.verdict(residual, MAX_ITER)):
        residual = max(block.sweep(monitor) for block in blocks if block.residual > monitor.tol)
        monitor.record(np.nan, residual)
        idle = 0 if residual < best or residual == np.inf else idle + 1
        best = min(best, residual)
        if idle > PATIENCE:
            status = Status.STALLED
            break
    scale = np.sqrt(step.covariance.diagonal())
    theta = np.diag(scale**-2)
    for nodes, block in zip(members, blocks, strict=True):
        if block.unjudged:
            block.judge_columns()
        if block.theta is not None and len(nodes) == len(theta):
            theta = block.theta / np.outer(scale, scale)
        elif block.theta is not None:
            theta[np.ix_(nodes, nodes)] = block.theta / np.outer(scale[nodes], scale[nodes])
    return Solution(step.space.vector(theta), status, residual)
