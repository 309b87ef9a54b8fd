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
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import unweighted
from structgraph.outer.scale import rescale
from structgraph.outer.subproblem import Solve, Subproblem

MAX_FAILURES = 2  # rounds in a row whose convex solve stops early
LOOSE = 1e-2  # the tolerance of the first solves
LEAD = 0.02  # each surrogate is solved this much better than the loop's own residual
CLOSE_LEAD = 0.005  # with the remainders, since an edge that vanishes late unsettles the others
FINAL_LEAD = 0.2  # of the loop's tolerance, for its last solves
MEMORY = 6
ROUNDING = 1e-10  # relative: a rise of the objective that the solves' own error can explain
STILL = 1e-3  # of a solve's tolerance: a move this small only mends the constraints
RUNAWAY = 1e13  # growth of the matrix that only an unbounded problem shows


class Majorization(ABC):
    """The loop, with Anderson acceleration wherever that lowers the objective."""

    max_rounds: int

    def __init__(
        self, model: BaseModel, start: Solution, monitor: Monitor, anderson: Anderson
    ) -> None:
        self.model = model
        self.current = start
        self.monitor = monitor
        self.anderson = anderson
        self.residual = np.inf
        self.failures = 0

    @abstractmethod
    def minimise(self, at: Array) -> Solution:
        """Minimise the surrogate at a point. The residual includes the distance from it."""

    @abstractmethod
    def next_point(self, at: Array, previous: Solution) -> Array:
        """Where to majorize next, now that the surrogate at `at` has led from `previous`."""

    def admitted(self, point: Array) -> Array:
        """An extrapolated point within the domain, or else the current one."""
        point = self.model.space.clipped(point)
        is_inside = self.model.space.admits(point)
        if is_inside and any(hasattr(unweighted(t)[0], "surrogate") for t in self.model.majorized):
            is_inside = self._is_in_domain(point)
        return point if is_inside else self.current.x

    def _is_in_domain(self, x: Array) -> bool:
        """A user's surrogate may count on a semidefinite matrix, or on a definite one."""
        implied = [placed for placed in self.model.placed if placed.term.is_implied]
        is_feasible = all(placed.excess(x, {}).max(initial=0) <= 0 for placed in implied)
        return is_feasible and all(np.isfinite(placed.value(x, {})) for placed in implied)

    def _rounds(self) -> Iterator[Progress]:
        at = self.current.x
        while True:
            found = self.minimise(at)
            value = self.model.objective(found.x, found.auxiliaries)
            slack = ROUNDING * (abs(value) + len(self.model.space.nodes))
            if not self.anderson.accept(value, slack):
                at = self.current.x
                continue
            previous = self.current
            self.current = found
            self.residual = found.residual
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
        self, model: BaseModel, solve: Solve, start: Solution | None, monitor: Monitor, bcd: bool
    ) -> None:
        self.are_likelihoods = all(graph.is_likelihood for graph in model.members)
        if start is None:
            # Only a log-det makes a loose residual mean a small error.
            tol = max(LOOSE, monitor.tol) if self.are_likelihoods else monitor.tol
            start = solve(Subproblem.majorizing(model, None), None, monitor.inner(tol))
        super().__init__(model, start, monitor, Anderson(MEMORY, momentum=True))
        self.solve = solve
        self.bcd = bcd
        self.largest = RUNAWAY * (np.abs(start.x).max(initial=0) or np.inf)
        self.tol = LOOSE
        self.is_exact = False

    def _tolerance(self) -> float:
        """Solving a surrogate closely is wasted while the point still moves a lot."""
        closest = FINAL_LEAD * self.monitor.tol
        if self.bcd or self.is_exact:
            return closest
        lead = CLOSE_LEAD if self.current.has_remainders else LEAD
        return max(closest, min(LOOSE, lead * self.residual))

    def minimise(self, at: Array) -> Solution:
        model = self.model
        self.tol = self._tolerance()
        convex = Subproblem.majorizing(model, at, remainders=not (self.bcd or self.failures))
        found = self.solve(convex, self.current, self.monitor.inner(self.tol))
        if np.abs(found.x).max(initial=0) > self.largest and not self.anderson.extrapolated:
            raise UnboundedError(
                "The problem has no solution: the matrix grows without limit as it is reweighted."
                " Bound it with a constraint or an L1 penalty, or raise StudentT's nu."
            )
        # If every non-convex term came with its remainder, the solver saw the objective itself.
        self.is_exact = found.has_remainders and convex.n_remainders == len(model.majorized)
        if self.is_exact:
            return found
        has_log_dets = all(graph.has_log_det for graph in model.members)
        movement = model.space.likelihood_movement if has_log_dets else model.space.movement
        return replace(found, residual=max(found.residual, movement(at, found.x)))

    def next_point(self, at: Array, previous: Solution) -> Array:
        if self.bcd:
            return self.current.x
        model = self.model
        is_still = model.space.movement(previous.x, self.current.x) <= STILL * self.tol
        if isinstance(model, Model):
            self.current = rescale(model, self.current)
        # Without the objective's value, an extrapolated point could not be judged.
        if self.is_exact or is_still or not all(term.has_value for term in model.majorized):
            return self.current.x
        return self.admitted(self.anderson.propose(at, self.current.x))


def reweight(
    model: BaseModel, solve: Solve, start: Solution | None, monitor: Monitor, bcd: bool = False
) -> Solution:
    """Solve a model on its space, whether or not its terms are convex."""
    if not model.majorized:
        return solve(Subproblem.majorizing(model, None), start, monitor)
    return Reweighting(model, solve, start, monitor, bcd).run()
