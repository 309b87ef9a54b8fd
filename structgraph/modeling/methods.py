"""What a term's `cvx` method states, and the value, the violation and the duals that follow."""

from collections.abc import Callable, Hashable
from typing import Any

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.cones import minimise
from structgraph._util.cvxpy_internals import Slot, kind
from structgraph._util.errors import InputError
from structgraph.modeling.auxiliaries import Variables, best_auxiliaries
from structgraph.modeling.spaces import Space
from structgraph.modeling.statements import (
    Copier,
    GraphView,
    Statement,
    Values,
    arguments_of,
    view_slot,
)

# A point is pushed this share of its size out of a set, to read the duals of its projection.
OUTWARD = 1e-3


class CvxMethod:
    """The statements that a `cvx` method makes of its view, at its parameters' present values.

    Attributes
    ----------
    summands
        A penalty's one expression.
    constraints
        A constraint's own.
    implied
        The constraints of its variables' attributes.
    """

    def __init__(
        self, cvx: Callable[[cp.Expression], Any], name: str, view: str, space: Space
    ) -> None:
        self.space = space
        self.view = view
        given = cvx(view_slot(GraphView(0, view), type(space), len(space.nodes)))
        copier = Copier([0], f"{name}.cvx(): ")
        self.summands: list[Statement] = []
        self.constraints: list[Statement] = []
        for part in given if isinstance(given, list | tuple) else [given]:
            if isinstance(part, cp.Constraint):
                self.constraints.append(copier.convex(part).fixed())
            elif isinstance(part, cp.Expression) or np.isscalar(part):
                self.summands.append(copier.convex(cp.Expression.cast(part)).fixed())
            else:
                raise InputError(f"{name}.cvx() returned {type(part).__name__}, not CVXPY.")
        self.implied = [statement.fixed() for statement in copier.implied]

    @property
    def conditions(self) -> list[Statement]:
        """Every constraint."""
        return [*self.constraints, *self.implied]

    @property
    def has_auxiliaries(self) -> bool:
        """Whether it has variables of its own."""
        return any(statement.auxiliaries for statement in (*self.summands, *self.conditions))

    def _auxiliaries(self, view: Array) -> dict[Hashable, Array]:
        if not self.has_auxiliaries:
            return {}
        summands = [(1.0, statement) for statement in self.summands]
        return best_auxiliaries(summands, self.conditions, lambda _: view)

    def _values(self, view: Array) -> Values:
        auxiliaries = self._auxiliaries(view)

        def value(slot: Slot) -> Array:
            if isinstance(slot.key, GraphView):
                return view
            return np.reshape(auxiliaries[slot.key], slot.shape, order="F")

        return value

    def value(self, view: Array) -> float:
        """A penalty's value at its view. It is infinite outside its domain."""
        values = self._values(view)
        return sum(statement.value(values) for statement in self.summands)

    def excess_at(self, view: Array) -> Array:
        """By how much each row or cone is broken at the view."""
        values = self._values(view)
        return np.concatenate([[], *(statement.excess(values) for statement in self.conditions)])

    def excess(self, x: Array) -> Array:
        """`excess_at` a point of the space."""
        return self.excess_at(self.space.view(self.view, x))

    def miss(self, x: Array, sizes: Callable[[], Array], tol: float) -> float:
        """The largest relative violation."""
        auxiliaries = self._auxiliaries(self.space.view(self.view, x))
        misses = (s.miss(self.space, x, auxiliaries, sizes, tol) for s in self.conditions)
        return max(misses, default=0.0)

    def _projection(self, view: Array, size: float) -> tuple[Array, list[Any]]:
        """The nearest point of the set, and the duals of its distance over `size`."""
        anchor = cp.Variable(view.shape)
        variables = Variables()

        def expression(slot: Slot) -> cp.Expression:
            if isinstance(slot.key, GraphView):
                return slot.filled(size * anchor)
            return variables.expression(slot)

        rules = [statement.filled(expression) for statement in self.conditions]
        symmetry = [anchor == anchor.T] if view.ndim == 2 else []
        distance = cp.norm(cp.vec(anchor - view / size, order="F"))
        answer = minimise(distance, [*rules, *symmetry], anchor)
        if not answer.has_point:
            return np.full(view.shape, np.inf), []
        return size * answer.value_of(anchor), [answer.dual_of(rule) for rule in rules]

    def _holds(self, statement: Statement, view: Array, tol: float) -> bool:
        """Whether a constraint misses by at most a share of its sides."""
        excess = statement.excess(lambda _: view)
        sides = [np.abs(side) for side in arguments_of(statement.node, lambda _: view)]
        if kind(statement.node) in ("<=", "=="):
            size = np.ravel(np.maximum(*sides))
        else:
            size = np.array([max(side.max() for side in sides)])
        return bool(np.all((excess <= 0) | (np.isfinite(excess) & (excess <= tol * size))))

    def distance(self, view: Array, size: float, tol: float) -> float:
        """The Euclidean distance from a view to the set, over `size`.

        That takes a solver, so it is 0 where each constraint misses by under `tol` of its sides.
        """
        if not self.has_auxiliaries and all(self._holds(s, view, tol) for s in self.conditions):
            return 0.0
        return float(np.linalg.norm(self._projection(view, size)[0] - view) / size)

    def duals(self, x: Array, slope: Array) -> list[Any]:
        """The duals under which the constraints have this slope, which is normal to their set.

        A point that is moved along a normal projects back to where it was. The distance has a
        slope of unit length there, so its duals are these over the length of `slope`.
        """
        view = self.space.view(self.view, x)
        size = float(np.linalg.norm(view)) or 1.0
        length = float(np.linalg.norm(slope))
        direction = slope.reshape(view.shape) / (length or 1.0)
        duals = self._projection(view + OUTWARD * size * direction, size)[1]
        return [times(dual, size * length) for dual in duals[: len(self.constraints)]]


def times(dual: Any, factor: float) -> Any:
    """A dual, which for a cone of several arguments is a list, times a number."""
    return [factor * part for part in dual] if isinstance(dual, list) else factor * dual
