"""Fit a problem to data: by one solve, or by EM if the fit itself weighs or fills in the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from structgraph._util.driver import Monitor
from structgraph.api.problem import Problem
from structgraph.fitting import core
from structgraph.fitting.em import fit_by_em
from structgraph.fitting.expectations import Settings
from structgraph.fitting.fits import Fit, Start
from structgraph.preparing.data import Data


@dataclass(frozen=True)
class Fitter:
    """An estimator's choice of solver, and its `settings` for EM."""

    backend: str
    method: str
    max_iter: int | None
    settings: Settings

    def outer_monitor(self, limits: Monitor) -> Monitor:
        """A monitor for the outermost loop of one fit, which shows on the progress bar."""
        return replace(limits.inner(limits.tol, self.max_iter), bar=limits.bar)

    def fit(
        self,
        problem_on: Callable[[Data], Problem],
        data: Data,
        limits: Monitor,
        start: Start | None = None,
        *,
        canonical: bool = False,
    ) -> Fit:
        """Solve ``problem_on(data)``. If `canonical`, the order of the columns cannot matter."""
        needs_em = self.settings.needs_em(data)
        is_required = start is not None and start.required

        def solve(data: Data, previous: core.AnyResult | None, tol: float, is_settled: bool) -> Fit:
            problem = problem_on(data)
            if not (is_settled or problem.is_convex or is_required):
                previous = None  # it could lead to another optimum than a fresh fit's
            monitor = limits.inner(tol, self.max_iter) if needs_em else self.outer_monitor(limits)
            result = core.solve(
                problem,
                self.backend,
                self.method,
                monitor,
                previous,
                canonical=canonical,
                keep_support=is_settled,
            )
            return Fit(data, problem, result)

        previous = None if start is None else start.result
        if not needs_em:
            return solve(data, previous, limits.tol, is_settled=False)
        start_data = None
        if start is not None and problem_on(data).is_convex:
            start_data = start.data
        monitor = self.outer_monitor(limits)
        return fit_by_em(solve, data, self.settings, monitor, previous, start_data)
