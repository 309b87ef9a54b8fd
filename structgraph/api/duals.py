"""The dual of any one constraint.

The engines merge constraints that act on the same entries, and their multipliers with them. So the
problem is solved again from its solution, with that constraint on rows of its own.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.declaring import space_of
from structgraph.api.result import Result, warn_if_early
from structgraph.canonical.canonicalize import convex_part
from structgraph.modeling.constraints import Degree, DegreeBounds, Support
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Constraint, Term

if TYPE_CHECKING:
    from structgraph.api.problem import Problem

TOL = 1e-7


class _ByCvx(Constraint):
    """A constraint that is known only by its `cvx`."""

    def __init__(self, term: Term) -> None:
        vars(self).update(acts_on=term.acts_on, cvx=term.cvx)


def _solved_apart(model: Model, x: Array, apart: Any) -> list[Any]:
    from structgraph.fast.dispatch import Dispatcher

    fast, form = Dispatcher(False, apart), convex_part(model)
    with threads_for(model.space.edges.width):
        found = fast.solve(form, Solution(x), Monitor(TOL))
    warn_if_early([found], TOL)  # type: ignore[list-item]
    return fast.lower(form).duals(found)


def dual(problem: "Problem", result: Result, constraint: Any) -> Any:
    """The dual of a constraint, as it was given to the problem, at one of its results."""
    model = problem._model_at(result)
    step, x = problem._steps_at(model, model.space.transfer(result._space, result._solution.x))[0]
    convex, weight = step._model, step.objective.weight
    if any(constraint is part for term in model.terms for part in getattr(term, "parts", ())):
        duals = _solved_apart(convex, x, constraint)
    else:
        bound = next(
            (pair[1] for pair in problem._given if any(constraint is t for t in pair)), None
        )
        if not isinstance(bound, Constraint):
            raise InputError(
                f"{constraint!r} is not one of the objects in the problem's constraints."
            )
        if not (bound.is_convex and hasattr(bound, "cvx")):
            raise UnsupportedError(f"{type(bound).__name__} has no dual: it has no convex cvx().")
        on_degrees = [
            t for t in convex.terms if isinstance(t, DegreeBounds) or not hasattr(t, "rescaled")
        ]
        if (
            isinstance(bound, Degree)
            and len(on_degrees) == 1
            and result._solution.duals is not None
        ):
            return (
                weight * result._solution.duals[slice(None) if bound.left is None else bound.left]
            )
        # The step has bound its terms again, so this one is found by its place among its kind.
        place = [t is bound for _, t in problem._given if type(t) is type(bound)].index(True)
        again = [t for t in convex.terms if type(t) is type(bound)][place]
        others, apart = [term for term in convex.terms if term is not again], _ByCvx(bound)
        if isinstance(bound, Support):  # it has shaped the space, where its rows would be empty
            space = space_of(step.variable, step.nodes, others, weight)
            if space.nullity != convex.space.nullity:
                raise UnsupportedError("A Support that splits a Laplacian's graph has no dual.")
            convex, x = replace(convex, space=space), space.transfer(convex.space, x)
        duals = _solved_apart(replace(convex, terms=(*others, apart)), x, apart)
    duals = [[weight * part for part in d] if isinstance(d, list) else weight * d for d in duals]
    return duals[0] if len(duals) == 1 else duals
