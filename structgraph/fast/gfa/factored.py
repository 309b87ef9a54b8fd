"""GFA's problem (4) in factored form, with no p x p eigendecomposition in the loop.

Writing ``M = B B'`` keeps M semidefinite. The terms on M's entries (the budget, the lasso, a ridge
and signs) are put on a sparse copy V instead, and the method of multipliers enforces ``V = M``:

1. L-BFGS lowers the augmented Lagrangian over B and log alpha. V has a closed form.
2. Once the gradient is small beside ``|M - V|``, the multipliers take a step.
3. At a stationary point, B gains columns if a higher rank would lower the objective.

The primal residual is the distance from M to V, and the dual residual is the gradient.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import Box, FactorLikelihood, L1Ball, Norm1, Quadratic
from structgraph.canonical.boundedness import NO_PRECISION
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, MATRIX
from structgraph.fast.engine import Engine
from structgraph.fast.gfa.ascent import DualAscent
from structgraph.fast.gfa.lagrangian import SPARE_COLUMNS, Lagrangian, padded
from structgraph.fast.gfa.lbfgs import QuasiNewton
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.modeling.solution import Solution
from structgraph.variables.factor import FactorSpace

MAX_ITER = 300_000
FIRST_SIGMA = 0.1  # a weak penalty on M - V at first leads to lower local optima
# A warm start with this residual gets no stronger a penalty than this.
FAR = 1e-2
FAR_SIGMA = 2.0
# Columns start away from zero, where they would be stuck.
LEAST_EIGENVALUE = 1e-4
SPARE_LENGTH = 0.03
FEWEST_NUMBERS = 200_000  # that L-BFGS may hold; on a large graph it holds two matrices' worth
ZERO_ROW = 1e-6  # a row of M that is shorter than this and the tolerance is on its way to zero
ZERO_COLUMN = 1e-10  # the squared length of a column of B that only slows a warm start down
RANK_CHECK = 200  # the fewest iterations between two looks at whether B is too narrow
LOOSE_RANK_CHECK = 3000  # the first look of a loose solve, since spare columns speed only the end
SETTLED = 1e-4  # the primal residual from which the spare columns tell
RANK_SLACK = 300.0  # the multipliers, which the test for a higher rank rests on, lag the residual
# The residuals are sums over all the entries, so among few they understate the error in one.
FEW_NODES = 50
MARGIN = 0.3
RUNAWAY = 1e11  # for the precision's diagonal; M alone may grow while psi shrinks
RUNAWAY_CHECK = 10  # steps between two looks at that
INDEFINITE = 1e-2  # a distance from M to V at which V may be far from semidefinite


class _Memory(NamedTuple):
    """The factor, the multipliers and the penalty parameter."""

    B: Array
    Y: Array
    sigma: float


def _first_memory(form: Form, space: FactorSpace, start: Solution) -> _Memory:
    """A start's memory is that of an earlier solve, a factor alone, or nothing."""
    memory = start.memory
    p = len(space.nodes)
    if isinstance(memory, _Memory):  # drop the columns that have vanished, and fit into the budget
        squares, rotation = np.linalg.eigh(memory.B.T @ memory.B)
        kept = rotation[:, -max(space.rank, int((squares > ZERO_COLUMN).sum())) :]
        excess = 2 * float(np.abs(space.weights(start.x)).sum()) / (form.budget or np.inf)
        return memory._replace(B=memory.B @ kept / max(excess, 1.0) ** 0.5)
    if isinstance(memory, np.ndarray):
        B = memory
    else:
        values, vectors = leading_eigenpairs(space.matrix(start.x), space.rank)
        B = vectors * np.sqrt(np.maximum(values, LEAST_EIGENVALUE))
    B = padded(B, min(SPARE_COLUMNS, p - space.rank), SPARE_LENGTH)
    return _Memory(B, np.zeros((p, p)), FIRST_SIGMA)


class _Solver:
    """The state of one solve, on the scale of correlations."""

    def __init__(self, form: Form, start: Solution, tol: float) -> None:
        likelihood = form.find(FactorLikelihood, MATRIX)
        assert isinstance(form.space, FactorSpace) and likelihood is not None
        self.form = form
        self.space = form.space
        self.tol = tol
        self.margin = MARGIN if len(self.space.nodes) < FEW_NODES else 1.0
        C, self.scale = correlation(likelihood.S)
        memory = _first_memory(form, self.space, start)
        self.f = f = Lagrangian(form, C, *memory)
        self._restart(np.log(self.space.scales(start.x) * self.scale), memory.B)
        if f.sigma > FAR_SIGMA and max(f.residuals(f.gradient)) > FAR:
            f.set_sigma(FAR_SIGMA)
            self.descent.refresh()
        self.ascent = DualAscent(f, tol * self.margin)

    def _restart(self, log_alpha: Array, B: Array) -> None:
        numbers = max(2 * len(B) ** 2, FEWEST_NUMBERS)
        self.descent = QuasiNewton(self.f, np.c_[log_alpha, B].ravel(), numbers)

    def _descend(self, steps: int) -> None:
        self.descent.advance()
        if steps % RUNAWAY_CHECK == 0:
            diagonal = self.f.alpha**2 * (1 + self.f.M.diagonal())
            if diagonal.max() > RUNAWAY:
                raise UnboundedError(NO_PRECISION)

    def _update_multipliers(self, primal: float) -> None:
        f = self.f
        if f.has_collapsed(min(self.tol, ZERO_ROW)):  # go straight to M = 0
            f.Y = f.multipliers()
            f.proximal = 0.0
            self.descent.x = np.zeros_like(self.descent.x)
        else:
            self.ascent.step(primal)
        self.descent.refresh()

    def iterations(self) -> Iterator[Progress]:
        """An iteration is a step of L-BFGS, a step of the multipliers, or a widening of B."""
        f = self.f
        constant = 2 * float(np.log(self.scale).sum())
        next_rank_check = RANK_CHECK if self.tol < SETTLED else LOOSE_RANK_CHECK
        count = 0
        steps = 0  # of L-BFGS, since the multipliers last moved
        while True:
            primal, dual = f.residuals(self.descent.gradient)
            # The proximal term is no part of the problem, so its gradient does not count.
            true_dual = f.residuals(f.gradient)[1] if f.proximal else dual
            residual = max(primal, true_dual) / self.margin
            wider = None
            if residual <= self.tol:
                wider = f.with_descending_columns(RANK_SLACK * self.tol * (1 + f.mu[-1]))
                if wider is not None:
                    residual = 2 * self.tol
            elif count >= next_rank_check and (primal < SETTLED or count >= 4 * next_rank_check):
                wider = f.with_more_spare_columns()
                next_rank_check = count + max(RANK_CHECK, count // 2)
            yield Progress(residual, self.descent.value + constant, counted=count > 0)
            count += 1
            if wider is not None:
                self._restart(np.log(f.alpha), wider)
            elif self.ascent.is_due(primal, dual, steps):
                self._update_multipliers(primal)
                steps = 0
            else:
                steps += 1
                self._descend(steps)

    def solution(self, status: Status, residual: float) -> Solution:
        """Return V, whose zeros are exact and which meets the budget."""
        f = self.f
        space = self.space
        V = f.sparse_copy()
        vanished = np.linalg.norm(V, axis=1) <= min(self.tol, ZERO_ROW)
        V[vanished] = V[:, vanished] = 0.0
        x = space.pack(V, f.alpha / self.scale)
        ball = self.form.find(L1Ball, EDGES)
        if ball is not None:
            space.weights(x)[:] = ball.prox(space.weights(x), 1.0)
        if not status.solved or f.residuals(f.gradient)[0] * (1 + f.mu[-1]) > INDEFINITE:
            # Raise V's diagonal until it is semidefinite, but keep that of the precision.
            before = 1 + space.diagonal(x)
            space.diagonal(x)[:] -= min(np.linalg.eigvalsh(space.matrix(x))[0], 0.0)
            space.scales(x)[:] *= np.sqrt(before / (1 + space.diagonal(x)))
        return Solution(x, status, residual, memory=_Memory(f.B, f.Y, f.sigma))


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Go from a start to a stationary point."""
    assert start is not None
    solver = _Solver(form, start, monitor.tol)
    return solver.solution(*monitor.run(solver.iterations(), MAX_ITER))


ENGINE = Engine(
    "L-BFGS on M = B B', with an accelerated augmented Lagrangian for the sparsity. "
    "Every term on M is built in.",
    solve,
    (FactorSpace,),
    frozenset({(FactorLikelihood, MATRIX)} | {(k, EDGES) for k in (Norm1, Quadratic, Box, L1Ball)}),
    lambda form: not np.ndim(form.edge_bounds.high),
)
