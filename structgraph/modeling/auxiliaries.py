"""The best auxiliary variables for a given graph, which takes a cone solver."""

from collections.abc import Hashable, Sequence

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.cones import minimise
from structgraph._util.cvxpy_internals import Answer, Slot
from structgraph.modeling.statements import GraphView, Statement, Values, filling


class Variables:
    """A new CVXPY variable for the free entries of each auxiliary slot."""

    def __init__(self) -> None:
        self.made: dict[Hashable, tuple[Slot, cp.Variable]] = {}

    def expression(self, slot: Slot) -> cp.Expression:
        """What stands in a slot."""
        matrix = filling(slot)
        is_plain = matrix.shape[1] == slot.size
        if slot.key not in self.made:
            shape = slot.shape if is_plain else matrix.shape[1]
            self.made[slot.key] = (slot, cp.Variable(shape, name=slot.name()))
        variable = self.made[slot.key][1]
        return slot.filled(
            variable if is_plain else cp.reshape(matrix @ variable, slot.shape, order="F")
        )

    def values(self, answer: Answer) -> dict[Hashable, Array]:
        """Each slot's entries in a solver's answer, in column-major order."""
        return {
            key: filling(slot) @ answer.value_of(variable).ravel(order="F")
            for key, (slot, variable) in self.made.items()
        }


class _Program:
    """Statements in which each view is a variable, of about unit size, that lies near a graph."""

    def __init__(self, statements: Sequence[Statement], views: Values) -> None:
        self.auxiliaries = Variables()
        slots = {s.key: s for statement in statements for s in statement.slots}
        graph = [slot for slot in slots.values() if isinstance(slot.key, GraphView)]
        given = [np.ravel(views(slot), order="F") for slot in graph]
        sizes = [float(np.abs(values).max(initial=0)) or 1.0 for values in given]
        self.target = np.concatenate([[1.0], *map(np.divide, given, sizes)])
        self.anchor = cp.Variable(len(self.target))
        self.views = {}
        start = 1  # the first entry keeps the anchor from being empty
        for slot, size in zip(graph, sizes, strict=True):
            entries = size * self.anchor[start : start + slot.size]
            self.views[slot.key] = slot.filled(cp.reshape(entries, slot.shape, order="F"))
            start += slot.size

    def expression(self, slot: Slot) -> cp.Expression:
        if slot.key in self.views:
            return self.views[slot.key]
        return self.auxiliaries.expression(slot)


def best_auxiliaries(
    summands: Sequence[tuple[float, Statement]],
    constraints: Sequence[Statement],
    views: Values,
    deadline: float = np.inf,
) -> dict[Hashable, Array]:
    """The values that minimise a weighted sum under some constraints, at given views.

    If the views allow none, these are the best for the nearest views that do, so a constraint then
    shows by how much it is broken. They are NaN if no views allow any.
    """
    program = _Program([*(statement for _, statement in summands), *constraints], views)
    objective = cp.Constant(0.0)
    for weight, statement in summands:
        objective = objective + weight * statement.filled(program.expression)
    rules = [statement.filled(program.expression) for statement in constraints]
    anchor = program.anchor

    answer = minimise(objective, [*rules, anchor == program.target], anchor, deadline)
    if not answer.has_point:
        answer = minimise(cp.norm(anchor - program.target), rules, anchor, deadline)
        if answer.has_point:
            is_nearest = anchor == answer.value_of(anchor)
            there = minimise(objective, [*rules, is_nearest], anchor, deadline)
            answer = there if there.has_point else answer
    values = program.auxiliaries.values(answer)
    if answer.has_point:
        return values
    return {key: np.full(len(value), np.nan) for key, value in values.items()}
