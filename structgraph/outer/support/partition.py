"""A partition of the nodes, with the step solved on its components."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.feasibility import is_feasible
from structgraph.modeling.solution import Solution
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.search import CLEAR_GAIN, CLOSE, Search, take


@dataclass(frozen=True, eq=False)
class Partition:
    """`value` is the search's own objective if it has one, and otherwise the step's.

    `connected` is the fit with no partition, if it is known. It shows how components would join.
    """

    step: Subproblem
    labels: Array
    x: Array
    duals: Array
    value: float
    residual: float
    connected: Array | None = None

    @classmethod
    def solved(
        cls, step: Subproblem, labels: Array, start: Solution | None, search: Search
    ) -> "Partition":
        """Solve the step on given labels."""
        allowed = step.space.edges.joins(labels)
        part, index = step.restrict(allowed)
        found = search.solve(part, take(start, index), CLOSE)
        duals = found.degree_duals(len(labels))
        if search.objective:
            value = search.objective(allowed, found.x, found.auxiliaries)
        else:
            value = part.form.value(found.x, found.auxiliaries)
        return cls(step, labels, step.space.embed(index, found.x), duals, value, found.residual)

    def relabelled(self, labels: Array, search: Search, tol: float = CLOSE) -> "Partition | None":
        """Solve on other labels, if they are feasible. Only components that change are solved."""
        step = self.step
        moved = labels != self.labels
        if not moved.any():
            return None
        members = np.isin(self.labels, np.r_[self.labels[moved], labels[moved]])
        if not step.form.separates:
            members[:] = True
        local, index = step.within(members)
        after, inner = local.restrict(local.space.edges.joins(labels[members]))
        is_connected = after.space.edges.n_components == len(np.unique(labels[members]))
        if not (is_connected and is_feasible(after.form)):
            return None
        x = self.x[index[inner]]
        if self.connected is not None:
            x = x + self.connected[index[inner]] * ~after.space.edges.joins(self.labels[members])
        start = Solution(x, duals={"degrees": self.duals[members]})
        found = search.try_solve(after, start, tol)
        if found is None:
            return None
        x = self.x.copy()
        x[index] = local.space.embed(inner, found.x)
        duals = self.duals.copy()
        duals[members] = found.degree_duals(members.sum())
        if search.objective:
            allowed = step.space.edges.joins(labels)
            value = search.objective(allowed, x[allowed], found.auxiliaries)
        else:
            before, outer = local.restrict(local.space.edges.joins(self.labels[members]))
            value = self.value + after.form.value(found.x) - before.form.value(self.x[index[outer]])
        return Partition(step, labels, x, duals, value, found.residual, self.connected)

    def beats(self, other: "Partition") -> bool:
        """Whether this is better by more than a rough solve's error."""
        return self.value < other.value - CLEAR_GAIN * len(self.labels)
