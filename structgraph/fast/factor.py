"""GFA's problem (4) in factored form, with no p x p eigendecomposition in the loop.

``M = B B'`` has a few more columns than the rank, and U and lambda are at their best. An augmented
Lagrangian ties M's off-diagonal to a twin V that carries the budget, the lasso and the signs.
L-BFGS minimises over B and log alpha, and the multipliers move with momentum.
"""

from typing import NamedTuple

import numpy as np

from structgraph.arrays import Array, correlation, leading_eigenpairs
from structgraph.boundedness import NO_PRECISION
from structgraph.errors import UnboundedError
from structgraph.fast.factor_lagrangian import SPARE_COLUMNS, Lagrangian, padded
from structgraph.fast.lbfgs import QuasiNewton
from structgraph.monitor import Monitor
from structgraph.projections import project_l1_ball
from structgraph.spaces import FactorSpace
from structgraph.step import PrecisionStep, Solution, Step

DESCRIPTION = "L-BFGS on M = B B', with an accelerated augmented Lagrangian for the sparsity"
REASON = "Every term on M is built in."
MAX_ITER = 300_000
FIRST_SIGMA = 0.1  # a loose tie at first leads to lower local optima
USUAL_SIGMA = 20.0  # a stiffer one costs L-BFGS more than it saves in rounds
MAX_SIGMA = 320.0
FAR, FAR_SIGMA = 1e-2, 2.0  # a warm start with this residual is tied no more stiffly than this
LAG, MIN_LAG = 3.0, 0.5  # how far the gradient may trail the distance between M and V
MIN_STEPS, MAX_STEPS = 3, 100  # per round of multipliers
MAX_MOMENTUM, MIN_MOMENTUM, DAMPING = 0.9, 0.6, 0.9  # momentum amplifies inexactness late on
PATIENCE = 16  # rounds without progress before something is changed
SWING, NEARLY = 2.0, 10.0
FIRST_PULL, LAST_PULL, CENTRE_RATE = 0.1, 2.0, 0.7
DUST = 1e-6  # a row of M that is shorter than this and the tolerance is on its way to zero
DEAD = 1e-10  # the squared length of a column that only slows a warm start down
FIRST_LOOK, LOOK_GROWTH = 500, 2  # the iterations at which to see whether B needs more columns
RANK_SLACK = 300.0  # the multipliers, which the test for a higher rank rests on, lag the residual
RUNAWAY = 1e11  # for the precision's diagonal; M alone may grow while psi shrinks


def accepts(step: Step) -> bool:
    """Built-in terms, which all act on M's entries one by one or through their sum."""
    return isinstance(step.space, FactorSpace) and not step.general


class _Memory(NamedTuple):
    B: Array
    Y: Array
    sigma: float


def _resumed(memory: _Memory, rank: int, excess: float) -> _Memory:
    """Drop the spare columns that have died, and shrink an M that is `excess` times its budget."""
    squares, turn = np.linalg.eigh(memory.B.T @ memory.B)
    live = turn[:, -max(rank, int((squares > DEAD).sum())) :]
    return memory._replace(B=memory.B @ live / max(excess, 1.0) ** 0.5)


def _first_memory(step: PrecisionStep, start: Solution) -> _Memory:
    space, B = step.space, start.memory
    assert isinstance(space, FactorSpace)
    p = len(space.nodes)
    if isinstance(B, _Memory):
        spent = 2 * float(np.abs(space.weights(start.x)).sum())
        return _resumed(B, space.rank, spent / (step.budget or np.inf))
    if not isinstance(B, np.ndarray):
        values, vectors = leading_eigenpairs(space.matrix(start.x), space.rank)
        B = vectors * np.sqrt(np.maximum(values, 1e-4))
    B = padded(B, min(SPARE_COLUMNS, p - space.rank), 0.03)
    return _Memory(B, np.zeros((p, p)), FIRST_SIGMA)


class _Ascent:
    """Moves the multipliers, and says how closely to minimise between two moves.

    If the distance from M to V only creeps down, the tie is made stiffer. If it swings, the
    iterates are cycling between local minima, and a pull towards their running mean ends that.
    """

    def __init__(self, f: Lagrangian, tol: float) -> None:
        self.f, self.tol, self.previous = f, tol, f.Y
        self.lag, self.momentum, self.last, self.age = LAG, MAX_MOMENTUM, 1.0, 0
        self.best, self.idle = np.inf, list[float]()

    def is_due(self, primal: float, dual: float, steps: int) -> bool:
        """Whether to move again. Once M is near enough to V, only the gradient is left to mend."""
        if dual <= self.tol:
            return True
        enough = min(self.lag * primal * self.f.sigma**0.5, 0.03)
        return primal > self.tol and steps >= (MIN_STEPS if dual <= enough else MAX_STEPS)

    def _is_stuck(self, primal: float) -> bool:
        self.idle.append(primal)
        if primal < 0.8 * self.best:
            self.best, self.idle = primal, []
        if len(self.idle) <= PATIENCE:
            return False
        f, self.momentum = self.f, max(DAMPING * self.momentum, MIN_MOMENTUM)
        if max(self.idle) < NEARLY * self.tol:  # by now the pull only slows the finish
            f.pull, self.lag = f.pull / 4, max(self.lag / 2, MIN_LAG)
            if min(self.idle) > self.tol:
                f.sigma = min(2 * f.sigma, MAX_SIGMA)
        elif max(self.idle) > SWING * min(self.idle):
            f.pull, f.centre = min(max(2 * f.pull, FIRST_PULL), LAST_PULL), f.x
            self.lag = max(self.lag / 2, MIN_LAG)
        else:
            f.sigma = min(2 * f.sigma, MAX_SIGMA)
        self.best, self.idle = np.inf, []
        return True

    def move(self, primal: float) -> None:
        """Take one step."""
        f, Y = self.f, self.f.multipliers()
        change, stuck = Y - self.previous, self._is_stuck(primal)
        if f.pull:
            f.centre = f.centre + CENTRE_RATE * (f.x - f.centre)
        stiffen = f.sigma < USUAL_SIGMA and primal > 0.25 * self.last
        restart = stuck or stiffen or primal < 0.5 * self.last or np.vdot(Y - f.Y, change) < 0
        self.age = 0 if restart else self.age + 1
        f.Y = Y + min(self.age / (self.age + 3), self.momentum) * change if self.age else Y
        f.retie(min(3 * f.sigma, USUAL_SIGMA) if stiffen else f.sigma)
        self.previous, self.last = Y, primal


def _lift(space: FactorSpace, x: Array) -> None:
    """Raise M's diagonal until M is semidefinite, in place, and keep the precision's diagonal."""
    before = 1 + space.diagonal(x)
    space.diagonal(x)[:] -= min(np.linalg.eigvalsh(space.matrix(x))[0], 0.0)
    space.scales(x)[:] *= np.sqrt(before / (1 + space.diagonal(x)))


def solve(step: PrecisionStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Go from a start to a stationary point. An iteration is a step of L-BFGS or the ascent."""
    space = step.space
    assert start is not None and isinstance(space, FactorSpace) and step.covariance is not None
    C, scale = correlation(step.covariance)
    B, Y, sigma = _first_memory(step, start)
    f = Lagrangian(step, C, B, Y, sigma)
    descent = QuasiNewton(f, np.c_[np.log(space.scales(start.x) * scale), B].ravel())
    if sigma > FAR_SIGMA and max(f.residuals(f.gradient)) > FAR:
        f.retie(FAR_SIGMA)
        descent.refresh()
    ascent, constant = _Ascent(f, monitor.tol), 2 * float(np.log(scale).sum())
    steps, next_look = 0, FIRST_LOOK
    while True:
        primal, dual = f.residuals(descent.gradient)
        residual = max(primal, f.residuals(f.gradient)[1] if f.pull else dual)
        wider = None
        if not monitor.limit(MAX_ITER):
            if residual <= monitor.tol:
                wider = f.wider(RANK_SLACK * monitor.tol * (1 + f.mu[-1]))
            elif len(monitor.history) >= next_look:
                wider, next_look = f.roomier(), int(LOOK_GROWTH * next_look)
        if wider is not None:
            descent = QuasiNewton(f, np.c_[np.log(f.alpha), wider].ravel())
            monitor.record(descent.value + constant, residual)
            continue
        if status := monitor.verdict(residual, MAX_ITER):
            break
        if not ascent.is_due(primal, dual, steps):
            descent.advance()
            steps += 1
            if steps % 10 == 0 and (f.alpha**2 * (1 + f.M.diagonal())).max() > RUNAWAY:
                raise UnboundedError(NO_PRECISION)
        else:
            steps = 0
            if f.has_collapsed(min(monitor.tol, DUST)):
                f.Y, f.pull, descent.x = f.multipliers(), 0.0, np.zeros_like(descent.x)
            else:
                ascent.move(primal)
            descent.refresh()
        monitor.record(descent.value + constant, residual)

    V = f.twin()
    vanished = np.linalg.norm(V, axis=1) <= min(monitor.tol, DUST)
    V[vanished] = V[:, vanished] = 0.0
    x = space.pack(V, f.alpha / scale)
    if step.budget < np.inf:
        space.weights(x)[:] = project_l1_ball(space.weights(x), step.budget / 2)
    if not status.solved or primal * (1 + f.mu[-1]) > 1e-2:  # V may be far from semidefinite
        _lift(space, x)
    return Solution(x, status, residual, memory=_Memory(f.B, f.Y, f.sigma))
