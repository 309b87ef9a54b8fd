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
from structgraph.modeling.spaces import FactorSpace

MAX_ITER = 300_000
FIRST_SIGMA = 0.1  # a weak penalty on M - V at first leads to lower local optima
FAR, FAR_SIGMA = 1e-2, 2.0  # a warm start with this residual gets no stronger a penalty than this
ZERO_ROW = 1e-6  # a row of M that is shorter than this and the tolerance is on its way to zero
ZERO_COLUMN = 1e-10  # the squared length of a column of B that only slows a warm start down
RANK_CHECK = 200  # the fewest iterations between two looks at whether B is too narrow
SETTLED = 1e-4  # the primal residual from which the spare columns tell
RANK_SLACK = 300.0  # the multipliers, which the test for a higher rank rests on, lag the residual
# The residuals are sums over all the entries, so among few they understate the error in one.
FEW_NODES, MARGIN = 50, 0.3
RUNAWAY = 1e11  # for the precision's diagonal; M alone may grow while psi shrinks


class _Memory(NamedTuple):
    """The factor, the multipliers and the penalty parameter."""

    B: Array
    Y: Array
    sigma: float


def _first_memory(form: Form, space: FactorSpace, start: Solution) -> _Memory:
    """A start's memory is that of an earlier solve, a factor alone, or nothing."""
    memory, p = start.memory, len(space.nodes)
    if isinstance(memory, _Memory):  # drop the columns that have vanished, and fit into the budget
        squares, rotation = np.linalg.eigh(memory.B.T @ memory.B)
        kept = rotation[:, -max(space.rank, int((squares > ZERO_COLUMN).sum())) :]
        excess = 2 * float(np.abs(space.weights(start.x)).sum()) / (form.budget or np.inf)
        return memory._replace(B=memory.B @ kept / max(excess, 1.0) ** 0.5)
    if not isinstance(B := memory, np.ndarray):
        values, vectors = leading_eigenpairs(space.matrix(start.x), space.rank)
        B = vectors * np.sqrt(np.maximum(values, 1e-4))
    return _Memory(
        padded(B, min(SPARE_COLUMNS, p - space.rank), 0.03), np.zeros((p, p)), FIRST_SIGMA
    )


class _Solver:
    """The state of one solve, on the scale of correlations."""

    def __init__(self, form: Form, start: Solution, tol: float) -> None:
        likelihood = form.find(FactorLikelihood, MATRIX)
        assert isinstance(form.space, FactorSpace) and likelihood is not None
        self.form, self.space, self.tol = form, form.space, tol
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
        self.descent = QuasiNewton(self.f, np.c_[log_alpha, B].ravel(), max(2 * len(B) ** 2, 2e5))

    def _descend(self, steps: int) -> None:
        self.descent.advance()
        if steps % 10 == 0 and (self.f.alpha**2 * (1 + self.f.M.diagonal())).max() > RUNAWAY:
            raise UnboundedError(NO_PRECISION)

    def _update_multipliers(self, primal: float) -> None:
        f = self.f
        if f.has_collapsed(min(self.tol, ZERO_ROW)):  # go straight to M = 0
            f.Y, f.proximal, self.descent.x = f.multipliers(), 0.0, np.zeros_like(self.descent.x)
        else:
            self.ascent.step(primal)
        self.descent.refresh()

    def iterations(self) -> Iterator[Progress]:
        """An iteration is a step of L-BFGS, a step of the multipliers, or a widening of B."""
        f, constant = self.f, 2 * float(np.log(self.scale).sum())
        # Spare columns only speed the last digits, so a loose solve, as in tuning, waits longer.
        count, steps, next_rank_check = 0, 0, RANK_CHECK * (1 if self.tol < SETTLED else 15)
        while True:
            primal, dual = f.residuals(self.descent.gradient)
            # The proximal term is no part of the problem, so its gradient does not count.
            residual = max(primal, f.residuals(f.gradient)[1] if f.proximal else dual)
            residual, wider = residual / self.margin, None
            if residual <= self.tol:
                wider = f.with_descending_columns(RANK_SLACK * self.tol * (1 + f.mu[-1]))
                residual = residual if wider is None else 2 * self.tol
            elif count >= next_rank_check and (primal < SETTLED or count >= 4 * next_rank_check):
                wider, next_rank_check = (
                    f.with_more_spare_columns(),
                    count + max(RANK_CHECK, count // 2),
                )
            yield Progress(residual, self.descent.value + constant, counted=count > 0)
            count += 1
            if wider is not None:
                self._restart(np.log(f.alpha), wider)
            elif self.ascent.is_due(primal, dual, steps):
                self._update_multipliers(primal)
                steps = 0
            else:
                self._descend(steps := steps + 1)

    def solution(self, status: Status, residual: float) -> Solution:
        """Return V, whose zeros are exact and which meets the budget."""
        f, space, V = self.f, self.space, self.f.sparse_copy()
        vanished = np.linalg.norm(V, axis=1) <= min(self.tol, ZERO_ROW)
        V[vanished] = V[:, vanished] = 0.0
        x = space.pack(V, f.alpha / self.scale)
        if (ball := self.form.find(L1Ball, EDGES)) is not None:
            space.weights(x)[:] = ball.prox(space.weights(x), 1.0)
        if not status.solved or f.residuals(f.gradient)[0] * (1 + f.mu[-1]) > 1e-2:
            # V may be far from semidefinite. Raise its diagonal, but keep that of the precision.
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
    frozenset({(FactorLikelihood, MATRIX)} | {(k, EDGES) for k in (Norm1, Quadratic, Box, L1Ball)}),
    lambda form: isinstance(form.space, FactorSpace) and not np.ndim(form.edge_bounds.high),
)
