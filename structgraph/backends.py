"""Load a back end, and put around it what both need."""

from typing import Protocol

import numpy as np

from structgraph.boundedness import check_bounded
from structgraph.monitor import Monitor, Status
from structgraph.outer.factor import descend_blocks, first_factors, in_units
from structgraph.spaces import FactorSpace
from structgraph.step import GraphStep, PrecisionStep, Solution, Step
from structgraph.threads import threads_for

BACKENDS = ("fast", "reference")
METHODS = ("auto", "bcd")
PIECEWISE_NODES = 150  # below this, one fast solve of all pieces beats the overhead of several


class Backend(Protocol):
    """A way to solve convex steps."""

    def check(self, step: Step) -> None: ...
    def takes_factors(self, step: Step) -> bool: ...
    def describe(self, step: Step) -> str: ...
    def solve_step(self, step: Step, start: Solution | None, monitor: Monitor) -> Solution: ...


class StepSolver:
    """The `SolveStep` that the outer loops are handed."""

    backend: Backend

    def __init__(self, backend: str, method: str) -> None:
        self.plain = method == "bcd"
        if backend == "fast":
            from structgraph.fast import FastBackend

            self.backend, self.piecewise_nodes = FastBackend(self.plain), PIECEWISE_NODES
        else:
            from structgraph import reference

            self.backend, self.piecewise_nodes = reference, 0

    def __call__(self, step: Step, start: Solution | None, monitor: Monitor) -> Solution:
        check_bounded(step)
        if isinstance(step.space, FactorSpace):
            assert isinstance(step, PrecisionStep)
            start = first_factors(step) if start is None else in_units(step, start)
            if not self.backend.takes_factors(step):
                return descend_blocks(step, self.backend.solve_step, start, monitor, self.plain)
        if isinstance(step, GraphStep):
            if not step.space.size:
                return Solution(np.zeros(0), Status.OPTIMAL, 0.0)
            if self._separates(step):
                return self._by_pieces(step, start, monitor)
        return self._solve(step, start, monitor)

    def _solve(self, step: Step, start: Solution | None, monitor: Monitor) -> Solution:
        with threads_for(step.space.edges.width):  # a large problem's components may be small
            return self.backend.solve_step(step, start, monitor)

    def _separates(self, step: GraphStep) -> bool:
        edges = step.space.edges
        coupled = step.general or step.budget < np.inf or step.anchor is not None
        return bool(
            step.log_det
            and not coupled
            and edges.width > self.piecewise_nodes
            and edges.n_pieces > 1
        )

    def _by_pieces(self, step: GraphStep, start: Solution | None, monitor: Monitor) -> Solution:
        pieces = step.space.edges.pieces
        x, prices = np.zeros(step.space.size), np.zeros(len(pieces))
        parts, longest = [], list[tuple[float, float]]()
        for piece in np.flatnonzero(np.bincount(pieces) > 1):
            members = pieces == piece
            part, index = step.within(members)
            warm = None
            if start is not None:
                held = None if start.prices is None else start.prices[members]
                warm = Solution(start.x[index], prices=held)
            inner = monitor.inner(monitor.tol, monitor.max_iter)
            parts.append(found := self._solve(part, warm, inner))
            x[index], prices[members] = found.x, 0.0 if found.prices is None else found.prices
            longest = max(longest, inner.history, key=len)
        for _, residual in longest:
            monitor.record(np.nan, residual)
        worst = max(parts, key=lambda part: (not part.status.solved, part.residual))
        return Solution(x, worst.status, worst.residual, prices, bent=worst.bent)
