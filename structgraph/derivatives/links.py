"""Move each parameter out of the functions that have kinks.

At a kink of ``f(e)``, the gradient in a parameter of e depends on which slope f takes there. With a
variable s in place of e, that slope is the dual of the constraint that links s to e.
"""

from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.cvxpy_internals import Node, Slot, is_constant, kind
from structgraph.derivatives.expressions import holds, is_smooth, traced, with_weights_outside
from structgraph.modeling.cvx_terms import CvxConstraint, CvxTerm, fixed_terms
from structgraph.modeling.model import BaseModel
from structgraph.modeling.product import AnySpace
from structgraph.modeling.solution import Solution
from structgraph.modeling.statements import Auxiliary, Statement, ValuesAt, value_of
from structgraph.modeling.terms import Term, unweighted, weighted

PLAIN_CONSTRAINTS = ("<=", "==", ">>")  # whose dual multiplies the difference of their sides
Definition = tuple[Slot, cp.Expression, AnySpace]


def _slot_for(expression: cp.Expression) -> Slot:
    """A slot with the signs that the link keeps true, since convexity may rest on them."""
    is_symmetric = expression.ndim == 2 and expression.size > 1 and expression.is_affine()
    is_symmetric = is_symmetric and expression.is_symmetric()
    known = ["symmetric"] if is_symmetric else []
    if expression.is_nonneg() and expression.is_convex():
        known.append("nonneg")
    if expression.is_nonpos() and expression.is_concave():
        known.append("nonpos")
    variable = cp.Variable(expression.shape, symmetric=is_symmetric)
    return Slot(Auxiliary(variable), expression.shape, variable.name(), known)


def _link(slot: Slot, expression: cp.Expression) -> cp.Constraint:
    if expression.is_affine():
        return expression == slot
    return expression <= slot if expression.is_convex() else slot <= expression


def _takes_variable(node: Node, k: int, slot: Slot) -> bool:
    """Some arguments must be constant, and a function is smooth in those."""
    try:
        changed = internals.with_arguments(node, [*node.args[:k], slot, *node.args[k + 1 :]])
    except (ValueError, TypeError):
        return False
    return bool(changed.is_dcp())


class _Linking:
    """The new slots of one statement, each with the expression that it stands for."""

    def __init__(self, statement: Statement) -> None:
        self.settings = traced(statement)
        self.arrays = [array for _, array in self.settings if array is not None]
        self.definitions: list[tuple[Slot, cp.Expression]] = []
        self.node = internals.rebuilt(statement.node, self._linked)

    def statement(self, node: Node) -> Statement:
        """A part of the statement. A parameter that could not be traced stays so, as NaN."""
        settings = (
            (parameter, np.array(np.nan) if array is None else array)
            for parameter, array in self.settings
            if array is None or holds(node, [array])
        )
        return Statement(node, settings=tuple(settings))

    def _linked(self, node: Node) -> Node:
        if is_constant(node) or internals.is_leaf(node) or kind(node) in PLAIN_CONSTRAINTS:
            return node
        if is_smooth(node) or with_weights_outside(node, self.arrays) is not node:
            return node
        for k, argument in enumerate(node.args):
            if not holds(argument, self.arrays):
                continue
            slot = _slot_for(argument)
            if not is_constant(argument) or _takes_variable(node, k, slot):
                self.definitions.append((slot, argument))
                node = internals.with_arguments(node, [*node.args[:k], slot, *node.args[k + 1 :]])
        return node


def _linked_terms(given: Term, space: AnySpace, definitions: list[Definition]) -> list[Term]:
    """A term with its links. Their slots are added to `definitions`."""
    term, weight = unweighted(given)
    if not isinstance(term, CvxTerm):
        return [given]
    term = term.without_support()
    linking = _Linking(term.statement) if term.statement.settings else None
    if linking is None or not linking.definitions:
        return [given]
    terms = [weighted(replace(term, statement=linking.statement(linking.node)), weight)]
    for slot, expression in linking.definitions:
        terms.append(CvxConstraint(linking.statement(_link(slot, expression)), term.parent))
        definitions.append((slot, expression, space))
    return [fixed for part in terms for fixed in fixed_terms(part, space)]


def linked(model: BaseModel, solution: Solution) -> tuple[BaseModel, Solution]:
    """The same problem with no parameter inside a kink, and the answer as a start for it."""
    definitions: list[Definition] = []
    new = model.with_terms(partial(_linked_terms, definitions=definitions))
    if not definitions:
        return model, solution
    auxiliaries = dict(model.best_auxiliaries(solution.x, solution.auxiliaries))
    columns = {id(placed.space): placed.columns for placed in model.placed}
    for slot, expression, space in definitions:
        values = ValuesAt(space, solution.x[columns[id(space)]], auxiliaries)
        auxiliaries[slot.key] = np.ravel(value_of(expression, values), order="F")
    return new, Solution(solution.x, auxiliaries=auxiliaries)
