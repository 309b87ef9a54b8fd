"""The dual of any one constraint, in CVXPY's sign and shape, from the duals of its atoms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.bounds import closer_solutions
from structgraph.api.declaration import Declaration
from structgraph.api.declaring import space_within
from structgraph.canonical.canonicalize import expand
from structgraph.canonical.duals import Duals
from structgraph.canonical.maps import DEGREES, EDGES, on_graph
from structgraph.canonical.translation import Translation
from structgraph.modeling.constraints import Support
from structgraph.modeling.model import BaseModel, Placed
from structgraph.modeling.point import Point
from structgraph.modeling.terms import Term, is_cvxpy
from structgraph.outer.steps import ConvexStep


def _written(model: BaseModel, constraint: Any) -> list[Placed]:
    from structgraph._util.cvxpy_internals import is_same

    terms = [p for p in model.placed if p.is_constraint and p.term.cvx_statements]
    terms = [p for p in terms if p.term.parent is None and p.term.statement.source is not None]
    same = [p for p in terms if p.term.statement.source is constraint]
    # A result that has been copied, or sent from another process, holds a copy of it.
    return same or [p for p in terms if is_same(p.term.statement.source, constraint)]


def _is_copy(first: Term, second: object) -> bool:
    if type(first) is not type(second) or vars(first).keys() != vars(second).keys():
        return False
    return all(repr(value) == repr(vars(second)[name]) for name, value in vars(first).items())


def _of_class(declared: Declaration, model: BaseModel, constraint: Any) -> list[Placed]:
    given = [g for g in declared.given if constraint is g.original or constraint is g.bound]
    given = given or [g for g in declared.given if _is_copy(g.original, constraint)]
    for one in given:
        if not (one.bound.is_convex and hasattr(one.bound, "cvx")):
            raise UnsupportedError(f"{one.bound.display_name} has no dual: it has no convex cvx().")
    firsts = {one.member: one.bound for one in reversed(given)}
    return [
        placed
        for placed in model.placed
        if placed.member in firsts
        and placed.term.stands_for(firsts[placed.member])
        and all(statement.source is not None for statement in placed.term.cvx_statements)
    ]


def find_constraint(
    declared: Declaration, model: BaseModel, constraint: Any, member: int | None
) -> list[Placed]:
    """The terms of a convex step that stand for a constraint, as it was given to the problem."""
    is_written = is_cvxpy(constraint, "Constraint")
    found = _written(model, constraint) if is_written else _of_class(declared, model, constraint)
    if not found:
        raise InputError(f"{constraint!r} is not one of the objects in the problem's constraints.")
    if len({placed.member for placed in found}) > 1:
        found = [placed for placed in found if placed.member == member]
        if not found:
            raise InputError("Several problems have that constraint: ask one graph's own result.")
    return found[:1] if is_written else found


def _with_forbidden_edges(declared: Declaration, step: ConvexStep, support: Placed) -> ConvexStep:
    """A support has shaped the space, so its multipliers lie on edges that the space lacks."""
    member = support.member or 0
    graphs = list(step.model.members)
    old = graphs[member].space
    others = (term for term in graphs[member].terms if term is not support.term)
    new = replace(old, edges=space_within(declared.variables[member], old.nodes, others).edges)
    if new.nullity != old.nullity:
        raise UnsupportedError("A Support that splits a Laplacian's graph has no dual.")
    terms = [t.without_support() if t.cvx_statements else t for t in graphs[member].terms]
    graphs[member] = replace(graphs[member], space=new, terms=tuple(terms))
    points = step.model.space.split(step.solution.x)
    points[member] = new.transfer(old, points[member])
    solution = replace(step.solution, x=np.concatenate(points), memory=None)
    return ConvexStep(step.model.on(graphs), solution)


def _slopes(step: ConvexStep) -> list[tuple[Translation, Sequence[Array]]]:
    """Each translation with its slopes. Only a solve that has left too few of them is repeated."""
    model, solution, _ = step
    expansion = expand(model)
    duals = Duals(expansion, Point(model, solution.x, solution.auxiliaries), solution.duals)
    if not duals.are_complete:
        solution = next(closer_solutions(model, solution))
        duals = Duals(expansion, Point(model, solution.x, solution.auxiliaries), solution.duals)
    return expansion.by_translation(duals.slopes)


def _on_view(placed: Placed, translation: Translation, slopes: Sequence[Array]) -> Array:
    """A class's multipliers, on the view that its `cvx` sees."""
    space = placed.space
    view = placed.term.seen_view
    if not slopes:
        return np.zeros(space.shape(view))
    map_ = on_graph(translation.parts[0].map)[0]
    (y,) = slopes
    if map_ is DEGREES:
        return np.asarray(y[np.argsort(space.positions)])
    if map_ is not EDGES:
        return y.reshape(space.shape(view))
    if view == "weights":
        return np.asarray(space.view(view, y))
    return np.asarray(space.declared_edges.symmetric(space.off_diagonal_sign * y / 2))


def duals_of(
    placed: Placed, x: Array, pairs: list[tuple[Translation, Sequence[Array]]]
) -> list[Any]:
    """The duals of a term, from the slopes of whichever translation has it."""
    for translation, slopes in pairs:
        sets = [source for source in translation.sources if source.is_constraint]
        for position, source in enumerate(sets):
            if source.term is not placed.term or source.member != placed.member:
                continue
            if translation.rest:
                return duals_of(translation.rest[0], x, pairs)
            if translation.read_duals is not None:
                return [translation.read_duals(slopes)[position]]
            slope = _on_view(placed, translation, slopes)
            return list(placed.term.cvx_duals(placed.space, x[placed.columns], slope))
    raise AssertionError("Every constraint has a translation.")


def in_declared_shapes(duals: list[Any], terms: list[Placed]) -> list[Any]:
    """A constraint that was restated on a sparse support has had fewer rows."""
    statements = [statement for placed in terms for statement in placed.term.cvx_statements]
    if not statements:
        return duals
    pairs = zip(duals, statements, strict=True)
    return [y if s.restriction is None else s.restriction.spread(y) for y, s in pairs]


def dual(declared: Declaration, step: ConvexStep, terms: list[Placed]) -> Any:
    """The dual of the constraint that these terms stand for, or a list if it has several parts."""
    first = terms[0]
    is_support = isinstance(first.term, Support)
    keys = [(p.member, p.term) for p in terms if p.term.has_atoms or p.term.cvx_statements]
    if keys and not is_support and all(key in step.solution.duals for key in keys):
        duals = [part for key in keys for part in step.solution.duals[key]]  # the reference's own
    else:
        if is_support:
            step = _with_forbidden_edges(declared, step, first)
            terms = [
                p for p in step.model.placed if p.term is first.term and p.member == first.member
            ]
        with threads_for(step.model.space.width), np.errstate(all="ignore"):
            pairs = _slopes(step)
            duals = [part for placed in terms for part in duals_of(placed, step.solution.x, pairs)]
    duals = in_declared_shapes(duals, terms)
    weight = declared.weight
    duals = [[weight * p for p in d] if isinstance(d, list) else weight * d for d in duals]
    return duals[0] if len(duals) == 1 else duals
