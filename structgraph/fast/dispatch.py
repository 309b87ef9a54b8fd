"""Hand each step to the first solver that accepts it."""

from types import ModuleType

from structgraph.fast import budget, factor, lasso, multipliers, nearest, newton, splitting, vectors
from structgraph.fast.affine import AffineForms
from structgraph.fast.blocks import check_methods
from structgraph.monitor import Monitor, Status
from structgraph.step import Solution, Step

ROUNDING = 1e-5  # a residual that ill-conditioning alone can explain
SECOND_TRY = 3000  # iterations


class FastBackend:
    """The fast solvers, for one solve. If `plain`, projections go by Dykstra's algorithm."""

    def __init__(self, plain: bool) -> None:
        self.solvers = (nearest,) * plain + (vectors, factor, newton, budget, lasso, splitting)
        self.plain, self.forms = plain, AffineForms()

    def _choose(self, step: Step) -> ModuleType:
        if multipliers.accepts(step, self.forms):
            return multipliers
        return next(solver for solver in self.solvers if solver.accepts(step))

    def check(self, step: Step) -> None:
        """Refuse a step with a term that lacks a method."""
        check_methods(step, self.forms)

    def takes_factors(self, step: Step) -> bool:
        """Whether GFA's whole problem can be given as one step."""
        return not self.plain and factor.accepts(step)

    def describe(self, step: Step) -> str:
        """Name the solver, and say what made it the choice."""
        solver = self._choose(step)
        return f"{solver.DESCRIPTION}. {solver.REASON}"

    def solve_step(self, step: Step, start: Solution | None, monitor: Monitor) -> Solution:
        """Solve a step."""
        self.check(step)
        solver = self._choose(step)
        extra = (self.forms,) if solver in (multipliers, splitting) else ()
        solution: Solution = solver.solve(step, start, monitor, *extra)
        if solver is lasso and solution.status is Status.STALLED and solution.residual > ROUNDING:
            # Columns that nearly copy each other hold coordinate ascent back, but not ADMM.
            other = splitting.solve(step, None, monitor.inner(monitor.tol, SECOND_TRY), self.forms)  # type: ignore[arg-type]
            return other if other.status.solved else solution
        return solution
