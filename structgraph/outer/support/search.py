"""What the loops that choose a support share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InfeasibleError
from structgraph.canonical.atoms import Norm1
from structgraph.canonical.form import Form
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Auxiliaries
from structgraph.outer.subproblem import Solve, Subproblem

ROUGH = 3e-2  # enough to steer a search
CLOSE = 3e-3  # enough to compare objectives, whose error is about its square
CLEAR_GAIN = 1e-6  # per node: a fall in the objective that such an error does not explain
TRIAL_ITERATIONS = 2000  # a trial that takes more is usually infeasible


class Choice(NamedTuple):
    """The edges to allow, and a point on them to go on from."""

    allowed: Array
    start: Solution | None


@dataclass(frozen=True)
class Search:
    """A back end and the limits. If `bcd`, the sources' method runs with nothing added.

    Where the step is only a surrogate, `objective` gives the true one from the allowed edges and
    the weights on them. If `provisional`, another search follows, so a start's choice may stand.
    """

    solve_step: Solve
    monitor: Monitor
    bcd: bool
    objective: Callable[[Array, Array, Auxiliaries], float] | None = None
    provisional: bool = False

    def _monitor(self, step: Subproblem, tol: float, max_iter: int | None = None) -> Monitor:
        """Only a log-det makes a loose residual mean a small error. Other steps are cheap."""
        tol = max(tol, self.monitor.tol) if step.form.log_det else self.monitor.tol
        return self.monitor.inner(tol, max_iter)

    def solve(self, step: Subproblem, start: Solution | None, tol: float) -> Solution:
        """Solve a step that only steers the search."""
        return self.solve_step(step, start, self._monitor(step, tol))

    def try_solve(self, step: Subproblem, start: Solution | None, tol: float) -> Solution | None:
        """Solve a trial; None if it is infeasible or too hard."""
        try:
            found = self.solve_step(step, start, self._monitor(step, tol, TRIAL_ITERATIONS))
        except InfeasibleError:
            return None
        return found if found.status.solved else None

    @property
    def exhausted(self) -> bool:
        """Whether a limit has been reached."""
        return self.monitor.limit() is not None


def take(solution: Solution | None, index: Array) -> Solution | None:
    """A solution's entries on a restricted space."""
    return solution and replace(solution, x=solution.x[index], memory=None)


def _losses(form: Form) -> tuple[Array, Array | float]:
    """How little each edge gains alone, and the size of its entry's reciprocal."""
    space = form.space
    if not space.entries_per_node:
        return form.cost, 1.0
    variances, covariances = space.cost_entries(form.cost)
    size: Array | float = 1.0
    if form.log_det is not None and variances.min() > 0:  # on the scale of correlations
        scale = np.sqrt(variances)
        size = scale[space.edges.head] * scale[space.edges.tail]
    slopes = space.off_diagonal_sign * covariances
    gains = np.where(form.edge_bounds.high == 0, slopes, np.abs(slopes))
    gains = np.where(form.edge_bounds.low == 0, -slopes, gains)
    return (form.l1 - gains) / size, size


def preference(step: Subproblem, solution: Solution | None) -> Array:
    """The edges from best to worst: by their weight in a solution, then by what they gain alone."""
    losses, size = _losses(step.form)
    if solution is None:
        return np.argsort(losses, kind="stable")
    return np.lexsort((losses, -np.abs(step.space.weights(solution.x)) * size))


def preference_at_optimum(step: Subproblem, relaxed: Solution) -> Array:
    """The edges by what they gain alone, where terms other than a linear cost have a say.

    On the edges that the unrestricted optimum uses, all their slopes together cancel the log-det's.
    So that slope is each edge's cost, whatever the terms are.
    """
    slope = step.space.log_det_slope(relaxed.x)
    if slope is None:
        return preference(step, relaxed)
    linear = replace(step.form.without(Norm1), cost=-slope.gradient)
    return np.lexsort((_losses(linear)[0], step.space.weights(relaxed.x) == 0))
