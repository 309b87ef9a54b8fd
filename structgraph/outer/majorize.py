"""Majorization-minimization: minimise a convex surrogate at the current point, and repeat.

Each round lowers the objective, since the surrogate lies above it and touches it at that point.
`Majorization` is the loop. `Reweighting` is the case of the concave penalties, Student-t, KyFan,
Spectral and users' surrogates, and GFA's block descent is another.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph.linalg.anderson import Anderson
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import LaplacianSpace, PrecisionSpace
from structgraph.outer.scale import rescale
from structgraph.outer.subproblem import Solve, Subproblem

MAX_FAILURES = 2  # rounds in a row whose convex solve stops early
LOOSE = 1e-2  # the tolerance of the first solves
LEAD = 0.02  # each surrogate is solved this much better than the loop's own residual
CLOSE_LEAD = 0.005  # with the remainders, since an edge that vanishes late unsettles the others
STILL = 1e-3  # of a solve's tolerance: a move this small only mends the constraints
RUNAWAY = 1e13  # growth of the matrix that only an unbounded problem shows


class Majorization(ABC):
    """The loop, with Anderson acceleration wherever that lowers the objective."""

    max_rounds: int

    def __init__(self, model: Model, start: Solution, monitor: Monitor, anderson: Anderson) -> None:
        self.model, self.current, self.monitor, self.anderson = model, start, monitor, anderson
        self.residual, self.failures = np.inf, 0

    @abstractmethod
    def minimise(self, at: Array) -> Solution:
        """Minimise the surrogate at a point. The residual includes the distance from it."""

    @abstractmethod
    def next_point(self, at: Array, previous: Solution) -> Array:
        """Where to majorize next, now that the surrogate at `at` has led from `previous`."""

    def _rounds(self) -> Iterator[Progress]:
        at = self.current.x
        while True:
            found = self.minimise(at)
            value = self.model.objective(found.x)
            if not self.anderson.accept(value, 1e-10 * (abs(value) + len(self.model.space.nodes))):
                at = self.current.x
                continue
            previous, self.current, self.residual = self.current, found, found.residual
            yield Progress(found.residual, value)
            self.failures = 0 if found.status.solved else self.failures + 1
            if self.failures > MAX_FAILURES:
                return
            at = self.next_point(at, previous)

    def run(self) -> Solution:
        """Find a stationary point."""
        status, residual = self.monitor.run(self._rounds(), self.max_rounds)
        return replace(self.current, status=status, residual=residual)


class Reweighting(Majorization):
    """Majorizes each non-convex term by its own surrogate. With `bcd`, nothing is added to that."""

    max_rounds = 3000

    def __init__(
        self, model: Model, solve: Solve, start: Solution | None, monitor: Monitor, bcd: bool
    ) -> None:
        if start is None:
            # Only a log-det makes a loose residual mean a small error.
            first = monitor.inner(max(LOOSE * model.loss.is_likelihood, monitor.tol))
            start = solve(Subproblem.majorizing(model, None), None, first)
        super().__init__(model, start, monitor, Anderson(6, momentum=True))
        self.solve, self.bcd = solve, bcd
        self.largest = RUNAWAY * (np.abs(start.x).max(initial=0) or np.inf)
        self.tol, self.is_exact = LOOSE, False

    def _tolerance(self) -> float:
        """Solving a surrogate closely is wasted while the point still moves a lot."""
        lead = CLOSE_LEAD if self.current.has_remainders else LEAD
        loose = 0.0 if self.bcd or self.is_exact else min(LOOSE, lead * self.residual)
        return max(0.2 * self.monitor.tol, loose)

    def minimise(self, at: Array) -> Solution:
        model, space, self.tol = self.model, self.model.space, self._tolerance()
        convex = Subproblem.majorizing(model, at, remainders=not (self.bcd or self.failures))
        found = self.solve(convex, self.current, self.monitor.inner(self.tol))
        if np.abs(found.x).max(initial=0) > self.largest and not self.anderson.extrapolated:
            raise UnboundedError(
                "The problem has no solution: the matrix grows without limit as it is reweighted."
                " Bound it with a constraint or an L1 penalty, or raise StudentT's nu."
            )
        # If every non-convex term came with its remainder, the solver saw the objective itself.
        seen = len(convex.form.remainders) + (convex.form.whole is not None)
        self.is_exact = found.has_remainders and seen == len(model.majorized)
        if self.is_exact:
            return found
        movement = space.movement
        if isinstance(space, PrecisionSpace) and model.has_log_det:
            movement = space.likelihood_movement
        return replace(found, residual=max(found.residual, movement(at, found.x)))

    def next_point(self, at: Array, previous: Solution) -> Array:
        if self.bcd:
            return self.current.x
        model, moved = self.model, self.model.space.movement(previous.x, self.current.x)
        self.current = rescale(model, self.current)
        # Without the objective's value, an extrapolated point could not be judged.
        if (
            self.is_exact
            or moved <= STILL * self.tol
            or not all(t.has_value for t in model.majorized)
        ):
            return self.current.x
        point = self.anderson.propose(at, self.current.x)
        return np.maximum(point, 0.0) if isinstance(model.space, LaplacianSpace) else point


def reweight(
    model: Model, solve: Solve, start: Solution | None, monitor: Monitor, bcd: bool = False
) -> Solution:
    """Solve a model on its space, whether or not its terms are convex."""
    if not model.majorized:
        return solve(Subproblem.majorizing(model, None), start, monitor)
    return Reweighting(model, solve, start, monitor, bcd).run()
