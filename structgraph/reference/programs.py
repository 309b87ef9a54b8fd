"""A convex model as a CVXPY program, stated as the papers state it.

    minimise    the losses + the penalties - log det(A + J), summed over the graphs
    subject to  the constraints

Each term gives its own CVXPY expression. J is zero for a precision. For a Laplacian it fills in
the null space, so that the determinant is the generalised one.
"""

from collections.abc import Hashable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Slot
from structgraph._util.errors import UnsupportedError
from structgraph.modeling.auxiliaries import Variables
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.cvx_terms import stated
from structgraph.modeling.domain import NonNegative, OwnCost, Semidefinite
from structgraph.modeling.model import BaseModel, Model, Placed
from structgraph.modeling.spaces import View
from structgraph.modeling.statements import GraphView
from structgraph.modeling.terms import DataLoss
from structgraph.reference.units import Units


class Stated(NamedTuple):
    """The CVXPY constraints of a term. Their duals times `factor` are in the model's units."""

    constraints: list[cp.Constraint]
    factor: float


def check_cvx(model: BaseModel) -> None:
    """Refuse a model that has a convex term without `cvx`."""
    for placed in model.placed:
        term = placed.term
        if term.is_convex and not (term.has_atoms or term.cvx_statements or hasattr(term, "cvx")):
            raise UnsupportedError(
                f"The reference back end needs {term.display_name} to define cvx()."
            )


def balanced_matrix(model: Model, units: Units, A: Array | cp.Expression) -> Array | cp.Expression:
    """``A + J``, with its rows and columns scaled to a diagonal of about 1."""
    if model.shift is None:
        total = A + model.space.null_space(units.of_nodes)
    else:
        F = model.space.edges.on_all_nodes(model.shift)
        total = A + F @ F.T
    balance = np.outer(units.of_nodes, units.of_nodes) ** -0.5
    return total * balance if isinstance(A, np.ndarray) else cp.multiply(total, balance)


class Program:
    """A CVXPY `problem` in a variable of about unit size for each graph.

    Its objective is the model's over `size`, up to a constant. If it is `literal`, it keeps the
    caller's units and adds no variable.

    Attributes
    ----------
    xs
        Each graph's x, which is ``units.of_x`` times its variable.
    terms
        The constraints of each term that is a set, by its member and the term itself.
    links
        For each graph with bounds on its degrees, the constraint whose duals are theirs.
    table_links
        For each coupling by name, the constraint whose duals are its slopes.
    anchor
        A copy of the variables, from which the sizes in users' terms are traced; or None.
    """

    def __init__(self, model: BaseModel, units: list[Units], literal: bool = False) -> None:
        self.model = model
        self.units = units
        self.literal = literal
        self.weights = [model.weight_of(k) for k in range(len(units))]
        sizes = [weight * own.objective for weight, own in zip(self.weights, units, strict=True)]
        self.size = 1.0 if literal else float(np.median(sizes))
        self.typical = float(np.median(np.concatenate([own.of_x for own in units])))
        self.variables = [cp.Variable(graph.size) for graph in model.space.members]
        self.xs = [cp.multiply(u.of_x, v) for u, v in zip(units, self.variables, strict=True)]
        self.auxiliaries = Variables()
        self.terms: dict[Hashable, Stated] = {}
        self.links: dict[int, cp.Constraint] = {}
        self.table_links: dict[str, cp.Constraint] = {}
        self._summands: list[cp.Expression] = []
        self._constraints: list[cp.Constraint] = []
        self._implied: list[cp.Constraint] = []
        for placed in model.placed:
            self._add(placed)

        constraints = [*self._constraints, *self._implied, *self.links.values()]
        self.anchor = None
        if model.has_user_terms and not literal:
            self.anchor = cp.Variable(model.space.size)
            constraints.append(self.anchor == cp.hstack(self.variables))
        objective = sum(self._summands, cp.Constant(0.0))
        # SCS takes no problem without a constraint.
        self.problem = cp.Problem(cp.Minimize(objective), constraints or [cp.Constant(0) <= 1])

    def view(self, member: int, view: View) -> cp.Expression:
        """What a term sees of a graph."""
        space = self.model.space.members[member]
        return cp.reshape(space.operator(view) @ self.xs[member], space.shape(view), order="C")

    def _own_matrix(self, member: int, name: str) -> cp.Expression:
        """One of a graph's matrices, with the nodes in the space's own order."""
        space = self.model.space.members[member]
        entries = space.own_operator(name) @ self.xs[member]
        return cp.reshape(entries, space.shape("matrix"), order="C")

    def _in_slot(self, slot: Slot) -> cp.Expression:
        if isinstance(slot.key, GraphView):
            return slot.filled(self.view(int(slot.key.graph), slot.key.view))
        return self.auxiliaries.expression(slot)

    def _add(self, placed: Placed) -> None:
        term = placed.term
        if isinstance(term, Coupling):
            self._add_coupling(term, placed)
        elif term.is_implied:
            self._add_implied(placed)
        elif term.has_atoms:
            self._add_built_in(placed)
        elif term.cvx_statements:
            self._add_written(placed)
        else:
            for part in stated(term, placed.space):
                self._add_written(placed._replace(term=part))

    def _add_implied(self, placed: Placed) -> None:
        term, weight, space, _, member = placed
        assert member is not None
        if isinstance(term, NonNegative):
            self._implied.append(self.variables[member][space.part(term.part)] >= 0)
        elif isinstance(term, OwnCost):
            self._summands.append(weight / self.size * space.own_cost() @ self.xs[member])
        else:
            matrix = self._own_matrix(
                member, term.matrix if isinstance(term, Semidefinite) else "matrix"
            )
            balanced = balanced_matrix(self.model.members[member], self.units[member], matrix)
            if isinstance(term, Semidefinite):
                self._implied.append(balanced >> 0)
            else:
                self._summands.append(-weight / self.size * cp.log_det(balanced))

    def _add_built_in(self, placed: Placed) -> None:
        term, weight, _, _, member = placed
        assert member is not None
        if isinstance(term, DataLoss):  # its data has been put in the order of the space
            view = self._own_matrix(member, "matrix")
        else:
            view = self.view(member, term.seen_view)
        size = self.size / weight
        unit = 1.0
        if hasattr(term, "rescaled"):
            unit = self.units[member].typical
            term = term.rescaled(unit, size)
            view = view / unit
            size = 1.0
        if isinstance(term, DegreeBounds) and not self.literal:
            if member not in self.links:
                self.links[member] = view == cp.Variable(view.shape)
            view = self.links[member].args[1]
        if placed.is_constraint:
            constraints = term.cvx(view)
            self._constraints += constraints
            self.terms[member, placed.term] = Stated(constraints, self.size / unit)
        else:
            self._summands.append(term.cvx(view) / size)

    def _add_written(self, placed: Placed) -> None:
        statement = placed.term.statement
        node = statement.on_member(placed.member).filled(self._in_slot)
        if not placed.is_constraint:
            self._summands.append(placed.weight / self.size * cp.sum(node))
            return
        (self._implied if statement.source is None else self._constraints).append(node)
        self.terms[placed.member, placed.term] = Stated([node], self.size)

    def _add_coupling(self, coupling: Coupling, placed: Placed) -> None:
        space = placed.space
        m = len(space.union)
        if not m:
            return
        columns = []
        for rows, sign, x in zip(space.rows, space.signs, self.xs, strict=True):
            entries = (np.full(len(rows), sign), (rows, np.arange(len(rows))))
            columns.append(sparse.csr_array(entries, (m, x.size)) @ x)
        table = cp.vstack(columns).T / self.typical
        if not self.literal:
            link = table == cp.Variable(table.shape)
            self.table_links[coupling.display_name] = link
            self._implied.append(link)
            table = link.args[1]
        weights = coupling.weights(space) * self.typical / self.size
        self._summands.append(cp.sum(cp.multiply(weights, coupling.cvx_sizes(table))))
