"""Load a back end, and put around it what both need."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import FALLS, GROWS, InputError, UnboundedError
from structgraph._util.inputs import check_choice
from structgraph._util.threads import threads_for
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.canonicalize import check_prox
from structgraph.canonical.feasibility import check_bounds
from structgraph.certificates.status import has_fallen
from structgraph.modeling.model import BaseModel
from structgraph.modeling.solution import RunawayError, Solution
from structgraph.outer.factor import BlockDescent, factor_start
from structgraph.outer.subproblem import Subproblem

SEPARATE_NODES = 150  # below this, one fast solve of all components beats the overhead of several


def _is_linear(convex: Subproblem) -> bool:
    return all(space.is_linear for space in convex.space.members)


class Backend:
    """The `Solve` that the outer loops are handed. Each back end is imported only if it is used."""

    def __init__(
        self,
        name: str,
        method: str,
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_choice(name, "backend", ("fast", "reference"))
        check_choice(method, "method", ("auto", "bcd"))
        self.bcd = method == "bcd"
        self.fast = None
        if name == "fast":
            from structgraph.fast.dispatch import Dispatcher

            if solver is not None or solver_options is not None:
                raise InputError('solver and solver_options are for backend="reference".')
            self.fast = Dispatcher(self.bcd)
        else:
            from structgraph.reference.cone_solver import Solver

            self.reference = Solver.checked(solver, solver_options)

    def check(self, model: BaseModel) -> None:
        """Refuse, before any work, a model that is too large or has a term without a method."""
        if self.fast is not None:
            check_prox(model)
        else:
            from structgraph.reference.solver import check

            check(model)

    def describe(self, convex: Subproblem) -> str | None:
        """Name the solver and say why. None if it is GFA's problem, and must go block by block."""
        if not _is_linear(convex) and (self.fast is None or self.bcd):
            return None
        if self.fast is None:
            return f"CVXPY with {self.reference.name}, on the rescaled problem."
        engine = self.fast.engine_for(convex.form)
        return None if engine is None else engine.description

    def _check_solvable(self, convex: Subproblem) -> None:
        """The reference must not depend on how users' terms are read, and finds this out itself."""
        if not convex.has_user_terms:
            check_bounded(convex.form)
        elif self.fast is not None:
            check_bounds(convex.form)
            try:
                check_bounded(convex.form)
            except UnboundedError:  # its advice is about the data, which may not be the cause
                raise UnboundedError(FALLS) from None

    def _goes_by_components(self, convex: Subproblem) -> bool:
        space = convex.space
        if len(space.members) > 1 or not space.counts_components:
            return False
        if self.fast is not None and convex.form.log_det is None:
            return False  # before any search for components, which a large smooth graph would feel
        if space.edges.n_components == 1:
            return False
        if self.fast is None:
            is_worth_it = not convex.has_user_terms
        else:
            is_worth_it = space.width > SEPARATE_NODES and not space.edges.is_sparse
        return is_worth_it and convex.form.log_det is not None and convex.form.separates

    def __call__(self, convex: Subproblem, start: Solution | None, monitor: Monitor) -> Solution:
        self._check_solvable(convex)
        if not _is_linear(convex):
            start = factor_start(convex.declare(), start)
            if self.describe(convex) is None:
                return BlockDescent(convex.declare(), self._solve, start, monitor, self.bcd).run()
        if not convex.space.size:
            return Solution(np.zeros(0), Status.OPTIMAL, 0.0)
        if self._goes_by_components(convex):
            return self._by_components(convex, start, monitor)
        return self._solve(convex, start, monitor)

    def _solve(self, convex: Subproblem, start: Solution | None, monitor: Monitor) -> Solution:
        with threads_for(convex.space.width):  # a large problem's components may be small
            if self.fast is not None:
                try:
                    return self.fast.solve(convex.form, start, monitor)
                except RunawayError as runaway:
                    if convex.has_user_terms and not has_fallen(convex.declare(), runaway.far):
                        return runaway.best
                    raise UnboundedError(GROWS) from None
            from structgraph.reference.solver import solve

            return solve(convex.declare(), monitor, self.reference)

    def _by_components(
        self, convex: Subproblem, start: Solution | None, monitor: Monitor
    ) -> Solution:
        components = convex.space.edges.components
        p = len(components)
        x = np.zeros(convex.space.size)
        duals = np.zeros(p)
        parts = []
        histories = []
        for component in np.flatnonzero(np.bincount(components) > 1):
            members = components == component
            part, index = convex.within(members)
            warm = None
            if start is not None:
                warm = Solution(start.x[index], duals={"degrees": start.degree_duals(p)[members]})
            inner = monitor.inner(monitor.tol, monitor.max_iter)
            found = self._solve(part, warm, inner)
            x[index] = found.x
            duals[members] = found.degree_duals(members.sum())
            parts.append(found)
            histories.append(inner.history)
        for _, residual, _ in max(histories, key=len):
            monitor.record(np.nan, residual)
        worst = max(parts, key=lambda part: (not part.status.solved, part.residual))
        return replace(worst, x=x, duals={"degrees": duals}, memory=None)
