"""What a result can show about its problem: its gaps, duals and gradients, and any value."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.api.bounds import Bounds, global_bound, reconciled, step_bound
from structgraph.api.declaration import Declaration
from structgraph.api.duals import dual, find_constraint
from structgraph.modeling.model import BaseModel, Model, Placed
from structgraph.modeling.point import FEASIBLE, Point, worst
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Constraint, Term
from structgraph.outer.screening.widening import widened
from structgraph.outer.steps import ConvexStep, convex_steps

if TYPE_CHECKING:
    from structgraph.api.gradients import Gradients

# After a solve that stopped short of this residual, a caller does not expect to wait for another.
NEARLY_SOLVED = 1e-4
UNCHANGED = 1e-6  # relative: a method may iterate, or solve a program of its own


@dataclass(frozen=True, eq=False)
class Proof:
    """A declaration as it stood for a solve, and that solve's answer.

    `fitted` is the declared model on the supports that were chosen, which is the solution's space.
    """

    declared: Declaration
    fitted: BaseModel
    solution: Solution
    marks: list[Array] = field(init=False)

    def __post_init__(self) -> None:
        vars(self)["marks"] = self._marks()

    def _marks(self) -> list[Array]:
        """What each term that is known only by its methods does at the answer.

        A method may read anything, such as a global variable, so that cannot be kept as it was.
        """
        marks = []
        for term, _, space, columns, _ in self.fitted.placed:
            if term.has_atoms or term.cvx_statements or type(term).majorize is not Term.majorize:
                continue
            x = self.solution.x[columns]
            if hasattr(term, "project"):
                marks.append(np.array(term.project(2 * space.view(term.seen_view, x) + 1)))
            elif not isinstance(term, Constraint):
                marks.append(np.array(term.evaluate(space, x)))
        return marks

    def _check_unchanged(self) -> None:
        pairs = zip(self.marks, self._marks(), strict=True)
        if any(np.abs(new - old).max() > UNCHANGED * np.abs(old).max() for old, new in pairs):
            raise InputError(
                "A term's methods have changed their values since this solve, so nothing can be "
                "proved of it now. Keep what they read in the term's own attributes, as numbers, "
                "arrays or cp.Parameters, of which a result keeps a copy."
            )

    def __getstate__(self) -> dict[str, Any]:
        """What is worked out on the way to a gap is large, and is known by identity."""
        return {name: v for name, v in vars(self).items() if name not in ("_placed", "_steps")}

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # it is immutable, and the caller's parameters are known by identity

    @cached_property
    def _placed(self) -> tuple[BaseModel, Solution]:
        """The declared model, and the solution in its space."""
        self._check_unchanged()
        model = self.declared.model
        if isinstance(self.fitted, Model) and self.fitted.is_screened:
            # The pairs that are still left out have their optimal slope.
            return widened(self.fitted, self.solution)
        parts = zip(model.space.members, self.fitted.space.members, strict=True)
        xs = self.fitted.space.split(self.solution.x)
        x = [space.transfer(source, own) for (space, source), own in zip(parts, xs, strict=True)]
        return model, replace(self.solution, x=np.concatenate(x))

    @cached_property
    def _steps(self) -> list[ConvexStep]:
        return convex_steps(*self._placed)

    @cached_property
    def _violation(self) -> float:
        return worst(Point(self.fitted, self.solution.x, self.solution.auxiliaries).violations())

    @cached_property
    def step_bounds(self) -> Bounds:
        """The objective and the bound of the convex step that has the widest gap."""
        is_feasible = self._violation <= FEASIBLE
        is_linear = all(space.is_linear for space in self.fitted.space.members)
        refine = is_feasible and (self.solution.residual <= NEARLY_SOLVED or not is_linear)
        found = []
        for step in self._steps:
            point = Point(step.model, step.solution.x, step.solution.auxiliaries)
            bound = step_bound(step, point, refine)
            bounds = Bounds(np.inf, bound.value)
            if is_feasible:
                bounds = reconciled(point.objective, bound, point, self._violation)
            found.append(bounds.times(self.declared.weight * step.weight))
        return max(found, key=lambda bounds: bounds.gap)

    @cached_property
    def bounds(self) -> Bounds:
        """The declared problem's objective, infinite if the answer is infeasible, and its bound."""
        if self.declared.model.is_convex:
            return self.step_bounds
        model, solution = self._placed
        bound = global_bound(Point(model, solution.x, solution.auxiliaries))
        if bound.value == -np.inf or self._violation > FEASIBLE:
            return Bounds(np.inf, self.declared.weight * bound.value)
        point = Point(self.fitted, self.solution.x, self.solution.auxiliaries)
        return reconciled(point.objective, bound, point, self._violation).times(
            self.declared.weight
        )

    def dual(self, constraint: Any, member: int | None) -> Any:
        """A constraint's dual. If several graphs have it, it is the one of this member."""
        step = self._steps[0]
        found = find_constraint(self.declared, step.model, constraint, member)
        return dual(self.declared, step, found)

    def vjp(self, dAs: Sequence[Any], unsolved: Sequence[Placed]) -> "Gradients":
        """The gradients of a scalar, from that in each graph's matrix. None stands for zero."""
        from structgraph.api.gradients import check_convex, cost_of, gradients  # it loads Numba

        check_convex(self.declared.model)
        status = self.solution.status
        if not status.solved:
            raise InputError(f"The solve stopped early ({status}), so its result has no gradients.")
        model, solution, _ = self._steps[0]
        pairs = zip(model.space.members, dAs, strict=True)
        costs = [np.zeros(space.size) if dA is None else cost_of(space, dA) for space, dA in pairs]
        cost = np.concatenate(costs)
        return gradients(model, solution, cost, self.declared.weight, unsolved)

    def value(self, expression: Any, member: int | None) -> Any:
        """A CVXPY expression's value. If graphs share a variable, it means this member's."""
        import cvxpy as cp

        from structgraph._util.cvxpy_internals import is_same
        from structgraph.modeling.sparse_statements import on_support
        from structgraph.modeling.statements import Copier, ValuesAt, value_of

        if not isinstance(expression, cp.Expression):
            raise InputError(f"Expected a CVXPY expression, not {type(expression).__name__}.")
        identities: list[str | int] = [variable.identity for variable in self.declared.variables]
        if member is not None:
            own = identities[member]
            identities = [k if i == own and k != member else i for k, i in enumerate(identities)]
        statement = Copier(identities)(expression)

        # A result that has been copied, or sent from another process, holds copies of the leaves.
        def look_up(leaf: Any, known: list[tuple[Any, Array]]) -> Array | None:
            same = [value for other, value in known if other is leaf]
            alike = [value for other, value in known if is_same(other, leaf)]
            is_clear = alike and all(np.array_equal(value, alike[0]) for value in alike)
            return same[0] if same else alike[0] if is_clear else None

        settings = [pair for stated in self.declared.statements for pair in stated.settings]
        values = [look_up(parameter, settings) for parameter in statement.parameters]
        statement = statement.with_values(values)
        solved: Any = self.solution.auxiliaries
        variables = [(key.variable, solved[key]) for key in solved if not isinstance(key, str)]
        auxiliaries: dict[Hashable, Array] = {}
        for slot in statement.auxiliaries:
            key: Any = slot.key
            value = look_up(key.variable, variables)
            if value is None:
                raise InputError(f"The variable {slot.name()} is not in the problem.")
            auxiliaries[key] = value
        if expression.size <= len(self.solution.x):  # else it has an entry for every pair anyway
            statement = on_support(statement, self.fitted.space)
        found = value_of(statement.node, ValuesAt(self.fitted.space, self.solution.x, auxiliaries))
        return np.array(found)[()]
