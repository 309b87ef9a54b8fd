"""Load a back end, and put around it what both need."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice
from structgraph._util.threads import threads_for
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.canonicalize import convex_part
from structgraph.canonical.joint import check_jointly_bounded
from structgraph.modeling.joint import JointModel
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace
from structgraph.outer.factor import BlockDescent, factor_start
from structgraph.outer.subproblem import Subproblem

SEPARATE_NODES = 150  # below this, one fast solve of all components beats the overhead of several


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
        self.bcd, self.fast = method == "bcd", None
        if name == "fast":
            from structgraph.fast.dispatch import Dispatcher

            if solver is not None or solver_options is not None:
                raise InputError('solver and solver_options are for backend="reference".')
            self.fast = Dispatcher(self.bcd)
        else:
            from structgraph.reference.solver import Solver

            self.reference = Solver.checked(solver, solver_options)

    def check(self, model: Model) -> None:
        """Refuse, before any work, a model that is too large or has a term without a method."""
        if self.fast is not None:
            self.fast.prepared(convex_part(model))
        else:
            from structgraph.reference.solver import check

            check(model)

    def describe(self, convex: Subproblem) -> str | None:
        """Name the solver and say why. None if it is GFA's problem, and must go block by block."""
        if isinstance(convex.space, FactorSpace) and (self.fast is None or self.bcd):
            return None
        if self.fast is None:
            return f"CVXPY with {self.reference.name}, on the rescaled problem."
        engine = self.fast.engine_for(convex.form)
        return None if engine is None else engine.description

    def __call__(self, convex: Subproblem, start: Solution | None, monitor: Monitor) -> Solution:
        form, edges = convex.form, convex.space.edges
        check_bounded(form)
        if isinstance(form.space, FactorSpace):
            start = factor_start(convex.declare(), start)
            if self.describe(convex) is None:
                return BlockDescent(convex.declare(), self._solve, start, monitor, self.bcd).run()
        if not form.space.size:
            return Solution(np.zeros(0), Status.OPTIMAL, 0.0)
        large = edges.width > SEPARATE_NODES or self.fast is None
        if (
            form.is_laplacian
            and form.log_det
            and form.separates
            and large
            and edges.n_components > 1
            and not (self.fast and edges.is_sparse)
        ):
            return self._by_components(convex, start, monitor)
        return self._solve(convex, start, monitor)

    @cached_property
    def _fast_joint(self) -> Any:
        from structgraph.fast.joint.dispatch import JointDispatcher

        return JointDispatcher()

    def describe_joint(self, convex: JointModel) -> str:
        """Name the solver of several graphs, and say why."""
        if self.fast is None:
            return f"CVXPY with {self.reference.name}, on the rescaled problem."
        return str(self._fast_joint.describe(convex))

    def together(self, convex: JointModel, start: Solution | None, monitor: Monitor) -> Solution:
        """Solve a convex problem over several graphs."""
        check_jointly_bounded(convex)
        if self.fast is not None:
            return self._fast_joint.solve(convex, start, monitor)  # type: ignore[no-any-return]
        from structgraph.reference.joint import solve_joint

        return solve_joint(convex, monitor, self.reference)

    def _solve(self, convex: Subproblem, start: Solution | None, monitor: Monitor) -> Solution:
        with threads_for(convex.space.edges.width):  # a large problem's components may be small
            if self.fast is not None:
                return self.fast.solve(convex.form, start, monitor)
            from structgraph.reference.solver import solve

            return solve(convex.declare(), monitor, self.reference)

    def _by_components(
        self, convex: Subproblem, start: Solution | None, monitor: Monitor
    ) -> Solution:
        components = convex.space.edges.components
        x, duals = np.zeros(convex.space.size), np.zeros(len(components))
        parts, longest = [], list[tuple[float, float, float]]()
        for component in np.flatnonzero(np.bincount(components) > 1):
            members = components == component
            part, index = convex.within(members)
            warm = None
            if start is not None:
                warm = Solution(
                    start.x[index], duals=None if start.duals is None else start.duals[members]
                )
            inner = monitor.inner(monitor.tol, monitor.max_iter)
            parts.append(found := self._solve(part, warm, inner))
            x[index], duals[members] = found.x, 0.0 if found.duals is None else found.duals
            longest = max(longest, inner.history, key=len)
        for _, residual, _ in longest:
            monitor.record(np.nan, residual)
        worst = max(parts, key=lambda part: (not part.status.solved, part.residual))
        return replace(worst, x=x, duals=duals, memory=None)
